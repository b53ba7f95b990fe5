#include "base/clock.h"
#include "base/file.h"
#include "base/host_state.h"
#include "base/sized.h"
#include "core/program/binary.h"
#include "core/program/kernel_names.h"
#include "core/program/objects.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void destroy_program(resource *base) {
    lathe_program *program = (lathe_program *)base;
    program_close_kernels(program);
    if (program->handle)
        program->backend->unload(program->handle);
    for (size_t i = 0; i < program->binding_count; i++) {
        resource_release(program->bindings[i].memory);
        free(program->bindings[i].name);
    }
    free(program->bindings);
    image_free(&program->image);
    text_free(&program->exported);
    text_free(&program->name);
    pthread_mutex_destroy(&program->lock);
    free(program);
}

static const program_backend *backend_without_device(void) {
    const backend *const *candidate = backends;
    while (!(*candidate)->programs->needs_no_device)
        candidate++;
    return (*candidate)->programs;
}

static lathe_status create_program(lathe_device *device, lathe_program **created) {
    lathe_program *program = calloc(1, sizeof *program);
    if (!program)
        return FAIL_NO_HOST_MEMORY();
    if (device)
        resource_init(&program->resource, device, destroy_program);
    else
        refcount_init(&program->resource.references);
    program->backend = device ? device->backend->programs : backend_without_device();
    pthread_mutex_init(&program->lock, NULL);
    *created = program;
    return LATHE_OK;
}

static lathe_status read_input(const lathe_program_desc *desc, text *input) {
    int error = 0;
    if (desc->source) {
        const size_t size = desc->source_size ? desc->source_size : strlen(desc->source);
        if (size > LARGEST_PROGRAM)
            error = EFBIG;
        else
            text_append(input, desc->source, size);
    } else {
        error = file_read(desc->path, LARGEST_PROGRAM, input);
    }
    TRY(text_status(input));
    if (error == EFBIG)
        return FAIL(LATHE_ERROR_INVALID, "it is larger than the limit of 1 GiB");
    if (error)
        return FAIL(error == ENOENT ? LATHE_ERROR_NOT_FOUND : LATHE_ERROR_IO, "%s",
                    strerror(error));
    return input->size ? LATHE_OK : FAIL(LATHE_ERROR_INVALID, "it is empty");
}

/* Drops a byte-order mark and closing NULs, and refuses what is not text. */
static lathe_status clean_text(text *input) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *data = text_string(input);
    if (starts_with(data, "\xff\xfe") || starts_with(data, "\xfe\xff"))
        return FAIL(LATHE_ERROR_INVALID, "it is UTF-16 or UTF-32 text; save it as UTF-8");
    size_t size = input->size;
    while (size && (data[size - 1] == '\0' || data[size - 1] == '\x1a'))
        size--;
    if (!size || strlen(data) < size)
        return FAIL(LATHE_ERROR_INVALID,
                    "it has a NUL at byte %zu, so it is not UTF-8 text, and it is no binary that "
                    "Lathe recognises",
                    strlen(data));
    const size_t skipped = starts_with(data, byte_order_mark) ? strlen(byte_order_mark) : 0;
    memmove(input->data, data + skipped, size - skipped);
    text_truncate(input, size - skipped);
    return LATHE_OK;
}

static bool has_items(const char *const *list) {
    return list && *list;
}

/* Options that would silently do nothing. */
static lathe_status check_options_apply(const lathe_program_desc *desc, lathe_format format) {
    const bool finished = format != LATHE_FORMAT_PTX && format != LATHE_FORMAT_FATBIN;
    const char *idle = has_items(desc->defines)              ? "defines"
                       : has_items(desc->include_dirs)       ? "include folders"
                       : has_items(desc->options)            ? "raw options"
                       : finished && desc->max_registers     ? "max_registers"
                       : finished && desc->threads_per_block ? "threads_per_block"
                       : finished && desc->optimization      ? "optimization"
                                                             : NULL;
    if (idle && format != LATHE_FORMAT_SOURCE)
        return FAIL(LATHE_ERROR_INVALID, "%s cannot apply to code that is already compiled (%s)",
                    idle, lathe_format_name(format));
    return LATHE_OK;
}

static jit_options jit_options_of(const lathe_program_desc *desc) {
    jit_options jit = {
        .max_registers = desc->max_registers,
        .threads_per_block = desc->threads_per_block,
        .optimization = desc->optimization,
        .fallback = desc->fallback,
        .flags = desc->flags & ~(uint32_t)LATHE_BUILD_NO_CACHE,
    };
    snprintf(jit.target, sizeof jit.target, "%s", desc->target ? desc->target : "");
    return jit;
}

lathe_status program_load(lathe_program *program, lathe_build_log *log) {
    backend_device *device = program_device_handle(program);
    if (!device || program->handle)
        return LATHE_OK;
    host_state host;
    host_state_save(&host, HOST_RUNS_COMPILER);
    const lathe_status status =
        program->backend->load(device, &program->image, &log->messages, &program->handle);
    host_state_restore(&host);
    return status;
}

static lathe_status load_exported(lathe_program *program, const lathe_program_desc *desc,
                                  const text *input, lathe_build_log *log) {
    program_image *image = &program->image;
    TRY(binary_parse(input->data, input->size, image));
    lathe_format format = image->format;
    TRY(program->backend->accept(program_device_handle(program), desc, &format));
    if (format != image->format)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it was exported for another backend");
    /* The checksum shows that nothing changed, not that the code was whole to begin with. */
    program_image code = {.format = format, .code = image->code};
    const lathe_status status = program->backend->inspect(&code);
    code.code = (text){0};
    image_free(&code);
    TRY(status);
    return program_load(program, log);
}

/* May take over `input`. */
static lathe_status fill_program(lathe_program *program, const lathe_program_desc *desc,
                                 text *input, lathe_build_log *log) {
    const char *name = text_string(&program->name);
    lathe_format format =
        desc->format ? desc->format : format_detect(input->data, input->size, name);
    TRY(check_options_apply(desc, format));
    if (format == LATHE_FORMAT_EXPORTED)
        return load_exported(program, desc, input, log);
    TRY(program->backend->accept(program_device_handle(program), desc, &format));
    if (format == LATHE_FORMAT_SOURCE || format == LATHE_FORMAT_PTX) {
        TRY(clean_text(input));
        const compile_request request = {
            .format = format,
            .name = name,
            .source = input,
            .defines = desc->defines,
            .options = desc->options,
            .instances = desc->instances,
            .jit = jit_options_of(desc),
        };
        return program_compile(program, desc, &request, log);
    }
    program->image = (program_image){.format = format, .code = *input, .jit = jit_options_of(desc)};
    *input = (text){0};
    TRY(program->backend->inspect(&program->image));
    return program_load(program, log);
}

static lathe_status make_program(lathe_device *device, const lathe_program_desc *desc,
                                 const char *name, lathe_program **program, lathe_build_log *log) {
    TRY(program_check_desc(desc));
    if (!device && !desc->target)
        return FAIL(LATHE_ERROR_INVALID, "without a device it needs a target, such as sm_90");
    TRY(create_program(device, program));
    text_add(&(*program)->name, name);
    TRY(text_status(&(*program)->name));
    text input = {0};
    lathe_status status = read_input(desc, &input);
    if (status == LATHE_OK)
        status = fill_program(*program, desc, &input, log);
    text_free(&input);
    TRY(status);
    if (desc->target)
        TRY((*program)->backend->check_target(&(*program)->image, desc->target));
    TRY(text_status(&log->messages.info));
    TRY(image_name_kernels(&(*program)->image));
    return binary_write(&(*program)->image, &(*program)->exported);
}

/* Puts the compiler's words in the message, and Lathe's in a log that has none. */
static void explain_failure(const char *name, build_messages *messages) {
    size_t length = messages->errors.size;
    while (length && messages->errors.data[length - 1] == '\n')
        length--;
    if (length) {
        error_set("cannot build %s: %s:\n%.*s", name, lathe_last_error(), (int)length,
                  messages->errors.data);
    } else {
        error_set("cannot build %s: %s", name, lathe_last_error());
        text_format(&messages->errors, "%s\n", lathe_last_error());
    }
}

static lathe_status build(lathe_device *device, const lathe_program_desc *desc,
                          lathe_program **program, lathe_build_log **log_out) {
    lathe_build_log *log = calloc(1, sizeof *log);
    if (!log)
        return FAIL_NO_HOST_MEMORY();
    const char *name = desc->path ? desc->path : "program";
    const double start = clock_seconds();
    const lathe_status status = make_program(device, desc, name, program, log);
    log->seconds = clock_seconds() - start;
    if (status != LATHE_OK) {
        explain_failure(name, &log->messages);
        error_mute();
        lathe_program_release(*program);
        error_unmute();
        *program = NULL;
    }
    if (log_out)
        *log_out = log;
    else
        lathe_build_log_release(log);
    return device ? device_note(device, status) : status;
}

lathe_status lathe_program_build(lathe_device *device, const lathe_program_desc *desc,
                                 lathe_program **program, lathe_build_log **log) {
    if (log)
        *log = NULL;
    REQUIRE_OUTPUT(program);
    REQUIRE(device);
    TRY(device_check(device, __func__));
    lathe_program_desc ours;
    TRY(SIZED_READ(&ours, desc));
    return build(device, &ours, program, log);
}

lathe_status lathe_program_compile(const lathe_program_desc *desc, lathe_program **program,
                                   lathe_build_log **log) {
    if (log)
        *log = NULL;
    REQUIRE_OUTPUT(program);
    lathe_program_desc ours;
    TRY(SIZED_READ(&ours, desc));
    return build(NULL, &ours, program, log);
}

lathe_program *lathe_program_retain(lathe_program *program) {
    if (program)
        resource_retain(&program->resource);
    return program;
}

void lathe_program_release(lathe_program *program) {
    if (program && program->resource.device)
        resource_release(&program->resource);
    else if (program && refcount_release(&program->resource.references))
        destroy_program(&program->resource);
}

lathe_device *lathe_program_device(const lathe_program *program) {
    return program ? program->resource.device : NULL;
}

lathe_status program_check_device(const lathe_program *program, const char *caller) {
    if (!program->resource.device)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: %s was compiled without a device; export it, and build that on one",
                    caller, text_string(&program->name));
    return device_check(program->resource.device, caller);
}

lathe_status lathe_device_check_compiler(lathe_device *device) {
    REQUIRE(device);
    TRY(device_check(device, __func__));
    compiler_info found = {0};
    const lathe_status status =
        device->backend->programs->find_compiler(device->handle, LATHE_FORMAT_SOURCE, &found);
    text_free(&found.system_folders);
    return status;
}

lathe_status lathe_program_export(const lathe_program *program, const void **data, size_t *size) {
    REQUIRE_OUTPUT(data);
    REQUIRE(size);
    REQUIRE(program);
    *data = program->exported.data;
    *size = program->exported.size;
    return LATHE_OK;
}

lathe_status lathe_program_binary(const lathe_program *program, const void **data, size_t *size,
                                  lathe_format *format) {
    REQUIRE_OUTPUT(data);
    REQUIRE(size);
    REQUIRE(program);
    *data = program->image.code.data;
    *size = program->image.code.size;
    if (format)
        *format = program->image.format;
    return LATHE_OK;
}

const char *lathe_build_log_info(const lathe_build_log *log) {
    return log ? text_string(&log->messages.info) : "";
}

const char *lathe_build_log_errors(const lathe_build_log *log) {
    return log ? text_string(&log->messages.errors) : "";
}

double lathe_build_log_seconds(const lathe_build_log *log) {
    return log ? log->seconds : 0;
}

bool lathe_build_log_cached(const lathe_build_log *log) {
    return log && log->cached;
}

void lathe_build_log_release(lathe_build_log *log) {
    if (!log)
        return;
    text_free(&log->messages.info);
    text_free(&log->messages.errors);
    free(log);
}
