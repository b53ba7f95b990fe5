/* One checked run of a plan, in one of the ways that a caller may run it. */
#pragma once

#include "conformance/contenders.h"
#include "conformance/guarded.h"

typedef enum way {
    WAY_PLAIN,
    WAY_OWN_WORKSPACE, /* the caller's, poisoned and guarded */
    WAY_TWO_STREAMS,   /* several times on each, so the run must not read its output */
    WAY_CAPTURED,
    WAY_UPDATED_NODE, /* recorded with another output and other scalars */
} way;

/* What an operator is asked to do. One of the first three is set. */
typedef struct submission {
    lathe_stream *stream;         /* run it */
    lathe_graph *graph;           /* add it with other scalars, and set `node` */
    lathe_executable *executable; /* update `node` to it */
    lathe_node *node;
    placed output, workspace;
} submission;

/* `tolerance` is what the operator's rounding can account for. */
typedef struct expectation {
    double value, tolerance;
} expectation;

typedef struct trial trial;

/* The first member of an operator's own struct, which has the inputs. */
struct trial {
    const fixture *f;
    const contender *who;
    const char *name; /* of this variant */
    way way;
    guarded_output *output; /* already reset */
    int64_t spacing;        /* odd; about one element in this many is compared */
    lathe_status (*submit)(trial *self, const submission *what);
    expectation (*expect)(trial *self, int64_t row, int64_t column);
    /* For a run that must leave some of the output's elements alone; they are 0 in its result. */
    bool (*writes)(const trial *self, int64_t row, int64_t column);
    void (*print_problem)(const trial *self);
    size_t faults;
};

/* Runs it, and checks the output against the expectations and all around it for writes. Prints what
 * is wrong, and leaves the elements in output->result. */
bool trial_run(trial *it);

/* The result of a first run, which others must repeat bit for bit. All zeros is none yet. */
typedef struct first_result {
    const char *name;
    unsigned char *bits;
} first_result;

/* Keeps the output's result if it is the first, or else compares it and prints any difference. The
 * caller frees first->bits. */
bool has_same_bits(first_result *first, const guarded_output *output, const char *kernel,
                   const char *name);
