/* A call as a kernel's arguments. */
#include "ops/attention/attention.h"

#define AS_ADDRESS(name, type) uint64_t name;
#define AS_NUMBER(name, type) type name;

typedef struct numbers {
    ATTENTION_NUMBERS(AS_NUMBER)
} numbers;

/* CUDA takes batch.h's struct whole, and OpenCL has no pointers in structs. */
typedef struct cuda_operands {
    ATTENTION_OPERANDS(AS_ADDRESS)
    numbers numbers;
} cuda_operands;

void encode_attention_operands(encoding *out, const plan_task *task, const attention_call *call) {
    const attention_problem *problem = task->problem;
    const numbers rest = {.m = (int)call->m,
                          .sequences = (int)(problem->ragged ? call->sequences : call->m),
                          .context = problem->context,
                          .pages = problem->pages,
                          .table_stride = problem->table_stride,
                          .scale = problem->scale * call->k_scale,
                          .soft_cap = problem->soft_cap,
                          .epsilon = problem->epsilon,
                          .k_scale = call->k_scale,
                          .v_scale = call->v_scale};
    if (task->device->backend == LATHE_BACKEND_CUDA) {
#define ADDRESS(name, type) (uintptr_t) call->name.handle + call->name.offset,
        ENCODE(out, cuda_operands, ((cuda_operands){ATTENTION_OPERANDS(ADDRESS) rest}));
        return;
    }
#define PLACE(name, type) encode_place(out, call->name);
    ATTENTION_OPERANDS(PLACE)
    ENCODE(out, numbers, rest);
}
