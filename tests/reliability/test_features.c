/* What a driver lacks costs only its own feature, and a tensor map's rules are checked before any
 * driver sees it. */
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "reliability/workbench.h"

static workbench open_bench(int cuda_version) {
    fake_machine machine = fake_workstation();
    machine.cuda_version = cuda_version;
    machine.nvrtc_major = cuda_version / 1000;
    fake_install(&machine);
    return workbench_open("cuda");
}

static int try_bare_driver(const void *unused) {
    (void)unused;
    workbench b = open_bench(12000);
    lathe_device_info info = {.struct_size = sizeof info};
    assert_ok(lathe_device_get_info(b.device, &info));
    assert_int_equal(info.features, LATHE_FEATURE_FP64 | LATHE_FEATURE_FP16 |
                                        LATHE_FEATURE_HOST_ACCESS | LATHE_FEATURE_TENSOR_MAPS);
    lathe_buffer *buffer;
    lathe_image *image;
    const lathe_status lacking = LATHE_ERROR_UNSUPPORTED;
    assert_fails(lathe_buffer_register(b.device, LATHE_WRAP_DESC(.handle = &b, .size = 1), &buffer),
                 lacking, "lacks cuMemHostRegister");
    assert_fails(
        lathe_buffer_create(b.stream, LATHE_BUFFER_DESC(.size = 1, .max_size = 2), &buffer),
        lacking, "no buffers that grow");
    assert_fails(lathe_image_create(b.device, LATHE_IMAGE_DESC(.width = 1, .height = 1), &image),
                 lacking, "no images");
    assert_fails(lathe_buffer_fill(b.stream, b.counters, 0, 8, "abcdefgh", 8), lacking,
                 "lacks cuMemsetD2D32Async");
    assert_fails(
        lathe_buffer_copy_strided(b.stream, LATHE_STRIDED_DESC(.to = {b.counters, .row_stride = 8},
                                                               .from = {b.counters, .offset = 64},
                                                               .row_bytes = 4, .rows = 2)),
        lacking, "lacks cuMemcpy3DAsync");
    assert_ok(lathe_buffer_fill(b.stream, b.counters, 0, 8, "\7\0\0\0\7\0\0", 8));
    assert_int_equal(workbench_count(&b), 7);
    workbench_close(&b);
    return 0;
}

static void a_bare_driver_loses_only_features(void **state) {
    (void)state;
    run_in_child(try_bare_driver, NULL);
}

static int try_tensor_maps(const void *unused) {
    (void)unused;
    workbench b = open_bench(13000);
#define MAP(...) *LATHE_TENSOR_MAP_DESC(.buffer = b.counters, __VA_ARGS__)
#define BYTES(...) MAP(.element_bytes = 1, __VA_ARGS__)
    const struct {
        lathe_tensor_map_desc desc;
        const char *refusal;
    } cases[] = {
        {MAP(.extents = {16, 4}, .dtype = LATHE_F32, .box = {8, 4}, .swizzle_bytes = 32), NULL},
        {BYTES(.offset = 16, .extents = {16, 2}, .strides = {224}, .box = {16}), NULL},
        {BYTES(.offset = 16, .extents = {17, 2}, .strides = {224}, .box = {16}), "241 bytes at"},
        {BYTES(.offset = 8, .extents = {16}, .box = {16}), "8 bytes past"},
        {MAP(.extents = {16}, .box = {16}), "element_bytes is 0"},
        {MAP(.extents = {16}, .dtype = (lathe_dtype)99), "no lathe_dtype"},
        {BYTES(.extents = {16}, .dtype = LATHE_F16), "f16 has 2"},
        {BYTES(.box = {16}), "extents[0] is 0"},
        {BYTES(.extents = {16, 0, 2}), "extents[2] is 2"},
        {BYTES(.extents = {(UINT64_C(1) << 32) + 1}), "from 1 to 2^32"},
        {BYTES(.extents = {10, 2}), "axis 1 has a stride of 10 bytes"},
        {BYTES(.extents = {16, UINT32_MAX}, .strides = {UINT64_C(1) << 39}), "past 2^64"},
        {BYTES(.extents = {16}, .box = {272}), "box[0] is 272"},
        {BYTES(.extents = {16}, .box = {16, 2}), "box[1] is 2"},
        {BYTES(.extents = {16}, .box = {8}), "8 bytes along axis 0"},
        {BYTES(.extents = {16, 1, 1}, .box = {256, 256, 4}), "shared memory"},
        {BYTES(.extents = {16}, .box = {48}, .swizzle_bytes = 32), "swizzle_bytes is 32"},
        {BYTES(.extents = {16}, .box = {16}, .l2_promotion_bytes = 96), "l2_promotion_bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        lathe_tensor_map *map;
        const char *refusal = cases[i].refusal;
        assert_fails(lathe_tensor_map_create(&cases[i].desc, &map),
                     refusal ? LATHE_ERROR_INVALID : LATHE_OK, refusal ? refusal : "");
        lathe_tensor_map_release(map);
    }
    workbench_close(&b);
    return 0;
}

static void each_rule_of_a_tensor_map_is_named(void **state) {
    (void)state;
    run_in_child(try_tensor_maps, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_bare_driver_loses_only_features),
                                       cmocka_unit_test(each_rule_of_a_tensor_map_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
