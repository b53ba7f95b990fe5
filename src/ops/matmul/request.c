#include "ops/matmul/request.h"

#include "core/device/device.h"

#define REFUSE(format, ...) FAIL(LATHE_ERROR_INVALID, "lathe_matmul_create: " format, __VA_ARGS__)

enum {
    KNOWN_FLAGS = LATHE_MATMUL_BIAS | LATHE_MATMUL_GATED | LATHE_MATMUL_OWN_KERNELS |
                  LATHE_MATMUL_TUNE | LATHE_MATMUL_UNTUNED
};

static lathe_status check_size(const char *name, int64_t value, int64_t most) {
    if (value < 1 || value > most)
        return REFUSE("%s is %lld, but must be 1 to %lld", name, (long long)value, (long long)most);
    return LATHE_OK;
}

/* With these limits, a matrix's size in bytes fits 64 bits. */
static lathe_status read_stride(const char *name, int64_t given, int64_t fallback, int64_t row,
                                int64_t *stride) {
    *stride = given ? given : fallback;
    if (*stride < row || *stride > INT32_MAX)
        return REFUSE("%s is %lld, but must be from the row's length, %lld, to %d", name,
                      (long long)*stride, (long long)row, INT32_MAX);
    return LATHE_OK;
}

static lathe_status check_options(const lathe_matmul_desc *desc) {
    if (!lathe_dtype_size(desc->dtype))
        return REFUSE("dtype is %d, but must be LATHE_F32, LATHE_F16 or LATHE_BF16", desc->dtype);
    if (desc->out_dtype && desc->out_dtype != desc->dtype && desc->out_dtype != LATHE_F32)
        return REFUSE("out_dtype is %s, but must be the inputs' type (%s) or f32",
                      lathe_dtype_size(desc->out_dtype) ? lathe_dtype_name(desc->out_dtype)
                                                        : "unknown",
                      lathe_dtype_name(desc->dtype));
    if ((unsigned)desc->b_layout > LATHE_LAYOUT_KN)
        return REFUSE("b_layout is %d, but must be LATHE_LAYOUT_NK or LATHE_LAYOUT_KN",
                      desc->b_layout);
    if ((unsigned)desc->activation > LATHE_ACTIVATION_SILU)
        return REFUSE("activation is %d, which is no LATHE_ACTIVATION_*", desc->activation);
    if (desc->flags & ~(uint64_t)KNOWN_FLAGS)
        return REFUSE("flags has unknown bits, 0x%llx",
                      (unsigned long long)(desc->flags & ~(uint64_t)KNOWN_FLAGS));
    if (desc->flags & LATHE_MATMUL_BIAS && desc->flags & LATHE_MATMUL_GATED)
        return REFUSE("%s", "the gated form cannot go with a bias");
    return LATHE_OK;
}

static lathe_status read_problem(const lathe_matmul_desc *desc, matmul_problem *problem) {
    TRY(check_size("n", desc->n, INT32_MAX));
    TRY(check_size("k", desc->k, INT32_MAX));
    TRY(check_options(desc));
    *problem = (matmul_problem){.n = desc->n,
                                .k = desc->k,
                                .dtype = desc->dtype,
                                .out_dtype = desc->out_dtype ? desc->out_dtype : desc->dtype,
                                .b_layout = desc->b_layout,
                                .activation = desc->activation,
                                .bias = desc->flags & LATHE_MATMUL_BIAS,
                                .gated = desc->flags & LATHE_MATMUL_GATED};
    const int64_t b_row = desc->b_layout == LATHE_LAYOUT_KN ? desc->n : desc->k;
    TRY(read_stride("lda", desc->lda, desc->k, desc->k, &problem->lda));
    TRY(read_stride("ldb", desc->ldb, b_row, b_row, &problem->ldb));
    TRY(read_stride("ldc", desc->ldc, desc->n, desc->n, &problem->ldc));
    return read_stride("ldr", desc->ldr, problem->ldc, desc->n, &problem->ldr);
}

static lathe_status read_pin(const char *name, matmul_request *request) {
    TRY(choice_parse(request->families, request->device->info->backend, name, &request->pinned,
                     &request->settings_pinned));
    if (request->own_kernels && request->pinned.family->vendor)
        return REFUSE("kernel \"%s\" is the vendor's, which LATHE_MATMUL_OWN_KERNELS rules out",
                      name);
    if (request->tune && request->settings_pinned)
        return REFUSE("kernel \"%s\" leaves nothing to tune; pin it without its settings", name);
    return LATHE_OK;
}

lathe_status request_read(lathe_device *device, const lathe_matmul_desc *desc,
                          const matmul_family *const *families, matmul_request *request) {
    *request = (matmul_request){.device = device,
                                .range = {desc->min_m ? desc->min_m : desc->m, desc->m},
                                .families = families,
                                .own_kernels = desc->flags & LATHE_MATMUL_OWN_KERNELS,
                                .tune = desc->flags & LATHE_MATMUL_TUNE,
                                .untuned = desc->flags & LATHE_MATMUL_UNTUNED,
                                .on_trial = desc->on_trial,
                                .user = desc->user};
    TRY(check_size("m", desc->m, INT32_MAX));
    TRY(check_size("min_m", request->range.min_m, desc->m));
    TRY(read_problem(desc, &request->problem));
    return desc->kernel && *desc->kernel ? read_pin(desc->kernel, request) : LATHE_OK;
}

bool request_allows(const matmul_request *request, const matmul_family *family) {
    if (request->pinned.family)
        return family == request->pinned.family;
    return family->backend == request->device->info->backend &&
           !(family->vendor && request->own_kernels);
}

size_t request_rank_families(const matmul_request *request, matmul_band band,
                             const matmul_family *ranked[MATMUL_MAX_FAMILIES]) {
    const lathe_device_info *device = request->device->info;
    const matmul_family *fallbacks[MATMUL_MAX_FAMILIES];
    size_t count = 0, fallback_count = 0;
    for (size_t i = 0; i < MATMUL_MAX_FAMILIES && request->families[i]; i++) {
        const matmul_family *family = request->families[i];
        if (!request_allows(request, family) ||
            family->check(device, &request->problem, band) != LATHE_OK)
            continue;
        if (!family->preferred || family->preferred(device, &request->problem, band))
            ranked[count++] = family;
        else
            fallbacks[fallback_count++] = family;
    }
    for (size_t i = 0; i < fallback_count; i++)
        ranked[count++] = fallbacks[i];
    return count;
}
