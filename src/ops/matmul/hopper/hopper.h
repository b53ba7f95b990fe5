/* What the two Hopper families share; the device's side is kernels/cuda/matmul/hopper_operands.cuh.
 */
#pragma once

#include "ops/matmul/matmul.h"

enum {
    SLAB = 64,                  /* elements of K that the kernels take at a time */
    SLAB_ROW_BYTES = 128,       /* one row of it */
    WHOLE_SM_BYTES = 227 << 10, /* shared memory for one block an SM */
    HALF_SM_BYTES = 113 << 10,  /* for two */
    THIRD_SM_BYTES = 75 << 10,  /* and for three */
};

extern const plan_family hopper_wgmma_family;

lathe_status hopper_check(const plan_task *task);

/* Whether the copy engine can step from row to row of the inputs. Otherwise the kernels gather them
 * by hand, which is right but slow. */
bool hopper_preferred(const plan_task *task);

/* Clusters that run at once, at a block an SM. Pairs use every SM, and larger ones ten in eleven.
 */
int64_t hopper_cluster_room(const lathe_device_info *device, int32_t cluster);

/* The boxes that the copy engine moves. */
typedef struct hopper_boxes {
    int32_t a_rows;
    int32_t weight_rows[2]; /* the second is 0 unless the kernel's WIDTHS is 2 */
    bool wide_fetches;      /* a miss in the L2 brings the next slab of the row too */
} hopper_boxes;

/* Encodes a dependent launch of the program in `slot`, of `blocks` in clusters of `cluster`, with
 * the arguments that both kernels start with. */
lathe_status hopper_encode(encoding *out, const plan_kernel *kernel, size_t slot,
                           const matmul_call *call, hopper_boxes boxes, uint32_t blocks,
                           int32_t cluster, int32_t threads, int32_t shared_bytes);
