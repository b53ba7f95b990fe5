/* Profiles of real work, through the API. */
#include "common.h"
#include "support/process.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define WORK LATHE_PROFILE_WORK

static lathe_profile *begin(const lathe_profile_desc *desc) {
    lathe_profile *profile;
    assert_ok(lathe_profile_begin(desc, &profile));
    return profile;
}

static void expect_sums_agree(const lathe_profile *profile) {
    const lathe_profile_entry device = find_entry(profile, LATHE_PROFILE_DEVICE, "", "");
    lathe_profile_entry entry = {.struct_size = sizeof entry};
    double busy = 0, idle = 0, previous = INFINITY;
    for (size_t i = 0; !lathe_profile_get_entry(profile, i, &entry) && entry.kind == WORK; i++) {
        assert_true(entry.device_us <= previous && entry.device_us <= entry.elapsed_us);
        previous = entry.device_us;
        busy += entry.device_us, idle += entry.idle_us;
    }
    assert_true(busy > 0 && device.host_us > 0 && device.longest_idle_us <= idle + 1e-3);
    assert_true(fabs(busy - device.device_us) < 1e-3 && fabs(idle - device.idle_us) < 1e-3);
    assert_int_equal(device.missed, 0);
}

static void commands_have_their_names_shapes_and_bytes(void **state) {
    const fixture *f = *state;
    const test_kernels kernels = build_kernels(f->device);
    lathe_matmul *plan = new_plan(f, NULL);
    lathe_buffer *a = new_matrix(f->stream, 1), *c = new_matrix(f->stream, 0);
    lathe_profile *profile = begin(NULL);
    for (int i = 0; i < 3; i++) {
        assert_ok(LATHE_LAUNCH(f->stream, kernels.negate, ONE_THREAD, c));
        assert_ok(lathe_buffer_copy(f->stream, c, 0, a, 0, 100));
        assert_ok(
            lathe_matmul_run(plan, f->stream, LATHE_MATMUL_ARGS(.a = a, .b = a, .c = c), 1, 0));
    }
    lathe_profile_entry entry = {.struct_size = sizeof entry};
    assert_fails(lathe_profile_get_entry(profile, 0, &entry), LATHE_ERROR_NOT_READY, "end");
    assert_ok(lathe_profile_end(profile));
    assert_true(read_bf16(f->stream, c) == PLAN_K);
    assert_fails(lathe_profile_end(profile), LATHE_ERROR_INVALID, "already ended");
    assert_fails(lathe_profile_get_entry(profile, 4, &entry), LATHE_ERROR_NOT_FOUND, "4 entries");

    assert_int_equal(find_entry(profile, WORK, "negate", "grid 1, block 1").calls, 3);
    assert_int_equal(find_entry(profile, WORK, "copy", "100 bytes").bytes, 3 * 200);
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, 0, &info));
    entry = find_entry(profile, WORK, "matmul", "8x64x64 in bf16");
    assert_string_equal(entry.kernel, info.kernel);
    assert_string_equal(entry.device, f->info.selector);
    assert_int_equal(entry.bytes, 3 * (PLAN_BYTES + 2 * PLAN_M * (PLAN_K + PLAN_N)));
    expect_sums_agree(profile);
    lathe_profile_release(profile);
    lathe_matmul_release(plan);
    lathe_buffer_release(a);
    lathe_buffer_release(c);
    lathe_program_release(kernels.program);
}

static void nodes_keep_their_ranges_and_follow_updates_and_the_batch(void **state) {
    const fixture *f = *state;
    const test_kernels kernels = build_kernels(f->device);
    lathe_buffer *x = new_int(f->stream, 0), *spare = new_zeros(f->stream, 16);
    assert_ok(lathe_range_push("setting up"));
    assert_ok(lathe_stream_begin_capture(f->stream));
    lathe_node second = 0;
    for (int layer = 1; layer <= 2; layer++) {
        assert_ok(lathe_range_push(AWKWARD_NAME));
        assert_ok(LATHE_LAUNCH(f->stream, kernels.append, ONE_THREAD, x, layer));
        second = last_node(f->stream);
        assert_ok(lathe_range_pop());
    }
    assert_ok(lathe_buffer_fill(f->stream, spare, 0, 16, "x", 1));
    assert_ok(lathe_stream_follow_batch(f->stream, LATHE_FOLLOW_DESC(.largest = 4)));
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(f->stream, &graph));
    assert_ok(lathe_range_pop());
    char drawing[1024];
    assert_ok(lathe_graph_to_dot(graph, drawing, sizeof drawing, NULL));
    assert_contains(drawing, "\\nin a\\\"b\\\\N <i>&amp;amp;  [2J \xc3\xa9\xef\xbf\xbd\"]");
    lathe_executable *step = instantiate(graph);
    lathe_graph_release(graph);

    const char *path = format_text("%s/trace.json", temp_folder());
    lathe_profile *profile = begin(LATHE_PROFILE_DESC(.trace = path));
    for (int64_t size = 3; size <= 4; size++) {
        assert_ok(lathe_range_push("token"));
        assert_ok(lathe_executable_launch_batch(step, f->stream, &size, 1));
        assert_ok(lathe_range_pop());
    }
    assert_ok(
        lathe_executable_update_launch(step, second, kernels.negate, ONE_THREAD, LATHE_ARGS(x)));
    assert_ok(lathe_executable_launch_batch(step, f->stream, &(int64_t){3}, 1));
    lathe_executable_release(step);
    assert_ok(lathe_profile_end(profile));
    assert_int_equal(read_int(f->stream, x), -12121);

    assert_int_equal(find_entry(profile, WORK, "append", "").calls, 5);
    assert_int_equal(find_entry(profile, WORK, "negate", "").calls, 1);
    assert_int_equal(find_entry(profile, WORK, "fill", "12 bytes").calls, 2);
    assert_int_equal(find_entry(profile, LATHE_PROFILE_RANGE, "token", "").calls, 2);
    const lathe_profile_entry layers = find_entry(profile, LATHE_PROFILE_RANGE, AWKWARD_NAME, "");
    assert_int_equal(layers.calls, 6);
    assert_true(fabs(layers.device_us - find_entry(profile, WORK, "append", "").device_us -
                     find_entry(profile, WORK, "negate", "").device_us) < 1e-3);
    const lathe_profile_entry small =
        find_entry(profile, LATHE_PROFILE_EXECUTABLE, "executable ", "3 nodes, batch 3");
    assert_true(small.calls == 2 && isnan(small.slowdown));
    expect_sums_agree(profile);

    json_t *trace = load_trace(path);
    const json_t *events = json_object_get(trace, "traceEvents");
    assert_int_equal(count_objects(events, "cat", "work"), 9);
    assert_int_equal(count_objects(events, "cat", "executable"), 3);
    assert_int_equal(count_objects(events, "name", AWKWARD_NAME_IN_UTF8), 6);
    assert_int_equal(count_objects(events, "name", "setting up"), 0);
    json_decref(trace);
    lathe_profile_release(profile);
    lathe_buffer_release(x);
    lathe_buffer_release(spare);
    lathe_program_release(kernels.program);
}

/* Each node appends a digit, so the result shows which ran, and in what order. */
static void dependent_launches_keep_their_order_and_their_updates(void **state) {
    const fixture *f = *state;
    const test_kernels kernels = build_kernels(f->device);
    const lathe_shape *dependent = LATHE_SHAPE(.global = {1}, .flags = LATHE_LAUNCH_DEPENDENT);
    lathe_buffer *x = new_int(f->stream, 0);
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_buffer_fill(f->stream, x, 0, 4, "", 1));
    for (int digit = 1; digit <= 4; digit++)
        assert_ok(LATHE_LAUNCH(f->stream, kernels.append, dependent, x, digit));
    const lathe_node last = last_node(f->stream);
    lathe_executable *step = end_and_instantiate(f->stream);
    for (int digit = 5; digit <= 7; digit += 2) {
        assert_ok(lathe_executable_update_launch(step, last, kernels.append, dependent,
                                                 LATHE_ARGS(x, digit)));
        lathe_profile *profile = begin(NULL);
        assert_ok(lathe_executable_launch(step, f->stream));
        assert_int_equal(read_int(f->stream, x), 1230 + digit);
        assert_ok(lathe_executable_update_launch(step, last, kernels.append, dependent,
                                                 LATHE_ARGS(x, digit + 1)));
        assert_ok(lathe_executable_launch(step, f->stream));
        assert_int_equal(read_int(f->stream, x), 1231 + digit);
        assert_ok(lathe_profile_end(profile));
        assert_int_equal(find_entry(profile, WORK, "append", "").calls, 8);
        expect_sums_agree(profile);
        lathe_profile_release(profile);
    }
    lathe_executable_release(step);
    lathe_buffer_release(x);
    lathe_program_release(kernels.program);
}

enum { SHORT_US = 2000, LONG_US = 20000 };

static void sleep_for(void *microseconds) {
    usleep((useconds_t)(uintptr_t)microseconds);
}

static void times_belong_to_the_right_node_and_overlap_counts_once(void **state) {
    const fixture *f = *state;
    lathe_stream *other = new_stream(f->device);
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_range_push("short"));
    assert_ok(lathe_stream_enqueue_callback(f->stream, sleep_for, (void *)SHORT_US));
    assert_ok(lathe_range_pop());
    assert_ok(lathe_range_push("long"));
    assert_ok(lathe_stream_enqueue_callback(f->stream, sleep_for, (void *)LONG_US));
    assert_ok(lathe_range_pop());
    lathe_executable *step = end_and_instantiate(f->stream);

    lathe_profile *profile = begin(NULL);
    assert_ok(lathe_executable_launch(step, f->stream));
    assert_ok(lathe_stream_enqueue_callback(other, sleep_for, (void *)LONG_US));
    assert_ok(lathe_profile_end(profile));
    assert_true(find_entry(profile, LATHE_PROFILE_RANGE, "short", "").elapsed_us > 0.9 * SHORT_US);
    assert_true(find_entry(profile, LATHE_PROFILE_RANGE, "long", "").elapsed_us > 0.9 * LONG_US);
    const lathe_profile_entry device = find_entry(profile, LATHE_PROFILE_DEVICE, "", "");
    assert_true(device.device_us <= device.elapsed_us);
    assert_true(device.device_us < find_entry(profile, WORK, "", "").elapsed_us - SHORT_US);
    lathe_profile_release(profile);
    lathe_executable_release(step);
    lathe_stream_release(other);
}

static void some_launches_are_timed_whole_and_the_trace_has_a_limit(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 0);
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_buffer_fill(f->stream, x, 0, 4, "x", 1));
    lathe_executable *step = end_and_instantiate(f->stream);
    const char *path = format_text("%s/trace.json", temp_folder());
    lathe_profile *profile = begin(LATHE_PROFILE_DESC(.trace = path, .max_trace_events = 10));
    for (int i = 0; i < 70; i++)
        assert_ok(lathe_executable_launch(step, f->stream));
    assert_ok(lathe_profile_end(profile));
    assert_int_equal(find_entry(profile, WORK, "fill", "").calls, 68);
    assert_int_equal(find_entry(profile, WORK, "executable", "timed whole").calls, 2);
    const lathe_profile_entry launches = find_entry(profile, LATHE_PROFILE_EXECUTABLE, "", "");
    assert_true(launches.calls == 70 && isfinite(launches.slowdown));

    json_t *trace = load_trace(path);
    const json_t *events = json_object_get(trace, "traceEvents");
    const size_t spans = count_objects(events, "ph", "X");
    int left_out = 0;
    assert_int_equal(spans + count_objects(events, "ph", "C"), 10);
    json_unpack(trace, "{s{s[{si}]}}", "lathe", "processes", "events_left_out", &left_out);
    assert_int_equal(left_out, 140 - spans);
    json_decref(trace);
    lathe_profile_release(profile);
    lathe_executable_release(step);
    lathe_buffer_release(x);
}

static void wait_for_flag(void *flag) {
    while (!atomic_load((atomic_bool *)flag))
        usleep(100);
}

static void profiles_overlap_and_a_release_does_not_wait(void **state) {
    const fixture *f = *state;
    lathe_buffer *x = new_int(f->stream, 0);
    lathe_profile *first = begin(NULL);
    assert_ok(lathe_buffer_fill(f->stream, x, 0, 4, "x", 1));
    lathe_profile *second = begin(NULL);
    assert_ok(lathe_buffer_fill(f->stream, x, 0, 4, "x", 1));
    assert_ok(lathe_profile_end(first));
    for (int i = 0; i < 2; i++)
        assert_ok(lathe_buffer_fill(f->stream, x, 0, 4, "x", 1));
    assert_ok(lathe_profile_end(second));
    assert_int_equal(find_entry(first, WORK, "fill", "").calls, 2);
    assert_int_equal(find_entry(second, WORK, "fill", "").calls, 3);
    lathe_profile_release(first);
    lathe_profile_release(second);

    static atomic_bool flag;
    flag = false;
    first = begin(NULL);
    assert_ok(lathe_stream_enqueue_callback(f->stream, wait_for_flag, &flag));
    lathe_profile_release(first);
    flag = true;
    assert_ok(lathe_stream_synchronize(f->stream));
    lathe_buffer_release(x);
}

static void a_trace_needs_a_file_that_can_be_written(void **state) {
    (void)state;
    lathe_profile *profile;
    assert_fails(lathe_profile_begin(LATHE_PROFILE_DESC(.trace = temp_folder()), &profile),
                 LATHE_ERROR_IO, "Is a directory");
    assert_fails(lathe_profile_begin(LATHE_PROFILE_DESC(.trace = "/dev/null"), &profile),
                 LATHE_ERROR_IO, "regular file");
    assert_null(profile);
    const char *path = put_text(temp_folder(), "trace.json", format_text("%9000s", "older"));
    lathe_profile_release(begin(LATHE_PROFILE_DESC(.trace = path)));
    json_decref(load_trace(path));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_have_their_names_shapes_and_bytes),
        cmocka_unit_test(nodes_keep_their_ranges_and_follow_updates_and_the_batch),
        cmocka_unit_test(dependent_launches_keep_their_order_and_their_updates),
        cmocka_unit_test(times_belong_to_the_right_node_and_overlap_counts_once),
        cmocka_unit_test(some_launches_are_timed_whole_and_the_trace_has_a_limit),
        cmocka_unit_test(profiles_overlap_and_a_release_does_not_wait),
        cmocka_unit_test(a_trace_needs_a_file_that_can_be_written),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
