#include "trace/busy.h"

#include "base/util.h"

#include <string.h>

static int64_t gap_before(const busy_time *busy, size_t index) {
    return index ? busy->stretches[index].start - busy->stretches[index - 1].end : 0;
}

/* Adds the gaps before some stretches to their sums, or with a sign of -1 takes them out. */
static void count_gaps(const busy_time *busy, size_t first, size_t last, int sign) {
    for (size_t i = first; i <= last && i < busy->count; i++)
        *busy->stretches[i].idle_before += sign * gap_before(busy, i);
}

static int64_t longest_gap_up_to(const busy_time *busy, size_t count) {
    int64_t longest = busy->longest_gone;
    for (size_t i = 1; i < count; i++)
        longest = MAX(longest, gap_before(busy, i));
    return longest;
}

static void forget_older_half(busy_time *busy) {
    const size_t gone = busy->count / 2;
    busy->longest_gone = longest_gap_up_to(busy, gone + 1);
    busy->count -= gone;
    memmove(busy->stretches, busy->stretches + gone, busy->count * sizeof *busy->stretches);
    busy->floor = busy->stretches[0].start;
}

int64_t busy_claim(busy_time *busy, int64_t start, int64_t end, int64_t *idle_before) {
    if (busy->count == BUSY_STRETCHES)
        forget_older_half(busy);
    start = MAX(start, busy->floor);
    if (end <= start)
        return 0;
    busy->first_start = busy->count ? MIN(busy->first_start, start) : start;

    /* The stretches from `first` up to `after` touch the new one, and are joined with it. */
    busy_stretch *const all = busy->stretches;
    size_t after = busy->count;
    while (after > 0 && all[after - 1].start > end)
        after--;
    size_t first = after;
    int64_t unclaimed = end - start;
    busy_stretch whole = {start, end, idle_before};
    for (; first > 0 && all[first - 1].end >= start; first--) {
        const busy_stretch *it = &all[first - 1];
        unclaimed -= MIN(it->end, end) - MAX(it->start, start);
        whole.end = MAX(whole.end, it->end);
        if (it->start <= whole.start)
            whole = (busy_stretch){it->start, whole.end, it->idle_before};
    }
    count_gaps(busy, first, after, -1);
    memmove(all + first + 1, all + after, (busy->count - after) * sizeof *all);
    busy->count = busy->count + 1 - (after - first);
    all[first] = whole;
    count_gaps(busy, first, first + 1, 1);
    return unclaimed;
}

int64_t busy_elapsed(const busy_time *busy) {
    return busy->count ? busy->stretches[busy->count - 1].end - busy->first_start : 0;
}

int64_t busy_longest_gap(const busy_time *busy) {
    return longest_gap_up_to(busy, busy->count);
}
