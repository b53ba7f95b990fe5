/* The fake OpenCL driver's one platform, and its devices, contexts, queues and events. */
#include "base/util.h"
#include "reliability/fake/opencl.h"

#include <stdio.h>
#include <string.h>

typedef struct context {
    fake_object object;
    cl_device_id device;
} context;

typedef struct queue {
    fake_object object;
    cl_context context;
    cl_device_id device;
    cl_command_queue_properties properties;
} queue;

typedef struct marker {
    fake_object object;
    uint64_t work;
} marker;

#define PLATFORM ((cl_platform_id)&machine)
#define SYMBOL(need, name) {#name, (void (*)(void))fake_##name},

void *fake_opencl_symbol(const char *name) {
    static const fake_symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
    return fake_find_symbol(symbols, COUNT_OF(symbols), name);
}

cl_int fake_opencl_error(fault_kind injected) {
    switch (injected) {
    case FAULT_ERROR: return CL_INVALID_OPERATION;
    case FAULT_NO_MEMORY: return CL_OUT_OF_HOST_MEMORY;
    case FAULT_LOST: return -9999; /* as NVIDIA's does */
    default: return CL_SUCCESS;
    }
}

cl_int fake_answer(const void *answer, size_t answer_size, QUERY_OUTPUT) {
    fake_require(!value || capacity >= answer_size, "the answer does not fit");
    if (value)
        memcpy(value, answer, answer_size);
    if (size)
        *size = answer_size;
    return CL_SUCCESS;
}

cl_int fake_clGetPlatformIDs(cl_uint capacity, cl_platform_id *platforms, cl_uint *count) {
    OPENCL_FAKE();
    if (!machine.opencl[0].name)
        return CL_PLATFORM_NOT_FOUND_KHR;
    *platforms = PLATFORM;
    *count = 1;
    return CL_SUCCESS;
}

cl_int fake_clGetPlatformInfo(cl_platform_id platform, cl_platform_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    return ANSWER_TEXT(machine.opencl[0].capability ? "NVIDIA fake" : "Fake");
}

cl_int fake_clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint capacity,
                           cl_device_id *devices, cl_uint *count) {
    OPENCL_FAKE();
    *count = (cl_uint)fake_card_count(machine.opencl);
    for (cl_uint i = 0; i < *count; i++)
        devices[i] = (cl_device_id)&machine.opencl[i];
    return CL_SUCCESS;
}

static cl_int answer_extensions(const fake_card *card, QUERY_OUTPUT) {
    char text[256];
    snprintf(text, sizeof text, "cl_khr_priority_hints%s%s%s%s",
             card->uuid ? " cl_khr_device_uuid" : "",
             card->pci_query == FAKE_PCI_KHR ? " cl_khr_pci_bus_info" : "",
             card->pci_query == FAKE_PCI_AMD ? " cl_amd_device_attribute_query" : "",
             card->capability ? " cl_nv_device_attribute_query" : "");
    return ANSWER_TEXT(text);
}

static cl_int answer_extension(const fake_card *card, cl_device_info what, QUERY_OUTPUT) {
    typedef cl_uint pci_address[4];
    typedef cl_uchar amd_topology[24];
    typedef size_t two_sizes[2];
    cl_uchar uuid[16];
    memset(uuid, card->uuid, sizeof uuid);
    switch (what) {
    case 0x106A: return fake_answer(uuid, sizeof uuid, capacity, value, size);
    case 0x410F: return ANSWER(pci_address, card->domain, card->bus, card->device, 0);
    case 0x4000: return ANSWER(cl_uint, card->capability / 10);
    case 0x4001: return ANSWER(cl_uint, card->capability % 10);
    case 0x4003: return ANSWER(cl_uint, 32);
    case 0x4043: return ANSWER(cl_uint, 64);
    case 0x4008: return ANSWER(cl_uint, card->bus);
    case 0x4009: return ANSWER(cl_uint, card->device << 3);
    case 0x400A: return ANSWER(cl_uint, card->domain);
    case 0x4037: return ANSWER(amd_topology, 1, [21] = (cl_uchar)card->bus, (cl_uchar)card->device);
    case 0x4039: return ANSWER(two_sizes, (FAKE_MEMORY_BYTES - fake_device_bytes()) >> 10);
    default: return CL_INVALID_VALUE;
    }
}

cl_int fake_clGetDeviceInfo(cl_device_id device, cl_device_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    typedef size_t three_sizes[3];
    const fake_card *card = (const fake_card *)device;
    switch (what) {
    case CL_DEVICE_NAME: return ANSWER_TEXT(card->name);
    case CL_DEVICE_OPENCL_C_VERSION: return ANSWER_TEXT("OpenCL C 1.2");
    case CL_DEVICE_VERSION: return ANSWER_TEXT(card->version ? card->version : "OpenCL 3.0");
    case CL_DRIVER_VERSION: return ANSWER_TEXT("1.0");
    case CL_DEVICE_EXTENSIONS: return answer_extensions(card, capacity, value, size);
    case CL_DEVICE_PLATFORM: return ANSWER(cl_platform_id, PLATFORM);
    case CL_DEVICE_VENDOR_ID:
        return ANSWER(cl_uint, card->vendor ? card->vendor : card->capability ? 0x10de : 0x1002);
    case CL_DEVICE_TYPE:
        return ANSWER(cl_device_type, card->cpu ? CL_DEVICE_TYPE_CPU : CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_IMAGE2D_MAX_WIDTH:
    case CL_DEVICE_IMAGE2D_MAX_HEIGHT:
    case CL_DEVICE_IMAGE3D_MAX_WIDTH:
    case CL_DEVICE_IMAGE3D_MAX_HEIGHT:
    case CL_DEVICE_IMAGE3D_MAX_DEPTH: return ANSWER(size_t, 4096);
    case CL_DEVICE_IMAGE_SUPPORT:
    case CL_DEVICE_AVAILABLE:
    case CL_DEVICE_COMPILER_AVAILABLE:
    case CL_DEVICE_ENDIAN_LITTLE: return ANSWER(cl_bool, CL_TRUE);
    case CL_DEVICE_ADDRESS_BITS: return ANSWER(cl_uint, 64);
    case CL_DEVICE_MEM_BASE_ADDR_ALIGN: return ANSWER(cl_uint, 1024);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: return ANSWER(size_t, 1024);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES: return ANSWER(three_sizes, 1024, 1024, 64);
    case CL_DEVICE_MAX_COMPUTE_UNITS: return ANSWER(cl_uint, 132);
    case CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT: return ANSWER(cl_uint, card->cpu ? 8 : 1);
    case CL_DEVICE_GLOBAL_MEM_SIZE: return ANSWER(cl_ulong, FAKE_MEMORY_BYTES);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return ANSWER(cl_ulong, FAKE_MEMORY_BYTES / 4);
    case CL_DEVICE_GLOBAL_MEM_CACHE_SIZE: return ANSWER(cl_ulong, card->hides_cache ? 0 : 1 << 16);
    case CL_DEVICE_LOCAL_MEM_SIZE: return ANSWER(cl_ulong, 48 << 10);
    default: return answer_extension(card, what, capacity, value, size);
    }
}

cl_context fake_clCreateContext(const cl_context_properties *properties, cl_uint count,
                                const cl_device_id *devices,
                                void (*notify)(const char *, const void *, size_t, void *),
                                void *user, cl_int *error) {
    OPENCL_FAKE_CREATE();
    context *made = fake_create("cl_context", sizeof *made, NULL);
    made->device = devices[0];
    return (cl_context)made;
}

cl_int fake_clRetainContext(cl_context handle) {
    OPENCL_FAKE_RETAIN(handle, "cl_context");
}

cl_int fake_clReleaseContext(cl_context handle) {
    OPENCL_FAKE_RELEASE(handle, "cl_context");
}

cl_int fake_clGetContextInfo(cl_context handle, cl_context_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    const context *asked = fake_use(handle, "cl_context");
    return what == CL_CONTEXT_DEVICES ? ANSWER(cl_device_id, asked->device) : ANSWER(cl_uint, 1);
}

cl_command_queue fake_clCreateCommandQueue(cl_context handle, cl_device_id device,
                                           cl_command_queue_properties properties, cl_int *error) {
    OPENCL_FAKE_CREATE();
    queue *made = fake_create("cl_command_queue", sizeof *made, NULL);
    made->context = fake_use(handle, "cl_context");
    made->device = device;
    made->properties = properties;
    return (cl_command_queue)made;
}

cl_command_queue fake_clCreateCommandQueueWithProperties(cl_context handle, cl_device_id device,
                                                         const cl_queue_properties *properties,
                                                         cl_int *error) {
    return fake_clCreateCommandQueue(
        handle, device, properties[0] == CL_QUEUE_PROPERTIES ? properties[1] : 0, error);
}

cl_int fake_clRetainCommandQueue(cl_command_queue handle) {
    OPENCL_FAKE_RETAIN(handle, "cl_command_queue");
}

cl_int fake_clReleaseCommandQueue(cl_command_queue handle) {
    OPENCL_FAKE_RELEASE(handle, "cl_command_queue");
}

cl_int fake_clGetCommandQueueInfo(cl_command_queue handle, cl_command_queue_info what,
                                  QUERY_OUTPUT) {
    OPENCL_FAKE();
    const queue *asked = fake_use(handle, "cl_command_queue");
    switch (what) {
    case CL_QUEUE_CONTEXT: return ANSWER(cl_context, asked->context);
    case CL_QUEUE_DEVICE: return ANSWER(cl_device_id, asked->device);
    case CL_QUEUE_PROPERTIES: return ANSWER(cl_command_queue_properties, asked->properties);
    default: return CL_INVALID_VALUE;
    }
}

cl_int fake_clFlush(cl_command_queue handle) {
    OPENCL_FAKE();
    fake_use(handle, "cl_command_queue");
    return CL_SUCCESS;
}

cl_int fake_clFinish(cl_command_queue handle) {
    OPENCL_FAKE();
    fake_use(handle, "cl_command_queue");
    fake_wait();
    return CL_SUCCESS;
}

static cl_event create_marker(uint64_t work) {
    marker *made = fake_create("cl_event", sizeof *made, NULL);
    made->work = work;
    return (cl_event)made;
}

cl_int fake_opencl_enqueued(cl_command_queue handle, COMMAND_EVENTS) {
    fake_use(handle, "cl_command_queue");
    for (cl_uint i = 0; i < wait_count; i++)
        fake_use(waits[i], "cl_event");
    const uint64_t work = fake_enqueue();
    if (event)
        *event = create_marker(work);
    return CL_SUCCESS;
}

cl_int fake_clEnqueueMarkerWithWaitList(cl_command_queue handle, COMMAND_EVENTS) {
    OPENCL_FAKE();
    return ENQUEUED(handle);
}

cl_int fake_clEnqueueBarrierWithWaitList(cl_command_queue handle, COMMAND_EVENTS) {
    OPENCL_FAKE();
    return ENQUEUED(handle);
}

cl_event fake_clCreateUserEvent(cl_context handle, cl_int *error) {
    OPENCL_FAKE_CREATE();
    fake_use(handle, "cl_context");
    return create_marker(0);
}

cl_int fake_clSetUserEventStatus(cl_event event, cl_int state) {
    OPENCL_FAKE();
    fake_use(event, "cl_event");
    return CL_SUCCESS;
}

cl_int fake_clWaitForEvents(cl_uint count, const cl_event *events) {
    OPENCL_FAKE();
    for (cl_uint i = 0; i < count; i++)
        fake_use(events[i], "cl_event");
    fake_wait();
    return CL_SUCCESS;
}

cl_int fake_clRetainEvent(cl_event event) {
    OPENCL_FAKE_RETAIN(event, "cl_event");
}

cl_int fake_clReleaseEvent(cl_event event) {
    OPENCL_FAKE_RELEASE(event, "cl_event");
}

cl_int fake_clGetEventInfo(cl_event event, cl_event_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    const marker *asked = fake_use(event, "cl_event");
    return ANSWER(cl_int, fake_has_ended(asked->work) ? CL_COMPLETE : CL_RUNNING);
}

cl_int fake_clGetEventProfilingInfo(cl_event event, cl_profiling_info what, QUERY_OUTPUT) {
    OPENCL_FAKE();
    const marker *asked = fake_use(event, "cl_event");
    return ANSWER(cl_ulong, asked->work * 1000000);
}
