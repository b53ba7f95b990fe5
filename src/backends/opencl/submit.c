#include "backends/fill.h"
#include "backends/opencl/memory/memory.h"
#include "backends/opencl/pocl/pocl.h"
#include "backends/opencl/table.h"
#include "base/util.h"

void opencl_kernel_init(backend_kernel *kernel, cl_kernel native) {
    kernel->native = native;
    pthread_mutex_init(&kernel->lock, NULL);
    opencl_exit_arm();
}

void opencl_kernel_destroy(backend_kernel *kernel) {
    opencl.clReleaseKernel(kernel->native);
    pthread_mutex_destroy(&kernel->lock);
}

/* A kernel takes no offset, so it gets a sub-buffer. Writing through one of two that overlap, or
 * beside their parent, is undefined, so a view's covers the view and no more. Sub-buffers do not
 * nest: a caller's own is traced back to its parent. */
static lathe_status create_part(const op_arg *arg, cl_mem *part) {
    const op_memory memory = arg->memory;
    cl_mem parent;
    size_t size, origin = 0;
    TRY(OPENCL_CALL(clGetMemObjectInfo, memory.handle, CL_MEM_SIZE, sizeof size, &size, NULL));
    if (memory.offset >= size) {
        *part = NULL;
        return LATHE_OK;
    }
    TRY(OPENCL_CALL(clGetMemObjectInfo, memory.handle, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent,
                    &parent, NULL));
    if (parent)
        TRY(OPENCL_CALL(clGetMemObjectInfo, memory.handle, CL_MEM_OFFSET, sizeof origin, &origin,
                        NULL));
    const cl_buffer_region region = {origin + memory.offset,
                                     arg->extent ? arg->extent : size - memory.offset};
    cl_int error;
    *part = opencl.clCreateSubBuffer(parent ? parent : memory.handle, 0,
                                     CL_BUFFER_CREATE_TYPE_REGION, &region, &error);
    return opencl_check(error, "clCreateSubBuffer");
}

typedef struct part_list {
    const op_arg *args[OP_MAX_ARGS];
    cl_mem parts[OP_MAX_ARGS];
    size_t count;
} part_list;

/* A view that is passed twice, as for work in place, is one sub-buffer. */
static lathe_status find_part(const op_arg *arg, part_list *list, cl_mem *part) {
    for (size_t i = 0; i < list->count; i++) {
        const op_arg *other = list->args[i];
        if (other->memory.handle == arg->memory.handle &&
            other->memory.offset == arg->memory.offset && other->extent == arg->extent) {
            *part = list->parts[i];
            return LATHE_OK;
        }
    }
    TRY(create_part(arg, part));
    if (*part) {
        list->args[list->count] = arg;
        list->parts[list->count++] = *part;
    }
    return LATHE_OK;
}

static lathe_status set_argument(cl_kernel kernel, cl_uint index, const op_arg *arg,
                                 part_list *list) {
    if (arg->kind != OP_ARG_MEMORY)
        return OPENCL_CALL(clSetKernelArg, kernel, index, arg->size,
                           arg->kind == OP_ARG_VALUE ? arg->value : NULL);
    cl_mem memory = arg->memory.handle;
    if (memory && (arg->memory.offset || arg->extent))
        TRY(find_part(arg, list, &memory));
    return OPENCL_CALL(clSetKernelArg, kernel, index, sizeof memory, &memory);
}

static lathe_status launch_locked(cl_command_queue queue, const op_launch *launch,
                                  part_list *list) {
    cl_kernel kernel = launch->kernel->native;
    for (cl_uint i = 0; i < launch->arg_count; i++) {
        const lathe_status status = set_argument(kernel, i, &launch->args[i], list);
        if (status != LATHE_OK)
            return FAIL(status, "argument %u: %s", i + 1, lathe_last_error());
    }
    size_t global[3], local[3];
    for (size_t i = 0; i < COUNT_OF(global); i++) {
        local[i] = launch->block[i];
        global[i] = local[i] * launch->grid[i];
    }
    const cl_uint dimensions = global[2] > 1 ? 3 : global[1] > 1 ? 2 : 1;
    return OPENCL_CALL(clEnqueueNDRangeKernel, queue, kernel, dimensions, NULL, global, local, 0,
                       NULL, NULL);
}

static lathe_status enqueue_launch(cl_command_queue queue, const op_launch *launch) {
    part_list list;
    list.count = 0;
    pthread_mutex_lock(&launch->kernel->lock);
    const lathe_status status = launch_locked(queue, launch, &list);
    pthread_mutex_unlock(&launch->kernel->lock);
    /* The driver keeps them until the kernel has ended. */
    for (size_t i = 0; i < list.count; i++)
        opencl.clReleaseMemObject(list.parts[i]);
    return status;
}

lathe_status opencl_enqueue_copy(cl_command_queue queue, const op_copy *copy) {
    if (copy->from_host)
        return OPENCL_CALL(clEnqueueWriteBuffer, queue, copy->to.handle, CL_FALSE, copy->to.offset,
                           copy->size, copy->from_host, 0, NULL, NULL);
    if (copy->to_host)
        return OPENCL_CALL(clEnqueueReadBuffer, queue, copy->from.handle, CL_FALSE,
                           copy->from.offset, copy->size, copy->to_host, 0, NULL, NULL);
    return OPENCL_CALL(clEnqueueCopyBuffer, queue, copy->from.handle, copy->to.handle,
                       copy->from.offset, copy->to.offset, copy->size, 0, NULL, NULL);
}

static lathe_status enqueue_fill(cl_command_queue queue, const op_fill *fill) {
    for (size_t done = 0; done < fill->size;) {
        const fill_piece piece = fill_piece_at(fill, fill->to.offset, done);
        TRY(OPENCL_CALL(clEnqueueFillBuffer, queue, fill->to.handle, piece.pattern,
                        piece.pattern_size, fill->to.offset + done, piece.size, 0, NULL, NULL));
        done += piece.size;
    }
    return LATHE_OK;
}

lathe_status opencl_enqueue(backend_stream *stream, const op *work) {
    if (work->kind == OP_LAUNCH && *work->launch.kernel->pocl_folder)
        TRY(pocl_check_launch(stream->device, &work->launch));
    TRY(opencl_pace(stream));
    switch (work->kind) {
    case OP_LAUNCH: return enqueue_launch(stream->native, &work->launch);
    case OP_COPY: return opencl_enqueue_copy(stream->native, &work->copy);
    case OP_STRIDED: return opencl_enqueue_strided(stream->native, work->strided);
    case OP_FILL: return enqueue_fill(stream->native, &work->fill);
    case OP_EVENT: return opencl_event_record(work->event, stream);
    case OP_HOST: return opencl_enqueue_host(stream, work->host);
    case OP_NATIVE: return work->native.enqueue(stream->native, work->native.state);
    }
    __builtin_unreachable();
}

lathe_status opencl_submit(backend_stream *stream, const op *work) {
    const lathe_status status = opencl_enqueue(stream, work);
    if (status == LATHE_OK) {
        const lathe_status flushed = opencl_flush(stream);
        return flushed == LATHE_ERROR_OUT_OF_MEMORY ? LATHE_ERROR_DRIVER : flushed;
    }
    /* Part of it may be on the queue. */
    error_mute();
    opencl_flush(stream);
    error_unmute();
    return status;
}
