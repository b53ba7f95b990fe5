/* The sums, atomics and vector loads of <lathe/kernel.h>. */
#include "base/util.h"
#include "helpers.h"

#include <math.h>
#include <string.h>

/* The names at the top are a program's own, and the header must leave them alone. */
static const char source[] =
    "#define x 1\n#define y 2\n#define w 3\n#define s0 4\n#define lo 5\n#define lane 6\n"
    "#define scratch 7\n#define count 8\n#define value 9\n#define load 10\n#define unroll 11\n"
    "#include <lathe/kernel.h>\n"
    "LATHE_FUNCTION float block_sum(float a) { return a; }\n"
    "LATHE_FUNCTION float load4(float a) { return a; }\n"
    "#undef x\n#undef y\n#undef w\n#undef scratch\n"
    "LATHE_KERNEL void fold(LATHE_GLOBAL const float *in, LATHE_GLOBAL float *out) {\n"
    "    LATHE_SHARED float scratch[LATHE_BLOCK_SCRATCH];\n"
    "    const size_t i = (lathe_global_id(2) * lathe_global_size(1) + lathe_global_id(1)) *\n"
    "                     lathe_global_size(0) + lathe_global_id(0);\n"
    "    const float most = lathe_block_max(i % 5 == 4 ? NAN : in[i], scratch);\n"
    "    const float sum = lathe_block_sum(block_sum(in[i]), scratch);\n"
    "    out[3 * i] = most;\n"
    "    out[3 * i + 1] = sum;\n"
    "    out[3 * i + 2] = lathe_block_sum(in[i] - most, scratch);\n"
    "}\n"
    "LATHE_KERNEL void tally(LATHE_GLOBAL float *total, LATHE_GLOBAL int *seen) {\n"
    "    lathe_atomic_add(seen + (int)(2 * lathe_atomic_add_f32(total, load4(0.5f))), 1);\n"
    "}\n"
    "#define CONVERT(T)\\\n"
    "LATHE_KERNEL void T(LATHE_GLOBAL float *wide, LATHE_GLOBAL lathe_##T *narrow) {\\\n"
    "    const size_t i = 4 * lathe_global_id(0);\\\n"
    "    lathe_store4_##T(narrow, i, lathe_load4_f32(wide, i));\\\n"
    "    float4 back = lathe_load4_##T(narrow, i);\\\n"
    "    back.w = -back.w;\\\n"
    "    lathe_store4_f32(wide, i, back);\\\n"
    "}\n"
    "CONVERT(f16) CONVERT(bf16)\n";

static lathe_buffer *buffer_of(const fixture *f, const void *data, size_t size) {
    lathe_buffer *buffer;
    assert_ok(
        lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = size, .data = data), &buffer));
    return buffer;
}

enum { MOST_THREADS = 1024 };

/* The values are negative whole numbers, so any order gives one sum, and no maximum is 0. */
static void check_fold(const fixture *f, lathe_kernel *fold, const uint32_t block[3]) {
    const size_t count = (size_t)block[0] * block[1] * block[2];
    float values[MOST_THREADS], got[MOST_THREADS][3], sum = 0, most = -INFINITY;
    uint64_t seed = count;
    for (size_t i = 0; i < count; i++) {
        values[i] = -1 - (float)random_below(&seed, 4000);
        sum += values[i];
        most = i % 5 == 4 ? most : fmaxf(most, values[i]);
    }
    lathe_buffer *in = buffer_of(f, values, count * sizeof *values);
    lathe_buffer *out = zeroed_buffer(f, count * sizeof *got);
    assert_ok(LATHE_LAUNCH(f->stream, fold,
                           LATHE_SHAPE(.grid = {1}, .block = {block[0], block[1], block[2]}), in,
                           out));
    assert_ok(lathe_buffer_read(f->stream, out, 0, got, count * sizeof *got));
    for (size_t i = 0; i < count; i++)
        if (got[i][0] != most || got[i][1] != sum || got[i][2] != sum - (float)count * most)
            fail_msg("thread %zu of %zu got %g, %g and %g for a maximum of %g and a sum of %g", i,
                     count, got[i][0], got[i][1], got[i][2], most, sum);
    lathe_buffer_release(out);
    lathe_buffer_release(in);
}

static void blocks_of_any_shape_are_folded(void **state) {
    const fixture *f = *state;
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = source), NULL);
    lathe_kernel *fold = kernel_named(program, "fold");
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(fold, &info));
    static const uint32_t blocks[][3] = {{7, 1, 1}, {5, 3, 3}, {100, 3, 1}, {MOST_THREADS, 1, 1}};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (blocks[i][0] * blocks[i][1] * blocks[i][2] <= info.max_block_size)
            check_fold(f, fold, blocks[i]);
    lathe_program_release(program);
}

static void each_atomic_add_sees_another_total(void **state) {
    const fixture *f = *state;
    enum { THREADS = 4096 };
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = source), NULL);
    int32_t times[THREADS];
    float sum;
    lathe_buffer *total = zeroed_buffer(f, sizeof sum), *seen = zeroed_buffer(f, sizeof times);
    assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "tally"),
                           LATHE_BLOCKS(THREADS / 64, 64), total, seen));
    assert_ok(lathe_buffer_read(f->stream, total, 0, &sum, sizeof sum));
    assert_ok(lathe_buffer_read(f->stream, seen, 0, times, sizeof times));
    assert_true(sum == THREADS * 0.5F);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(times[i], 1);
    lathe_buffer_release(seen);
    lathe_buffer_release(total);
    lathe_program_release(program);
}

static void vectors_round_as_the_host_does(void **state) {
    const fixture *f = *state;
    enum { COUNT = 256 };
    float values[COUNT] = {NAN, INFINITY, -0.0F, 1.00390625F, 1.01171875F, 1.00048828125F, 7e4F};
    uint64_t seed = 3;
    for (size_t i = 7; i < COUNT; i++)
        values[i] = 100 * random_signed_unit(&seed);
    lathe_program *program = build(f, LATHE_PROGRAM_DESC(.source = source), NULL);
    for (lathe_dtype type = LATHE_F16; type <= LATHE_BF16; type++) {
        uint16_t bits[COUNT], got_bits[COUNT];
        float rounded[COUNT], got[COUNT];
        assert_ok(lathe_dtype_convert(bits, type, values, LATHE_F32, COUNT));
        assert_ok(lathe_dtype_convert(rounded, LATHE_F32, bits, type, COUNT));
        for (size_t i = 3; i < COUNT; i += 4)
            rounded[i] = -rounded[i];
        lathe_buffer *wide = buffer_of(f, values, sizeof values);
        lathe_buffer *narrow = zeroed_buffer(f, sizeof bits);
        assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, lathe_dtype_name(type)),
                               LATHE_THREADS(COUNT / 4), wide, narrow));
        assert_ok(lathe_buffer_read(f->stream, wide, 0, got, sizeof got));
        assert_ok(lathe_buffer_read(f->stream, narrow, 0, got_bits, sizeof got_bits));
        assert_true(isnan(got[0]));
        assert_memory_equal(got + 1, rounded + 1, sizeof got - sizeof *got);
        assert_memory_equal(got_bits + 1, bits + 1, sizeof bits - sizeof *bits);
        lathe_buffer_release(narrow);
        lathe_buffer_release(wide);
    }
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_of_any_shape_are_folded),
        cmocka_unit_test(each_atomic_add_sees_another_total),
        cmocka_unit_test(vectors_round_as_the_host_does),
    };
    return compile_and_run_on_every_device(source, tests, COUNT_OF(tests));
}
