/* From source and binaries to a built cl_program. */
#include "backends/opencl/compile.h"
#include "base/system/file.h"

#include <stdlib.h>
#include <string.h>

/* Keeps the step's log, and words its failure. */
static lathe_status finish_step(const backend_program *program, cl_int result, const char *tried,
                                build_messages *messages) {
    text *log = result == CL_SUCCESS ? &messages->info : &messages->errors;
    cl_device_id device = program->device->native;
    size_t size = 0;
    if (program->native &&
        opencl.clGetProgramBuildInfo(program->native, device, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                     &size) == CL_SUCCESS &&
        size) {
        const size_t start = log->size;
        char *data = text_extend(log, size);
        if (!data)
            return FAIL_NO_HOST_MEMORY();
        if (opencl.clGetProgramBuildInfo(program->native, device, CL_PROGRAM_BUILD_LOG, size, data,
                                         NULL) != CL_SUCCESS ||
            !data[strspn(data, " \n")])
            *data = '\0';
        text_truncate(log, start + strlen(data));
    }
    switch (result) {
    case CL_BUILD_PROGRAM_FAILURE:
    case CL_COMPILE_PROGRAM_FAILURE:
    case CL_LINK_PROGRAM_FAILURE:
    case CL_INVALID_BINARY:
        return FAIL(LATHE_ERROR_BUILD_FAILED, "%s failed with %s", tried,
                    opencl_error_name(result));
    case CL_INVALID_BUILD_OPTIONS:
    case CL_INVALID_COMPILER_OPTIONS:
        return FAIL(LATHE_ERROR_INVALID, "%s failed with %s", tried, opencl_error_name(result));
    default: return opencl_check(result, tried);
    }
}

static lathe_status create_from_text(const backend_device *device, const char *source,
                                     cl_program *native) {
    cl_int result;
    *native = opencl.clCreateProgramWithSource(device->context, 1, &source, NULL, &result);
    return opencl_check(result, "clCreateProgramWithSource");
}

/* Other drivers' positions in a header obey its #line markers already. */
static lathe_status restore_positions(const backend_device *device, const char *source,
                                      const lathe_header *headers, size_t count,
                                      lathe_status status, build_messages *messages) {
    text *log = status == LATHE_OK ? &messages->info : &messages->errors;
    if (log->size && opencl_restore_positions(source, headers, opencl_is_nvidia(device) ? count : 0,
                                              log) != LATHE_OK)
        return LATHE_ERROR_OUT_OF_MEMORY;
    return status;
}

static lathe_status compile_with_headers(backend_program *program, const compile_request *request,
                                         const char *source, const char *options,
                                         build_messages *messages) {
    const size_t count = request->header_count;
    cl_program *natives = calloc(count + 1, sizeof *natives);
    const char **names = calloc(count + 1, sizeof *names);
    text *texts = calloc(count + 1, sizeof *texts);
    lathe_header *headers = calloc(count + 1, sizeof *headers);
    lathe_status status = natives && names && texts && headers ? LATHE_OK : FAIL_NO_HOST_MEMORY();
    for (size_t i = 0; i < count && status == LATHE_OK; i++) {
        names[i] = request->headers[i].name;
        status = opencl_prepare_header(request, i, &texts[i]);
        headers[i] = (lathe_header){names[i], texts[i].data};
        if (status == LATHE_OK)
            status = create_from_text(program->device, texts[i].data, &natives[i]);
    }
    if (status == LATHE_OK) {
        const cl_int result =
            opencl.clCompileProgram(program->native, 1, &program->device->native, options,
                                    (cl_uint)count, natives, names, NULL, NULL);
        status = finish_step(program, result, "clCompileProgram", messages);
        status = restore_positions(program->device, source, headers, count, status, messages);
    }
    for (size_t i = 0; natives && texts && i < count; i++) {
        if (natives[i])
            opencl.clReleaseProgram(natives[i]);
        text_free(&texts[i]);
    }
    free(natives);
    free(names);
    free(texts);
    free(headers);
    return status;
}

static lathe_status build_outright(backend_program *program, const char *source,
                                   const char *options, build_messages *messages) {
    const cl_int result =
        opencl.clBuildProgram(program->native, 1, &program->device->native, options, NULL, NULL);
    const lathe_status status = finish_step(program, result, "clBuildProgram", messages);
    return restore_positions(program->device, source, NULL, 0, status, messages);
}

static void write_options(const backend_device *device, const compile_request *request,
                          text *aliases, text *out) {
    const jit_options *jit = &request->jit;
    text_add(out, "-cl-kernel-arg-info");
    if (jit->flags & LATHE_BUILD_QUIET)
        text_add(out, " -w");
    if (jit->optimization == LATHE_OPTIMIZE_NONE)
        text_add(out, " -cl-opt-disable");
    if (opencl_is_nvidia(device) && jit->optimization > 0 && jit->optimization < 3)
        text_format(out, " -cl-nv-opt-level=%d", jit->optimization);
    if (opencl_is_nvidia(device) && jit->max_registers)
        text_format(out, " -cl-nv-maxrregcount=%u", jit->max_registers);
    if (opencl_is_nvidia(device) && jit->flags & LATHE_BUILD_VERBOSE)
        text_add(out, " -cl-nv-verbose");
    for (const char *folder = NULL;
         request->nonce && (folder = text_next_item(request->folders, folder));) {
        char alias[PATH_MAX];
        /* Drivers split their options at spaces, and only some of them honour quotes. */
        const bool awkward = strpbrk(folder, " \t\n\"'\\");
        if (!awkward || folder_alias_open(folder, aliases, alias))
            text_format(out, " -I %s", awkward ? alias : folder);
    }
    for (const char *const *option = request->options; option && *option; option++)
        text_format(out, " %s", *option);
}

/* Builds the program outright, or compiles it to an object. */
static lathe_status compile_source(backend_program *program, const compile_request *request,
                                   bool to_object, build_messages *messages) {
    const backend_device *device = program->device;
    text source = {0}, options = {0}, aliases = {0};
    build_messages own = {0};
    write_options(device, request, &aliases, &options);
    options.failed |= aliases.failed;
    lathe_status status = text_status(&options);
    if (status == LATHE_OK)
        status = opencl_prepare_source(request, &source);
    if (status == LATHE_OK)
        status = create_from_text(device, source.data, &program->native);
    if (status == LATHE_OK)
        status = to_object ? compile_with_headers(program, request, source.data, options.data, &own)
                           : build_outright(program, source.data, options.data, &own);
    const text *log = status == LATHE_OK ? &own.info : &own.errors;
    text_append(status == LATHE_OK ? &messages->info : &messages->errors, log->data, log->size);
    folder_aliases_close(&aliases);
    text_free(&source);
    text_free(&options);
    text_free(&own.info);
    text_free(&own.errors);
    return status;
}

static lathe_status create_from_binary(backend_program *program, const text *code,
                                       build_messages *messages) {
    const backend_device *device = program->device;
    const unsigned char *bytes = (const unsigned char *)code->data;
    cl_int result;
    program->native = opencl.clCreateProgramWithBinary(device->context, 1, &device->native,
                                                       &code->size, &bytes, NULL, &result);
    return finish_step(program, result, "clCreateProgramWithBinary", messages);
}

lathe_status opencl_build_binary(backend_program *program, const text *code,
                                 build_messages *messages) {
    TRY(create_from_binary(program, code, messages));
    const size_t logged = messages->info.size;
    const cl_int result =
        opencl.clBuildProgram(program->native, 1, &program->device->native, "", NULL, NULL);
    const lathe_status status = finish_step(program, result, "clBuildProgram", messages);
    text_truncate(&messages->info, logged); /* a repeat of the first build's */
    return status;
}

static lathe_status link_objects(backend_program *program, const cl_program *objects, size_t count,
                                 build_messages *messages) {
    const backend_device *device = program->device;
    cl_int result;
    program->native = opencl.clLinkProgram(device->context, 1, &device->native, NULL,
                                           (cl_uint)count, objects, NULL, NULL, &result);
    if (result == CL_INVALID_OPERATION)
        return FAIL(LATHE_ERROR_INVALID,
                    "a binary among the inputs is a finished program, not an object or a library");
    const lathe_status status = finish_step(program, result, "clLinkProgram", messages);
    if (status == LATHE_ERROR_BUILD_FAILED && !messages->errors.size)
        error_set("%s: a function or variable is undefined, or defined twice", lathe_last_error());
    return status;
}

lathe_status opencl_build_inputs(backend_program *program, const compile_request *requests,
                                 size_t count, build_messages *messages) {
    if (count == 1 && !requests->indirect_headers)
        return compile_source(program, requests, false, messages);
    cl_program *objects = calloc(count, sizeof *objects);
    lathe_status status = objects ? LATHE_OK : FAIL_NO_HOST_MEMORY();
    for (size_t i = 0; i < count && status == LATHE_OK; i++) {
        backend_program object = {.device = program->device};
        status = requests[i].format == LATHE_FORMAT_SOURCE
                     ? compile_source(&object, &requests[i], true, messages)
                     : create_from_binary(&object, requests[i].source, messages);
        objects[i] = object.native;
    }
    if (status == LATHE_OK)
        status = link_objects(program, objects, count, messages);
    for (size_t i = 0; objects && i < count && objects[i]; i++)
        opencl.clReleaseProgram(objects[i]);
    free(objects);
    return status;
}
