/* lathe profile, on this program: given a word, it does some work and ends in that way. */
#include "common.h"
#include "support/process.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { FILLS = 5, OWN_STATUS = 7 };

/* It neither waits nor releases anything. */
static int work(const char *ending) {
    static lathe_device *device;
    static lathe_stream *stream;
    static lathe_buffer *x;
    bool failed = lathe_device_open(NULL, &device) || lathe_stream_create(device, NULL, &stream) ||
                  lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 1 << 20), &x) ||
                  lathe_range_push(AWKWARD_NAME);
    for (int i = 0; i < FILLS && !failed; i++)
        failed = lathe_buffer_fill(stream, x, 0, 1 << 20, "x", 1);
    if (failed || lathe_range_pop())
        return puts(lathe_last_error()), 1;
    if (strcmp(ending, "killed") == 0) {
        lathe_stream_synchronize(stream);
        sleep(2);
        raise(SIGKILL);
    }
    puts("its own output");
    return OWN_STATUS;
}

#define SELF beside_tests("test_trace_command")

static const char *folder;

static process_result run_in_folder(const char *const *args) {
    folder = temp_folder();
    const char *const environment[] = {"TMPDIR=.", NULL};
    return run_lathe(args, &(process_options){.environment = environment, .folder = folder});
}
#define PROFILE(...)                                                                               \
    run_in_folder((const char *const[]){"profile", "--device", f->info.selector, __VA_ARGS__, NULL})

static int files_left(void) {
    int count = 0;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    if (listing)
        closedir(listing);
    return count;
}

static void it_reports_on_stderr_and_passes_the_rest_through(void **state) {
    const fixture *f = *state;
    const process_result result = PROFILE("--", SELF, "exit");
    assert_exit(result, OWN_STATUS);
    assert_string_equal(result.out, "its own output\n");
    assert_contains(result.err, f->info.name);
    assert_contains(result.err, "100.0%");
    assert_contains(result.err, "  fill  1048576 bytes\n");
    assert_contains(result.err, "<i>&amp; ?[2J?\xc3\xa9");
    assert_contains(result.err, "memory reads at ");
    assert_null(strstr(result.err, "may be missing"));
    assert_int_equal(files_left(), 0);
}

static void it_joins_the_traces_of_several_processes_even_if_one_is_killed(void **state) {
    const fixture *f = *state;
    const process_result result =
        PROFILE("-o", "trace.json", "--json", "--report", "report.json", "--memory-gbps", "50",
                "sh", "-c", "cd /; \"$0\" exit & exec \"$0\" killed", SELF);
    assert_exit(result, 128 + SIGKILL);
    assert_contains(result.err, "its last work may be missing");
    assert_int_equal(files_left(), 2);
    json_t *trace = load_trace(format_text("%s/trace.json", folder));
    json_t *report = json_load_file(format_text("%s/report.json", folder), 0, NULL);
    const json_t *events = json_object_get(trace, "traceEvents");
    assert_int_equal(count_objects(events, "name", "fill"), 2 * FILLS);
    assert_int_equal(count_objects(events, "name", "thread_name"), 2);
    const json_t *processes = json_object_get(report, "processes");
    assert_int_equal(json_array_size(processes), 2);
    for (size_t i = 0; i < 2; i++) {
        json_t *entries = json_object_get(json_array_get(processes, i), "entries");
        int calls = 0;
        double bytes = 0, gbps = 0;
        json_unpack(entries, "[{sisF}{}{sF}]", "calls", &calls, "bytes", &bytes, "memory_gbps",
                    &gbps);
        assert_true(calls == FILLS && bytes == FILLS << 20 && gbps == 50);
        assert_int_equal(count_objects(entries, "name", AWKWARD_NAME_IN_UTF8), 1);
    }
    json_decref(trace);
    json_decref(report);
}

static void it_says_when_there_is_nothing_to_report(void **state) {
    const fixture *f = *state;
    process_result result = PROFILE("-o", "trace.json", "true");
    assert_exit(result, 0);
    assert_contains(result.err, "no device work was timed");
    json_decref(load_trace(format_text("%s/trace.json", folder)));

    assert_exit(PROFILE("-o", "trace.json", "./absent"), 127);
    assert_int_equal(files_left(), 0);
    assert_exit(PROFILE("-o", "absent/trace.json", "touch", "ran"), 1);
    assert_int_equal(files_left(), 0);
    assert_exit(PROFILE("-o", "same", "--report", "./same", "true"), 2);
    result = PROFILE("sh", "-c", "echo '\"lathe\":{' > \"$LATHE_PROFILE/12-x.json\"");
    assert_exit(result, 1);
    assert_contains(result.err, "process 12 was cut short");

    const char *const environment[] = {"LATHE_PROFILE=/no/such/folder", NULL};
    result = run_process((const char *[]){SELF, "exit", NULL},
                         &(process_options){.environment = environment});
    assert_contains(result.out, "which $LATHE_PROFILE names");
    const char *const outlived[] = {"LATHE_PROFILE=/no/such/lathe-profile-a1b2c3", NULL};
    result = run_process((const char *[]){SELF, "exit", NULL},
                         &(process_options){.environment = outlived});
    assert_exit(result, OWN_STATUS);
}

int main(int argc, char **argv) {
    if (argc > 1)
        return work(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_reports_on_stderr_and_passes_the_rest_through),
        cmocka_unit_test(it_joins_the_traces_of_several_processes_even_if_one_is_killed),
        cmocka_unit_test(it_says_when_there_is_nothing_to_report),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
