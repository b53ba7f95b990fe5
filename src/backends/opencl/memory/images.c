/* Images and samplers. */
#include "backends/opencl/memory/memory.h"

static lathe_status create(backend_device *device, const lathe_image_desc *desc, cl_mem *image) {
    static const cl_channel_type types[] = {
        [LATHE_TEXEL_F32] = CL_FLOAT,          [LATHE_TEXEL_F16] = CL_HALF_FLOAT,
        [LATHE_TEXEL_U8] = CL_UNSIGNED_INT8,   [LATHE_TEXEL_U16] = CL_UNSIGNED_INT16,
        [LATHE_TEXEL_U32] = CL_UNSIGNED_INT32, [LATHE_TEXEL_I8] = CL_SIGNED_INT8,
        [LATHE_TEXEL_I16] = CL_SIGNED_INT16,   [LATHE_TEXEL_I32] = CL_SIGNED_INT32,
        [LATHE_TEXEL_UNORM8] = CL_UNORM_INT8,  [LATHE_TEXEL_UNORM16] = CL_UNORM_INT16,
        [LATHE_TEXEL_SNORM8] = CL_SNORM_INT8,  [LATHE_TEXEL_SNORM16] = CL_SNORM_INT16,
    };
    static const cl_channel_order orders[] = {[1] = CL_R, [2] = CL_RG, [4] = CL_RGBA};
    const cl_image_format format = {orders[desc->channels], types[desc->texel]};
    const cl_image_desc shape = {
        .image_type = desc->depth ? CL_MEM_OBJECT_IMAGE3D : CL_MEM_OBJECT_IMAGE2D,
        .image_width = desc->width,
        .image_height = desc->height,
        .image_depth = desc->depth,
    };
    cl_int error;
    *image = opencl.clCreateImage(device->context, opencl_device_flags(device), &format, &shape,
                                  NULL, &error);
    if (error == CL_IMAGE_FORMAT_NOT_SUPPORTED || error == CL_INVALID_IMAGE_FORMAT_DESCRIPTOR ||
        error == CL_INVALID_OPERATION /* PoCL's answer */)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s has no images with %u channels of that type (%s); most devices have all "
                    "types with 4",
                    device->entry->info.name, desc->channels, opencl_error_name(error));
    TRY(opencl_check_room(error, "clCreateImage"));

    /* A lazy driver finds the memory only when a command first touches the image. */
    const size_t origin[3] = {0}, one[] = {1, 1, 1};
    const cl_uint zeros[4] = {0};
    error = opencl.clEnqueueWriteImage(device->service, *image, CL_TRUE, origin, one, 0, 0, zeros,
                                       0, NULL, NULL);
    if (error == CL_SUCCESS)
        error = opencl.clFinish(device->service);
    if (error != CL_SUCCESS)
        opencl.clReleaseMemObject(*image);
    return opencl_check_room(error, "backing a new image");
}

lathe_status opencl_image_create(backend_device *device, const lathe_image_desc *desc, size_t size,
                                 backend_image *image) {
    TRY(opencl_claim_bytes(device, size));
    cl_mem created;
    const lathe_status status = create(device, desc, &created);
    if (status == LATHE_OK)
        *image = (backend_image){created, (uintptr_t)created};
    else
        atomic_fetch_sub(&device->allocated_bytes, size);
    return status;
}

void opencl_image_destroy(backend_device *device, backend_image image, size_t size) {
    atomic_fetch_sub(&device->allocated_bytes, size);
    opencl.clReleaseMemObject(image.handle);
}

static lathe_status create_sampler(backend_device *device, uint32_t flags, cl_sampler *sampler) {
    const cl_addressing_mode outside = flags & LATHE_IMAGE_SAMPLER_BORDER   ? CL_ADDRESS_CLAMP
                                       : flags & LATHE_IMAGE_SAMPLER_REPEAT ? CL_ADDRESS_REPEAT
                                       : flags & LATHE_IMAGE_SAMPLER_MIRROR
                                           ? CL_ADDRESS_MIRRORED_REPEAT
                                           : CL_ADDRESS_CLAMP_TO_EDGE;
    cl_int error;
    *sampler = opencl.clCreateSampler(
        device->context, (flags & LATHE_IMAGE_SAMPLER_NORMALIZED) != 0, outside,
        flags & LATHE_IMAGE_SAMPLER_LINEAR ? CL_FILTER_LINEAR : CL_FILTER_NEAREST, &error);
    return opencl_check(error, "clCreateSampler");
}

lathe_status opencl_sampler(backend_device *device, uint32_t flags, op_arg *arg) {
    cl_sampler *sampler = &device->samplers[flags];
    pthread_mutex_lock(&device->sampler_lock);
    const lathe_status status = *sampler ? LATHE_OK : create_sampler(device, flags, sampler);
    pthread_mutex_unlock(&device->sampler_lock);
    *arg = (op_arg){OP_ARG_VALUE, sizeof(cl_sampler), .value = sampler};
    return status;
}
