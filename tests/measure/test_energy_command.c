#include "fake_meter.h"

#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define ON_FAKE(words, ...)                                                                        \
    (&(process_options){.environment = (const char *const[]){fake_variable(), "FAKE_NVML=" words,  \
                                                             "LATHE_DEVICE", NULL},                \
                        __VA_ARGS__})
#define WITHOUT_NVML                                                                               \
    (&(process_options){                                                                           \
        .environment = (const char *const[]){"LATHE_NVML=/nonexistent.so", "LATHE_DEVICE", NULL}})

static json_t *parse(const char *text) {
    json_t *report = json_loads(text, 0, NULL);
    if (!report)
        fail_msg("not JSON: %s", text);
    return report;
}

static double number(const json_t *object, const char *key) {
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static const json_t *card_of(const json_t *report, size_t index) {
    return json_array_get(json_object_get(report, "cards"), index);
}

static void every_card_is_reported_and_traced(void **state) {
    (void)state;
    const char *folder = temp_folder();
    const process_result run =
        RUN_LATHE_WITH(ON_FAKE("cards=2 watts=100", .folder = folder), "energy", "--json", "-o",
                       "report.json", "--trace", "trace.csv", "--", "sleep", "0.5");
    assert_exit(run, 0);
    assert_string_equal(run.err, "");
    json_t *report = parse(get_file(format_text("%s/report.json", folder), NULL));
    assert_true(number(report, "seconds") >= 0.5);
    for (size_t i = 0; i < 2; i++) {
        const json_t *card = card_of(report, i);
        const double watts = 100 * (double)(i + 1);
        assert_near(number(card, "joules"), watts * number(card, "seconds"),
                    number(card, "joules_uncertainty"));
        assert_near(number(card, "peak_watts"), watts, 0);
        assert_string_equal(json_string_value(json_object_get(card, "method")), "counter");
        assert_true(json_is_false(json_object_get(card, "board_wide")));
    }
    const double second_joules = number(card_of(report, 1), "joules");
    assert_near(number(report, "joules"), number(card_of(report, 0), "joules") + second_joules,
                0.01);
    json_decref(report);

    const char *trace = get_file(format_text("%s/trace.csv", folder), NULL);
    assert_contains(trace, "seconds,card,watts,joules\n");
    assert_contains(trace, format_text(",1,200.000,%.3f\n", second_joules));
}

static void a_counter_that_disagrees_is_named(void **state) {
    (void)state;
    const process_result text = RUN_LATHE_WITH(ON_FAKE("gain=5", ), "energy", "sleep", "0.5");
    assert_contains(text.err, "the energy counter disagrees with the power readings");
    assert_contains(text.err, "(integrated-power)");
    const process_result json =
        RUN_LATHE_WITH(ON_FAKE("gain=5", ), "energy", "--json", "sleep", "0.5");
    json_t *report = parse(json.err);
    assert_string_equal(
        json_string_value(json_array_get(json_object_get(report, "energy_flags"), 0)),
        "counter-disagrees");
    assert_near(number(report, "watts"), 200, 1);
    json_decref(report);
}

static void input_output_and_status_pass_through(void **state) {
    (void)state;
    const process_result run =
        RUN_LATHE_WITH(ON_FAKE("strangers=1 step=100000", .input = "fed\n"), "energy", "sh", "-c",
                       "cat; echo \"$0\" >&2; exit 7", "--json");
    assert_exit(run, 7);
    assert_string_equal(run.out, "fed\n");
    assert_memory_equal(run.err, "--json\n", 7);
    assert_contains(run.err, "unresolved");
    assert_contains(run.err, "board-wide: another process");
    assert_null(strstr(run.err, " J"));
}

static void the_command_runs_without_a_meter(void **state) {
    (void)state;
    process_result run = RUN_LATHE_WITH(WITHOUT_NVML, "energy", "--json", "--", "echo", "\xff\"");
    assert_exit(run, 0);
    assert_string_equal(run.out, "\xff\"\n");
    json_t *report = parse(run.err);
    assert_true(json_is_null(json_object_get(report, "joules")));
    assert_null(card_of(report, 0));
    assert_contains(json_string_value(json_object_get(report, "reason")), "nonexistent.so");
    json_decref(report);

    run = RUN_LATHE_WITH(ON_FAKE("cards=2 forbidden=0", .input = ""), "energy", "--", "true");
    assert_exit(run, 0);
    assert_contains(run.err, "card 1");
    assert_contains(run.err, "Insufficient Permissions");

    run = RUN_LATHE("energy", "--device", "cuda:99", "--", "echo", "ran");
    assert_exit(run, 0);
    assert_string_equal(run.out, "ran\n");
    assert_contains(run.err, "no energy figures");
}

static void a_signal_goes_on_to_the_command(void **state) {
    (void)state;
    const char *const names[] = {"TERM", "ABRT", "XCPU", "VTALRM"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const process_result run = RUN_LATHE_WITH(
            WITHOUT_NVML, "energy", "--", "sh", "-c",
            "trap 'exit 42' $0; (kill -$0 $PPID); for i in $(seq 200); do sleep 0.05; done",
            names[i]);
        assert_exit(run, 42);
        assert_contains(run.err, "s elapsed");
    }
}

static void the_command_does_not_outlive_a_kill(void **state) {
    (void)state;
    /* The pipe stays open, and so `cat` runs, for as long as the command lives. */
    const char *script = "\"$0\" energy sh -c 'kill -KILL $PPID; sleep 1 >&-; echo survived' | cat";
    const process_result run = run_process(
        (const char *[]){"sh", "-c", script, beside_tests("../lathe"), NULL}, WITHOUT_NVML);
    assert_exit(run, 0);
    assert_string_equal(run.out, "");
}

/* A shell tells death by SIGINT from exit status 130, and stops a loop only for the first. */
static void death_by_a_signal_is_passed_back_as_such(void **state) {
    (void)state;
    const char *lathe = beside_tests("../lathe"), *path = format_text("%s/r.json", temp_folder());
    fake_install();
    const pid_t pid = fork();
    if (pid == 0) {
        signal(SIGCHLD, SIG_IGN); /* an inherited disposition must not lose the status */
        execl(lathe, lathe, "energy", "--json", "-o", path, "sh", "-c", "kill -USR1 $$", NULL);
        _exit(1);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), SIGUSR1);
    json_t *report = parse(get_file(path, NULL));
    assert_near(number(report, "signal"), SIGUSR1, 0);
    json_decref(report);
}

static void the_command_inherits_nothing_of_ours(void **state) {
    (void)state;
    /* The low digits only: the C library keeps signals 32 and 33 for itself. */
    const char *const probes[] = {
        "exec sed -En 's/^(SigBlk|SigIgn):.{10}/\\1 /p' /proc/self/status",
        "exec ls /proc/self/fd"};
    for (size_t i = 0; i < 2; i++) {
        const process_result plain =
            run_process((const char *[]){"sh", "-c", probes[i], NULL}, NULL);
        const process_result metered =
            RUN_LATHE_WITH(ON_FAKE("", .folder = temp_folder()), "energy", "-o", "r", "--trace",
                           "t", "sh", "-c", probes[i]);
        assert_contains(plain.out, i ? "0\n1\n" : "SigIgn ");
        assert_string_equal(metered.out, plain.out);
    }
}

static void idle_draw_is_measured_for_every_card(void **state) {
    (void)state;
    process_result run = RUN_LATHE_WITH(ON_FAKE("cards=2 watts=77", .input = ""), "energy",
                                        "--idle", "0.4", "--json");
    assert_exit(run, 0);
    json_t *report = parse(run.out);
    const json_t *card = card_of(report, 1);
    assert_near(number(card, "watts"), 154,
                number(card, "joules_uncertainty") / number(card, "seconds") + 2);
    assert_string_equal(json_string_value(json_object_get(card, "method")), "counter-steps");
    json_decref(report);

    run = RUN_LATHE_WITH(WITHOUT_NVML, "energy", "--idle", "1");
    assert_exit(run, 1);
    assert_contains(run.err, "NVML");
}

static void mistakes_are_caught_before_the_run(void **state) {
    (void)state;
    assert_exit(RUN_LATHE("energy"), 2);
    assert_exit(RUN_LATHE("energy", "--idle", "0"), 2);
    assert_exit(RUN_LATHE("energy", "--idle", "1", "--", "true"), 2);
    assert_exit(RUN_LATHE("energy", "-o", "x", "--trace", "./x", "true"), 2);
    assert_exit(RUN_LATHE_WITH(WITHOUT_NVML, "energy", "--", "/nonexistent/program"), 127);
    assert_exit(RUN_LATHE_WITH(WITHOUT_NVML, "energy", "--", put_text(temp_folder(), "x", "")),
                126);
    const process_result run = RUN_LATHE("energy", "-o", "/nonexistent/x", "--", "echo", "ran");
    assert_exit(run, 1);
    assert_string_equal(run.out, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_card_is_reported_and_traced),
        cmocka_unit_test(a_counter_that_disagrees_is_named),
        cmocka_unit_test(input_output_and_status_pass_through),
        cmocka_unit_test(the_command_runs_without_a_meter),
        cmocka_unit_test(a_signal_goes_on_to_the_command),
        cmocka_unit_test(the_command_does_not_outlive_a_kill),
        cmocka_unit_test(death_by_a_signal_is_passed_back_as_such),
        cmocka_unit_test(the_command_inherits_nothing_of_ours),
        cmocka_unit_test(idle_draw_is_measured_for_every_card),
        cmocka_unit_test(mistakes_are_caught_before_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
