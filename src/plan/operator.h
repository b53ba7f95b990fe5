/* An operator, such as the matmul, describes itself once, and src/plan does the rest. Its own
 * structs are opaque here, and are reached through its tables:
 *
 *   the problem  what is fixed when a plan is made, checked and with every default filled in
 *   the args     a run as the caller gave it: the operator's public struct
 *   the call     a run, checked: plain bytes, with an op_memory for each operand
 *
 * M is the one size that may change from run to run: rows, or tokens. An executable whose batch
 * changes puts a smaller M in a copy of the call, so the call holds nothing worked out from M. */
#pragma once

#include "base/hash.h"
#include "base/text.h"

#include <lathe/device.h>

enum { PLAN_MAX_PROLOGUES = 3 };

/* Making a plan refuses an operator that is past one of these. */
enum { PLAN_MAX_FIELDS = 48, PLAN_MAX_OPERANDS = 24, PLAN_MAX_CALL_BYTES = 2048 };

/* A whole number, an enum or a bool in the problem. One that is added later goes at the end, and is
 * 0 in every problem that existed before it: then stored tuning results keep their keys, and the
 * families that do not know it are refused the rest. */
typedef struct problem_field {
    const char *name;   /* in messages and in the tuning key, so it never changes */
    const char *define; /* what kernels call it; NULL if they are not compiled for it */
    size_t at, size;
    bool universal; /* every family takes every value, as with N */
    const char *const
        *value_names; /* for an enum or a bool: one for each value from 0, then NULL */
} problem_field;

#define FIELD_AT(type, member) .at = offsetof(type, member), .size = sizeof(((type *)0)->member)

typedef enum operand_role {
    OPERAND_READ,
    OPERAND_WEIGHTS, /* read, and perhaps ahead of the stream's order if all of them are frozen */
    OPERAND_WRITTEN,
} operand_role;

typedef struct operand_spec {
    const char *name; /* "operand A" */
    operand_role role;
    size_t buffer_at, offset_at; /* in the args */
    size_t memory_at;            /* in the call */
    /* What a plan needs in order to take it. Without this, one that is not in use is ignored. */
    const char *option;
    const struct operand_spec *in_place; /* a written operand whose very elements it may be */
} operand_spec;

/* For an operand that the args have as `member` and `member_offset`, and the call as `member`. */
#define OPERAND_AT(args, call, member)                                                             \
    .buffer_at = offsetof(args, member), .offset_at = offsetof(args, member##_offset),             \
    .memory_at = offsetof(call, member)

typedef struct plan_family plan_family;
typedef struct prologue_spec prologue_spec;
typedef struct testbed_spec testbed_spec;

typedef struct operator_spec {
    const char *name; /* one word; a part of the tuning key */

    const problem_field *fields;
    size_t field_count, problem_size;
    size_t unnamed_fields; /* the first ones, which release 1.0.0's tuning keys held by position */
    /* For messages: "16x4096x4096 in bf16". */
    void (*describe)(const void *problem, int64_t m, char *text, size_t size);
    /* For profiles: the least bytes that a call reads and writes. NULL, or 0, if that depends on
     * what is in device memory. */
    uint64_t (*traffic)(const void *problem, const void *call);

    const operand_spec *operands;
    size_t operand_count, call_size;
    operand_spec workspace;
    size_t m_at; /* where the call has M, as an int64_t */

    const plan_family *const *families;                 /* in order of preference; ends with NULL */
    const prologue_spec *prologues[PLAN_MAX_PROLOGUES]; /* in the order that they run */
    const testbed_spec *testbed;
} operator_spec;

/* A plan splits its range of M into bands that end at powers of two, and chooses for each. */
typedef struct plan_band {
    int64_t min_m, max_m;
} plan_band;

/* The power of two at which the band of `m` ends. */
static inline int band_exponent(int64_t m) {
    return m == 1 ? 0 : 64 - __builtin_clzll((unsigned long long)m - 1);
}

/* What a kernel is chosen and built for. It only describes the device, so tests can ask about one
 * that is absent. */
typedef struct plan_task {
    const operator_spec *spec;
    const lathe_device_info *device;
    const void *problem;
    plan_band band;
} plan_task;

/* Refuses an operator that is past the limits above. */
lathe_status operator_check(const operator_spec *spec);

/* LATHE_ERROR_UNSUPPORTED, with the reason, unless `supports` (see plan_family) has the problem. */
lathe_status problem_check_support(const operator_spec *spec, const void *problem,
                                   const uint64_t *supports);

/* Adds an item such as "N=4096" to the list for each field that kernels are compiled for. */
void problem_add_defines(const operator_spec *spec, const void *problem, text *defines);

void problem_add_to_key(const operator_spec *spec, const void *problem, hash128 *key);
