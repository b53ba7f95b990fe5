#include "helpers.h"

#include "backends/cuda/toolkit.h"
#include "base/bytes.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

lathe_program *build(const fixture *f, const lathe_program_desc *desc, bool *cached) {
    lathe_program *program;
    lathe_build_log *log;
    assert_ok(f ? lathe_program_build(f->device, desc, &program, &log)
                : lathe_program_compile(desc, &program, &log));
    assert_true(lathe_build_log_seconds(log) > 0);
    if (cached)
        *cached = lathe_build_log_cached(log);
    lathe_build_log_release(log);
    return program;
}

lathe_kernel *kernel_named(lathe_program *program, const char *name) {
    lathe_kernel *kernel;
    assert_ok(lathe_program_kernel(program, name, &kernel));
    return kernel;
}

lathe_buffer *zeroed_buffer(const fixture *f, size_t size) {
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED), &buffer));
    return buffer;
}

int32_t read_int(const fixture *f, lathe_buffer *buffer, size_t index) {
    int32_t value;
    assert_ok(lathe_buffer_read(f->stream, buffer, index * sizeof value, &value, sizeof value));
    return value;
}

int32_t take_answer(const fixture *f, lathe_program *program) {
    lathe_buffer *out = zeroed_buffer(f, sizeof(int32_t));
    assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "answer"), LATHE_THREADS(1), out));
    lathe_program_release(program);
    const int32_t answer = read_int(f, out, 0);
    lathe_buffer_release(out);
    return answer;
}

void expect_answer(const fixture *f, const lathe_program_desc *desc, int32_t answer) {
    if (f) {
        assert_int_equal(take_answer(f, build(f, desc, NULL)), answer);
        return;
    }
    lathe_program_desc offline = *desc;
    offline.target = "sm_90";
    lathe_program *program = build(NULL, &offline, NULL);
    const void *code;
    size_t size;
    kernel_named(program, "answer");
    assert_ok(lathe_program_binary(program, &code, &size, NULL));
    if (!memmem(code, size, &answer, sizeof answer))
        fail_msg("the cubin lacks the constant %d", answer);
    lathe_program_release(program);
}

build_result try_build(const fixture *f, const lathe_program_desc *desc) {
    lathe_program_desc offline = *desc;
    offline.target = desc->target ? desc->target : "sm_90";
    lathe_program *program;
    lathe_build_log *log;
    const lathe_status status = f ? lathe_program_build(f->device, desc, &program, &log)
                                  : lathe_program_compile(&offline, &program, &log);
    const build_result result = {status, format_text("%s", lathe_build_log_info(log)),
                                 format_text("%s", lathe_build_log_errors(log)),
                                 lathe_build_log_cached(log)};
    lathe_build_log_release(log);
    lathe_program_release(program);
    return result;
}

static void there_is_an_nvrtc(void **state) {
    (void)state;
    NEED_NVRTC();
}

int run_offline_and_on_devices(const struct CMUnitTest *tests, size_t count) {
    const struct CMUnitTest skipped[] = {cmocka_unit_test(there_is_an_nvrtc)};
    use_test_cache();
    const int failures = has_nvrtc() ? _cmocka_run_group_tests("sm_90", tests, count, NULL, NULL)
                                     : cmocka_run_group_tests(skipped, NULL, NULL);
    const int status = run_on_every_device(tests, count);
    return failures ? EXIT_FAILURE : status;
}

static void it_compiles_for_cuda(void **source) {
    NEED_NVRTC();
    const build_result result = try_build(NULL, LATHE_PROGRAM_DESC(.source = *source));
    assert_string_equal(result.errors, "");
    assert_null(strstr(result.info, "warning"));
    assert_ok(result.status);
}

int compile_and_run_on_every_device(const char *source, const struct CMUnitTest *tests,
                                    size_t count) {
    const struct CMUnitTest offline[] = {
        cmocka_unit_test_prestate(it_compiles_for_cuda, (void *)source)};
    use_test_cache();
    const int failures = cmocka_run_group_tests(offline, NULL, NULL);
    const int status = run_on_every_device(tests, count);
    return failures ? EXIT_FAILURE : status;
}

const char *use_fresh_cache(void) {
    const char *folder = format_text("%s/cache", temp_folder());
    setenv("LATHE_CACHE_DIR", folder, 1);
    unsetenv("LATHE_CACHE");
    unsetenv("LATHE_CACHE_SIZE");
    return folder;
}

uint64_t cached_program_count(void) {
    lathe_cache_info info = {.struct_size = sizeof info};
    assert_ok(lathe_cache_get_info(&info));
    return info.program_count;
}

const char *some_cache_entry(const char *cache) {
    glob_t found;
    assert_int_equal(glob(format_text("%s/programs/[0-9a-f]*.lathe", cache), 0, NULL, &found), 0);
    const char *path = format_text("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

bool has_nvrtc(void) {
    toolkit_library library;
    return toolkit_find(&(toolkit_query){"nvrtc", "LATHE_NVRTC", "cuda_nvrtc", 0}, &library) ==
           LATHE_OK;
}

text make_fatbin(const lathe_program *program, uint32_t target) {
    const void *cubin;
    size_t size;
    assert_ok(lathe_program_binary(program, &cubin, &size, NULL));
    const uint32_t padded = (uint32_t)(size + 7) / 8 * 8;
    const uint32_t header[] = {0xba55ed50, 0x00100001, padded + 64, 0};
    const uint32_t member[16] = {0x01010002, 64, padded, [6] = 0x00010008, target, [10] = 0x11};
    text fatbin = {0};
    text_append(&fatbin, header, sizeof header);
    text_append(&fatbin, member, sizeof member);
    text_append(&fatbin, cubin, size);
    write_number(&fatbin, 0, padded - size);
    return fatbin;
}
