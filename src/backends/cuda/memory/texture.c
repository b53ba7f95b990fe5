/* Textures, and the arrays that hold images. */
#include "backends/cuda/compile/compile.h"
#include "backends/cuda/memory/memory.h"

static const CUarray_format formats[] = {
    [LATHE_TEXEL_F32] = CU_AD_FORMAT_FLOAT,
    [LATHE_TEXEL_F16] = CU_AD_FORMAT_HALF,
    [LATHE_TEXEL_U8] = CU_AD_FORMAT_UNSIGNED_INT8,
    [LATHE_TEXEL_U16] = CU_AD_FORMAT_UNSIGNED_INT16,
    [LATHE_TEXEL_U32] = CU_AD_FORMAT_UNSIGNED_INT32,
    [LATHE_TEXEL_I8] = CU_AD_FORMAT_SIGNED_INT8,
    [LATHE_TEXEL_I16] = CU_AD_FORMAT_SIGNED_INT16,
    [LATHE_TEXEL_I32] = CU_AD_FORMAT_SIGNED_INT32,
    [LATHE_TEXEL_UNORM8] = CU_AD_FORMAT_UNSIGNED_INT8,
    [LATHE_TEXEL_UNORM16] = CU_AD_FORMAT_UNSIGNED_INT16,
    [LATHE_TEXEL_SNORM8] = CU_AD_FORMAT_SIGNED_INT8,
    [LATHE_TEXEL_SNORM16] = CU_AD_FORMAT_SIGNED_INT16,
};

static unsigned read_flags(lathe_texel texel) {
    return texel_is_integer(texel) ? CU_TRSF_READ_AS_INTEGER : 0;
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

static CUDA_RESOURCE_DESC array_resource(CUarray array) {
    CUDA_RESOURCE_DESC memory = {.resType = CU_RESOURCE_TYPE_ARRAY, .res.reserved = {0}};
    memory.res.array.hArray = array;
    return memory;
}

static CUDA_RESOURCE_DESC linear_resource(const texture_range *range) {
    CUDA_RESOURCE_DESC memory = {.resType = CU_RESOURCE_TYPE_LINEAR, .res.reserved = {0}};
    memory.res.linear.devPtr = cuda_address(range->memory);
    memory.res.linear.format = formats[range->texel];
    memory.res.linear.numChannels = range->channels;
    memory.res.linear.sizeInBytes = range->size;
    return memory;
}

static CUDA_TEXTURE_DESC sampling_of(const texture_range *range) {
    const uint32_t flags = range->sampler;
    const CUaddress_mode outside = flags & LATHE_IMAGE_SAMPLER_BORDER   ? CU_TR_ADDRESS_MODE_BORDER
                                   : flags & LATHE_IMAGE_SAMPLER_REPEAT ? CU_TR_ADDRESS_MODE_WRAP
                                   : flags & LATHE_IMAGE_SAMPLER_MIRROR ? CU_TR_ADDRESS_MODE_MIRROR
                                                                        : CU_TR_ADDRESS_MODE_CLAMP;
    return (CUDA_TEXTURE_DESC){
        .addressMode = {outside, outside, outside},
        .filterMode =
            flags & LATHE_IMAGE_SAMPLER_LINEAR ? CU_TR_FILTER_MODE_LINEAR : CU_TR_FILTER_MODE_POINT,
        .flags = read_flags(range->texel) |
                 (flags & LATHE_IMAGE_SAMPLER_NORMALIZED ? CU_TRSF_NORMALIZED_COORDINATES : 0),
    };
}

lathe_status cuda_texture_create(backend_device *device, const texture_range *range,
                                 uint64_t *handle) {
    TRY(check_alignment(device, range));
    const CUDA_RESOURCE_DESC memory =
        range->image ? array_resource(range->image) : linear_resource(range);
    const CUDA_TEXTURE_DESC sampling = sampling_of(range);
    CUtexObject texture = 0;
    TRY(CUDA_CALL_RELAXED(device, cuTexObjectCreate, &texture, &memory, &sampling, NULL));
    *handle = texture;
    return LATHE_OK;
}

void cuda_texture_destroy(backend_device *device, uint64_t handle) {
    cuda_scope scope;
    cuda_enter_to_release(device, &scope);
    cuda.cuTexObjectDestroy(handle);
    cuda_leave(&scope);
}

lathe_status cuda_image_create(backend_device *device, const lathe_image_desc *desc, size_t size,
                               backend_image *image) {
    (void)size;
    const CUDA_ARRAY3D_DESCRIPTOR shape = {.Width = desc->width,
                                           .Height = desc->height,
                                           .Depth = desc->depth,
                                           .Format = formats[desc->texel],
                                           .NumChannels = desc->channels,
                                           .Flags = CUDA_ARRAY3D_SURFACE_LDST};
    CUarray array = NULL;
    TRY(CUDA_CALL_RELAXED(device, cuArray3DCreate, &array, &shape));
    const CUDA_RESOURCE_DESC memory = array_resource(array);
    CUsurfObject surface = 0;
    const lathe_status status = CUDA_CALL_RELAXED(device, cuSurfObjectCreate, &surface, &memory);
    if (status == LATHE_OK)
        *image = (backend_image){array, surface};
    else
        CUDA_RELEASE(device, cuArrayDestroy, array);
    return status;
}

void cuda_image_destroy(backend_device *device, backend_image image, size_t size) {
    (void)size;
    CUDA_RELEASE(device, cuSurfObjectDestroy, image.argument);
    CUDA_RELEASE(device, cuArrayDestroy, image.handle);
}
