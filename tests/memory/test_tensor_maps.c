/* TMA descriptors as the arguments of a user's kernel. */
#include "common.h"

/* Loads one box, and writes shared memory out as it lies. */
static const char source[] =
    "struct __align__(64) CUtensorMap { unsigned long long opaque[16]; };\n"
    "__global__ void load(const __grid_constant__ CUtensorMap map, int x, int y, int z,\n"
    "                     unsigned bytes, unsigned char *out) {\n"
    "    __shared__ __align__(1024) unsigned char box[4096];\n"
    "    __shared__ unsigned long long arrived;\n"
    "    const unsigned to = __cvta_generic_to_shared(box);\n"
    "    const unsigned barrier = __cvta_generic_to_shared(&arrived);\n"
    "    asm volatile(\"mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;\"\n"
    "                 \"mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\"\n"
    "                 "
    "\"cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes\"\n"
    "                 \" [%2], [%3, {%4, %5, %6}], [%0];\"\n"
    "                 :: \"r\"(barrier), \"r\"(bytes), \"r\"(to), \"l\"(&map), \"r\"(x), "
    "\"r\"(y),\n"
    "                    \"r\"(z) : \"memory\");\n"
    "    for (unsigned done = 0, tries = 0; !done && tries < 100000; tries++)\n"
    "        asm volatile(\"{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], "
    "0;\"\n"
    "                     \"selp.u32 %0, 1, 0, p; }\" : \"=r\"(done) : \"r\"(barrier) : "
    "\"memory\");\n"
    "    for (unsigned i = 0; i < bytes; i++)\n"
    "        out[i] = box[i];\n"
    "}\n";

enum { ROW = 160, STRIDE = 176, ROWS = 10, SLICES = 3, START = 48 }; /* but for the counts, bytes */
enum { X = 144, Y = 6, Z = 1, BOX_ROWS = 8, BOX_SLICES = 2 };        /* it hangs over two edges */

static void check_box(const fixture *f, lathe_kernel *load, lathe_dtype dtype, size_t element,
                      uint32_t swizzle) {
    uint8_t tensor[START + SLICES * ROWS * STRIDE], wanted[4096] = {0};
    uint64_t seed = element;
    fill_with_noise(tensor, sizeof tensor, &seed);
    const uint32_t box_row = swizzle ? swizzle : 48, bytes = box_row * BOX_ROWS * BOX_SLICES;
    for (uint32_t i = 0; i < bytes; i++) {
        const size_t x = X + i % box_row, y = Y + i / box_row % BOX_ROWS;
        const size_t z = Z + i / box_row / BOX_ROWS;
        if (x < ROW && y < ROWS)
            wanted[i ^ (swizzle ? i / 128 % (swizzle / 16) * 16 : 0)] =
                tensor[START + (z * ROWS + y) * STRIDE + x];
    }
    lathe_buffer *buffer = buffer_with(f, tensor, sizeof tensor, 0), *out = zeroed_buffer(f, bytes);
    lathe_tensor_map *map;
    assert_ok(lathe_tensor_map_create(
        LATHE_TENSOR_MAP_DESC(.buffer = buffer, .offset = START,
                              .extents = {ROW / element, ROWS, SLICES}, .strides = {STRIDE},
                              .element_bytes = dtype ? 0 : element, .dtype = dtype,
                              .box = {box_row / (uint32_t)element, BOX_ROWS, BOX_SLICES},
                              .swizzle_bytes = swizzle, .l2_promotion_bytes = swizzle / 64 * 128),
        &map));
    lathe_buffer_release(buffer);
    if (dtype)
        assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(
        LATHE_LAUNCH(f->stream, load, LATHE_THREADS(1), map, X / (int)element, Y, Z, bytes, out));
    assert_invalid(LATHE_LAUNCH(f->stream, load, LATHE_THREADS(1), map, 0, 0, 0, bytes, map),
                   "argument 6");
    lathe_tensor_map_release(map);
    if (dtype) {
        /* The graph alone holds the tensor now, or this would take its memory. */
        lathe_executable *executable = end_capture(f);
        lathe_buffer_release(zeroed_buffer(f, sizeof tensor));
        replay(f, executable);
    }
    expect_contents(f, out, wanted, bytes, format_text("%zu bytes, swizzle %u", element, swizzle));
    lathe_buffer_release(out);
}

static void a_kernel_loads_boxes(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_TENSOR_MAPS);
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = source), NULL);
    lathe_kernel *load = kernel_named(program, "load");
    for (uint32_t element = 1; element <= 8; element *= 2)
        check_box(f, load, LATHE_DTYPE_DEFAULT, element, element > 1 ? 16 * element : 0);
    for (lathe_dtype dtype = LATHE_F32; dtype <= LATHE_BF16; dtype++)
        check_box(f, load, dtype, lathe_dtype_size(dtype), 128);
    lathe_program_release(program);
}

static void a_device_without_tma_says_so(void **state) {
    const fixture *f = *state;
    assert_int_equal(!!(f->info.features & LATHE_FEATURE_TENSOR_MAPS),
                     f->info.backend == LATHE_BACKEND_CUDA && f->info.compute_capability >= 90);
    lathe_buffer *buffer = zeroed_buffer(f, 64);
    lathe_tensor_map *map;
    const lathe_status status = lathe_tensor_map_create(
        LATHE_TENSOR_MAP_DESC(.buffer = buffer, .extents = {64}, .element_bytes = 1, .box = {16}),
        &map);
    if (f->info.features & LATHE_FEATURE_TENSOR_MAPS)
        assert_ok(status);
    else
        assert_fails(status, LATHE_ERROR_UNSUPPORTED, "no tensor maps");
    lathe_tensor_map_release(map);
    lathe_buffer_release(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_kernel_loads_boxes),
                                       cmocka_unit_test(a_device_without_tma_says_so)};
    return compile_and_run_on_every_device(source, tests, COUNT_OF(tests));
}
