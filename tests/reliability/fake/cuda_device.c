/* The fake CUDA driver's devices, contexts, streams and events. */
#include "base/util.h"
#include "reliability/fake/cuda.h"

#include <stdio.h>
#include <string.h>

struct CUctx_st {
    fake_object object;
    CUdevice device;
};

struct CUevent_st {
    fake_object object;
    uint64_t work;
    bool timing;
};

static CUcontext primary[FAKE_MAX_CARDS];
static _Thread_local CUcontext current;
static _Thread_local CUstreamCaptureMode capture_mode;

#define SYMBOL(need, result, field, symbol, parameters) {symbol, (void (*)(void))fake_##field},
#define NEED(need, result, field, symbol, parameters) DYNLIB_##need,

void *fake_cuda_symbol(const char *name) {
    static const fake_symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)};
    static const int needs[] = {CUDA_FUNCTIONS(NEED)};
    for (size_t i = 0; i < COUNT_OF(symbols); i++)
        if (!strcmp(symbols[i].name, name) && needs[i] == DYNLIB_OPTIONAL &&
            (machine.cuda_version < 13000 || !symbols[i].function))
            return NULL;
    if (machine.cuda_version < 12000 && !strcmp(name, "cuGraphInstantiateWithParams"))
        return NULL;
    return fake_find_symbol(symbols, COUNT_OF(symbols), name);
}

CUresult fake_cuda_admit(call_needs needs, fault_kind injected) {
    /* After a fault, a release may have been unable to enter. */
    if (!fault_victim()) {
        fake_require(needs < NEEDS_CONTEXT || current, "no context is current");
        fake_require(needs < NEEDS_RELAXED || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED,
                     "this could break a global-mode capture");
    }
    switch (injected) {
    case FAULT_ERROR: return CUDA_ERROR_UNKNOWN;
    case FAULT_NO_MEMORY: return CUDA_ERROR_OUT_OF_MEMORY;
    case FAULT_LOST: return needs == NEEDS_NOTHING ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
    default: return CUDA_SUCCESS;
    }
}

bool fake_cuda_thread_was_restored(void) {
    const bool restored = !current && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    current = NULL;
    capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    return restored;
}

CUresult fake_cuGetErrorName(CUresult error, const char **name) {
    switch (error) {
    case CUDA_ERROR_OUT_OF_MEMORY: *name = "CUDA_ERROR_OUT_OF_MEMORY"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; break;
    case CUDA_ERROR_UNKNOWN: *name = "CUDA_ERROR_UNKNOWN"; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult fake_cuGetErrorString(CUresult error, const char **meaning) {
    return fake_cuGetErrorName(error, meaning);
}

CUresult fake_cuInit(unsigned flags) {
    CUDA_FAKE(NEEDS_NOTHING);
    return (CUresult)machine.cuda_init_result;
}

CUresult fake_cuDriverGetVersion(int *version) {
    CUDA_FAKE(NEEDS_NOTHING);
    *version = machine.cuda_version;
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetCount(int *count) {
    CUDA_FAKE(NEEDS_NOTHING);
    *count = (int)fake_card_count(machine.cuda);
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGet(CUdevice *device, int ordinal) {
    CUDA_FAKE(NEEDS_NOTHING);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetName(char *name, int capacity, CUdevice device) {
    CUDA_FAKE(NEEDS_NOTHING);
    snprintf(name, (size_t)capacity, "%s", machine.cuda[device].name);
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    CUDA_FAKE(NEEDS_NOTHING);
    memset(uuid, machine.cuda[device].uuid, sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult fake_cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    CUDA_FAKE(NEEDS_NOTHING);
    *bytes = FAKE_MEMORY_BYTES;
    return CUDA_SUCCESS;
}

static uint32_t attribute_of(const fake_card *card, CUdevice_attribute attribute) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return card->domain;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card->bus;
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: return card->device;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return card->capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return card->capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: return 512;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    default: return 65535;
    }
}

CUresult fake_cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    CUDA_FAKE(NEEDS_NOTHING);
    *value = (int)attribute_of(&machine.cuda[device], attribute);
    return CUDA_SUCCESS;
}

static void destroy_context(void *object) {
    primary[((CUcontext)object)->device] = NULL;
}

CUresult fake_cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CUDA_FAKE(NEEDS_NOTHING);
    if (primary[device])
        fake_retain(primary[device], "CUcontext");
    else
        primary[device] = fake_create("CUcontext", sizeof **context, destroy_context);
    primary[device]->device = device;
    *context = primary[device];
    return CUDA_SUCCESS;
}

CUresult fake_cuDevicePrimaryCtxRelease(CUdevice device) {
    FAKE_CALL();
    fake_release(primary[device], "CUcontext");
    return fake_cuda_admit(NEEDS_NOTHING, injected);
}

CUresult fake_cuCtxGetCurrent(CUcontext *context) {
    CUDA_FAKE(NEEDS_NOTHING);
    *context = current;
    return CUDA_SUCCESS;
}

/* Putting back a thread's state cannot fail, in these two. */
CUresult fake_cuCtxSetCurrent(CUcontext context) {
    if (context) {
        CUDA_FAKE(NEEDS_NOTHING);
        fake_use(context, "CUcontext");
    }
    current = context;
    return CUDA_SUCCESS;
}

CUresult fake_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    const CUstreamCaptureMode wanted = *mode;
    if (wanted == CU_STREAM_CAPTURE_MODE_RELAXED) {
        CUDA_FAKE(NEEDS_NOTHING);
    }
    *mode = capture_mode;
    capture_mode = wanted;
    return CUDA_SUCCESS;
}

CUresult fake_cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *least = 0;
    *greatest = -5;
    return CUDA_SUCCESS;
}

CUstream fake_cuda_stream(CUstream stream) {
    static struct CUstream_st null_stream;
    static _Thread_local struct CUstream_st own_stream;
    if (stream == CU_STREAM_PER_THREAD)
        return &own_stream;
    return stream && stream != CU_STREAM_LEGACY ? fake_use(stream, "CUstream") : &null_stream;
}

static void destroy_stream(void *object) {
    fake_require(!((CUstream)object)->capture, "the stream is capturing");
}

CUresult fake_cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_require(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for the null stream");
    fake_require(priority <= 0 && priority >= -5, "the priority is out of range");
    *stream = fake_create("CUstream", sizeof **stream, destroy_stream);
    (*stream)->context = current;
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamDestroy(CUstream stream) {
    CUDA_FAKE_RELEASE(stream, "CUstream");
}

CUresult fake_cuStreamGetCtx(CUstream stream, CUcontext *context) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *context = fake_cuda_stream(stream)->context;
    return CUDA_SUCCESS;
}

static CUstream uncaptured(CUstream stream) {
    stream = fake_cuda_stream(stream);
    fake_require(!stream->capture, "the stream is capturing");
    return stream;
}

CUresult fake_cuStreamSynchronize(CUstream stream) {
    CUDA_FAKE(NEEDS_RELAXED);
    uncaptured(stream);
    fake_wait();
    return CUDA_SUCCESS;
}

CUresult fake_cuStreamQuery(CUstream stream) {
    CUDA_FAKE(NEEDS_RELAXED);
    return fake_has_ended(uncaptured(stream)->work) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult fake_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(event, "CUevent");
    uncaptured(stream)->work = fake_enqueue();
    return CUDA_SUCCESS;
}

CUresult fake_cuEventCreate(CUevent *event, unsigned flags) {
    CUDA_FAKE(NEEDS_CONTEXT);
    *event = fake_create("CUevent", sizeof **event, NULL);
    (*event)->timing = !(flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult fake_cuEventDestroy(CUevent event) {
    CUDA_FAKE_RELEASE(event, "CUevent");
}

CUresult fake_cuEventRecord(CUevent event, CUstream stream) {
    CUDA_FAKE(NEEDS_CONTEXT);
    fake_use(event, "CUevent");
    event->work = uncaptured(stream)->work = fake_enqueue();
    return CUDA_SUCCESS;
}

CUresult fake_cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return flags ? CUDA_ERROR_NOT_SUPPORTED : fake_cuEventRecord(event, stream);
}

CUresult fake_cuEventSynchronize(CUevent event) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use(event, "CUevent");
    fake_wait();
    return CUDA_SUCCESS;
}

CUresult fake_cuEventQuery(CUevent event) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use(event, "CUevent");
    return fake_has_ended(event->work) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult fake_cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    CUDA_FAKE(NEEDS_RELAXED);
    fake_use(start, "CUevent");
    fake_use(end, "CUevent");
    fake_require(start->timing && end->timing && start->work && end->work, "nothing was timed");
    *milliseconds = (float)(int64_t)(end->work - start->work);
    return fake_has_ended(MAX(start->work, end->work)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
