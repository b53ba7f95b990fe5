#include "first_launch.h"

#include "cuda_types.h"
#include "peer_library.h"

#include <dlfcn.h>

typedef struct driver {
    CUresult (*push)(CUcontext), (*pop)(CUcontext *);
    CUresult (*begin_capture)(CUstream, CUstreamCaptureMode), (*end_capture)(CUstream, CUgraph *);
    CUresult (*get_roots)(CUgraph, CUgraphNode *, size_t *), (*destroy)(CUgraph);
    CUresult (*get_launch)(CUgraphNode, CUDA_KERNEL_NODE_PARAMS *);
    CUresult (*launch)(const CUlaunchConfig *, CUfunction, void **, void **);
} driver;

typedef struct first_launch {
    driver cuda;
    CUgraph graph; /* keeps the arguments, and the workspace that they point to */
    CUDA_KERNEL_NODE_PARAMS it;
    bool overlaps; /* the device has dependent launches */
} first_launch;

static int bind_driver(driver *cuda) {
    static const peer_library named = {.name = "the CUDA driver"};
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return fail("the CUDA driver is not loaded as libcuda.so.1");
    CHECK(peer_bind(&named, library, "cuCtxPushCurrent_v2", &cuda->push));
    CHECK(peer_bind(&named, library, "cuCtxPopCurrent_v2", &cuda->pop));
    CHECK(peer_bind(&named, library, "cuStreamBeginCapture_v2", &cuda->begin_capture));
    CHECK(peer_bind(&named, library, "cuStreamEndCapture", &cuda->end_capture));
    CHECK(peer_bind(&named, library, "cuGraphGetRootNodes", &cuda->get_roots));
    CHECK(peer_bind(&named, library, "cuGraphDestroy", &cuda->destroy));
    CHECK(peer_bind(&named, library, "cuGraphKernelNodeGetParams_v2", &cuda->get_launch));
    return peer_bind(&named, library, "cuLaunchKernelEx", &cuda->launch);
}

/* Only a wrapped stream expects to be captured by its user. */
static int capture(first_launch *self, const contestant *who, lathe_stream **wrapped) {
    const device_context *context = &who->work->site->context;
    void *handle;
    CHECK_LATHE(lathe_stream_synchronize(context->stream));
    CHECK_LATHE(lathe_stream_native(context->stream, &handle));
    CHECK_LATHE(lathe_stream_wrap(context->device, LATHE_WRAP_DESC(.handle = handle), wrapped));
    CUresult error = self->cuda.begin_capture(handle, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (!error) {
        const lathe_status called = who->call(who, 0, *wrapped);
        error = self->cuda.end_capture(handle, &self->graph);
        CHECK_LATHE(called);
    }
    CUgraphNode root = NULL;
    error = error ? error : self->cuda.get_roots(self->graph, &root, &(size_t){1});
    error = error ? error : self->cuda.get_launch(root, &self->it);
    return error ? fail("cannot capture a call's first launch: CUDA error %d", error) : EXIT_OK;
}

static lathe_status enqueue(void *native_stream, const void *state) {
    const first_launch *self = state;
    const CUDA_KERNEL_NODE_PARAMS *it = &self->it;
    CUlaunchAttribute dependent = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   {.programmaticStreamSerializationAllowed = 1}};
    const CUlaunchConfig config = {it->gridDimX,  it->gridDimY,  it->gridDimZ,       it->blockDimX,
                                   it->blockDimY, it->blockDimZ, it->sharedMemBytes, native_stream,
                                   &dependent,    self->overlaps};
    return self->cuda.launch(&config, it->func, it->kernelParams, it->extra) ? LATHE_ERROR_DRIVER
                                                                             : LATHE_OK;
}

static lathe_status call(void *user, uint64_t iteration, lathe_stream *stream) {
    (void)iteration;
    return lathe_stream_enqueue_native(
        stream, LATHE_NATIVE_DESC(.name = "first launch", .enqueue = enqueue, .state = user,
                                  .state_size = sizeof(first_launch)));
}

int time_first_launch(const contestant *who, double seconds, double *us) {
    const device_context *context = &who->work->site->context;
    first_launch self = {.overlaps = context->info.compute_capability >= 90};
    void *native;
    CHECK(bind_driver(&self.cuda));
    CHECK_LATHE(lathe_device_native(context->device, &native, NULL));
    if (self.cuda.push(native))
        return fail("cannot enter the context of %s", context->info.selector);
    lathe_stream *wrapped = NULL;
    lathe_measurement time = {.struct_size = sizeof time};
    int status = capture(&self, who, &wrapped);
    if (status == EXIT_OK &&
        lathe_measure(context->stream,
                      LATHE_MEASURE_DESC(.warmup_seconds = seconds / 8, .seconds = seconds,
                                         .flags = LATHE_MEASURE_NO_ENQUEUE),
                      &(lathe_contender){call, &self, &time}, 1) != LATHE_OK)
        status = fail_lathe();
    if (status == EXIT_OK)
        *us = time.device_us;
    if (self.graph)
        self.cuda.destroy(self.graph);
    lathe_stream_release(wrapped);
    self.cuda.pop(&(CUcontext){0});
    return status;
}
