/* The list of families. */
#include "ops/attention/attention.h"

extern const plan_family mma_decode_family;
extern const plan_family hopper_prefill_family;
extern const plan_family mma_prefill_family;
extern const plan_family cuda_attention_family;
extern const plan_family opencl_attention_family;

const plan_family *const attention_families[] = {
    &mma_decode_family,     &hopper_prefill_family,   &mma_prefill_family,
    &cuda_attention_family, &opencl_attention_family, NULL,
};

const char *lathe_attention_kernel_name(lathe_backend backend, size_t index) {
    for (const plan_family *const *family = attention_families; *family; family++)
        if ((backend == LATHE_BACKEND_ANY || (*family)->backend == backend) && index-- == 0)
            return (*family)->name;
    return NULL;
}
