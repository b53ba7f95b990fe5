#include "trace/timeline.h"

#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>

/* The ranges around a launch, the executable, and the ranges inside it. */
enum { MOST_LEVELS = 2 * RANGE_MAX_DEPTH + 1 };

/* A range or a launch, which lasts from its first work on a stream to its last. */
typedef struct level {
    named_range *range; /* NULL for a launch */
    total *sums;        /* NULL if there was no memory for them */
    time_span span;     /* all zeros before its first work */
    int64_t earliest;   /* the end of the work before it on the track */
} level;

struct track {
    total *device;
    unsigned stream, id;
    int64_t end; /* of its latest work */
    size_t depth;
    level levels[];
};

static track *add_track(profile_timeline *timeline, total *device, unsigned stream) {
    track **tracks = realloc(timeline->tracks, (timeline->track_count + 1) * sizeof(track *));
    if (!tracks)
        return NULL;
    timeline->tracks = tracks;
    track *added = calloc(1, sizeof *added + MOST_LEVELS * sizeof *added->levels);
    if (!added)
        return NULL;
    tracks[timeline->track_count++] = added;
    *added = (track){.device = device, .stream = stream, .id = (unsigned)timeline->track_count};
    char name[64];
    snprintf(name, sizeof name, "%s stream %u", device->device->selector, stream);
    chrome_name_track(&timeline->trace, added->id, name);
    return added;
}

static track *find_track(profile_timeline *timeline, total *device, unsigned stream) {
    for (size_t i = timeline->track_count; i-- > 0;)
        if (timeline->tracks[i]->device == device && timeline->tracks[i]->stream == stream)
            return timeline->tracks[i];
    return add_track(timeline, device, stream);
}

static void close_down_to(profile_timeline *timeline, track *on, size_t depth) {
    while (on->depth > depth) {
        const level *closed = &on->levels[--on->depth];
        range_release(closed->range);
        if (!closed->sums || !closed->span.end)
            continue;
        closed->sums->calls++;
        closed->sums->elapsed += closed->span.end - closed->span.start;
        chrome_add_span(&timeline->trace, on->id, closed->sums, closed->span);
    }
}

/* Makes the innermost `count` levels of `range` the track's, from level `base` on. */
static void enter_ranges(profile_timeline *timeline, track *on, size_t base, named_range *range,
                         size_t count) {
    named_range *wanted[RANGE_MAX_DEPTH];
    for (size_t i = count; i-- > 0; range = range->outer)
        wanted[i] = range;
    size_t kept = 0;
    while (kept < count && base + kept < on->depth && on->levels[base + kept].range == wanted[kept])
        kept++;
    close_down_to(timeline, on, base + kept);
    for (; kept < count; kept++) {
        label name = {0};
        label_set(&name, wanted[kept]->name, "", "");
        on->levels[on->depth++] = (level){
            .range = range_retain(wanted[kept]),
            .earliest = on->end,
            .sums = totals_find(&timeline->sums, LATHE_PROFILE_RANGE, on->device->device, &name)};
    }
}

/* A range inside another of the same name adds nothing to that name's time. */
static bool is_outermost(const track *on, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (on->levels[i].sums == on->levels[index].sums)
            return false;
    return true;
}

static void add_part(profile_timeline *timeline, track *on, const label *part, time_span span) {
    total *device = on->device;
    total *sums = totals_find(&timeline->sums, LATHE_PROFILE_WORK, device->device, part);
    if (!sums) {
        device->missed++;
        return;
    }
    const int64_t claimed = busy_claim(device->busy, span.start, span.end, &sums->idle);
    sums->calls++;
    sums->bytes += part->bytes;
    sums->claimed += claimed;
    sums->elapsed += span.end - span.start;
    device->calls++;
    device->claimed += claimed;

    /* A viewer takes events that overlap on a track to be inside each other. */
    const time_span shown = {MAX(span.start, on->end), MAX(span.end, on->end)};
    on->end = shown.end;
    chrome_add_span(&timeline->trace, on->id, sums, shown);
    for (size_t i = 0; i < on->depth; i++) {
        level *around = &on->levels[i];
        const int64_t start = MAX(span.start, around->earliest);
        around->span =
            (time_span){around->span.end ? MIN(around->span.start, start) : start, shown.end};
        if (around->sums && is_outermost(on, i))
            around->sums->claimed += claimed;
    }
}

static int compare_ends(const void *left, const void *right, void *spans) {
    const size_t a = *(const size_t *)left, b = *(const size_t *)right;
    const int64_t a_end = ((time_span *)spans)[a].end, b_end = ((time_span *)spans)[b].end;
    return a_end != b_end ? (a_end > b_end) - (a_end < b_end) : (a > b) - (a < b);
}

static void add_nodes(profile_timeline *timeline, track *on, const timed_work *work) {
    const size_t count = work->labels->count, base = on->depth;
    size_t *order = malloc((count + 1) * sizeof *order);
    if (!order) {
        on->device->missed++;
        return;
    }
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, compare_ends, work->spans);
    for (size_t i = 0; i < count; i++) {
        const label *part = &work->labels->parts[order[i]];
        if (!*part->name)
            continue;
        enter_ranges(timeline, on, base, part->range, part->range_levels);
        add_part(timeline, on, part, work->spans[order[i]]);
    }
    free(order);
}

static void add_launch(profile_timeline *timeline, track *on, const timed_work *work) {
    const label *whole = &work->labels->whole;
    total *sums = totals_find(&timeline->sums, LATHE_PROFILE_EXECUTABLE, work->device, whole);
    const size_t base = on->depth++;
    on->levels[base] = (level){.sums = sums, .earliest = on->end};
    if (work->kind == TIMED_NODES) {
        add_nodes(timeline, on, work);
    } else {
        label part = {0};
        label_set(&part, whole->name, "", "timed whole, to find the slowdown");
        add_part(timeline, on, &part, work->spans[0]);
    }
    close_down_to(timeline, on, base);
    if (sums && work->kind == TIMED_NODES) {
        sums->latest = work->gross_ns;
    } else if (sums && sums->latest) {
        sums->whole += work->gross_ns;
        sums->before_whole += sums->latest;
    }
}

void profile_timeline_add(profile_timeline *timeline, const timed_work *work) {
    label name = {0};
    label_set(&name, work->device->name, "", "");
    total *device = totals_find(&timeline->sums, LATHE_PROFILE_DEVICE, work->device, &name);
    if (!device)
        return;
    device->host += work->host_ns;
    track *on = work->kind == TIMED_MISSED ? NULL : find_track(timeline, device, work->stream);
    if (!on) {
        device->missed += MAX(work->missed, 1);
        return;
    }
    enter_ranges(timeline, on, 0, work->range, work->range ? work->range->depth : 0);
    if (work->kind == TIMED_COMMAND)
        add_part(timeline, on, work->labels->parts, work->spans[0]);
    else
        add_launch(timeline, on, work);
}

void profile_timeline_finish(profile_timeline *timeline) {
    for (size_t i = 0; i < timeline->track_count; i++) {
        close_down_to(timeline, timeline->tracks[i], 0);
        free(timeline->tracks[i]);
    }
    free(timeline->tracks);
    timeline->tracks = NULL;
    timeline->track_count = 0;
}
