/* What Lathe's own families share: building a kernel for one problem, and encoding its launch.
 *
 * Beside its family's defines, a source gets N, K, LDA, LDB and LDC (plain literals, so widen
 * before multiplying), IN_TYPE and OUT_TYPE (lathe_dtype's numbers), ACTIVATION
 * (lathe_activation's), and B_KN, HAS_BIAS and GATED (0 or 1). M is never among them. */
#pragma once

#include "ops/matmul/family.h"

#include <lathe/program.h>

/* An own family's kernel, or the first member of its struct. */
typedef struct jit_kernel {
    matmul_kernel base;
    lathe_program *program;
    backend_kernel *entry;
    matmul_problem problem;
    matmul_band band;
    matmul_settings settings;
    lathe_device_info device;
} jit_kernel;

/* Builds the family's `source`, through the cache. The kernel is the start of `size` zeroed bytes;
 * resource_release() frees them and the program. */
lathe_status jit_create(const matmul_family *family, lathe_device *device,
                        const matmul_problem *problem, matmul_band band,
                        const matmul_settings *settings, size_t size, matmul_kernel **kernel);

/* Builds a source into a program that the caller releases. Without a device it compiles for
 * source->target. */
lathe_status jit_build(lathe_device *device, const matmul_problem *problem,
                       const matmul_source *source, lathe_program **program, lathe_kernel **entry);

static inline int32_t weight_matrices(const matmul_problem *problem) {
    return problem->gated ? 2 : 1;
}

/* For `propose`: whether the one at `index` differs from all before it. */
bool is_new_proposal(const matmul_settings *proposals, size_t index);

/* For `source`: whether any setting is set beyond the `count` that the family has. */
bool has_settings_past(const matmul_settings *settings, size_t count);

static inline bool is_power_of_two_within(int32_t value, int32_t least, int32_t most) {
    return value >= least && value <= most && (value & (value - 1)) == 0;
}

/* Appends the arguments for MATMUL_PARAMETERS (kernels/opencl/matmul/epilogue.h). */
void encode_opencl_operands(matmul_encoding *encoding, const matmul_call *call);
