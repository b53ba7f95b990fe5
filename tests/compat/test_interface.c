/* What was written against release 1.0.0 keeps working: its API, options and JSON keys. */
#include "release.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void a_program_with_the_old_headers_runs(void **state) {
    const fixture *f = *state;
    const process_result result = run_process(
        (const char *const[]){beside_tests("compat_program"), f->info.selector, NULL},
        &(process_options){.environment = (const char *const[]){
                               format_text("LATHE_CACHE_DIR=%s", temp_folder()), NULL}});
    assert_exit(result, 0);
    assert_contains(result.out, format_text("passed on Lathe %s", lathe_version()));
}

static void every_option_is_still_taken(void **state) {
    (void)state;
    char *lines = strdup(get_file(released_file("options.txt"), NULL));
    size_t count = 0;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *command = strsep(&line, " ");
        const process_result help = RUN_LATHE("help", command);
        assert_exit(help, 0);
        for (const char *option; (option = strsep(&line, " ")); count++)
            if (!strstr(help.out, format_text("%s ", option)) &&
                !strstr(help.out, format_text("%s\n", option)))
                fail_msg("lathe %s has lost %s", command, option);
    }
    free(lines);
    assert_int_equal(count, 90);
}

/* null stands for a value of any type that is not known. */
static void check_keys(const json_t *old, const json_t *now, const char *path) {
    if (!now)
        fail_msg("%s is gone", path);
    if (!now || json_is_null(old) || json_is_null(now))
        return;
    if (json_typeof(old) != json_typeof(now) && !(json_is_boolean(old) && json_is_boolean(now)) &&
        !(json_is_real(old) && json_is_number(now)))
        fail_msg("%s has another type", path);
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)old, key, value)
        check_keys(value, json_object_get(now, key), format_text("%s.%s", path, key));
    if (json_array_size(old))
        check_keys(json_array_get(old, 0), json_array_get(now, 0), format_text("%s[0]", path));
}

static void check_report(const char *command, process_result result) {
    assert_exit(result, 0);
    json_t *old = released_report(command), *now = parse_report(result.out);
    assert_true(json_equal(json_object_get(old, "schema"), json_object_get(now, "schema")));
    check_keys(old, now, command);
    json_decref(old);
    json_decref(now);
}

static void every_json_key_is_still_written(void **state) {
    const fixture *f = *state;
    const char *folder = temp_folder();
    const process_options *apart =
        &(process_options){.environment = (const char *const[]){
                               format_text("LATHE_CACHE_DIR=%s", folder),
                               format_text("LATHE_DEVICE=%s", f->info.selector), NULL}};
    const char *kernel =
        put_text(folder, f->info.backend == LATHE_BACKEND_CUDA ? "scale.cu" : "scale.cl",
                 "#include <lathe/kernel.h>\n"
                 "LATHE_KERNEL void scale(LATHE_GLOBAL float *x, float factor) {\n"
                 "    x[lathe_global_id(0)] *= factor;\n"
                 "}\n");
#define CHECK(command, ...) check_report(command, RUN_LATHE_WITH(apart, command, __VA_ARGS__))
#define SHAPE "--shape", "4x64x96", "--dtype", "f32"
    CHECK("devices", "--json");
    CHECK("compile", kernel, "--json");
    CHECK("run", kernel, "scale", "--global", "64", "rand:f32:64", "f32:1", "--measure",
          "--seconds", "0.01", "--json");
    CHECK("tune", SHAPE, "--own-kernels", "--json");
    CHECK("cache", "info", "--json");

    /* The peer's keys are checked wherever there is one. */
    process_result bench =
        RUN_LATHE_WITH(apart, "bench", SHAPE, "--seconds", "0.01", "--energy", "--json", "--peer");
    if (bench.status != 0)
        bench = RUN_LATHE_WITH(apart, "bench", SHAPE, "--seconds", "0.01", "--energy", "--json");
    check_report("bench", bench);

    json_t *more = released_report("bench");
    json_t *cases = json_object_get(more, "cases"),
           *added = json_deep_copy(json_array_get(cases, 0));
    assert_int_equal(json_object_set_new(added, "name", json_string("another")), 0);
    assert_int_equal(json_array_append_new(cases, added), 0);
    const char *path = format_text("%s/more.json", folder);
    assert_int_equal(json_dump_file(more, path, 0), 0);
    json_decref(more);
    CHECK("compare", released_file("reports/bench.json"), path, "--json");

    path = format_text("%s/energy.json", folder);
    process_result energy = RUN_LATHE("energy", "--json", "-o", path, "--", "true");
    energy.out = get_file(path, NULL);
    check_report("energy", energy);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_program_with_the_old_headers_runs),
                                       cmocka_unit_test(every_option_is_still_taken),
                                       cmocka_unit_test(every_json_key_is_still_written)};
    return RUN_ON_EVERY_DEVICE(tests);
}
