/* Linking relocatable code into one cubin. */
#include "backends/cuda/compile/compile.h"
#include "backends/cuda/inspect.h"
#include "base/system/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct link_job {
    const backend_device *device;
    const compiler_info *compiler;
    char jitlink[PATH_MAX], runtime_path[PATH_MAX];
    jit_options jit;
    link_input *inputs; /* with room for the device runtime */
    size_t count;
    text *defined, *needed; /* lists of symbols, for each input that is a cubin */
    text runtime;           /* libcudadevrt.a, if it was added */
} link_job;

static bool contains(const text *bytes, const char *part) {
    return bytes->size && memmem(bytes->data, bytes->size, part, strlen(part));
}

/* The first input before `end` that defines the symbol; `end` if there is none. */
static size_t find_definition(const link_job *job, const char *symbol, size_t end, bool or_weak) {
    for (size_t i = 0; i < end; i++)
        for (const char *item = NULL; (item = text_next_item(&job->defined[i], item));)
            if (strcmp(item + (or_weak && *item == '?'), symbol) == 0)
                return i;
    return end;
}

/* nvJitLink would print a complaint, take the first definition and report success. */
static lathe_status refuse_duplicates(const link_job *job, text *errors) {
    for (size_t i = 1; i < job->count; i++)
        for (const char *symbol = NULL; (symbol = text_next_item(&job->defined[i], symbol));) {
            const size_t first = *symbol == '?' ? i : find_definition(job, symbol, i, false);
            if (first < i)
                text_format(errors, "error: '%s' is defined in both %s and %s\n", symbol,
                            job->inputs[first].name, job->inputs[i].name);
        }
    TRY(text_status(errors));
    return errors->size ? FAIL(LATHE_ERROR_BUILD_FAILED, "the inputs cannot be linked") : LATHE_OK;
}

static bool comes_from_driver(const char *symbol) {
    return starts_with(symbol, "__") || strcmp(symbol, "vprintf") == 0 ||
           strcmp(symbol, "malloc") == 0 || strcmp(symbol, "free") == 0;
}

/* nvJitLink 12 prints these, and leaves them out of its log. */
static void explain_undefined(const link_job *job, text *errors) {
    if (contains(errors, "Undefined reference"))
        return;
    for (size_t i = 0; i < job->count; i++)
        for (const char *symbol = NULL; (symbol = text_next_item(&job->needed[i], symbol));)
            if (!comes_from_driver(symbol) &&
                find_definition(job, symbol, job->count, true) == job->count)
                text_format(errors, "note: %s needs '%s', which no source or cubin defines\n",
                            job->inputs[i].name, symbol);
}

/* nvJitLink matches NVRTC, which may be newer than the driver. Where it does not match, or is
 * missing, the driver has the last word. */
static lathe_status run_linker(const link_job *job, text *cubin, build_messages *messages) {
    const size_t logged = messages->info.size;
    text_truncate(&messages->errors, 0);
    if (*job->jitlink) {
        jit_options jit = job->jit;
        if (!*jit.target)
            snprintf(jit.target, sizeof jit.target, "sm_%u",
                     (uint16_t)job->device->entry->info.compute_capability);
        const lathe_status status =
            jitlink_link(job->jitlink, job->inputs, job->count, &jit, cubin, messages);
        if (!job->device || status == LATHE_OK || status == LATHE_ERROR_OUT_OF_MEMORY ||
            contains(&messages->errors, "Undefined reference"))
            return status;
    }
    text_truncate(&messages->info, logged);
    text_truncate(&messages->errors, 0);
    return driver_link(job->device, job->inputs, job->count, &job->jit, cubin, messages);
}

/* Kernels that launch kernels call into it. */
static lathe_status add_device_runtime(link_job *job) {
    const int error = file_read(job->runtime_path, LARGEST_PROGRAM, &job->runtime);
    TRY(text_status(&job->runtime));
    if (error)
        return FAIL(LATHE_ERROR_IO, "cannot read %s: %s", job->runtime_path, strerror(error));
    job->inputs[job->count++] =
        (link_input){job->runtime_path, LATHE_FORMAT_LIBRARY, &job->runtime};
    return LATHE_OK;
}

/* Libraries and fatbins hold their code compressed, so for those only a failure tells. */
static lathe_status link_with_runtime(link_job *job, text *cubin, build_messages *messages) {
    bool given = false, called = false, opaque = false;
    for (const link_input *input = job->inputs; input < job->inputs + job->count; input++) {
        given |= ends_with(input->name, "libcudadevrt.a");
        called |= contains(input->code, "__cudaCDP");
        opaque |= input->format == LATHE_FORMAT_LIBRARY || input->format == LATHE_FORMAT_FATBIN;
    }
    const bool found = !given && toolkit_find_device_runtime(job->compiler, job->runtime_path);
    if (called && !given && !found)
        return FAIL(
            LATHE_ERROR_BUILD_FAILED,
            "it calls CUDA's device runtime, and no libcudadevrt.a was found beside the "
            "compiler or its headers; link the one from a CUDA toolkit of the same version");
    if (given || !called) {
        const lathe_status status = run_linker(job, cubin, messages);
        if (status != LATHE_ERROR_BUILD_FAILED || !opaque || !found)
            return status;
    }
    TRY(add_device_runtime(job));
    return run_linker(job, cubin, messages);
}

/* The device runtime brings kernels of its own, for copies. */
static void hide_runtime_kernels(program_image *image) {
    size_t kept = 0;
    for (size_t i = 0; i < image->kernel_count; i++) {
        const text *symbol = &image->kernels[i].symbol;
        if (contains(symbol, "16memcpy_3d_deviceI") || contains(symbol, "16memset_3d_deviceI"))
            record_free(&image->kernels[i]);
        else
            image->kernels[kept++] = image->kernels[i];
    }
    image->kernel_count = kept;
}

/* The objects' PTX told floats from integers, which the cubin does not. */
static void keep_signatures(const program_image *object, program_image *image) {
    for (size_t i = 0; i < object->kernel_count; i++) {
        const kernel_record *known = &object->kernels[i];
        kernel_record *kernel = image_find_kernel(image, known->symbol.data, known->symbol.size);
        if (kernel && kernel->param_count && kernel->param_count == known->param_count)
            memcpy(kernel->params, known->params, kernel->param_count * sizeof *kernel->params);
    }
}

static lathe_status run_job(link_job *job, const program_image *objects, size_t count,
                            program_image *image, build_messages *messages) {
    TRY(jitlink_find(job->device, job->compiler->path, job->jitlink));
    if (!*job->jitlink && !job->device)
        return FAIL(
            LATHE_ERROR_UNSUPPORTED,
            "linking without a device needs libnvJitLink, which was not found; install it "
            "(with pip, nvidia-nvjitlink-cu12, or nvidia-nvjitlink from CUDA 13 on), or set "
            "LATHE_NVJITLINK to its path");
    image->format = LATHE_FORMAT_CUBIN;
    for (size_t i = 0; i < count; i++) {
        if (objects[i].format == LATHE_FORMAT_CUBIN)
            cubin_list_symbols(&objects[i].code, &job->defined[i], &job->needed[i]);
        TRY(text_status(&job->defined[i]));
    }
    TRY(refuse_duplicates(job, &messages->errors));
    const lathe_status linked = link_with_runtime(job, &image->code, messages);
    if (linked == LATHE_ERROR_BUILD_FAILED)
        explain_undefined(job, &messages->errors);
    TRY(linked);
    TRY(cuda_inspect(image));
    hide_runtime_kernels(image);
    for (size_t i = 0; i < count; i++)
        keep_signatures(&objects[i], image);
    text_append(&image->instances, objects->instances.data, objects->instances.size);
    if (*job->jit.target) {
        text_truncate(&image->built_for, 0);
        text_add(&image->built_for, job->jit.target);
    }
    TRY(text_status(&image->built_for));
    return text_status(&image->instances);
}

lathe_status cuda_link(const backend_device *device, const compiler_info *compiler,
                       const compile_request *requests, const program_image *objects, size_t count,
                       program_image *image, build_messages *messages) {
    link_job job = {device, compiler, .jit = requests->jit, .count = count};
    if (starts_with(job.jit.target, "compute_"))
        snprintf(job.jit.target, sizeof job.jit.target, "sm_%s",
                 requests->jit.target + strlen("compute_"));
    job.inputs = calloc(count + 1, sizeof *job.inputs);
    job.defined = calloc(count + 1, sizeof *job.defined);
    job.needed = calloc(count + 1, sizeof *job.needed);
    const bool allocated = job.inputs && job.defined && job.needed;
    for (size_t i = 0; allocated && i < count; i++)
        job.inputs[i] = (link_input){requests[i].name, objects[i].format, &objects[i].code};
    const lathe_status status =
        allocated ? run_job(&job, objects, count, image, messages) : FAIL_NO_HOST_MEMORY();
    for (size_t i = 0; allocated && i < count; i++) {
        text_free(&job.defined[i]);
        text_free(&job.needed[i]);
    }
    free(job.defined);
    free(job.needed);
    free(job.inputs);
    text_free(&job.runtime);
    return status;
}
