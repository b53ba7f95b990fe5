/* What only CUDA devices have. */
#include "helpers.h"
#include "sources.h"

#include <stdlib.h>

static lathe_program *cuda_program(const fixture *f) {
    return build(f, LATHE_PROGRAM_DESC(.source = cuda_source, .instances = LIST("scale<int>")),
                 NULL);
}

static lathe_buffer *buffer_of(const fixture *f, const void *data, size_t size) {
    lathe_buffer *buffer;
    assert_ok(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = size, .data = data), &buffer));
    return buffer;
}

static void globals_are_buffers(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program = cuda_program(f);
    lathe_buffer *table, *bias, *missing;
    assert_ok(lathe_program_global(program, "table", &table));
    assert_ok(lathe_program_global(program, "bias", &bias));
    assert_fails(lathe_program_global(program, "chair", &missing), LATHE_ERROR_NOT_FOUND,
                 "no global named 'chair'");
    assert_int_equal(lathe_buffer_size(table), 20);
    assert_ok(lathe_buffer_write(f->stream, bias, 0, &(int32_t){100}, sizeof(int32_t)));
    assert_ok(
        LATHE_LAUNCH(f->stream, kernel_named(program, "scale<int>"), LATHE_THREADS(5), table, 3));
    assert_int_equal(take_answer(f, program), 115);
    assert_int_equal(read_int(f, table, 1), 6);
    lathe_buffer_release(table);
    lathe_buffer_release(bias);
}

static void raw_addresses_and_large_shared_memory(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program = cuda_program(f);
    lathe_buffer *out = zeroed_buffer(f, 1024);
    void *address;
    assert_ok(lathe_buffer_native(out, &address, NULL));
    const size_t bytes = f->info.max_shared_bytes - 400;
    assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "ns::mirror"),
                           LATHE_SHAPE(.grid = {1}, .block = {100}, .shared_bytes = bytes,
                                       .uses = &out, .use_count = 1),
                           lathe_arg_address((uintptr_t)address + 4), (int)(bytes / 4 - 1)));
    assert_int_equal(read_int(f, out, 0), 0);
    assert_int_equal(read_int(f, out, 100), 100);
    lathe_buffer_release(out);
    lathe_program_release(program);
}

static void launch_attributes_keep_the_order(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program = build(
        f,
        LATHE_PROGRAM_DESC(.source = "#include <lathe/kernel.h>\n"
                                     "LATHE_KERNEL void step(const int *from, int *to) {\n"
                                     "    lathe_dependent_release(); lathe_dependent_wait();\n"
                                     "    to[lathe_global_id(0)] = from[lathe_global_size(0) - 1 - "
                                     "lathe_global_id(0)] + 1;\n}"),
        NULL);
    lathe_buffer *buffers[] = {zeroed_buffer(f, 4096), zeroed_buffer(f, 4096)};
    for (int i = 0; i < 300; i++) {
        const lathe_shape *shape =
            LATHE_SHAPE(.grid = {8}, .block = {128},
                        .cluster = {i % 10 == 5 && f->info.compute_capability >= 90 ? 4 : 0},
                        .flags = i % 10 ? LATHE_LAUNCH_DEPENDENT : LATHE_LAUNCH_COOPERATIVE);
        assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "step"), shape, buffers[i % 2],
                               buffers[1 - i % 2]));
    }
    assert_int_equal(read_int(f, buffers[0], 0), 300);
    assert_int_equal(read_int(f, buffers[0], 1023), 300);
    lathe_buffer_release(buffers[0]);
    lathe_buffer_release(buffers[1]);
    lathe_program_release(program);
}

static void threads_per_block_limits_registers(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program =
        build(f, LATHE_PROGRAM_DESC(.source = cuda_source, .threads_per_block = 1024), NULL);
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(kernel_named(program, "hungry"), &info));
    assert_int_equal(info.max_block_size, 1024);
    lathe_program_release(program);
}

static void ptx_loads_without_nvrtc(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    use_fresh_cache();
    setenv("LATHE_NVRTC", "/nowhere", 1);
    assert_fails(lathe_device_check_compiler(f->device), LATHE_ERROR_UNSUPPORTED, "/nowhere");
    for (int round = 0; round < 2; round++) {
        bool cached;
        lathe_program *program =
            build(f, LATHE_PROGRAM_DESC(.source = answer_ptx, .threads_per_block = 256), &cached);
        lathe_buffer *stored;
        assert_ok(lathe_program_global(program, "stored", &stored));
        lathe_buffer_release(stored);
        assert_int_equal(take_answer(f, program), 17);
        assert_int_equal(cached, round);
    }
    const char *target = format_text("sm_%u", f->info.compute_capability);
    assert_int_equal(take_answer(f, build(f,
                                          LATHE_PROGRAM_DESC(.source = answer_ptx, .target = target,
                                                             .max_registers = 32,
                                                             .optimization = LATHE_OPTIMIZE_NONE,
                                                             .fallback = LATHE_FALLBACK_PTX),
                                          NULL)),
                     17);
    lathe_program *program;
    lathe_build_log *log;
    assert_fails(
        lathe_program_build(f->device,
                            LATHE_PROGRAM_DESC(.source = format_text("%s\nnonsense;", answer_ptx)),
                            &program, &log),
        LATHE_ERROR_BUILD_FAILED, "CUDA_ERROR");
    assert_contains(lathe_build_log_errors(log), "nonsense");
    lathe_build_log_release(log);
}

static int restore_nvrtc(void **state) {
    (void)state;
    return unsetenv("LATHE_NVRTC");
}

static void code_compiled_elsewhere_loads(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    const uint32_t own = f->info.compute_capability;
    const char *const targets[] = {format_text("sm_%u", own), "compute_75",
                                   own / 10 == 8 ? "sm_90" : "sm_80"};
    for (size_t i = 0; i < 3; i++) {
        lathe_program *offline = build(
                          NULL, LATHE_PROGRAM_DESC(.source = cuda_source, .target = targets[i]),
                          NULL),
                      *refused;
        lathe_program_desc desc = {.struct_size = sizeof desc};
        assert_ok(lathe_program_export(offline, &desc.source, &desc.source_size));
        if (i < 2)
            assert_int_equal(take_answer(f, build(f, &desc, NULL)), 5);
        else
            assert_fails(lathe_program_build(f->device, &desc, &refused, NULL),
                         LATHE_ERROR_BUILD_FAILED, targets[i]);
        lathe_program_release(offline);
    }
}

static void a_fatbin_loads_with_its_signatures(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program = cuda_program(f);
    text fatbin = make_fatbin(program, f->info.compute_capability);
    lathe_program *again =
        build(f,
              LATHE_PROGRAM_DESC(.source = fatbin.data, .source_size = fatbin.size,
                                 .fallback = LATHE_FALLBACK_BINARY),
              NULL);
    assert_int_equal(lathe_program_kernel_count(again), lathe_program_kernel_count(program));
    assert_fails(LATHE_LAUNCH(f->stream, kernel_named(again, "scale<int>"), LATHE_THREADS(1), 1, 2),
                 LATHE_ERROR_INVALID, "argument 1");
    assert_int_equal(take_answer(f, again), 5);
    text_free(&fatbin);
    lathe_program_release(program);
}

static void a_texture_object_is_an_argument(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program = cuda_program(f);
    lathe_buffer *texels = buffer_of(f, (const float[]){5, 6, 7, 8}, 16),
                 *out = zeroed_buffer(f, 16);
    lathe_texture *texture;
    assert_fails(
        lathe_texture_create(LATHE_TEXTURE_DESC(.buffer = texels, .channels = 3), &texture),
        LATHE_ERROR_INVALID, "channels is 3");
    assert_fails(lathe_texture_create(LATHE_TEXTURE_DESC(.buffer = texels, .offset = 4), &texture),
                 LATHE_ERROR_INVALID, "must start at a multiple");
    assert_ok(lathe_texture_create(LATHE_TEXTURE_DESC(.buffer = texels), &texture));
    lathe_buffer_release(texels);
    assert_ok(
        LATHE_LAUNCH(f->stream, kernel_named(program, "fetch"), LATHE_THREADS(4), out, texture));
    lathe_texture_release(texture);
    assert_int_equal(read_int(f, out, 3), 8);
    lathe_buffer_release(out);
    lathe_program_release(program);
}

static void a_texture_reference_can_be_bound_again(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = texture_ptx), NULL);
    for (int32_t value = 30; value < 32; value++) {
        lathe_buffer *texels = buffer_of(f, (const int32_t[]){0, 0, value, 0}, 16);
        const lathe_texture_desc *desc =
            LATHE_TEXTURE_DESC(.buffer = texels, .texel = LATHE_TEXEL_I32);
        assert_fails(lathe_program_bind_texture(program, "sink", desc), LATHE_ERROR_NOT_FOUND,
                     "no texture reference named 'sink'");
        assert_ok(lathe_program_bind_texture(program, "source", desc));
        lathe_buffer_release(texels);
        assert_int_equal(take_answer(f, lathe_program_retain(program)), value);
    }
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globals_are_buffers),
        cmocka_unit_test(raw_addresses_and_large_shared_memory),
        cmocka_unit_test(launch_attributes_keep_the_order),
        cmocka_unit_test(threads_per_block_limits_registers),
        cmocka_unit_test(code_compiled_elsewhere_loads),
        cmocka_unit_test(a_fatbin_loads_with_its_signatures),
        cmocka_unit_test(a_texture_object_is_an_argument),
        cmocka_unit_test(a_texture_reference_can_be_bound_again),
        cmocka_unit_test_teardown(ptx_loads_without_nvrtc, restore_nvrtc),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
