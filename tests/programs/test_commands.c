/* lathe compile, run and cache. */
#include "base/system/file.h"
#include "base/util.h"
#include "helpers.h"
#include "sources.h"
#include "tensorfile.h"

#include <jansson.h>

static const char saxpy_source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void saxpy(LATHE_GLOBAL const float *x, LATHE_GLOBAL float *y, float a,\n"
    "                        LATHE_GLOBAL int *count, int64_t step, LATHE_LOCAL_ARG(float) t) {\n"
    "    const size_t i = lathe_global_id(1) * lathe_global_size(0) + lathe_global_id(0);\n"
    "    t[lathe_local_id(0)] = a * x[i] + BIAS;\n"
    "    y[i] += t[lathe_local_id(0)];\n"
    "    count[i] += (int)step;\n"
    "}\n";

/* The caller releases it. */
static json_t *report_of(process_result result, int status) {
    assert_exit(result, status);
    json_t *report = json_loads(result.out, 0, NULL);
    if (!report)
        fail_msg("not JSON: %s", result.out);
    return report;
}

static json_int_t cache_entries(void) {
    json_t *report = report_of(RUN_LATHE("cache", "info", "--json"), 0);
    const json_int_t count = json_integer_value(json_object_get(report, "entries"));
    json_decref(report);
    return count;
}

static const char *put_floats(const char *folder, const char *name, const float values[4]) {
    const char *path = format_text("%s/%s", folder, name);
    assert_true(tensor_write(path, "x", TENSOR_F32, &(tensor_shape){2, {2, 2}}, values));
    return path;
}

static void expect_tensor(const char *path, tensor_type type, const float wanted[4]) {
    const tensor *found = tensor_open(path);
    float got[4];
    assert_non_null(found);
    assert_true(found->type == type && found->shape.rank == 2 && found->count == 4);
    assert_true(tensor_read(found, TENSOR_F32, got));
    assert_memory_equal(got, wanted, sizeof got);
    tensor_close(found);
}

static void compile_fills_the_cache_and_clear_empties_it(void **state) {
    const char *device = ((const fixture *)*state)->info.selector, *folder = temp_folder();
    const char *path = put_text(folder, "a \"b\".k", saxpy_source),
               *out = format_text("%s/out", folder);
    use_fresh_cache();
    for (int round = 0; round < 2; round++) {
        json_t *report = report_of(
            RUN_LATHE("compile", path, "-DBIAS=1", "--device", device, "-o", out, "--json"), 0);
        int cached, arguments;
        const char *name;
        assert_int_equal(json_unpack(report, "{s:b, s:[{s:s, s:i}]}", "cached", &cached, "kernels",
                                     "name", &name, "arguments", &arguments),
                         0);
        assert_int_equal(cached, round);
        assert_string_equal(name, "saxpy");
        assert_int_equal(arguments, 6);
        json_decref(report);
    }
    assert_contains(RUN_LATHE("compile", out, "--device", device).out, "saxpy");
    const process_result piped = RUN_LATHE("compile", out, "--device", device, "-o", "-");
    assert_memory_equal(piped.out, "\x89LATHE", 6);
    assert_contains(piped.err, "registers");
    assert_int_equal(cache_entries(), 1);
    assert_exit(RUN_LATHE("cache", "clear"), 0);
    assert_int_equal(cache_entries(), 0);

    const process_result failed = RUN_LATHE("compile", path, "--device", device, "--json");
    assert_contains(failed.err, "BIAS");
    json_t *report = report_of(failed, 1);
    assert_contains(json_string_value(json_object_get(report, "errors")), "BIAS");
    json_decref(report);
    assert_exit(RUN_LATHE("compile", path, "-o", path), 2);
}

static void compile_needs_no_device_with_a_target(void **state) {
    (void)state;
    if (!has_nvrtc())
        skip_because("%s", lathe_last_error());
    const process_options here = {.folder = temp_folder(),
                                  .environment = LIST("LATHE_DEVICE=cuda:99")};
    put_text(here.folder, "k.cu", cuda_source);
    assert_contains(RUN_LATHE_WITH(&here, "compile", "k.cu", "--arch", "sm_90", "--instance",
                                   "scale<float>", "-O0", "-o", "k.cubin")
                        .out,
                    "scale<float>");
    assert_memory_equal(get_file(format_text("%s/k.cubin", here.folder), NULL), "\177ELF", 4);
    assert_exit(RUN_LATHE_WITH(&here, "compile", "k.cu", "--arch", "compute_80", "-o", "k.ptx"), 0);
    assert_contains(RUN_LATHE_WITH(&here, "compile", "k.ptx", "--arch", "sm_80").out, "ns::mirror");
    assert_exit(RUN_LATHE_WITH(&here, "compile", "k.cubin", "--arch", "sm_90", "-o", "other.ptx"),
                1);
    assert_exit(
        RUN_LATHE_WITH(&here, "compile", "k.cu", "--arch", "sm_90", "--threads-per-block", "64"),
        2);
}

static void run_writes_the_files_of_one_run(void **state) {
    const char *device = ((const fixture *)*state)->info.selector, *folder = temp_folder();
    const char *source = put_text(folder, "saxpy.k", saxpy_source);
    const char *x = put_floats(folder, "x.safetensors", (const float[]){1, 2, 3, 4});
    const char *y = put_floats(folder, "y.npy", (const float[]){10, 20, 30, 40});
    const char *count = format_text("%s/a:b.npy", folder);
#define SAXPY                                                                                      \
    "run", source, "saxpy", "--device", device, "--global", "2,2", "--local", "2", "-DBIAS=1",     \
        format_text("in:%s:x", x), format_text("inout:%s", y), "f32:0.5",                          \
        format_text("out:%s:i32:2x2", count), "i64:-7", "local:8"
    assert_exit(RUN_LATHE(SAXPY), 0);
    expect_tensor(y, TENSOR_F32, (const float[]){11.5f, 22, 32.5f, 43});
    json_t *report =
        report_of(RUN_LATHE(SAXPY, "--measure", "--hot", "--seconds", "0.05", "--json"), 0);
    assert_true(json_number_value(json_object_get(report, "device_us")) > 0);
    assert_non_null(json_object_get(report, "joules"));
    assert_true(json_is_false(json_object_get(report, "cold")));
    json_decref(report);
    expect_tensor(y, TENSOR_F32, (const float[]){13, 24, 35, 46});
    expect_tensor(count, TENSOR_I32, (const float[]){-7, -7, -7, -7});
}

static void measuring_rotates_past_the_cache(void **state) {
    const fixture *f = *state;
    const char *source = put_text(temp_folder(), "saxpy.k", saxpy_source);
    json_t *report =
        report_of(RUN_LATHE("run", source, "saxpy", "--device", f->info.selector, "--global", "2",
                            "-DBIAS=1", "rand:f32:1024x1024", "rand:f32:2", "f32:1", "rand:i32:2",
                            "i64:1", "local:8", "--measure", "--seconds", "0.05", "--json"),
                  0);
    assert_true(json_is_true(json_object_get(report, "cold")));
    assert_true((uint64_t)json_integer_value(json_object_get(report, "copies")) * (4 << 20) >=
                4 * f->info.cache_bytes);
    json_decref(report);
}

static void run_explains_what_is_wrong(void **state) {
    const char *device = ((const fixture *)*state)->info.selector;
    const process_options here = {.folder = temp_folder()};
    const char *source = put_text(here.folder, "saxpy.k", saxpy_source);
    const struct {
        const char *argument;
        int status;
        const char *message;
    } cases[] = {
        {"5", 2, "i32:5"},
        {"i8:128", 2, "i8 can hold"},
        {"u32:-1", 2, "u32 can hold"},
        {"f16:1e9", 2, "f16 can hold"},
        {"f32:0,5", 2, "f32 can hold"},
        {"bytes:", 2, "pairs of hex"},
        {"bytes:abc", 2, "pairs of hex"},
        {"bytes:f32:1,,f32:2", 2, "pairs of hex"},
        {"bytes:u8:256", 2, "u8 can hold"},
        {"bytes:f32:1,f32:2", 1, "a struct of 8 bytes"},
        {"local:0", 2, "above 0"},
        {"out:y.npy:f32", 2, "out:FILE:TYPE:SHAPE"},
        {"rand:f8:4", 2, "type 'f8'"},
        {"rand:f32:4x", 2, "shape '4x'"},
        {"rand:f32:9999999999x9999999999", 2, "more bytes"},
        {"out:c.npy:f32:4", 2, "two arguments would write"},
        {"out:./c.npy:f32:4", 2, "two arguments would write"},
        {"out:c.txt:f32:4", 2, "which format"},
        {"rand:f32:999999999999", 1, "largest buffer"},
        {"in:none.npy", 1, "none.npy"},
        {"i32:1", 1, "kernel 'saxpy': argument 3"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const process_result result = RUN_LATHE_WITH(
            &here, "run", source, "saxpy", "--device", device, "--global", "2", "-DBIAS=1",
            "rand:f32:2", "rand:f32:2", cases[i].argument, "out:c.npy:i32:2", "i64:1", "local:8");
        assert_exit(result, cases[i].status);
        assert_contains(result.err, cases[i].message);
    }
    assert_false(is_file(format_text("%s/c.npy", here.folder)));
    assert_contains(
        RUN_LATHE("run", source, "axpy", "--device", device, "--global", "2", "-DBIAS=1").err,
        "its kernels are saxpy");
    assert_exit(RUN_LATHE("run", source, "saxpy"), 2);
    assert_contains(RUN_LATHE("run", source, "saxpy", "--global", "2", "out:o.safetensors:a:f32:2",
                              "out:o.safetensors:b:f32:2")
                        .err,
                    "two arguments would write");
    assert_exit(RUN_LATHE("cache", "purge"), 2);
}

static void a_kernel_cannot_spoil_the_report_or_crash_silently(void **state) {
    const fixture *f = *state;
    if (f->info.kind != LATHE_KIND_CPU)
        skip_because("only a CPU device runs kernels inside the process");
    const process_options here = {.folder = temp_folder()};
    put_text(here.folder, "k.cl",
             "__kernel void k(__global long *x, long at) { printf(\"hello\\n\"); x[at] = 1; }");
    assert_true(tensor_write(format_text("%s/x.npy", here.folder), "", TENSOR_I64,
                             &(tensor_shape){1, {1}}, &(int64_t){0}));
#define RUN_AT(index)                                                                              \
    RUN_LATHE_WITH(&here, "run", "k.cl", "k", "--device", f->info.selector, "--global", "1",       \
                   "--json", "in:x.npy", index)
    const process_result printed = RUN_AT("i64:0"), crashed = RUN_AT("i64:0x100000000000");
    json_decref(report_of(printed, 0));
    assert_contains(printed.err, "hello");
    assert_contains(printed.err, "x.npy is i64");
    assert_exit(crashed, 1);
    assert_contains(crashed.err, "the kernel crashed");
}

static void the_working_folder_does_not_hide_a_header(void **state) {
    const process_options here = {.folder = temp_folder()};
    put_text(here.folder, "near.h", "#error the wrong near.h\n");
    put_text(here.folder, "far.h", "#error the wrong far.h\n");
    put_text(here.folder, "src/near.h", "#include <lathe/kernel.h>\n");
    put_text(here.folder, "include/far.h", "LATHE_KERNEL void k(int n) {}\n");
    put_text(here.folder, "src/k.txt", "#include \"near.h\"\n#include <far.h>\n");
    assert_exit(RUN_LATHE_WITH(&here, "compile", "src/k.txt", "-Iinclude", "--device",
                               ((const fixture *)*state)->info.selector),
                0);
}

static void run_links_files_and_passes_structs_and_null(void **state) {
    const char *device = ((const fixture *)*state)->info.selector;
    const process_options here = {.folder = temp_folder()};
    put_text(here.folder, "twice.txt", "float twice(float x) { return 2 * x; }\n");
    put_text(
        here.folder, "k.txt",
        "#include <lathe/kernel.h>\nfloat twice(float x);\n"
        "typedef struct { uchar a; int64_t b; float c; } record;\n"
        "LATHE_KERNEL void k(LATHE_GLOBAL float *out, record r, float2 v, LATHE_GLOBAL int *p) {\n"
        "    out[0] = r.a + r.b; out[1] = r.c; out[2] = twice(v.x) + v.y; out[3] = !p;\n}\n");
    assert_exit(RUN_LATHE_WITH(&here, "run", "k.txt", "k", "--link", "twice.txt", "--device",
                               device, "--global", "1", "out:o.npy:f32:2x2",
                               "bytes:u8:200,i64:-3,f32:0.5", "bytes:0000803f,f32:4", "null"),
                0);
    expect_tensor(format_text("%s/o.npy", here.folder), TENSOR_F32,
                  (const float[]){197, 0.5f, 6, 1});
    assert_exit(RUN_LATHE_WITH(&here, "compile", "k.txt", "twice.txt", "--device", device), 0);
    assert_exit(RUN_LATHE_WITH(&here, "compile", "k.txt", "twice.txt", "-o", "twice.txt"), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(run_writes_the_files_of_one_run),
        cmocka_unit_test(run_links_files_and_passes_structs_and_null),
        cmocka_unit_test(measuring_rotates_past_the_cache),
        cmocka_unit_test(a_kernel_cannot_spoil_the_report_or_crash_silently),
        cmocka_unit_test(the_working_folder_does_not_hide_a_header),
        cmocka_unit_test(run_explains_what_is_wrong),
        cmocka_unit_test(compile_needs_no_device_with_a_target),
        cmocka_unit_test(compile_fills_the_cache_and_clear_empties_it),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
