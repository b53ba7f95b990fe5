/* One way to run a workload: a kernel of Lathe's, or a peer. */
#pragma once

#include "workload.h"

enum { MAX_OUTPUTS = 4, MAX_WAYS = 32 };

/* The first member of an operator's own struct. */
typedef struct contestant {
    /* Enqueues one call, on that copy of the weights. */
    lathe_status (*call)(const struct contestant *self, size_t copy, lathe_stream *stream);
    void (*destroy)(struct contestant *self); /* releases what the operator added; may be NULL */
    const workload *work;
    const char *form; /* how a peer computes, where that is not as the case says; or NULL */
    lathe_buffer *outputs[MAX_OUTPUTS]; /* its own; the last is the result that is checked */
    size_t output_count;
    bool took_first_copy; /* since the outputs were poisoned */
} contestant;

int contestant_add_output(contestant *self, size_t bytes);

/* Frees it, with its outputs. Takes NULL. */
void contestant_free(contestant *self);

/* Fills the outputs with NaN, so that what is checked later was written later. */
int contestant_poison(contestant *self);

/* A lathe_contender's callback, for a contestant. */
lathe_status contestant_call(void *user, uint64_t iteration, lathe_stream *stream);

/* One call, waited for: shows a failure before a measurement is lost to it. */
lathe_status contestant_try(contestant *self);

/* Times up to MAX_WAYS in turns, and returns the fastest that works; NULL if none does. */
contestant *contestant_fastest(contestant *const *ways, size_t count, double seconds);
