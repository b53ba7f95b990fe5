#include "workload.h"

#include <math.h>

static const double MIB = 1 << 20;

static size_t copies_for_cold(const lathe_device_info *device, double bytes) {
    double copies =
        ceil(4 * (device->cache_bytes ? (double)device->cache_bytes : 32 * MIB) / bytes);
    /* Replacement hints can keep a share of a short rotation cached, so go further where cheap. */
    if (device->kind == LATHE_KIND_GPU) {
        const double spare = fmin(1024 * MIB, (double)device->max_buffer_bytes / 2);
        copies = fmax(copies, fmin(floor(spare / bytes), 256));
    }
    return (size_t)fmin(copies, LATHE_MEASURE_MAX_PERIOD);
}

void workload_rotate(workload *work, size_t bytes) {
    const bench_site *site = work->site;
    work->copies = site->under.hot ? 1 : copies_for_cold(&site->context.info, (double)bytes);
    work->rotation_bytes = work->copies * bytes;
}

int check_buffer_size(const bench_site *site, const char *name, double bytes) {
    const uint64_t largest = site->context.info.max_buffer_bytes;
    char limit[BYTES_TEXT];
    if (bytes > (double)largest)
        return fail("%s needs a buffer of %.4g GiB, and this device's largest is %s", name,
                    bytes / (1024 * MIB), bytes_text(largest, limit));
    return EXIT_OK;
}
