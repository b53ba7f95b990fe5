/* Which headers go with an NVRTC. */
#include "backends/cuda/compile/compile.h"
#include "base/system/file.h"
#include "base/util.h"
#include "helpers.h"

#include <stdlib.h>
#include <string.h>

static void put_runtime_headers(const char *root, const char *folder, int version) {
    put_text(root, format_text("%s/cuda_fp16.h", folder), "");
    put_text(root, format_text("%s/cuda_runtime_api.h", folder),
             format_text("#define CUDART_VERSION  %d\n", version));
}

/* One a line. */
static const char *folders_for(const char *root, const char *library, int major) {
    compiler_info found = {0};
    assert_true(path_format(found.path, "%s", put_text(root, library, "")));
    toolkit_find_headers(major, &found);
    const char *list = "";
    for (const char *folder = NULL; (folder = text_next_item(&found.system_folders, folder));)
        list = format_text("%s%s\n", list, folder);
    text_free(&found.system_folders);
    return list;
}

static void headers_of_another_major_version_are_passed_over(void **state) {
    (void)state;
    static const char wheel[] = "nvidia/cuda_nvrtc/lib/libnvrtc.so.12";
    const char *root = temp_folder();
    setenv("CUDA_HOME", format_text("%s/home", root), 1);
    put_runtime_headers(root, "home/include", 13000);
    put_runtime_headers(root, "nvidia/cuda_runtime/include", 11080);
    assert_null(strstr(folders_for(root, wheel, 12), root));
    assert_contains(folders_for(root, "nvidia/cu13/lib/libnvrtc.so.13", 13), "/home/include\n");
    assert_null(strstr(folders_for(root, "home/lib/libnvrtc.so.12", 12), root));

    put_runtime_headers(root, "home/include", 12040);
    assert_contains(folders_for(root, wheel, 12), "/home/include\n");
    put_runtime_headers(root, "nvidia/cuda_runtime/include", 12080);
    put_text(root, "nvidia/cuda_cccl/include/cuda/std/array", "");
    assert_contains(folders_for(root, wheel, 12), "/cuda_runtime/include\n");
    assert_contains(folders_for(root, wheel, 12), "/cuda_cccl/include\n");
    assert_null(strstr(folders_for(root, wheel, 12), "/home/"));
    put_text(root, "nvidia_cuda_cccl_cu11-11.8.89.dist-info/RECORD", "");
    assert_null(strstr(folders_for(root, wheel, 12), "/cuda_cccl/"));
    assert_null(strstr(folders_for(root, "nvidia/cu13/lib/libnvrtc.so.13", 13), root));
}

static void a_missing_header_names_its_wheel(void **state) {
    (void)state;
    static const struct {
        int major;
        const char *header, *wheel;
    } cases[] = {
        {12, "cuda_bf16.h", "nvidia-cuda-runtime-cu12."},
        {13, "mma.h", "nvidia-cuda-runtime."},
        {12, "crt/mma.h", "nvidia-cuda-nvcc-cu12."},
        {13, "crt/mma.h", "nvidia-cuda-crt."},
        {12, "nv/target", "nvidia-cuda-cccl-cu12."},
        {13, "cuda/std/array", "nvidia-cuda-cccl."},
        {12, "curand_kernel.h", "nvidia-curand-cu12."},
        {13, "mine.h", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text log = {0};
        text_format(&log, "k.cu(1): catastrophic error: cannot open source file \"%s\"\n",
                    cases[i].header);
        toolkit_explain_missing_header(cases[i].major, &(compiler_info){0}, &log);
        if (cases[i].wheel)
            assert_contains(log.data, cases[i].wheel);
        else
            assert_null(strstr(log.data, "pip"));
        text_free(&log);
    }
    NEED_NVRTC();
    assert_contains(try_build(NULL, LATHE_PROGRAM_DESC(.source = "#include <cub/none.cuh>")).errors,
                    "nvidia-cuda-cccl");
}

int main(void) {
    use_test_cache();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_header_names_its_wheel),
        cmocka_unit_test(headers_of_another_major_version_are_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
