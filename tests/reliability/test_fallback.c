/* Which backend the commands take on a card whose CUDA installation is incomplete. */
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "support/process.h"
#undef fail /* cmocka's */
#include "support/cli.h"

#include <fcntl.h>
#include <unistd.h>

/* `wanted` is NULL for a failure, and `said` is NULL for silence. */
static void expect_device(const char *selector, device_need need, const char *wanted,
                          const char *said) {
    const char *log = put_text(temp_folder(), "stderr", "");
    const int saved = dup(STDERR_FILENO), file = open(log, O_WRONLY);
    dup2(file, STDERR_FILENO);
    choose_selector(selector);
    device_context context;
    const int status = open_device(need, &context);
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(file);

    assert_int_equal(status, wanted ? EXIT_OK : EXIT_FAILED);
    if (wanted)
        assert_string_equal(context.info.selector, wanted);
    if (said)
        assert_contains(get_file(log, NULL), said);
    else
        assert_string_equal(get_file(log, NULL), "");
    close_device(&context);
}

/* OpenCL lists another card first. */
static void install(int nvrtc_major, bool has_cublaslt, bool has_opencl_loader) {
    fake_machine machine = fake_workstation();
    machine.opencl[1] = machine.opencl[0];
    machine.opencl[0].bus = machine.opencl[0].uuid = 1;
    machine.nvrtc_major = nvrtc_major;
    machine.has_cublaslt = has_cublaslt;
    machine.has_opencl_loader = has_opencl_loader;
    fake_install(&machine);
}

static void with_neither_library(void) {
    install(0, false, true);
    expect_device(NULL, NEED_MATMUL, "opencl:1", "using opencl:1 in place of cuda:0");
    expect_device("3b:00.0", NEED_MATMUL, "opencl:1", "LATHE_NVRTC");
    expect_device("cuda:0", NEED_MATMUL, NULL, "LATHE_CUBLASLT");
    expect_device(NULL, need_to_build("portable.cu"), "opencl:1", "LATHE_NVRTC");
    expect_device(NULL, need_to_build("kernel.ptx"), "cuda:0", NULL);
}

static void with_neither_library_nor_opencl(void) {
    install(0, false, false);
    expect_device(NULL, NEED_MATMUL, NULL, "LATHE_NVRTC");
}

static void with_only_cublaslt(void) {
    install(0, true, true);
    expect_device(NULL, NEED_MATMUL, "cuda:0", NULL);
}

static void with_only_nvrtc(void) {
    install(13, false, true);
    expect_device(NULL, NEED_MATMUL, "cuda:0", NULL);
    expect_device(NULL, need_to_build("kernel.cu"), "cuda:0", NULL);
    expect_device(NULL, need_to_build("kernel.cl"), "opencl:1", "the file is OpenCL C");
    expect_device("cuda", need_to_build("kernel.cl"), "cuda:0", NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(with_neither_library),
        CHILD_TEST(with_neither_library_nor_opencl),
        CHILD_TEST(with_only_cublaslt),
        CHILD_TEST(with_only_nvrtc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
