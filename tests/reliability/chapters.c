#include "reliability/chapters.h"

#include "base/error.h"
#include "base/util.h"
#include "cuda_types.h"
#include "reliability/fake/machine.h"
#include "reliability/workbench.h"
#include "support/process.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 1 << 14 };

#define SHAPE LATHE_BLOCKS(1, 64)

/* For a call of which `other` is a good answer too. */
static lathe_status allow(lathe_status other, lathe_status status) {
    return status == other ? LATHE_OK : status;
}

static lathe_status make_buffers(world *w, size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = SIZE), &w->buffers[i]));
    return LATHE_OK;
}

static lathe_status make_kernel(world *w, lathe_kernel **add) {
    TRY(lathe_program_build(DEVICE, LATHE_PROGRAM_DESC(.source = workbench_source), &w->programs[0],
                            NULL));
    return lathe_program_kernel(w->programs[0], "add", add);
}

lathe_status world_expect_bytes(world *w, lathe_buffer *buffer, size_t offset, const char *text) {
    static char got[32];
    TRY(lathe_buffer_read(STREAM, buffer, offset, got, strlen(text)));
    assert_memory_equal(got, text, strlen(text));
    return LATHE_OK;
}

static lathe_status streams_and_events(world *w) {
    uint64_t bytes;
    double microseconds;
    TRY(allow(LATHE_ERROR_UNSUPPORTED, lathe_device_free_memory(DEVICE, &bytes)));
    TRY(lathe_stream_create(DEVICE, LATHE_STREAM_DESC(.priority = 100), &w->streams[1]));
    for (size_t i = 0; i < COUNT_OF(w->events); i++) {
        TRY(lathe_event_create(DEVICE, LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING),
                               &w->events[i]));
        TRY(lathe_event_record(w->events[i], STREAM));
    }
    TRY(lathe_stream_wait(w->streams[1], w->events[1]));
    TRY(allow(LATHE_ERROR_NOT_READY, lathe_stream_query(w->streams[1])));
    TRY(allow(LATHE_ERROR_NOT_READY, lathe_event_query(w->events[1])));
    TRY(lathe_event_synchronize(w->events[1]));
    TRY(lathe_event_elapsed(w->events[0], w->events[1], &microseconds));
    TRY(lathe_stream_synchronize(w->streams[1]));
    return lathe_device_synchronize(DEVICE);
}

static lathe_status transfers(world *w) {
    lathe_buffer **b = w->buffers;
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 12, .data = "............"), &b[0]));
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 12, .flags = LATHE_BUFFER_ZEROED),
                            &b[1]));
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 12, .flags = LATHE_BUFFER_PINNED),
                            &b[2]));
    TRY(lathe_buffer_view(b[0], 1, 11, &b[3]));
    TRY(lathe_buffer_fill(STREAM, b[3], 0, 8, "abcd", 4));
    TRY(lathe_buffer_write(STREAM, b[0], 10, "x", 1));
    TRY(lathe_buffer_write_async(STREAM, b[0], 11, "y", 1));
    TRY(lathe_buffer_freeze(b[0]));
    TRY(lathe_buffer_copy(STREAM, b[1], 0, b[0], 0, 12));
    TRY(lathe_buffer_thaw(b[0]));
    TRY(lathe_buffer_read_async(STREAM, b[1], 0, lathe_buffer_host(b[2]), 12));
    TRY(lathe_buffer_copy(STREAM, b[3], 0, b[2], 0, 11));
    return world_expect_bytes(w, b[0], 0, "..abcdabcd.x");
}

/* One buffer is used on more streams than it has room to remember, then released while busy. */
static lathe_status pools(world *w) {
    TRY(lathe_pool_create(DEVICE, 0, &w->pool));
    const lathe_buffer_desc *desc =
        LATHE_BUFFER_DESC(.size = SIZE, .pool = w->pool, .flags = LATHE_BUFFER_ZEROED);
    TRY(lathe_buffer_create(STREAM, desc, &w->buffers[0]));
    for (size_t i = 1; i < COUNT_OF(w->streams); i++) {
        TRY(lathe_stream_create(DEVICE, NULL, &w->streams[i]));
        TRY(lathe_buffer_fill(w->streams[i], w->buffers[0], i, 1, "x", 1));
    }
    lathe_buffer_release(w->buffers[0]);
    w->buffers[0] = NULL;
    TRY(lathe_buffer_create(STREAM, desc, &w->buffers[0]));
    TRY(lathe_buffer_create_largest(STREAM, desc, 256, 1024, &w->buffers[1]));
    TRY(lathe_pool_set_release_threshold(w->pool, SIZE));
    TRY(lathe_pool_trim(w->pool, 0));
    lathe_pool_stats stats = {.struct_size = sizeof stats};
    return lathe_pool_get_stats(w->pool, &stats);
}

void world_count_release(void *user) {
    ((world *)user)->wrapped--;
}

static lathe_status enqueue_nothing(void *stream, const void *state) {
    (void)stream, (void)state;
    return LATHE_OK;
}

static lathe_status interop(world *w) {
    void *context, *id, *queue, *memory;
    TRY(make_buffers(w, 1));
    TRY(lathe_device_native(DEVICE, &context, &id));
    TRY(lathe_stream_native(STREAM, &queue));
    TRY(lathe_buffer_native(w->buffers[0], &memory, NULL));
    if (w->backend == LATHE_BACKEND_OPENCL) {
        TRY(lathe_device_wrap_opencl(WRAP(.handle = context), NULL, &w->devices[1]));
        w->wrapped++;
    } else {
        TRY(lathe_device_open(w->selector, &w->devices[1]));
    }
    TRY(lathe_stream_wrap(w->devices[1], WRAP(.handle = queue), &w->streams[1]));
    w->wrapped++;
    TRY(lathe_buffer_wrap(w->devices[1], WRAP(.handle = memory, .size = SIZE), &w->buffers[1]));
    w->wrapped++;
    TRY(lathe_buffer_write_async(w->streams[1], w->buffers[1], 0, "shared", 6));
    TRY(lathe_stream_enqueue_native(
        w->streams[1],
        LATHE_NATIVE_DESC(.enqueue = enqueue_nothing, .uses = &w->buffers[1], .use_count = 1)));
    return world_expect_bytes(w, w->buffers[0], 0, "shared");
}

static lathe_status per_thread_stream(world *w) {
    TRY(make_buffers(w, 1));
    TRY(lathe_stream_wrap(w->devices[0], WRAP(.handle = CU_STREAM_PER_THREAD), &w->streams[1]));
    w->wrapped++;
    TRY(lathe_buffer_write(w->streams[1], w->buffers[0], 0, "shared", 6));
    return world_expect_bytes(w, w->buffers[0], 0, "shared");
}

void chapters_prepare(const char *folder) {
    setenv("LATHE_NVML", beside_tests("libfake_nvml.so"), 1);
    put_text(folder, "file.h", "#pragma once\n");
    put_text(folder, "main.src",
             format_text("#include \"file.h\"\n#include <given.h>\n%s", workbench_source));
}

static lathe_status building(world *w) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/main.src", w->folder);
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.path = path, .defines = (const char *[]){"A=1", NULL},
                           .include_dirs = (const char *[]){w->folder, NULL},
                           .headers = &(lathe_header){"given.h", "/* */"}, .header_count = 1,
                           .max_registers = 64);
    TRY(lathe_cache_clear(LATHE_CACHE_PROGRAMS | LATHE_CACHE_TUNING));
    TRY(lathe_device_check_compiler(DEVICE));
    TRY(lathe_program_build(DEVICE, desc, &w->programs[0], &w->log));
    TRY(lathe_program_build(DEVICE, desc, &w->programs[1], NULL));
    const void *data;
    size_t size;
    TRY(lathe_program_export(w->programs[1], &data, &size));
    TRY(lathe_program_build(DEVICE, LATHE_PROGRAM_DESC(.source = data, .source_size = size),
                            &w->programs[2], NULL));
    assert_int_equal(lathe_program_kernel_count(w->programs[2]), 2);
    lathe_cache_info info = {.struct_size = sizeof info};
    return lathe_cache_get_info(&info);
}

/* A header named by a macro goes past the cache, and on OpenCL through the linker. */
static lathe_status building_indirectly(world *w) {
    const char *const instances[] = {w->backend == LATHE_BACKEND_CUDA ? "idle" : NULL, NULL};
    return lathe_program_build(
        DEVICE,
        LATHE_PROGRAM_DESC(.source = "#include HEADER\nLATHE_KERNEL void idle() {}",
                           .defines = (const char *[]){"HEADER=<lathe/kernel.h>", NULL},
                           .instances = instances),
        &w->programs[0], &w->log);
}

static lathe_status launching(world *w) {
    lathe_kernel *add;
    lathe_kernel_info info = {.struct_size = sizeof info};
    uint32_t block;
    TRY(make_buffers(w, 1));
    TRY(make_kernel(w, &add));
    TRY(lathe_kernel_get_info(add, &info));
    TRY(lathe_kernel_occupancy(add, 0, &block, NULL));
    TRY(LATHE_LAUNCH(STREAM, add, LATHE_THREADS(1000), lathe_arg_buffer(w->buffers[0], 256), 1));
    return allow(LATHE_ERROR_NOT_FOUND, lathe_program_kernel(w->programs[0], "absent", &add));
}

static lathe_status assembling(world *w) {
    static const char ptx[] =
        ".version 8.0\n.target sm_75\n.address_size 64\n.entry idle() { ret; }\n";
    const void *data;
    size_t size;
    TRY(lathe_program_build(DEVICE,
                            LATHE_PROGRAM_DESC(.source = ptx, .flags = LATHE_BUILD_NO_CACHE),
                            &w->programs[0], &w->log));
    TRY(lathe_program_binary(w->programs[0], &data, &size, NULL));
    return lathe_program_build(DEVICE, LATHE_PROGRAM_DESC(.source = data, .source_size = size),
                               &w->programs[1], NULL);
}

static lathe_status globals_and_textures(world *w) {
    static const char ptx[] =
        ".version 8.0\n.target sm_75\n.address_size 64\n.global .u32 total;\n"
        ".global .texref table;\n.entry fetch(.param .u64 texture) { ret; }\n";
    lathe_kernel *fetch;
    TRY(make_buffers(w, 1));
    TRY(lathe_program_build(DEVICE, LATHE_PROGRAM_DESC(.source = ptx), &w->programs[0], NULL));
    TRY(lathe_program_kernel(w->programs[0], "fetch", &fetch));
    TRY(lathe_program_global(w->programs[0], "total", &w->buffers[1]));
    TRY(lathe_program_bind_texture(w->programs[0], "table",
                                   LATHE_TEXTURE_DESC(.buffer = w->buffers[0])));
    TRY(lathe_texture_create(LATHE_TEXTURE_DESC(.buffer = w->buffers[0]), &w->texture));
    TRY(LATHE_LAUNCH(STREAM, fetch, SHAPE, w->texture));
    return lathe_program_compile(LATHE_PROGRAM_DESC(.source = workbench_source, .target = "sm_80",
                                                    .flags = LATHE_BUILD_NO_CACHE),
                                 &w->programs[1], &w->log);
}

static lathe_status capture_with_a_fork(world *w, lathe_kernel *add, lathe_node *launch) {
    TRY(lathe_stream_create(DEVICE, NULL, &w->streams[1]));
    TRY(lathe_event_create(DEVICE, NULL, &w->events[0]));
    TRY(lathe_stream_begin_capture(STREAM));
    TRY(lathe_event_record(w->events[0], STREAM));
    TRY(lathe_stream_wait(w->streams[1], w->events[0]));
    TRY(lathe_buffer_fill(w->streams[1], w->buffers[0], 1, 4, "ab", 2));
    TRY(LATHE_LAUNCH(STREAM, add, SHAPE, w->buffers[2], 1));
    TRY(lathe_stream_last_node(STREAM, launch));
    TRY(lathe_event_record(w->events[0], w->streams[1]));
    TRY(lathe_stream_wait(STREAM, w->events[0]));
    TRY(lathe_stream_enqueue_native(
        STREAM, LATHE_NATIVE_DESC(.enqueue = enqueue_nothing, .state = "state", .state_size = 6)));
    return lathe_stream_end_capture(STREAM, &w->graph);
}

static lathe_status graphs(world *w) {
    lathe_buffer **b = w->buffers;
    lathe_kernel *add;
    lathe_node launch, fill, copy;
    size_t length;
    TRY(make_buffers(w, 4));
    TRY(make_kernel(w, &add));
    TRY(capture_with_a_fork(w, add, &launch));
    TRY(lathe_graph_add_fill(w->graph, &(lathe_after){&launch, 1}, b[0], 5, 2, "c", 1, &fill));
    TRY(lathe_graph_add_copy(w->graph, &(lathe_after){&fill, 1}, b[1], 0, b[0], 5, 2, &copy));
    TRY(lathe_graph_to_dot(w->graph, NULL, 0, &length));
    for (size_t i = 0; i < COUNT_OF(w->executables); i++) {
        TRY(lathe_graph_instantiate(w->graph, &w->executables[i], NULL));
        TRY(lathe_executable_launch(w->executables[i], w->streams[1]));
    }
    TRY(lathe_executable_update_launch(w->executables[1], launch, add, SHAPE, LATHE_ARGS(b[3], 2)));
    TRY(lathe_executable_update_copy(w->executables[1], copy, b[0], 7, b[0], 5, 2));
    TRY(lathe_executable_launch(w->executables[1], STREAM));
    return world_expect_bytes(w, b[0], 1, "ababcccc");
}

#define PRODUCT(...) LATHE_MATMUL_DESC(.m = 16, .n = 64, .k = 64, .dtype = LATHE_BF16, __VA_ARGS__)
#define OPERANDS(output)                                                                           \
    LATHE_MATMUL_ARGS(.a = w->buffers[0], .b = w->buffers[1], .c = w->buffers[output])

static lathe_status multiply(world *w, const lathe_matmul_desc *desc) {
    lathe_matmul_info info = {.struct_size = sizeof info};
    lathe_node node;
    TRY(make_buffers(w, 4));
    TRY(lathe_buffer_freeze(w->buffers[1]));
    TRY(lathe_matmul_create(DEVICE, desc, &w->plan));
    TRY(lathe_matmul_get_info(w->plan, 0, &info));
    TRY(lathe_matmul_run(w->plan, STREAM, OPERANDS(2), 1, 0));
    TRY(lathe_graph_create(DEVICE, &w->graph));
    TRY(lathe_graph_add_matmul(w->graph, NULL, w->plan, OPERANDS(2), 1, 0, &node));
    TRY(lathe_graph_instantiate(w->graph, &w->executables[0], NULL));
    TRY(lathe_executable_launch(w->executables[0], STREAM));
    return lathe_executable_update_matmul(w->executables[0], node, w->plan, OPERANDS(3), 2, 0);
}

static lathe_status own_matmul(world *w) {
    TRY(lathe_device_check_matmul(DEVICE));
    return multiply(w, PRODUCT(.min_m = 1, .flags = LATHE_MATMUL_OWN_KERNELS));
}

/* Act-order GPTQ has the most tensors, and its runs have two operations. */
static lathe_status quantised_matmul(world *w) {
    int32_t groups[64];
    for (int32_t i = 0; i < 64; i++)
        groups[i] = i % 2;
    const lathe_weights_desc *part =
        LATHE_WEIGHTS_DESC(.format = LATHE_WEIGHTS_GPTQ, .dtype = LATHE_F32, .n = 8, .k = 64,
                           .group = 32, .values = {groups, 256, NULL, 0},
                           .scales = {groups, 64, NULL, 0}, .zeros = {groups, 8, NULL, 0},
                           .group_index = {groups, 256, NULL, 0});
    TRY(make_buffers(w, 2));
    TRY(lathe_weights_stack(STREAM, (const lathe_weights_desc *[]){part, part}, 2, 1, &w->weights));
    TRY(lathe_weights_expand(w->weights, STREAM, LATHE_EXPAND_ARGS(.to = w->buffers[0])));
    TRY(lathe_matmul_create(
        DEVICE, LATHE_MATMUL_DESC(.m = 1, .dtype = LATHE_F32, .weights = w->weights), &w->plan));
    return lathe_matmul_run(
        w->plan, STREAM,
        LATHE_MATMUL_ARGS(.a = w->buffers[0], .c = w->buffers[1], .weights = w->weights), 1, 0);
}

static lathe_status vendor_matmul(world *w) {
    return multiply(w, PRODUCT(.kernel = "cublaslt"));
}

/* Of the fakes only cuBLASLt computes, and the tuner rejects a candidate that is wrong. */
static lathe_status tuning(world *w) {
    TRY(lathe_cache_clear(LATHE_CACHE_TUNING));
    return lathe_matmul_create(DEVICE,
                               LATHE_MATMUL_DESC(.m = 1, .n = 16, .k = 16, .dtype = LATHE_F32,
                                                 .kernel = "cublaslt", .flags = LATHE_MATMUL_TUNE),
                               &w->plan);
}

static lathe_status the_callers_capture(world *w) {
    lathe_kernel *add;
    void *native;
    TRY(make_buffers(w, 3));
    TRY(make_kernel(w, &add));
    TRY(lathe_matmul_create(DEVICE, PRODUCT(.kernel = "cublaslt"), &w->plan));
    TRY(lathe_stream_native(STREAM, &native));
    fake_cuda_begin_capture(w->captured_stream = native);
    TRY(LATHE_LAUNCH(STREAM, add, SHAPE, w->buffers[0], 1));
    TRY(lathe_matmul_run(w->plan, STREAM, OPERANDS(2), 1, 0));
    lathe_matmul_release(w->plan);
    w->plan = NULL;
    fake_cuda_discard_capture(native);
    w->captured_stream = NULL;
    return LATHE_OK;
}

static lathe_status fill_a_byte(void *user, uint64_t iteration, lathe_stream *stream) {
    (void)iteration;
    return lathe_buffer_fill(stream, user, 0, 1, "x", 1);
}

static lathe_status measuring(world *w) {
    lathe_measurement result = {.struct_size = sizeof result};
    TRY(make_buffers(w, 1));
    return lathe_measure(STREAM,
                         LATHE_MEASURE_DESC(.warmup_seconds = -1, .seconds = 1e-9,
                                            .flags = LATHE_MEASURE_NO_ENQUEUE),
                         &(lathe_contender){fill_a_byte, w->buffers[0], &result}, 1);
}

/* NVML's own failures are tried in tests/measure, whose fake this is. */
static lathe_status metering(world *w) {
    lathe_energy energy = {.struct_size = sizeof energy};
    double watts;
    TRY(lathe_meter_open_index(0, &w->meter));
    TRY(lathe_meter_watts(w->meter, &watts));
    TRY(lathe_region_begin(w->meter, &w->region));
    return lathe_region_read(w->region, &energy);
}

#define CHAPTER(function, only)                                                                    \
    { #function, function, LATHE_BACKEND_##only, false }
const chapter chapters[] = {
    CHAPTER(streams_and_events, ANY),
    CHAPTER(transfers, ANY),
    CHAPTER(pools, ANY),
    CHAPTER(interop, ANY),
    CHAPTER(per_thread_stream, CUDA),
    CHAPTER(building, ANY),
    CHAPTER(building_indirectly, ANY),
    CHAPTER(launching, ANY),
    CHAPTER(assembling, CUDA),
    CHAPTER(globals_and_textures, CUDA),
    {"registered_memory", registered_memory, .needs_new_driver = true},
    {"strided_copies", strided_copies, .needs_new_driver = true},
    {"growing_buffers", growing_buffers, LATHE_BACKEND_CUDA, .needs_new_driver = true},
    {"images", images, .needs_new_driver = true},
    CHAPTER(graphs, ANY),
    CHAPTER(own_matmul, ANY),
    CHAPTER(quantised_matmul, OPENCL),
    CHAPTER(vendor_matmul, CUDA),
    CHAPTER(tuning, CUDA),
    CHAPTER(the_callers_capture, CUDA),
    CHAPTER(measuring, ANY),
    CHAPTER(metering, OPENCL),
    {0},
};

lathe_status world_play(world *w, const chapter *part) {
    TRY(lathe_device_open(w->selector, &DEVICE));
    TRY(lathe_stream_create(DEVICE, NULL, &STREAM));
    return part->play(w);
}

/* Last first, so that a wrapper goes before the owner of its handle. */
#define RELEASE_ALL(kind, array)                                                                   \
    for (size_t i = COUNT_OF(array); i-- > 0;)                                                     \
    lathe_##kind##_release((array)[i])

void world_release(world *w) {
    if (w->captured_stream)
        fake_cuda_discard_capture(w->captured_stream);
    lathe_region_end(w->region, NULL);
    lathe_meter_release(w->meter);
    lathe_build_log_release(w->log);
    lathe_matmul_release(w->plan);
    lathe_weights_release(w->weights);
    lathe_texture_release(w->texture);
    lathe_image_release(w->image);
    lathe_tensor_map_release(w->tensor_map);
    lathe_graph_release(w->graph);
    lathe_pool_release(w->pool);
    RELEASE_ALL(program, w->programs);
    RELEASE_ALL(buffer, w->buffers);
    RELEASE_ALL(executable, w->executables);
    RELEASE_ALL(event, w->events);
    RELEASE_ALL(device, w->devices);
    RELEASE_ALL(stream, w->streams);
}
