#include "base/sized.h"
#include "base/system/clock.h"
#include "core/program/binary.h"
#include "core/program/kernel_names.h"
#include "core/program/objects.h"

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

static bool has_items(const char *const *list) {
    return list && *list;
}

/* Options that would silently do nothing. */
static lathe_status check_options_apply(const lathe_program_desc *desc, lathe_format format) {
    const bool finished = format != LATHE_FORMAT_PTX && format != LATHE_FORMAT_FATBIN &&
                          format != LATHE_FORMAT_LIBRARY && !desc->link_count;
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

/* Refuses code that is not whole, and tells whether it has yet to be linked. */
static lathe_status inspect_code(const lathe_program *program, lathe_format format,
                                 const text *code, bool *relocatable) {
    program_image image = {.format = format, .code = *code};
    const lathe_status status = program->backend->inspect(&image);
    *relocatable = image.relocatable;
    image.code = (text){0};
    image_free(&image);
    return status;
}

/* Replaces a relocatable image by what linking makes of it. */
static lathe_status link_image(lathe_program *program, const lathe_program_desc *desc,
                               lathe_build_log *log) {
    program_image object = program->image;
    program->image = (program_image){0};
    const program_input input = {text_string(&program->name), false, object.format, object.code};
    const lathe_status status = program_compile(program, desc, &input, 1, log);
    image_free(&object);
    return status;
}

static lathe_status load_exported(lathe_program *program, const lathe_program_desc *desc,
                                  const program_input *input, lathe_build_log *log) {
    program_image *image = &program->image;
    TRY(binary_parse(input->contents.data, input->contents.size, image));
    lathe_format format = image->format;
    TRY(program->backend->accept(program_device_handle(program), desc, &format));
    if (format != image->format)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "it was exported for another backend");
    /* The checksum shows that nothing changed, not that the code was whole to begin with. */
    bool relocatable;
    TRY(inspect_code(program, format, &image->code, &relocatable));
    /* Release 1.0.0 exported relocatable code without linking it. */
    return relocatable ? link_image(program, desc, log) : program_load(program, log);
}

static bool is_text(lathe_format format) {
    return format == LATHE_FORMAT_SOURCE || format == LATHE_FORMAT_PTX;
}

static lathe_status admit_input(const lathe_program *program, const lathe_program_desc *desc,
                                program_input *input) {
    if (input->format == LATHE_FORMAT_EXPORTED)
        return FAIL(LATHE_ERROR_INVALID, "an exported binary is finished, and cannot be linked");
    TRY(program->backend->accept(program_device_handle(program), desc, &input->format));
    return is_text(input->format) ? input_clean_text(input) : LATHE_OK;
}

/* May take over the input's contents. */
static lathe_status build_alone(lathe_program *program, const lathe_program_desc *desc,
                                program_input *input, lathe_build_log *log) {
    TRY(check_options_apply(desc, input->format));
    if (input->format == LATHE_FORMAT_EXPORTED)
        return load_exported(program, desc, input, log);
    TRY(admit_input(program, desc, input));
    if (is_text(input->format))
        return program_compile(program, desc, input, 1, log);
    program_image *image = &program->image;
    *image = (program_image){input->format, input->contents, .jit = program_jit_options(desc)};
    input->contents = (text){0};
    TRY(program->backend->inspect(image));
    return image->relocatable ? link_image(program, desc, log) : program_load(program, log);
}

static lathe_status build_linked(lathe_program *program, const lathe_program_desc *desc,
                                 program_input *inputs, lathe_build_log *log) {
    bool has_source = false;
    for (size_t i = 0; i <= desc->link_count; i++) {
        program_input *input = &inputs[i];
        lathe_status status =
            i ? input_read(&desc->link[i - 1], LATHE_FORMAT_AUTO, input) : LATHE_OK;
        if (status == LATHE_OK)
            status = admit_input(program, desc, input);
        bool relocatable;
        if (status == LATHE_OK && !is_text(input->format))
            status = inspect_code(program, input->format, &input->contents, &relocatable);
        if (status != LATHE_OK)
            return i ? FAIL(status, "cannot link %s: %s", input->name, lathe_last_error()) : status;
        has_source |= input->format == LATHE_FORMAT_SOURCE;
    }
    TRY(check_options_apply(desc, has_source ? LATHE_FORMAT_SOURCE : inputs[0].format));
    return program_compile(program, desc, inputs, desc->link_count + 1, log);
}

static lathe_status fill_program(lathe_program *program, const lathe_program_desc *desc,
                                 lathe_build_log *log) {
    program_input *inputs = calloc(desc->link_count + 1, sizeof *inputs);
    if (!inputs)
        return FAIL_NO_HOST_MEMORY();
    lathe_status status = input_read(&(lathe_input){desc->path, desc->source, desc->source_size},
                                     desc->format, inputs);
    if (status == LATHE_OK)
        status = (desc->link_count ? build_linked : build_alone)(program, desc, inputs, log);
    for (size_t i = 0; i <= desc->link_count; i++)
        text_free(&inputs[i].contents);
    free(inputs);
    return status;
}

static lathe_status make_program(lathe_device *device, const lathe_program_desc *desc,
                                 const char *name, lathe_program **program, lathe_build_log *log) {
    TRY(program_check_desc(desc));
    if (!device && !desc->target)
        return FAIL(LATHE_ERROR_INVALID, "without a device it needs a target, such as sm_90");
    TRY(create_program(device, program));
    text_add(&(*program)->name, name);
    TRY(text_status(&(*program)->name));
    TRY(fill_program(*program, desc, log));
    if (desc->target)
        TRY((*program)->backend->check_target(&(*program)->image, desc->target));
    TRY(text_status(&log->messages.info));
    TRY(image_name_kernels(&(*program)->image, (*program)->backend->clash_prefix));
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
