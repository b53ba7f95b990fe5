#include "backends/cuda/compile/compile.h"

static const CUarray_format formats[] = {
    [LATHE_TEXEL_F32] = CU_AD_FORMAT_FLOAT,
    [LATHE_TEXEL_F16] = CU_AD_FORMAT_HALF,
    [LATHE_TEXEL_U8] = CU_AD_FORMAT_UNSIGNED_INT8,
    [LATHE_TEXEL_U16] = CU_AD_FORMAT_UNSIGNED_INT16,
    [LATHE_TEXEL_U32] = CU_AD_FORMAT_UNSIGNED_INT32,
    [LATHE_TEXEL_I8] = CU_AD_FORMAT_SIGNED_INT8,
    [LATHE_TEXEL_I16] = CU_AD_FORMAT_SIGNED_INT16,
    [LATHE_TEXEL_I32] = CU_AD_FORMAT_SIGNED_INT32,
};

static unsigned read_flags(lathe_texel texel) {
    return texel == LATHE_TEXEL_F32 || texel == LATHE_TEXEL_F16 ? 0 : CU_TRSF_READ_AS_INTEGER;
}

static lathe_status check_alignment(const backend_device *device, const texture_range *range) {
    int alignment = 0;
    TRY(CUDA_CALL(cuDeviceGetAttribute, &alignment, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT,
                  device->native));
    if (alignment > 1 && cuda_address(range->memory) % (unsigned)alignment)
        return FAIL(LATHE_ERROR_INVALID,
                    "a texture must start at a multiple of %d bytes, and this one starts at %#llx",
                    alignment, cuda_address(range->memory));
    return LATHE_OK;
}

static lathe_status bind(CUmodule module, const char *name, const texture_range *range) {
    CUtexref reference;
    size_t skipped;
    const CUresult result = cuda.cuModuleGetTexRef(&reference, module, name);
    TRY(result == CUDA_ERROR_NOT_FOUND ? LATHE_ERROR_NOT_FOUND
                                       : cuda_check(result, "cuModuleGetTexRef"));
    TRY(CUDA_CALL(cuTexRefSetFormat, reference, formats[range->texel], (int)range->channels));
    TRY(CUDA_CALL(cuTexRefSetFlags, reference, read_flags(range->texel)));
    return CUDA_CALL(cuTexRefSetAddress, &skipped, reference, cuda_address(range->memory),
                     range->size);
}

lathe_status cuda_texture_bind(backend_program *program, const char *name,
                               const texture_range *range) {
    TRY(check_alignment(program->device, range));
    cuda_scope scope;
    TRY(cuda_enter_relaxed(program->device, &scope));
    const lathe_status status = bind(program->module, name, range);
    cuda_leave(&scope);
    return status;
}

lathe_status cuda_texture_create(backend_device *device, const texture_range *range,
                                 uint64_t *handle) {
    TRY(check_alignment(device, range));
    CUDA_RESOURCE_DESC memory = {.resType = CU_RESOURCE_TYPE_LINEAR, .res.reserved = {0}};
    memory.res.linear.devPtr = cuda_address(range->memory);
    memory.res.linear.format = formats[range->texel];
    memory.res.linear.numChannels = range->channels;
    memory.res.linear.sizeInBytes = range->size;
    const CUDA_TEXTURE_DESC sampling = {.flags = read_flags(range->texel)};
    CUtexObject texture = 0;
    cuda_scope scope;
    TRY(cuda_enter_relaxed(device, &scope));
    const lathe_status status = CUDA_CALL(cuTexObjectCreate, &texture, &memory, &sampling, NULL);
    cuda_leave(&scope);
    *handle = texture;
    return status;
}

void cuda_texture_destroy(backend_device *device, uint64_t handle) {
    cuda_scope scope;
    cuda_enter_to_release(device, &scope);
    cuda.cuTexObjectDestroy(handle);
    cuda_leave(&scope);
}
