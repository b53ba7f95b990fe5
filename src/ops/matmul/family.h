/* A family is one kernel source, or one vendor library, with settings. The list of families feeds
 * the default choice, the tuner, the tests and the benchmark. */
#pragma once

#include "base/hash.h"
#include "core/stream/command.h"

#include <lathe/matmul.h>

/* A plan's description without M, checked and with every default filled in. */
typedef struct matmul_problem {
    int64_t n, k;
    int64_t lda, ldb, ldc, ldr;
    lathe_dtype dtype, out_dtype;
    lathe_layout b_layout;
    lathe_activation activation;
    bool bias, gated;
} matmul_problem;

/* A plan splits its range of M into bands that end at powers of two, and chooses for each. */
typedef struct matmul_band {
    int64_t min_m, max_m;
} matmul_band;

/* What the values mean is up to the family. Unused ones are 0. */
typedef struct matmul_settings {
    int32_t values[8];
} matmul_settings;

/* One run, checked. Operands that are not in use have a NULL handle. */
typedef struct matmul_call {
    op_memory a, b, gate, bias, c;
    op_memory residual;  /* C if the caller named none; not in use when beta is 0 */
    op_memory workspace; /* the caller's; without it, ask for scratch in the operation */
    int64_t m;
    int64_t ldr; /* the problem's ldc when the residual is C */
    float alpha, beta;
    bool weights_frozen;
} matmul_call;

typedef encoding matmul_encoding;

/* A family's kernel, ready to run; the first member of the family's own struct. Commands keep
 * `resource` alive, so its destructor is where the program or the library's state goes. */
typedef struct matmul_kernel {
    resource resource;
    size_t workspace_bytes;
} matmul_kernel;

/* What an own family compiles; jit.h builds it. */
typedef struct matmul_source {
    const char *path;   /* under kernels/; it may include the files beside it by their bare names */
    const char *entry;  /* the kernel's name; default: "matmul" */
    const char *target; /* "sm_90a"; default: the device's own */
    struct {
        const char *name; /* NULL ends the list */
        int64_t value;
    } defines[24];
} matmul_source;

enum { MATMUL_MAX_PROPOSALS = 32 };

/* All but `create` see only a description of the device, so tests can ask about one that is absent.
 * Any thread may call any of them. */
typedef struct matmul_family {
    const char *name;
    lathe_backend backend;
    bool vendor;
    bool for_gpus; /* a CPU can run it, but so slowly that the tuner leaves it out there */

    /* For a vendor's library: finds it without loading it, and folds its release into `identity`.
     */
    lathe_status (*locate)(hash128 *identity);

    /* LATHE_ERROR_UNSUPPORTED, with the reason, if it cannot run this. Loads no library. */
    lathe_status (*check)(const lathe_device_info *device, const matmul_problem *problem,
                          matmul_band band);

    /* Whether to take it by default, ahead of the families after it. NULL means always. Families
     * that answer no are still the fallback when none of the others can be made. */
    bool (*preferred)(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band);

    /* At least one setting worth timing, the expected best first. Returns how many. They start as
     * zeros. */
    size_t (*propose)(const lathe_device_info *device, const matmul_problem *problem,
                      matmul_band band, matmul_settings proposals[MATMUL_MAX_PROPOSALS]);

    /* Settings also come from users and from disk, so it checks them: LATHE_ERROR_INVALID with the
     * rule. NULL for a vendor's library, whose `create` checks them. */
    lathe_status (*source)(const lathe_device_info *device, const matmul_problem *problem,
                           matmul_band band, const matmul_settings *settings,
                           matmul_source *source);

    /* NULL if jit_create() alone will do. Neighbouring bands with equal settings are joined into
     * one if `check` and `source` accept it, so `band` may be wider than the one proposed for. */
    lathe_status (*create)(lathe_device *device, const matmul_problem *problem, matmul_band band,
                           const matmul_settings *settings, matmul_kernel **kernel);

    /* Serves any element-aligned operands, and allocates nothing. `encoding` starts with an empty
     * launch. */
    lathe_status (*encode)(const matmul_kernel *kernel, const matmul_call *call,
                           matmul_encoding *encoding);
} matmul_family;

/* In order of preference; ends with NULL. */
extern const matmul_family *const matmul_families[];
