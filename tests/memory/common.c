#include "common.h"

void fill_with_noise(void *bytes, size_t size, uint64_t *seed) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_next(seed);
}

lathe_buffer *buffer_with(const fixture *f, const void *data, size_t size, uint64_t flags) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = size, .data = data, .flags = flags), &buffer));
    return buffer;
}

void expect_contents(const fixture *f, lathe_buffer *buffer, const void *wanted, size_t size,
                     const char *what) {
    uint8_t *copy = test_malloc(size);
    const uint8_t *host = lathe_buffer_host(buffer), *got = host ? host : copy;
    assert_ok(host ? lathe_stream_synchronize(f->stream)
                   : lathe_buffer_read(f->stream, buffer, 0, copy, size));
    for (size_t i = 0; i < size; i++)
        if (got[i] != ((const uint8_t *)wanted)[i])
            fail_msg("%s: byte %zu of %zu is %#x, not %#x", what, i, size, got[i],
                     ((const uint8_t *)wanted)[i]);
    test_free(copy);
}

lathe_executable *instantiate(lathe_graph *graph) {
    lathe_executable *executable;
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    return executable;
}

lathe_executable *end_capture(const fixture *f) {
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    return instantiate(graph);
}

void replay(const fixture *f, lathe_executable *executable) {
    assert_ok(lathe_executable_launch(executable, f->stream));
    lathe_executable_release(executable);
}
