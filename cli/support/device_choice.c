/* Which device a command runs on. */
#include "support/cli.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *selector_option;

void choose_selector(const char *selector) {
    selector_option = selector;
}

const char *chosen_selector(void) {
    const char *selector = selector_option ? selector_option : getenv("LATHE_DEVICE");
    return selector && *selector ? selector : NULL;
}

static int open_selector(const char *selector, device_context *context) {
    context->info.struct_size = sizeof context->info;
    CHECK_LATHE(lathe_device_open(selector, &context->device));
    CHECK_LATHE(lathe_device_get_info(context->device, &context->info));
    CHECK_LATHE(lathe_stream_create(context->device, NULL, &context->stream));
    return EXIT_OK;
}

/* The selector of the same card's OpenCL device, or NULL. */
static const char *opencl_twin(const lathe_device_id *card) {
    const lathe_device_filter *opencl = LATHE_DEVICE_FILTER(.backend = LATHE_BACKEND_OPENCL);
    lathe_device_info info = {.struct_size = sizeof info};
    for (size_t i = 0; lathe_device_describe(opencl, i, &info) == LATHE_OK; i++)
        if (lathe_device_id_same_card(card, &info.id))
            return info.selector;
    return NULL;
}

device_need need_to_build(const char *path) {
    const char *extension = strrchr(path, '.');
    if (extension && strcmp(extension, ".cl") == 0)
        return NEED_OPENCL;
    return extension && strcmp(extension, ".cu") == 0 ? NEED_COMPILER : NEED_NOTHING;
}

/* Why a CUDA device will not do, or NULL. */
static const char *cuda_shortfall(lathe_device *device, device_need need) {
    switch (need) {
    case NEED_MATMUL: return lathe_device_check_matmul(device) ? lathe_last_error() : NULL;
    case NEED_COMPILER: return lathe_device_check_compiler(device) ? lathe_last_error() : NULL;
    case NEED_OPENCL: return "the file is OpenCL C";
    default: return NULL;
    }
}

static int fall_back(device_need need, device_context *context) {
    const char *shortfall =
        context->info.backend == LATHE_BACKEND_CUDA ? cuda_shortfall(context->device, need) : NULL;
    if (!shortfall)
        return EXIT_OK;
    char reason[4096];
    snprintf(reason, sizeof reason, "%s", shortfall);
    const char *selector = chosen_selector();
    const bool cuda_was_asked_for = selector && strncasecmp(selector, "cuda", 4) == 0;
    const char *twin = cuda_was_asked_for ? NULL : opencl_twin(&context->info.id);
    if (!twin) /* a build may work all the same, and explains itself if not */
        return need == NEED_MATMUL ? fail("%s", reason) : EXIT_OK;
    notice("using %s in place of %s, the same card: %s", twin, context->info.selector, reason);
    close_device(context);
    return open_selector(twin, context);
}

int open_device(device_need need, device_context *context) {
    *context = (device_context){0};
    int status = open_selector(selector_option, context);
    if (status == EXIT_OK)
        status = fall_back(need, context);
    if (status != EXIT_OK)
        close_device(context);
    return status;
}

void close_device(device_context *context) {
    lathe_stream_release(context->stream);
    lathe_device_release(context->device);
    *context = (device_context){0};
}
