/* Programs made of several inputs. */
#include "backends/cuda/compile/compile.h"
#include "base/util.h"
#include "helpers.h"

#include <stdlib.h>
#include <string.h>

#define NEED_LINKER(f)                                                                             \
    if (!(f) && !has_jitlink())                                                                    \
    skip_because("there is no nvJitLink")

#define PORTABLE(text)                                                                             \
    "#include <lathe/kernel.h>\n#ifdef LATHE_CUDA\n#define EXPORTED __device__\n#else\n"           \
    "#define EXPORTED\n#endif\n" text

static const char caller[] = PORTABLE("EXPORTED int helper(int);\n") ANSWER("helper(0)");
static const char helper[] = PORTABLE("EXPORTED int helper(int x) { return x + VALUE; }\n");

static bool has_jitlink(void) {
    char path[PATH_MAX];
    assert_ok(jitlink_find(NULL, "", path));
    return *path;
}

static void sources_link_and_each_enters_the_key(void **state) {
    const fixture *f = *state;
    NEED_LINKER(f);
    use_fresh_cache();
    const char *folder = temp_folder();
    const lathe_input link[] = {
        {.path = put_text(folder, "helper.txt", format_text("#include \"value.h\"\n%s", helper))},
        {.source =
             PORTABLE("LATHE_KERNEL void other(LATHE_GLOBAL float *x, float y) { *x = y; }")}};
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.source = caller, .defines = LIST("BASE=7770000"), .link = link,
                           .link_count = COUNT_OF(link));
    for (int round = 1; round <= 2; round++) {
        put_text(folder, "value.h", format_text("#define VALUE (BASE + %d)\n", round));
        expect_answer(f, desc, 7770000 + round);
        assert_true(try_build(f, desc).cached);
    }
    if (!f)
        return;
    lathe_program *program = build(f, desc, NULL);
    lathe_buffer *out = zeroed_buffer(f, sizeof(float));
    assert_fails(LATHE_LAUNCH(f->stream, kernel_named(program, "other"), LATHE_THREADS(1), out, 1),
                 LATHE_ERROR_INVALID, "takes a floating-point number");
    lathe_buffer_release(out);
    assert_int_equal(take_answer(f, program), 7770002);
}

static void what_does_not_link_fails_and_is_not_cached(void **state) {
    const fixture *f = *state;
    NEED_LINKER(f);
    use_fresh_cache();
    const lathe_input twice[] = {{.source = helper}, {.source = helper}};
    const lathe_input unrelated = {.source = PORTABLE("EXPORTED int other(void) { return 1; }")};
    const bool is_cuda = !f || f->info.backend == LATHE_BACKEND_CUDA;
    const lathe_program_desc *cases[] = {
        LATHE_PROGRAM_DESC(.source = caller, .link = &unrelated, .link_count = 1),
        LATHE_PROGRAM_DESC(.source = caller, .defines = LIST("VALUE=1"), .link = twice,
                           .link_count = 2),
        LATHE_PROGRAM_DESC(.source = caller, .options = is_cuda ? LIST("-rdc=true") : NULL),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const build_result result = try_build(f, cases[i]);
        assert_int_equal(result.status, LATHE_ERROR_BUILD_FAILED);
        if (is_cuda)
            assert_contains(result.errors, "helper");
    }
    assert_int_equal(cached_program_count(), 0);
}

static void sources_may_share_templates_and_tables(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    NEED_LINKER(f);
    static const char common[] =
        "#include <lathe/kernel.h>\n#include <cmath>\n"
        "template <class T> __device__ T scale = 2;\n"
        "template <class T> __noinline__ T twice(T x) { return scale<T> * x; }\n"
        "template <class T> __global__ void fill(T *x) { *x = twice(*x); }\n"
        "template __global__ void fill(int *);\n"
        "static __global__ void own(float *x) {\n"
        "    __shared__ float tile[32];\n"
        "    tile[threadIdx.x] = std::cos(*x) / lathe_dynamic_shared[0] + std::pow(*x, 0.3);\n"
        "    printf(\"%f\", tile[1]);\n}\n";
    const lathe_input other = {.source = common};
    expect_answer(f,
                  LATHE_PROGRAM_DESC(.source = format_text("%s%s", common, ANSWER("7770005")),
                                     .link = &other, .link_count = 1),
                  7770005);
}

static void bad_inputs_are_named(void **state) {
    static const char archive[] = "!<arch>\nmember.o/       0           0     0     644     99";
    const struct {
        lathe_input input;
        const char *message;
    } cases[] = {
        {{0}, "link[0] has neither"},
        {{.path = "no/such.cu"}, "cannot link no/such.cu"},
        {{"all.lathe", "\x89LATHE", 0}, "cannot link all.lathe: an exported binary is finished"},
        {{"cut.a", archive, 0}, "cannot link cut.a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(
            try_build(*state, LATHE_PROGRAM_DESC(.source = caller, .link = &cases[i].input,
                                                 .link_count = 1))
                .errors,
            cases[i].message);
}

static void what_nvcc_makes_can_be_linked(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    NEED_LINKER(f);
    if (getenv("LATHE_NVRTC") || run_process(LIST("sh", "-c", "command -v nvcc"), NULL).status != 0)
        skip_because("there is no nvcc that is known to match NVRTC");
    const process_options here = {.folder = temp_folder()};
    put_text(here.folder, "helper.cu", "__device__ int helper(int x) { return x + 7770003; }\n");
    const char *arch = format_text("-arch=sm_%u", f ? f->info.compute_capability : 90);
    assert_exit(run_process(LIST("nvcc", arch, "-dc", "--keep", "helper.cu"), &here), 0);
    assert_exit(
        run_process(LIST("sh", "-c", "mv helper.*.cubin helper.cubin || test -f helper.cubin"),
                    &here),
        0);
    assert_exit(run_process(LIST("ar", "rc", "helper.a", "helper.o"), &here), 0);
    for (const char *const *kind = LIST("o", "a", "ptx", "fatbin", "cubin"); *kind; kind++) {
        const lathe_input input = {.path = format_text("%s/helper.%s", here.folder, *kind)};
        expect_answer(f, LATHE_PROGRAM_DESC(.source = caller, .link = &input, .link_count = 1),
                      7770003);
    }
}

static void a_kernel_can_launch_a_kernel(void **state) {
    const fixture *f = *state;
    NEED_CUDA(f);
    NEED_LINKER(f);
    const lathe_program_desc *desc =
        LATHE_PROGRAM_DESC(.source = "static __global__ void child(int *out) { *out = 7770004; }\n"
                                     "__global__ void answer(int *out) { child<<<1, 1>>>(out); }\n",
                           .options = LIST("-rdc=true"), .target = f ? NULL : "sm_90");
    if (strstr(try_build(f, desc).errors, "no libcudadevrt.a was found"))
        skip_because("there is no libcudadevrt.a");
    lathe_program *program = build(f, desc, NULL);
    assert_int_equal(lathe_program_kernel_count(program), 2);
    assert_string_equal(lathe_program_kernel_name(program, 1), "child");
    lathe_program_desc exported = {.struct_size = sizeof exported};
    assert_ok(lathe_program_export(program, &exported.source, &exported.source_size));
    expect_answer(f, &exported, 7770004);
    lathe_program_release(program);
}

static void a_ptx_target_takes_only_complete_code(void **state) {
    (void)state;
    NEED_NVRTC();
    NEED_LINKER(NULL);
    lathe_program_desc desc = *LATHE_PROGRAM_DESC(.source = ANSWER("1"), .target = "compute_90",
                                                  .options = LIST("-rdc=true"));
    assert_ok(try_build(NULL, &desc).status);
    desc.source = caller;
    assert_int_equal(try_build(NULL, &desc).status, LATHE_ERROR_BUILD_FAILED);
    desc.link = &(lathe_input){.source = ANSWER("1")};
    desc.link_count = 1;
    assert_contains(try_build(NULL, &desc).errors, "the target must be sm_90");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sources_link_and_each_enters_the_key),
        cmocka_unit_test(what_does_not_link_fails_and_is_not_cached),
        cmocka_unit_test(sources_may_share_templates_and_tables),
        cmocka_unit_test(bad_inputs_are_named),
        cmocka_unit_test(what_nvcc_makes_can_be_linked),
        cmocka_unit_test(a_kernel_can_launch_a_kernel),
        cmocka_unit_test(a_ptx_target_takes_only_complete_code),
    };
    return run_offline_and_on_devices(tests, COUNT_OF(tests));
}
