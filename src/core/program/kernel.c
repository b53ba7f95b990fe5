/* Looking things up in a program. */
#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"
#include "core/program/kernel_names.h"
#include "core/program/objects.h"

#include <lathe/interop.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAMES_LISTED = 40 };

static lathe_status report_miss(const lathe_program *program, const char *kind, const char *name) {
    const program_image *image = &program->image;
    text list = {0};
    text_add(&list, !image->listed        ? "this driver cannot list its kernels"
                    : image->kernel_count ? "its kernels are "
                                          : "it has no kernels");
    for (size_t i = 0; i < MIN(image->kernel_count, MOST_NAMES_LISTED); i++)
        text_format(&list, "%s%s", i ? ", " : "", text_string(&image->kernels[i].name));
    if (image->kernel_count > MOST_NAMES_LISTED)
        text_format(&list, " and %zu more", image->kernel_count - MOST_NAMES_LISTED);
    if (strchr(name, '<'))
        text_add(&list, ". A template instance must be among `instances` when the source is built");
    error_set("%s has no %s named '%s'; %s", text_string(&program->name), kind, name,
              text_string(&list));
    text_free(&list);
    return LATHE_ERROR_NOT_FOUND;
}

static const kernel_record *find_record(const program_image *image, const char *name) {
    for (size_t i = 0; i < image->kernel_count; i++)
        if (names_match(text_string(&image->kernels[i].name), name))
            return &image->kernels[i];
    const char *symbol = image_instance_symbol(image, name);
    return image_find_kernel(image, symbol ? symbol : name, strlen(symbol ? symbol : name));
}

static void close_kernel(lathe_kernel *kernel) {
    if (kernel->handle)
        kernel->program->backend->kernel_close(kernel->handle);
    record_free(&kernel->unlisted);
    free(kernel);
}

void program_close_kernels(lathe_program *program) {
    for (lathe_kernel *kernel = program->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        close_kernel(kernel);
    }
}

static lathe_status open_kernel(lathe_kernel *kernel, const char *name) {
    lathe_program *program = kernel->program;
    if (!kernel->record) {
        text_add(&kernel->unlisted.symbol, name);
        text_add(&kernel->unlisted.name, name);
        TRY(text_status(&kernel->unlisted.symbol));
        TRY(text_status(&kernel->unlisted.name));
        kernel->record = &kernel->unlisted;
    }
    kernel->limits = kernel->record->limits;
    if (!program->handle)
        return LATHE_OK;
    TRY(RECLAIMING(program->resource.device,
                   program->backend->kernel_open(program->handle,
                                                 text_string(&kernel->record->symbol),
                                                 &kernel->limits, &kernel->handle)));
    const uint64_t shared = MIN(program->resource.device->info->max_shared_bytes, UINT32_MAX);
    kernel->max_dynamic_shared_bytes =
        (uint32_t)(shared - MIN(shared, kernel->limits.shared_bytes));
    return LATHE_OK;
}

static lathe_status look_up(lathe_program *program, const char *name, lathe_kernel **found) {
    const kernel_record *record = find_record(&program->image, name);
    if (!record && (program->image.listed || !program->handle))
        return LATHE_ERROR_NOT_FOUND;
    for (*found = program->kernels; *found; *found = (*found)->next)
        if (record ? (*found)->record == record : strcmp(kernel_name(*found), name) == 0)
            return LATHE_OK;
    lathe_kernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return FAIL_NO_HOST_MEMORY();
    *kernel = (lathe_kernel){.program = program, .record = record, .next = program->kernels};
    const lathe_status status = open_kernel(kernel, name);
    if (status == LATHE_OK)
        *found = program->kernels = kernel;
    else
        close_kernel(kernel);
    return status;
}

lathe_status lathe_program_kernel(lathe_program *program, const char *name, lathe_kernel **kernel) {
    REQUIRE_OUTPUT(kernel);
    REQUIRE(program);
    REQUIRE(name);
    lathe_device *device = program->resource.device;
    if (device)
        TRY(device_check(device, __func__));
    pthread_mutex_lock(&program->lock);
    const lathe_status status = look_up(program, name, kernel);
    pthread_mutex_unlock(&program->lock);
    if (status == LATHE_ERROR_NOT_FOUND)
        return report_miss(program, "kernel", name);
    return device ? device_note(device, status) : status;
}

size_t lathe_program_kernel_count(const lathe_program *program) {
    return program ? program->image.kernel_count : 0;
}

const char *lathe_program_kernel_name(const lathe_program *program, size_t index) {
    return index < lathe_program_kernel_count(program)
               ? text_string(&program->image.kernels[index].name)
               : NULL;
}

lathe_status program_explain_look_up(const lathe_program *program, lathe_status status,
                                     const char *kind, const char *name) {
    if (status == LATHE_ERROR_NOT_FOUND)
        return report_miss(program, kind, name);
    return device_note(program->resource.device, status);
}

static lathe_status find_global(const lathe_program *program, const char *name, void **handle,
                                size_t *size) {
    const char *instance = image_instance_symbol(&program->image, name);
    lathe_status status =
        program->backend->global(program->handle, instance ? instance : name, handle, size);
    if (status != LATHE_ERROR_NOT_FOUND)
        return status;
    text symbol = {0};
    status = image_global_symbol(&program->image, name, &symbol);
    if (status == LATHE_OK)
        status = program->backend->global(program->handle, text_string(&symbol), handle, size);
    text_free(&symbol);
    return status;
}

lathe_status lathe_program_global(lathe_program *program, const char *name, lathe_buffer **buffer) {
    REQUIRE_OUTPUT(buffer);
    REQUIRE(program);
    REQUIRE(name);
    TRY(program_check_device(program, __func__));
    if (!program->backend->global)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "cannot look up the global '%s': programs on %s do not show their globals; "
                    "pass a buffer as an argument instead",
                    name, program->resource.device->info->selector);
    void *handle = NULL;
    size_t size = 0;
    const lathe_status status =
        RECLAIMING(program->resource.device, find_global(program, name, &handle, &size));
    TRY(program_explain_look_up(program, status, "global", name));
    return buffer_borrow(&program->resource, handle, size, buffer);
}

backend_kernel *kernel_backend(const lathe_kernel *kernel) {
    return kernel->handle;
}

const char *kernel_name(const lathe_kernel *kernel) {
    return kernel->record->name.data ? kernel->record->name.data : "";
}

lathe_program *lathe_kernel_program(const lathe_kernel *kernel) {
    return kernel ? kernel->program : NULL;
}

lathe_status lathe_kernel_occupancy(const lathe_kernel *kernel, size_t shared_bytes,
                                    uint32_t *block_size, uint32_t *block_count) {
    REQUIRE(kernel);
    REQUIRE(block_size);
    const lathe_program *program = kernel->program;
    TRY(program_check_device(program, __func__));
    if (shared_bytes > kernel->max_dynamic_shared_bytes)
        return FAIL(LATHE_ERROR_INVALID,
                    "kernel '%s': %zu bytes of dynamic shared memory are asked for, and it can "
                    "have %u",
                    kernel_name(kernel), shared_bytes, kernel->max_dynamic_shared_bytes);
    uint32_t count = 0;
    TRY(RECLAIMING(program->resource.device,
                   program->backend->occupancy(program->handle, kernel->handle, shared_bytes,
                                               block_size, &count)));
    const uint32_t *required = kernel->limits.required_block;
    if (required[0])
        *block_size = required[0] * required[1] * required[2];
    if (block_count)
        *block_count = count;
    return LATHE_OK;
}

lathe_status lathe_kernel_get_info(const lathe_kernel *kernel, lathe_kernel_info *info) {
    REQUIRE(kernel);
    const kernel_record *record = kernel->record;
    lathe_kernel_info ours = {
        .name = kernel_name(kernel),
        .symbol = text_string(&record->symbol),
        .shared_bytes = kernel->limits.shared_bytes,
        .max_dynamic_shared_bytes = kernel->max_dynamic_shared_bytes,
        .private_bytes = kernel->limits.private_bytes,
        .registers = kernel->limits.registers,
        .max_block_size = kernel->limits.max_block_size,
        .arg_count = record->has_signature ? (int32_t)record->param_count : -1,
    };
    if (kernel->handle)
        TRY(lathe_kernel_occupancy(kernel, 0, &ours.best_block_size, NULL));
    return SIZED_WRITE(info, &ours);
}

lathe_status lathe_program_native(lathe_program *program, void **handle) {
    REQUIRE_OUTPUT(handle);
    REQUIRE(program);
    TRY(program_check_device(program, __func__));
    *handle = program->backend->program_native(program->handle);
    return LATHE_OK;
}

lathe_status lathe_kernel_native(lathe_kernel *kernel, void **handle) {
    REQUIRE_OUTPUT(handle);
    REQUIRE(kernel);
    TRY(program_check_device(kernel->program, __func__));
    *handle = kernel->program->backend->kernel_native(kernel->handle);
    return LATHE_OK;
}
