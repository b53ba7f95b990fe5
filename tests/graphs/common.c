#include "common.h"

static const char source[] =
    "#include <lathe/kernel.h>\n"
    "#define BEGIN lathe_dependent_release(); lathe_dependent_wait();\n"
    "#define TAME(x) (((x) >> 8 & 0x83838383u) | 0x3c3c3c3cu)\n"
    "LATHE_KERNEL void append(LATHE_GLOBAL int *x, int digit) { BEGIN *x = *x * 10 + digit; }\n"
    "LATHE_KERNEL void negate(LATHE_GLOBAL int *x) { BEGIN *x = -*x; }\n"
    "LATHE_KERNEL void mix_words(LATHE_GLOBAL uint32_t *out, LATHE_GLOBAL uint32_t *in,\n"
    "                            uint32_t salt) {\n"
    "    BEGIN const size_t i = lathe_global_id(0);\n"
    "    out[i] = TAME((uint64_t)(out[i] * 31 + in[i] + salt) * 2654435761u);\n"
    "}\n"
    "LATHE_KERNEL void blend(LATHE_GLOBAL uint32_t *out, LATHE_GLOBAL uint32_t *in,\n"
    "                        uint32_t salt) {\n"
    "    BEGIN const size_t i = lathe_global_id(0);\n"
    "    out[i] = TAME((uint64_t)(out[i] * salt + in[lathe_global_size(0) - 1 - i]) * 40503u);\n"
    "}\n";

test_kernels build_kernels(lathe_device *device) {
    test_kernels built;
    assert_ok(
        lathe_program_build(device, LATHE_PROGRAM_DESC(.source = source), &built.program, NULL));
    assert_ok(lathe_program_kernel(built.program, "append", &built.append));
    assert_ok(lathe_program_kernel(built.program, "negate", &built.negate));
    assert_ok(lathe_program_kernel(built.program, "mix_words", &built.mix));
    assert_ok(lathe_program_kernel(built.program, "blend", &built.blend));
    return built;
}

lathe_buffer *new_zeros(lathe_stream *stream, size_t size) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED), &buffer));
    return buffer;
}

lathe_buffer *new_int(lathe_stream *stream, int value) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof value, .data = &value),
                                  &buffer));
    return buffer;
}

int read_int(lathe_stream *stream, lathe_buffer *buffer) {
    int value;
    assert_ok(lathe_buffer_read(stream, buffer, 0, &value, sizeof value));
    return value;
}

lathe_stream *new_stream(lathe_device *device) {
    lathe_stream *stream;
    assert_ok(lathe_stream_create(device, NULL, &stream));
    return stream;
}

lathe_event *new_event(lathe_device *device) {
    lathe_event *event;
    assert_ok(lathe_event_create(device, NULL, &event));
    return event;
}

void order_streams(lathe_stream *earlier, lathe_stream *later) {
    lathe_event *event = new_event(lathe_stream_device(earlier));
    assert_ok(lathe_event_record(event, earlier));
    assert_ok(lathe_stream_wait(later, event));
    lathe_event_release(event);
}

lathe_node last_node(lathe_stream *stream) {
    lathe_node node;
    assert_ok(lathe_stream_last_node(stream, &node));
    return node;
}

lathe_executable *instantiate(lathe_graph *graph) {
    lathe_executable *executable;
    lathe_node failed = 1;
    assert_ok(lathe_graph_instantiate(graph, &executable, &failed));
    assert_int_equal(failed, 0);
    return executable;
}

lathe_executable *end_and_instantiate(lathe_stream *stream) {
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(stream, &graph));
    lathe_executable *executable = instantiate(graph);
    lathe_graph_release(graph);
    return executable;
}

static void note_release(void *released) {
    *(bool *)released = true;
}

lathe_buffer *watch_release(lathe_buffer *owner, bool *released) {
    void *handle;
    assert_ok(lathe_device_synchronize(lathe_buffer_device(owner)));
    assert_ok(lathe_buffer_native(owner, &handle, NULL));
    lathe_buffer *watched;
    *released = false;
    assert_ok(lathe_buffer_wrap(lathe_buffer_device(owner),
                                LATHE_WRAP_DESC(.handle = handle, .size = lathe_buffer_size(owner),
                                                .release = note_release, .user = released),
                                &watched));
    return watched;
}

lathe_matmul *new_plan(const fixture *test, const char *kernel) {
    if (kernel && test->info.backend != LATHE_BACKEND_CUDA)
        return NULL;
    lathe_matmul *plan;
    const lathe_status status = lathe_matmul_create(
        test->device,
        LATHE_MATMUL_DESC(.m = PLAN_M, .n = PLAN_N, .k = PLAN_K, .dtype = LATHE_BF16,
                          .kernel = kernel, .flags = kernel ? 0 : LATHE_MATMUL_OWN_KERNELS),
        &plan);
    if (kernel && (status == LATHE_ERROR_UNSUPPORTED || status == LATHE_ERROR_NOT_FOUND))
        print_message("without %s: %s\n", kernel, lathe_last_error());
    else
        assert_ok(status);
    return plan;
}

lathe_buffer *new_matrix(lathe_stream *stream, float value) {
    uint16_t bits;
    assert_ok(lathe_dtype_convert(&bits, LATHE_BF16, &value, LATHE_F32, 1));
    lathe_buffer *buffer = new_zeros(stream, PLAN_BYTES);
    assert_ok(lathe_buffer_fill(stream, buffer, 0, PLAN_BYTES, &bits, sizeof bits));
    return buffer;
}

float read_bf16(lathe_stream *stream, lathe_buffer *buffer) {
    uint16_t bits;
    float value;
    assert_ok(lathe_buffer_read(stream, buffer, 0, &bits, sizeof bits));
    assert_ok(lathe_dtype_convert(&value, LATHE_F32, &bits, LATHE_BF16, 1));
    return value;
}
