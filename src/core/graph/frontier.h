/* What comes before a place in a capture, kept as a vector clock. The nodes lie in lanes, each a
 * chain that one stream extends, and a frontier names the latest node of each lane that it is
 * behind. Those that none of the others is behind are its tips, and a new node needs an edge from
 * them alone. */
#pragma once

#include <lathe/graph.h>

typedef struct lane_mark {
    lathe_node node;
    uint32_t lane;
    bool tip;
} lane_mark;

/* All zeros is behind nothing. */
typedef struct frontier {
    lane_mark *marks; /* by lane */
    lathe_node *tips; /* room for frontier_tips() */
    size_t count, capacity;
} frontier;

void frontier_free(frontier *self);
lathe_status frontier_reserve(frontier *self, size_t count);

/* Puts it behind all that `other` is behind. Reserve room for the marks of both. */
void frontier_merge(frontier *self, const frontier *other);

/* Valid until the next change. */
lathe_after frontier_tips(frontier *self);

/* Moves it past a node that was added behind its tips. Reserve room for one more mark. */
void frontier_advance(frontier *self, uint32_t lane, lathe_node node);
