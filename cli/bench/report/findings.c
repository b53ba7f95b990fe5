#include "findings.h"

#include <math.h>

double speedup(const result *row, size_t peer) {
    const peer_result *theirs = &row->peers[peer];
    return theirs->candidates ? theirs->time.device_us / row->ours.device_us : NAN;
}

summary summarize(const findings *all, size_t request, size_t peer, int64_t max_m) {
    summary sum = {0};
    double logarithms = 0;
    for (const result *row = all->rows; row < all->rows + all->count; row++) {
        if (row->peers[peer].candidates && row->request == request && row->of->m <= max_m) {
            sum.count++;
            sum.our_us += row->ours.device_us;
            sum.peer_us += row->peers[peer].time.device_us;
            logarithms += log(speedup(row, peer));
        }
    }
    sum.summed_speedup = sum.count ? sum.peer_us / sum.our_us : NAN;
    sum.mean_speedup = sum.count ? exp(logarithms / (double)sum.count) : NAN;
    return sum;
}

summary summarize_run(const findings *all, size_t peer) {
    if (all->kernels.count > 1)
        return (summary){.summed_speedup = NAN, .mean_speedup = NAN};
    return summarize(all, 0, peer, INT64_MAX);
}

bool ran_cold(const findings *all, const result *row) {
    return !all->under.hot && row->rotation_bytes >= 4 * all->device->cache_bytes;
}

const char *conditions_text(conditions under, char text[80]) {
    const char *weights = under.mutable_weights ? "mutable weights" : "frozen weights";
    const char *after = under.reads_cache ? "each call after a kernel that writes Q"
                                          : "each call after a kernel that writes A";
    snprintf(text, 80, "%s %s, %s", under.hot ? "hot" : "cold",
             under.reads_cache ? "shuffled pages" : weights,
             under.after_kernel ? after : "back to back");
    return text;
}
