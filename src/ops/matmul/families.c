/* The list of families. */
#include "ops/matmul/matmul.h"

#include "base/error.h"

#include <lathe/program.h>

#include <stdio.h>

extern const plan_family hopper_decode_family;
extern const plan_family hopper_fp8_family;
extern const plan_family hopper_quant_groups_family;
extern const plan_family hopper_quant_decode_family;
extern const plan_family hopper_wgmma_family;
extern const plan_family cublaslt_family;
extern const plan_family ampere_mma_family;
extern const plan_family cuda_general_family;
extern const plan_family cuda_packed_fma_family;
extern const plan_family opencl_cpu_family;
extern const plan_family opencl_decode_family;
extern const plan_family opencl_tiled_family;
extern const plan_family opencl_packed_cpu_family;
extern const plan_family opencl_packed_fma_family;

const plan_family *const matmul_families[] = {
    &hopper_decode_family,       &hopper_fp8_family,        &hopper_quant_groups_family,
    &hopper_quant_decode_family, &hopper_wgmma_family,      &cublaslt_family,
    &ampere_mma_family,          &cuda_general_family,      &cuda_packed_fma_family,
    &opencl_cpu_family,          &opencl_decode_family,     &opencl_tiled_family,
    &opencl_packed_cpu_family,   &opencl_packed_fma_family, NULL,
};

const char *lathe_matmul_kernel_name(lathe_backend backend, size_t index) {
    for (const plan_family *const *family = matmul_families; *family; family++)
        if ((backend == LATHE_BACKEND_ANY || (*family)->backend == backend) && index-- == 0)
            return (*family)->name;
    return NULL;
}

lathe_status lathe_device_check_matmul(lathe_device *device) {
    REQUIRE(device);
    const lathe_status status = lathe_device_check_compiler(device);
    if (status != LATHE_ERROR_UNSUPPORTED)
        return status;
    lathe_device_info info = {.struct_size = sizeof info};
    char reasons[2048];
    snprintf(reasons, sizeof reasons, "%s", lathe_last_error());
    TRY(lathe_device_get_info(device, &info));
    for (const plan_family *const *family = matmul_families; *family; family++) {
        if ((*family)->backend != info.backend || !(*family)->locate)
            continue;
        const lathe_status located = (*family)->locate(&(hash128){0});
        if (located != LATHE_ERROR_UNSUPPORTED)
            return located;
        return FAIL(status, "a matmul on %s needs a compiler or the vendor's library:\n  %s\n  %s",
                    info.selector, reasons, lathe_last_error());
    }
    return status;
}
