#include "core/graph/frontier.h"

#include "base/error.h"

#include <stdlib.h>

void frontier_free(frontier *self) {
    free(self->marks);
    free(self->tips);
}

lathe_status frontier_reserve(frontier *self, size_t count) {
    if (count <= self->capacity)
        return LATHE_OK;
    lane_mark *marks = realloc(self->marks, 2 * count * sizeof *marks);
    if (!marks)
        return FAIL_NO_HOST_MEMORY();
    self->marks = marks;
    lathe_node *tips = realloc(self->tips, 2 * count * sizeof *tips);
    if (!tips)
        return FAIL_NO_HOST_MEMORY();
    self->tips = tips;
    self->capacity = 2 * count;
    return LATHE_OK;
}

static int compare_lanes(const void *a, const void *b) {
    const uint32_t left = ((const lane_mark *)a)->lane, right = ((const lane_mark *)b)->lane;
    return (left > right) - (left < right);
}

/* The side with the later node decides whether it is a tip, since the other has not heard of it. */
static size_t merge_shared_lanes(frontier *self, const frontier *other) {
    size_t shared = 0;
    for (size_t i = 0; self->count && i < other->count; i++) {
        const lane_mark *theirs = &other->marks[i];
        lane_mark *ours = bsearch(theirs, self->marks, self->count, sizeof *ours, compare_lanes);
        if (!ours)
            continue;
        shared++;
        if (ours->node < theirs->node)
            *ours = *theirs;
        else if (ours->node == theirs->node)
            ours->tip &= theirs->tip;
    }
    return shared;
}

void frontier_merge(frontier *self, const frontier *other) {
    size_t ours = self->count, theirs = other->count;
    const size_t count = ours + theirs - merge_shared_lanes(self, other);
    /* From the back, until every new lane has its place. */
    for (size_t to = count; to > ours;) {
        const lane_mark *next = &other->marks[theirs - 1];
        if (ours && self->marks[ours - 1].lane >= next->lane) {
            theirs -= self->marks[ours - 1].lane == next->lane;
            self->marks[--to] = self->marks[--ours];
        } else {
            self->marks[--to] = *next;
            theirs--;
        }
    }
    self->count = count;
}

lathe_after frontier_tips(frontier *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++)
        if (self->marks[i].tip)
            self->tips[count++] = self->marks[i].node;
    return (lathe_after){self->tips, count};
}

void frontier_advance(frontier *self, uint32_t lane, lathe_node node) {
    for (size_t i = 0; i < self->count; i++)
        self->marks[i].tip = false;
    lane_mark added = {node, lane, .tip = true};
    frontier_merge(self, &(frontier){.marks = &added, .count = 1});
}
