#include "support/harness.h"
#include "support/process.h"
#include "tensorfile.h"

#include <string.h>
#include <unistd.h>

static const char *folder;

#define SHAPE(rank, ...) (&(const tensor_shape){rank, {__VA_ARGS__}})
#define IN_FOLDER(...) RUN_LATHE_WITH(&(process_options){.folder = folder}, "matmul", __VA_ARGS__)
#define MATMUL(...) IN_FOLDER("--device", ((fixture *)*state)->info.selector, __VA_ARGS__)

static void save(const char *name, tensor_type type, const tensor_shape *shape, const void *data) {
    assert_true(tensor_write(format_text("%s/%s", folder, name), "", type, shape, data));
}

/* A·Bᵀ is [[4, -1, 6, 2], [10, -1, 15, 5]]. */
static int save_inputs(void **state) {
    (void)state;
    folder = temp_folder();
    save("a.npy", TENSOR_F32, SHAPE(2, 2, 3), (float[]){1, 2, 3, 4, 5, 6});
    save("batch.npy", TENSOR_F64, SHAPE(3, 2, 1, 3), (double[]){1, 2, 3, 4, 5, 6});
    save("row.npy", TENSOR_F32, SHAPE(1, 3), (float[]){4, 5, 6});
    save("b.npy", TENSOR_F32, SHAPE(2, 4, 3), (float[]){1, 0, 1, 1, -1, 0, 1, 1, 1, 0, 1, 0});
    save("kn.npy", TENSOR_I8, SHAPE(2, 3, 4), (int8_t[]){1, 1, 1, 0, 0, -1, 1, 1, 1, 0, 1, 0});
    save("model.safetensors:w", TENSOR_BF16, SHAPE(2, 1, 3), (uint16_t[]){0x3f80, 0, 0x4000});
    save("gate.npy", TENSOR_F32, SHAPE(2, 4, 3), (float[]){1, 0, 0, 0, 1, 0, -1, 0, 0, 0, 0, 1});
    save("bias.npy", TENSOR_F32, SHAPE(1, 4), (float[]){-5, 2, 0, 1});
    save("empty.npy", TENSOR_F32, SHAPE(2, 0, 3), "");
    put_text(folder, "text.npy", "1 2 3\n");
    return 0;
}

static void expect_file(const char *name, tensor_type type, const char *shape,
                        const float *wanted) {
    const tensor *result = tensor_open(format_text("%s/%s", folder, name));
    assert_non_null(result);
    char text[TENSOR_SHAPE_TEXT];
    assert_string_equal(tensor_shape_text(&result->shape, text), shape);
    assert_int_equal(result->type, type);
    float values[8];
    assert_true(tensor_read(result, TENSOR_F32, values));
    for (size_t i = 0; i < result->count; i++)
        if (values[i] != wanted[i])
            fail_msg("element %zu is %g, not %g", i, values[i], wanted[i]);
    tensor_close(result);
}

static void multiplies_silently_then_accumulates_in_place(void **state) {
    const process_result result = MATMUL("a.npy", "b.npy", "-o", "c.npy");
    assert_exit(result, 0);
    assert_string_equal(result.out, "");
    assert_string_equal(result.err, "");
    expect_file("c.npy", TENSOR_F32, "[2, 4]", (float[]){4, -1, 6, 2, 10, -1, 15, 5});
    assert_exit(
        MATMUL("a.npy", "b.npy", "--alpha", "-2", "--beta", "0.5", "--c", "c.npy", "-oc.npy"), 0);
    expect_file("c.npy", TENSOR_F32, "[2, 4]",
                (float[]){-6, 1.5F, -9, -3, -15, 1.5F, -22.5F, -7.5F});
    assert_exit(MATMUL("a.npy", "b.npy", "--c", "c.npy", "-o", "c.npy"), 0);
    expect_file("c.npy", TENSOR_F32, "[2, 4]", (float[]){-2, 0.5F, -3, -1, -5, 0.5F, -7.5F, -2.5F});
}

static void converts_with_a_notice_and_keeps_leading_dimensions(void **state) {
    const process_result result = MATMUL("batch.npy", "kn.npy", "--b-layout", "kn", "-o", "c.npy");
    assert_exit(result, 0);
    assert_contains(result.err, "A (batch.npy) from f64 to f32");
    assert_contains(result.err, "B (kn.npy) from i8 to f32");
    expect_file("c.npy", TENSOR_F32, "[2, 1, 4]", (float[]){4, -1, 6, 2, 10, -1, 15, 5});
}

static void computes_in_the_weights_type(void **state) {
    assert_exit(MATMUL("row.npy", "model.safetensors:w", "-o", "y.safetensors:y"), 0);
    expect_file("y.safetensors:y", TENSOR_BF16, "[1]", (float[]){16});
    /* bf16 has 8 bits, so 257 survives only in an f32 result. */
    assert_exit(MATMUL("row.npy", "model.safetensors", "--alpha=16.0625", "-o", "y.npy"), 0);
    expect_file("y.npy", TENSOR_F32, "[1]", (float[]){256});
    assert_exit(
        MATMUL("row.npy", "model.safetensors", "--alpha=16.0625", "--out-dtype=f32", "-oy.npy"), 0);
    expect_file("y.npy", TENSOR_F32, "[1]", (float[]){257});
    const process_result overflow =
        MATMUL("a.npy", "b.npy", "--dtype=f16", "--alpha=1e4", "-oy.npy");
    assert_exit(overflow, 0);
    assert_contains(overflow.err, "2 of the 8 results are infinite");
}

static void fuses_epilogues(void **state) {
    assert_exit(MATMUL("a.npy", "b.npy", "--bias", "bias.npy", "--activation", "relu", "-oc.npy"),
                0);
    expect_file("c.npy", TENSOR_F32, "[2, 4]", (float[]){0, 1, 6, 3, 5, 1, 15, 6});
    assert_exit(MATMUL("a.npy", "b.npy", "--gate", "gate.npy", "--activation", "relu", "-oc.npy"),
                0);
    expect_file("c.npy", TENSOR_F32, "[2, 4]", (float[]){4, -2, 0, 6, 40, -5, 0, 30});
}

static void forces_the_kernel_that_it_reported(void **state) {
    const process_result chosen = MATMUL("a.npy", "b.npy", "-v", "-o", "c.npy");
    assert_contains(chosen.out, "2x4x3 f32 to f32");
    const char *name = strrchr(chosen.out, ' ') + 1;
    name = format_text("%.*s", (int)strcspn(name, "\n"), name);
    assert_string_equal(MATMUL("a.npy", "b.npy", "-v", "--kernel", name, "-oc.npy").out,
                        chosen.out);
    const process_result wrong = MATMUL("a.npy", "b.npy", "--kernel", "abacus", "-o", "c.npy");
    assert_exit(wrong, 1);
    assert_contains(wrong.err, lathe_matmul_kernel_name(((fixture *)*state)->info.backend, 0));
}

static void refuses_bad_input_and_writes_nothing(void **state) {
    (void)state;
    static const struct {
        const char *arguments[4];
        int status;
        const char *text;
    } cases[] = {
        {{"a.npy", "kn.npy"}, 1, "A (a.npy) is [2, 3] and B (kn.npy) is [3, 4]"},
        {{"a.npy", "kn.npy"}, 1, "fits --b-layout kn"},
        {{"a.npy", "batch.npy"}, 1, "not a batch"},
        {{"a.npy", "b.npy", "--bias=row.npy"}, 1, "--bias (row.npy) is [3]"},
        {{"a.npy", "b.npy", "--gate=a.npy"}, 1, "--gate (a.npy) is [2, 3]"},
        {{"a.npy", "b.npy", "--c=a.npy"}, 1, "the product is [2, 4] and --c (a.npy) is [2, 3]"},
        {{"empty.npy", "b.npy"}, 1, "has shape [0, 3]"},
        {{"absent.npy", "b.npy"}, 1, "cannot open absent.npy"},
        {{"a.npy", "text.npy"}, 1, "text.npy is damaged"},
        {{"a.npy", "model.safetensors:W"}, 1, "nearest names are:\n  w"},
        {{"a.npy", "b.npy", "--device=opencl:99"}, 1, "opencl:99"},
        {{"a.npy", "b.npy", "-oabsent/c.npy"}, 1, "cannot write absent/c.npy"},
        {{"a.npy", "b.npy", "-omodel.safetensors"}, 1, "will not replace"},
        {{"a.npy", "b.npy", "-oc.txt"}, 2, "end it in .npy or .safetensors"},
        {{"a.npy", "b.npy", "--beta=1"}, 2, "--beta needs --c"},
        {{"a.npy", "b.npy", "--out-dtype=f16"}, 2, "Add --dtype f16"},
        {{"a.npy", "b.npy", "--gate=b.npy", "--bias=bias.npy"}, 2, "cannot go with"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *const *given = cases[i].arguments;
        const process_result result =
            IN_FOLDER("-o", "never.npy", given[0], given[1], given[2], given[3]);
        assert_contains(result.err, cases[i].text);
        assert_exit(result, cases[i].status);
        assert_int_not_equal(access(format_text("%s/never.npy", folder), F_OK), 0);
    }
    assert_exit(IN_FOLDER("a.npy", "b.npy"), 2);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {cmocka_unit_test(refuses_bad_input_and_writes_nothing)};
    const struct CMUnitTest on_devices[] = {
        cmocka_unit_test(multiplies_silently_then_accumulates_in_place),
        cmocka_unit_test(converts_with_a_notice_and_keeps_leading_dimensions),
        cmocka_unit_test(computes_in_the_weights_type),
        cmocka_unit_test(fuses_epilogues),
        cmocka_unit_test(forces_the_kernel_that_it_reported),
    };
    const int failed = cmocka_run_group_tests(anywhere, save_inputs, NULL);
    return RUN_ON_EVERY_DEVICE(on_devices) || failed;
}
