/* What the OpenCL backend's program files share. */
#pragma once

#include "backends/opencl/objects.h"
#include "backends/program.h"

struct backend_program {
    cl_program native;
    backend_device *device;
    text pocl_folder; /* see pocl_check_load() */
};

static inline bool opencl_is_nvidia(const backend_device *device) {
    return starts_with(device->entry->info.platform, "NVIDIA");
}

/* These set program->native, which the caller releases after a failure too. */
lathe_status opencl_build_inputs(backend_program *program, const compile_request *requests,
                                 size_t count, build_messages *messages);
lathe_status opencl_build_binary(backend_program *program, const text *code,
                                 build_messages *messages);

/* The text for the driver: defines, then the source. Unless request->indirect_headers is set, the
 * headers in memory are written into it, so that clBuildProgram, which every driver does best, is
 * all it takes. */
lathe_status opencl_prepare_source(const compile_request *request, text *source);

/* The same for a header that is handed to the driver beside it. */
lathe_status opencl_prepare_header(const compile_request *request, size_t index, text *header);

bool opencl_stand_in(const char *name, text *header);

/* Rewrites a log's positions in that text, `<kernel>:154`, as the user's file and line, and
 * those in the headers that were handed over. */
lathe_status opencl_restore_positions(const char *source, const lathe_header *headers, size_t count,
                                      text *log);

/* Adds every kernel of a built program to the image, with its signature if the driver tells it. */
lathe_status opencl_list_kernels(const backend_program *program, program_image *image);
