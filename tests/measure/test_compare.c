#include "fake_meter.h"

#include <jansson.h>
#include <string.h>

#define CASE(name, m, figures)                                                                     \
    "{\"name\": \"" name "\", \"m\": " #m ", \"n\": 64, \"k\": 32, \"dtype\": \"bf16\", " figures  \
    "}"
#define TIME(us, spread) "\"device_us\": " #us ", \"device_us_spread\": " #spread
#define ENERGY(joules, error) ", \"joules\": " #joules ", \"joules_uncertainty\": " #error
#define REPORT(cases) "{\"schema\": 1, \"device\": {\"name\": \"A\"}, \"cases\": [" cases "]}"
#define ONE(figures) REPORT(CASE("x", 1, figures))

static const char *saved(const char *text) {
    return put_text(temp_folder(), "report.json", text);
}

static process_result expect(const char *older, const char *newer, int status, const char *text) {
    const process_result run = RUN_LATHE("compare", saved(older), saved(newer));
    assert_exit(run, status);
    assert_contains(format_text("%s%s", run.out, run.err), text);
    return run;
}

static void only_changes_beyond_the_noise_count(void **state) {
    (void)state;
    const char *base = ONE(TIME(10, 0.05));
    expect(base, base, 0, "1 compared: 0 slower, 0 faster, 1 within the noise");
    expect(base, ONE(TIME(10.29, 0.05)), 0, "1 within");
    expect(base, ONE(TIME(10.31, 0.05)), 1, "x  1x64x32 bf16  10.00 us -> 10.31 us  +3.1%");
    expect(base, ONE(TIME(12, 2)), 0, "1 within");
    expect(base, ONE(TIME(8, 0.05)), 0, "1 faster");
    assert_exit(RUN_LATHE("compare", "--threshold", "25", saved(base), saved(ONE(TIME(12, 0)))), 0);
}

static void energy_is_listed_but_does_not_fail(void **state) {
    (void)state;
    const char *base = ONE(TIME(10, 0) ENERGY(0.004, 0.0001));
    expect(base, ONE(TIME(10, 0) ENERGY(0.005, 0.0001)), 0, "4.000 mJ -> 5.000 mJ");
    assert_null(strstr(expect(base, ONE(TIME(10, 0) ENERGY(0.005, 0.001)), 0, "").out, "energy"));
    assert_null(strstr(expect(base, ONE(TIME(10, 0) ENERGY(null, null)), 0, "").out, "energy"));
}

static void cases_match_by_name_and_shape_in_any_order(void **state) {
    (void)state;
    const char *older = REPORT(
        CASE("w", 1, TIME(10, 0)) "," CASE("w", 16, TIME(20, 0)) "," CASE("gone", 1, TIME(5, 0)));
    const char *newer = REPORT(
        CASE("w", 16, TIME(30, 0)) "," CASE("z", 1, TIME(5, 0)) "," CASE("w", 1, TIME(10, 0)));
    const process_result run =
        RUN_LATHE_WITH(&(process_options){.input = newer}, "compare", "--json", saved(older), "-");
    assert_exit(run, 1);
    json_t *got = json_loads(run.out, 0, NULL);
    int compared;
    const char *first, *shape, *third;
    double before, after;
    assert_int_equal(json_unpack(got, "{si s[{ss} {ss sf sf} {ss}!]}", "compared", &compared,
                                 "changes", "change", &first, "shape", &shape, "old", &before,
                                 "new", &after, "change", &third),
                     0);
    assert_int_equal(compared, 2);
    assert_string_equal(first, "removed");
    assert_string_equal(shape, "16x64x32 bf16");
    assert_true(before == 20 && after == 30);
    assert_string_equal(third, "added");
    json_decref(got);

    expect(ONE(TIME(1, 0)), REPORT(CASE("y", 1, TIME(1, 0))), 1, "share no case");
    expect(ONE(TIME(1, 0)), ONE(TIME(2, 0) ", \"gated\": true"), 1, "share no case");
    expect(ONE(TIME(1, 0)), ONE(TIME(1, 0) ", \"activation\": \"none\""), 0, "1 within");
    expect(REPORT(CASE("\\u001b[2J", 1, TIME(1, 0))), ONE(TIME(1, 0)), 1, "?[2J");
    expect("{\"kernel\": \"norm\", \"device_us\": 2}", "{\"kernel\": \"norm\", \"device_us\": 3}",
           1, "norm  2.000 us -> 3.000 us");
    expect(ONE(TIME(1, 0)),
           "{\"device\": {\"name\": \"B\"}, \"cases\": [" CASE("x", 1, TIME(1, 0)) "]}", 0,
           "differ in device: \"A\", then \"B\"");
}

static void files_from_windows_are_read(void **state) {
    (void)state;
    const char text[] = ONE(TIME(10, 0)) "\r\n";
    char wide[2 * sizeof text] = "\xff\xfe";
    for (size_t i = 0; text[i]; i++)
        wide[2 + 2 * i] = text[i];
    const process_result run = RUN_LATHE("compare", put_file(temp_folder(), "w", wide, sizeof wide),
                                         saved(format_text("\xef\xbb\xbf%s", text)));
    assert_exit(run, 0);
    assert_contains(run.out, "1 within");
}

static void bad_reports_are_named(void **state) {
    (void)state;
    const char *good = ONE(TIME(10, 0));
    expect(good, "", 1, "is empty");
    expect(good, "{\"cases\": [\n{", 1, "report.json:2:");
    expect(good, "[]", 1, "no \"cases\"");
    expect(good, REPORT("7"), 1, "case 1 has no \"name\"");
    expect(good, "{\"schema\": 2}", 1, "schema 2");
    expect(good, ONE(TIME("10", 0)), 1, "must be a number");
    expect(good, ONE(TIME(10, -1)), 1, "not negative");
    expect(good, ONE(TIME(null, 0)), 1, "no \"device_us\"");
    assert_contains(RUN_LATHE("compare", "/dev/zero", "/dev/zero").err, "over 16 MiB");
    assert_contains(RUN_LATHE("compare", temp_folder(), "x").err, "Is a directory");
    assert_exit(RUN_LATHE("compare", saved(good)), 2);
    assert_exit(RUN_LATHE("compare", "-", "-"), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_changes_beyond_the_noise_count),
        cmocka_unit_test(energy_is_listed_but_does_not_fail),
        cmocka_unit_test(cases_match_by_name_and_shape_in_any_order),
        cmocka_unit_test(files_from_windows_are_read),
        cmocka_unit_test(bad_reports_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
