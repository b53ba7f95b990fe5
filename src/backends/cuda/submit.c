#include "backends/cuda/memory/memory.h"
#include "backends/cuda/table.h"

static bool is_hopper_or_later(const backend_device *device) {
    return device->entry->info.compute_capability >= 90;
}

lathe_status cuda_kernel_init(backend_kernel *kernel, const backend_device *device,
                              CUfunction function) {
    int fixed;
    TRY(CUDA_CALL(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    const int dynamic = (int)device->entry->info.max_shared_bytes - fixed;
    TRY(CUDA_CALL(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  dynamic));
    if (is_hopper_or_later(device))
        TRY(CUDA_CALL(cuFuncSetAttribute, function,
                      CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    kernel->function = function;
    kernel->static_shared_bytes = (uint32_t)fixed;
    kernel->max_dynamic_shared_bytes = (uint32_t)dynamic;
    return LATHE_OK;
}

void cuda_params_fill(cuda_params *params, const op_launch *launch) {
    for (uint32_t i = 0; i < launch->arg_count; i++) {
        const op_arg *arg = &launch->args[i];
        if (arg->kind == OP_ARG_VALUE) {
            params->pointers[i] = (void *)arg->value;
            continue;
        }
        /* Little-endian, so an offset suits a parameter of 4 bytes or of 8. */
        params->values[i] =
            arg->kind == OP_ARG_MEMORY ? cuda_address(arg->memory) : arg->local_offset;
        params->pointers[i] = &params->values[i];
    }
}

CUDA_KERNEL_NODE_PARAMS cuda_kernel_node(cuda_params *params, const op_launch *launch) {
    cuda_params_fill(params, launch);
    return (CUDA_KERNEL_NODE_PARAMS){
        .func = launch->kernel->function,
        .gridDimX = launch->grid[0],
        .gridDimY = launch->grid[1],
        .gridDimZ = launch->grid[2],
        .blockDimX = launch->block[0],
        .blockDimY = launch->block[1],
        .blockDimZ = launch->block[2],
        .sharedMemBytes = launch->shared_bytes,
        .kernelParams = params->pointers,
    };
}

unsigned cuda_launch_attributes(const backend_device *device, const op_launch *launch,
                                CUlaunchAttribute attributes[CUDA_MAX_LAUNCH_ATTRIBUTES]) {
    unsigned count = 0;
    if ((launch->flags & LATHE_LAUNCH_DEPENDENT) && is_hopper_or_later(device))
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (launch->flags & LATHE_LAUNCH_COOPERATIVE)
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    if (launch->cluster[0])
        attributes[count++] = (CUlaunchAttribute){
            .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            .value.clusterDim = {launch->cluster[0], launch->cluster[1], launch->cluster[2]}};
    return count;
}

static lathe_status enqueue_launch(const backend_device *device, CUstream stream,
                                   const op_launch *launch) {
    cuda_params params;
    cuda_params_fill(&params, launch);
    CUlaunchAttribute attributes[CUDA_MAX_LAUNCH_ATTRIBUTES];
    const CUlaunchConfig config = {
        .gridDimX = launch->grid[0],
        .gridDimY = launch->grid[1],
        .gridDimZ = launch->grid[2],
        .blockDimX = launch->block[0],
        .blockDimY = launch->block[1],
        .blockDimZ = launch->block[2],
        .sharedMemBytes = launch->shared_bytes,
        .hStream = stream,
        .attrs = attributes,
        .numAttrs = cuda_launch_attributes(device, launch, attributes),
    };
    return CUDA_CALL(cuLaunchKernelEx, &config, launch->kernel->function, params.pointers, NULL);
}

lathe_status cuda_enqueue_copy(CUstream stream, const op_copy *copy) {
    const CUdeviceptr to = cuda_address(copy->to), from = cuda_address(copy->from);
    if (copy->from_host)
        return CUDA_CALL(cuMemcpyHtoDAsync, to, copy->from_host, copy->size, stream);
    if (copy->to_host)
        return CUDA_CALL(cuMemcpyDtoHAsync, copy->to_host, from, copy->size, stream);
    return CUDA_CALL(cuMemcpyDtoDAsync, to, from, copy->size, stream);
}

lathe_status cuda_enqueue(const backend_device *device, CUstream stream, const op *work) {
    switch (work->kind) {
    case OP_LAUNCH: return enqueue_launch(device, stream, &work->launch);
    case OP_COPY: return cuda_enqueue_copy(stream, &work->copy);
    case OP_STRIDED: return cuda_enqueue_strided(stream, work->strided);
    case OP_FILL: return cuda_enqueue_fill(stream, &work->fill);
    case OP_EVENT: return CUDA_CALL(cuEventRecord, work->event->native, stream);
    case OP_HOST: return CUDA_CALL(cuLaunchHostFunc, stream, work->host.function, work->host.user);
    case OP_NATIVE: return work->native.enqueue(stream, work->native.state);
    }
    __builtin_unreachable();
}

lathe_status cuda_submit(backend_stream *stream, const op *work) {
    /* A copy of pageable memory may wait, and another library may do anything. */
    const bool only_enqueues = work->kind == OP_LAUNCH || work->kind == OP_FILL;
    cuda_scope scope;
    TRY(only_enqueues ? cuda_enter(stream->device, &scope)
                      : cuda_enter_relaxed(stream->device, &scope));
    const lathe_status status =
        CUDA_IN_ORDER(stream, cuda_enqueue(stream->device, stream->native, work));
    cuda_leave(&scope);
    return status;
}
