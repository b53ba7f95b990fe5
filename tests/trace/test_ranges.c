#include "support/harness.h"
#include "support/process.h"

#include <string.h>
#include <unistd.h>

static void ranges_have_limits(void **state) {
    (void)state;
    char name[257] = "";
    assert_fails(lathe_range_pop(), LATHE_ERROR_INVALID, "in no range");
    assert_fails(lathe_range_push(NULL), LATHE_ERROR_INVALID, "name is NULL");
    assert_fails(lathe_range_push(name), LATHE_ERROR_INVALID, "empty");
    memset(name, 'x', 256);
    assert_fails(lathe_range_push(name), LATHE_ERROR_INVALID, "1 to 255 bytes");
    for (int depth = 0; depth < 64; depth++)
        assert_ok(lathe_range_push(name + 1));
    assert_fails(lathe_range_push("deeper"), LATHE_ERROR_INVALID, "is a pop missing?");
    for (int depth = 0; depth < 64; depth++)
        assert_ok(lathe_range_pop());
    assert_fails(lathe_range_pop(), LATHE_ERROR_INVALID, "in no range");
}

static process_result run_with_tool(const char *path) {
    const char *const environment[] = {format_text("NVTX_INJECTION64_PATH=%s", path), NULL};
    return run_process((const char *[]){beside_tests("test_trace_ranges"), "push", NULL},
                       &(process_options){.environment = environment});
}

static void ranges_reach_an_nvtx_tool(void **state) {
    (void)state;
    const char *tool = beside_tests("libnvtx_tool.so");
    assert_exit(run_with_tool("/no/such/tool.so"), 0);
    if (access(tool, R_OK) != 0)
        skip_because("the tool needs NVIDIA's NVTX headers");
    const process_result result = run_with_tool(tool);
    assert_exit(result, 0);
    assert_string_equal(result.out, "[step [100%s ]]");
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1)
        return lathe_range_push("step") || lathe_range_push("100%s") || lathe_range_pop() ||
               lathe_range_pop() || lathe_range_pop() == LATHE_OK;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_have_limits),
        cmocka_unit_test(ranges_reach_an_nvtx_tool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
