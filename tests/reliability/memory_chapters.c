/* The chapters on memory that no pool holds, and on strided copies. */
#include "base/error.h"
#include "reliability/chapters.h"

lathe_status registered_memory(world *w) {
    static char text[] = "one, two";
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 6), &w->buffers[0]));
    TRY(lathe_buffer_register(DEVICE, WRAP(.handle = text, .size = sizeof text), &w->buffers[1]));
    w->wrapped++;
    TRY(lathe_buffer_register(DEVICE, WRAP(.handle = text + 5, .size = 3), &w->buffers[2]));
    w->wrapped++;
    TRY(lathe_buffer_copy(STREAM, w->buffers[0], 0, w->buffers[2], 0, 3));
    TRY(lathe_buffer_copy(STREAM, w->buffers[0], 3, w->buffers[1], 0, 3));
    TRY(lathe_buffer_freeze_async(STREAM, w->buffers[0]));
    return world_expect_bytes(w, w->buffers[0], 0, "twoone");
}

lathe_status strided_copies(world *w) {
    lathe_buffer **b = w->buffers;
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 17), &b[0]));
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 8), &b[1]));
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 8, .flags = LATHE_BUFFER_PINNED),
                            &b[2]));
    TRY(lathe_buffer_fill(STREAM, b[0], 1, 16, "abcdefgh", 8));
    TRY(lathe_stream_begin_capture(STREAM));
    /* Down, up and across, each time with the rows and the slices swapped. */
    const lathe_strided_side sources[] = {{b[0], 1, 4, 2}, {b[2], 0, 4, 2}, {b[0], 0, 4, 2}};
    lathe_buffer *const targets[] = {b[2], b[0], b[1]};
    for (size_t i = 0; i < 3; i++)
        TRY(lathe_buffer_copy_strided(STREAM, LATHE_STRIDED_DESC(.to.buffer = targets[i],
                                                                 .from = sources[i], .row_bytes = 2,
                                                                 .rows = 2, .slices = 2)));
    TRY(lathe_stream_end_capture(STREAM, &w->graph));
    TRY(lathe_graph_instantiate(w->graph, &w->executables[0], NULL));
    TRY(lathe_executable_launch(w->executables[0], STREAM));
    return world_expect_bytes(w, b[1], 0, "abefcdgh");
}

lathe_status growing_buffers(world *w) {
    TRY(lathe_buffer_create(
        STREAM, LATHE_BUFFER_DESC(.size = 4, .flags = LATHE_BUFFER_ZEROED, .max_size = 1 << 16),
        &w->buffers[0]));
    TRY(lathe_buffer_write(STREAM, w->buffers[0], 0, "kept", 4));
    TRY(lathe_buffer_grow(w->buffers[0], 10000));
    TRY(lathe_buffer_fill(STREAM, w->buffers[0], 4, 9996, "!", 1));
    return world_expect_bytes(w, w->buffers[0], 0, "kept!");
}

lathe_status images(world *w) {
    lathe_buffer **b = w->buffers;
    TRY(lathe_image_create(DEVICE,
                           LATHE_IMAGE_DESC(.width = 4, .height = 4, .texel = LATHE_TEXEL_UNORM8,
                                            .data = "abcdefghijklmnop"),
                           &w->image));
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 16), &b[0]));
    TRY(lathe_buffer_create(STREAM, LATHE_BUFFER_DESC(.size = 4, .flags = LATHE_BUFFER_PINNED),
                            &b[1]));
    const lathe_image_region *corner = LATHE_IMAGE_REGION(.origin = {2, 2});
    TRY(lathe_image_copy_out(STREAM, w->image, corner, b[1], 0));
    TRY(lathe_buffer_copy(STREAM, b[0], 0, b[1], 0, 4));
    TRY(lathe_image_copy_in(STREAM, w->image, LATHE_IMAGE_REGION(.extent = {4, 1}), b[0], 0));
    TRY(lathe_image_copy_out(STREAM, w->image, NULL, b[0], 0));
    if (w->backend == LATHE_BACKEND_CUDA) {
        TRY(lathe_texture_create(LATHE_TEXTURE_DESC(.image = w->image), &w->texture));
        TRY(lathe_tensor_map_create(
            LATHE_TENSOR_MAP_DESC(.buffer = b[0], .extents = {16}, .element_bytes = 1, .box = {16}),
            &w->tensor_map));
    }
    return world_expect_bytes(w, b[0], 0, "klopefghijklmnop");
}
