/* What every command does alike. */
#include "support/harness.h"
#include "support/options.h"
#include "support/process.h"

#include <string.h>

static void expect_usage_error(process_result result, const char *text) {
    assert_exit(result, 2);
    assert_contains(result.err, text);
    assert_contains(result.err, "--help");
    assert_string_equal(result.out, "");
}

static void every_command_has_help_and_version(void **state) {
    (void)state;
    const char *version = format_text("lathe %s\n", lathe_version());
    const process_result overview = RUN_LATHE("--help");
    assert_exit(overview, 0);
    assert_string_equal(RUN_LATHE("--version").out, version);
    for (const command *const *each = commands; *each; each++) {
        const char *name = (*each)->name;
        assert_contains(overview.out, format_text("\n  %s ", name));
        const process_result help = RUN_LATHE(name, "--help");
        assert_exit(help, 0);
        assert_string_equal(help.err, "");
        assert_contains(help.out, "--device DEVICE");
        assert_contains(strstr(help.out, "Examples:"), format_text("lathe %s", name));
        assert_string_equal(RUN_LATHE("help", name).out, help.out);
        for (const char *line = help.out; *line; line = strchr(line, '\n') + 1)
            assert_in_range(strcspn(line, "\n"), 0, 100);
        assert_string_equal(RUN_LATHE(name, "--version").out, version);
        expect_usage_error(RUN_LATHE(name, "--no-such-option"), "unknown option --no-such-option");
    }
}

static void the_help_names_every_choice(void **state) {
    (void)state;
    for (const command *const *each = commands; *each; each++) {
        const char *help = RUN_LATHE((*each)->name, "--help").out;
        option_walk walk = {.next = {(*each)->options}};
        for (const option *it; (it = next_option(&walk));)
            for (const choice *value = it->choices; value && value->name; value++)
                assert_contains(help, value->name);
    }
}

static void no_two_options_share_a_spelling(void **state) {
    (void)state;
    for (const command *const *each = commands; *each; each++) {
        const option all[] = {{.kind = OPTION_GROUP, .group = (*each)->options},
                              {.kind = OPTION_GROUP, .group = common_options},
                              {0}};
        option_walk walk = {.next = {all}};
        for (const option *first; (first = next_option(&walk));) {
            option_walk rest = walk;
            for (const option *second; (second = next_option(&rest));)
                if ((first->letter && first->letter == second->letter) ||
                    (first->name && second->name && strcmp(first->name, second->name) == 0))
                    fail_msg("lathe %s: \"%s\" and \"%s\"", (*each)->name, first->help,
                             second->help);
        }
    }
}

static void wrong_usage_is_explained(void **state) {
    (void)state;
    expect_usage_error(run_lathe((const char *const[]){NULL}, NULL), "Commands:");
    expect_usage_error(RUN_LATHE("multiply"), "unknown command \"multiply\"");
    expect_usage_error(RUN_LATHE("devices", "extra"), "unexpected operand \"extra\"");
    expect_usage_error(RUN_LATHE("devices", "-json"), "Did you mean --json?");
    expect_usage_error(RUN_LATHE("devices", "--json=yes"), "--json takes no value");
    expect_usage_error(RUN_LATHE("devices", "--device"), "--device needs a value");
    expect_usage_error(RUN_LATHE("devices", "--device", ""), "--device needs a value");
    expect_usage_error(RUN_LATHE("devices", "--kind=tpu"), "takes gpu|cpu|other, not \"tpu\"");
    expect_usage_error(RUN_LATHE("matmul", "a.npy"), "missing operand");
    expect_usage_error(RUN_LATHE("matmul", "a", "b", "--alpha", "0,5"), "not \"0,5\"");
    expect_usage_error(RUN_LATHE("matmul", "a", "b", "--alpha", "1e39"), "not \"1e39\"");
}

typedef struct inner {
    int64_t count;
    text_list defines;
} inner;

typedef struct outer {
    double scale;
    const char *name;
    inner shared;
} outer;

static void parses_each_form_into_nested_settings(void **state) {
    (void)state;
    static const option shared[] = {
        {"count", 'n', "N", "", INTEGER_OPTION(inner, count, 0, INT64_MAX)},
        {NULL, 'D', "X", "", LIST_OPTION(inner, defines)},
        {0}};
    static const option options[] = {{"scale", 0, "X", "", NUMBER_OPTION(outer, scale, -1, 1)},
                                     {GROUP_OPTION(outer, shared, shared)},
                                     {0}};
    const command demo = {
        .options = options, .max_operands = 3, COMMAND_SETTINGS(outer, .name = "kept")};
    const char *arguments[] = {"a",  "-DX=1",  "--scale", "-0.5",
                               "-D", "Y",      "-",       "--count=9223372036854775807",
                               "--", "--help", NULL};
    invocation call = {0};
    assert_int_equal(parse_arguments(&demo, (char **)arguments, &call), 0);
    const outer *parsed = call.settings;
    assert_true(parsed->scale == -0.5 && parsed->shared.count == INT64_MAX);
    assert_string_equal(parsed->name, "kept");
    assert_string_equal(parsed->shared.defines.items[0], "X=1");
    assert_string_equal(parsed->shared.defines.items[1], "Y");
    assert_null(parsed->shared.defines.items[2]);
    assert_int_equal(call.operands.count, 3);
    assert_string_equal(call.operands.items[2], "--help");
    free_invocation(&demo, &call);
}

static void a_failed_write_to_stdout_fails(void **state) {
    (void)state;
    const process_result result =
        run_process((const char *const[]){"sh", "-c", "\"$0\" --help >/dev/full",
                                          beside_tests("../lathe"), NULL},
                    NULL);
    assert_exit(result, 1);
    assert_contains(result.err, "cannot write to standard output: No space left");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_has_help_and_version),
        cmocka_unit_test(the_help_names_every_choice),
        cmocka_unit_test(no_two_options_share_a_spelling),
        cmocka_unit_test(wrong_usage_is_explained),
        cmocka_unit_test(parses_each_form_into_nested_settings),
        cmocka_unit_test(a_failed_write_to_stdout_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
