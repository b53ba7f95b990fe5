/* From a build's inputs to the code that is loaded. */
#include "backends/cuda/compile/compile.h"

#include "backends/cuda/inspect.h"
#include "base/system/file.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

lathe_status cuda_find_compiler(backend_device *device, lathe_format format, compiler_info *found) {
    hash_add_string(&found->identity, "cuda");
    if (device) {
        /* The file's name has the driver's full version, which no call gives. */
        Dl_info driver;
        if (dladdr((void *)(uintptr_t)cuda.cuInit, &driver) && driver.dli_fname)
            hash_add_file_identity(&found->identity, driver.dli_fname);
        hash_add_number(&found->identity, (uint64_t)cuda.version);
        hash_add_number(&found->identity, device->entry->info.compute_capability);
    }
    if (format == LATHE_FORMAT_SOURCE)
        return nvrtc_find(device, found);
    /* The driver assembles PTX by itself, but the device runtime lies beside nvJitLink. */
    TRY(jitlink_find(device, "", found->path));
    hash_add_file_identity(&found->identity, found->path);
    return LATHE_OK;
}

/* Replaces the PTX by a cubin that can be cached, if that has all its kernels. */
static lathe_status assemble(backend_device *device, const compiler_info *compiler,
                             program_image *ptx, program_image *cubin, build_messages *messages) {
    const link_input input = {"PTX", LATHE_FORMAT_PTX, &ptx->code};
    TRY(device ? driver_link(device, &input, 1, &ptx->jit, &cubin->code, messages)
               : jitlink_link(compiler->path, &input, 1, &ptx->jit, &cubin->code, messages));
    TRY(cuda_inspect(cubin));
    TRY(ptx_inspect(ptx->code.data, ptx->code.size, cubin));
    if (cubin->kernel_count == ptx->kernel_count) {
        const program_image assembled = *cubin;
        *cubin = *ptx;
        *ptx = assembled;
    }
    return LATHE_OK;
}

/* Source is compiled; other code is taken as it is. */
static lathe_status make_object(backend_device *device, const compiler_info *compiler,
                                const compile_request *request, bool links, program_image *object,
                                build_messages *messages) {
    if (request->format == LATHE_FORMAT_SOURCE)
        return nvrtc_compile(device, compiler, request, links, object, messages);
    *object = (program_image){.format = request->format, .jit = request->jit};
    text_append(&object->code, request->source->data, request->source->size);
    TRY(text_status(&object->code));
    TRY(cuda_inspect(object));
    if (object->format == LATHE_FORMAT_CUBIN && !object->relocatable)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s is a finished cubin; to be linked, it must be compiled with -rdc=true",
                    request->name);
    object->relocatable |=
        request->format == LATHE_FORMAT_PTX && strstr(object->code.data, "__cudaCDP");
    return LATHE_OK;
}

static lathe_status finish_ptx(backend_device *device, const compiler_info *compiler,
                               program_image *image, build_messages *messages) {
    if (starts_with(image->jit.target, "compute_")) {
        image->jit.target[0] = '\0';
        return LATHE_OK;
    }
    if (!device && !compiler->path[0]) {
        text_add(&messages->info, "libnvJitLink was not found, so the PTX is kept unchecked\n");
        return LATHE_OK;
    }
    /* Texture references are the module loader's business. */
    if (device && strstr(image->code.data, ".texref"))
        return LATHE_OK;
    program_image other = {.format = LATHE_FORMAT_CUBIN};
    const lathe_status status = assemble(device, compiler, image, &other, messages);
    image_free(&other);
    if (!device || status == LATHE_OK || status == LATHE_ERROR_OUT_OF_MEMORY ||
        status == LATHE_ERROR_DEVICE_LOST)
        return status;
    /* Linking only serves the cache. The loader has the last word on PTX, and gives its own logs.
     */
    text_truncate(&messages->info, 0);
    text_truncate(&messages->errors, 0);
    return LATHE_OK;
}

static lathe_status finish(backend_device *device, const compiler_info *compiler,
                           const compile_request *requests, program_image *objects, size_t count,
                           program_image *image, build_messages *messages) {
    const bool wants_ptx = starts_with(requests->jit.target, "compute_");
    if (count > 1 || objects->relocatable) {
        if (wants_ptx && (count > 1 || objects->format != LATHE_FORMAT_PTX ||
                          strstr(objects->code.data, "__cudaCDP")))
            return FAIL(LATHE_ERROR_INVALID, "linking gives a cubin, so the target must be sm_%s",
                        requests->jit.target + strlen("compute_"));
        TRY(cuda_link(device, compiler, requests, objects, count, image, messages));
        if (!wants_ptx)
            return LATHE_OK;
        image_free(image); /* it has shown that the PTX is complete */
    }
    *image = *objects;
    *objects = (program_image){0};
    return requests->format == LATHE_FORMAT_PTX ? finish_ptx(device, compiler, image, messages)
                                                : LATHE_OK;
}

lathe_status cuda_compile(backend_device *device, const compiler_info *compiler,
                          const compile_request *requests, size_t count, program_image *image,
                          build_messages *messages, backend_program **loaded) {
    (void)loaded;
    program_image *objects = calloc(count, sizeof *objects);
    if (!objects)
        return FAIL_NO_HOST_MEMORY();
    lathe_status status = LATHE_OK;
    for (size_t i = 0; i < count && status == LATHE_OK; i++)
        status = make_object(device, compiler, &requests[i], count > 1, &objects[i], messages);
    if (status == LATHE_OK)
        status = finish(device, compiler, requests, objects, count, image, messages);
    for (size_t i = 0; i < count; i++)
        image_free(&objects[i]);
    free(objects);
    return status;
}
