/* `lathe bench` and `lathe tune` as a user runs them. */
#include "support/harness.h"
#include "support/process.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

#define BENCH(f, ...)                                                                              \
    RUN_LATHE("bench", "--device", (f)->info.selector, "--seconds", "0.01", __VA_ARGS__)
#define SMALL "--shape", "3x40x24", "--dtype", "f32"

static json_t *report_of(process_result result, int status) {
    assert_exit(result, status);
    json_t *report = json_loads(result.out, JSON_REJECT_DUPLICATES, NULL);
    assert_int_equal(json_integer_value(json_object_get(report, "schema")), 1);
    return report;
}

static json_t *item(const json_t *object, const char *list, size_t index) {
    json_t *found = json_array_get(json_object_get(object, list), index);
    assert_non_null(found);
    return found;
}

static double number(const json_t *object, const char *key) {
    if (!json_is_number(json_object_get(object, key)))
        fail_msg("\"%s\" is no number", key);
    return json_number_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key) {
    const char *value = json_string_value(json_object_get(object, key));
    if (!value)
        fail_msg("\"%s\" is no string", key);
    return value ? value : "";
}

/* The settings whose names have that prefix are, in order, the numbers in the first kernel. */
static void check_settings(const json_t *object, const char *prefix, const char *kernels) {
    const char *named = "", *name, *numbers = strchr(kernels, ':');
    const json_t *value;
    json_object_foreach(json_object_get(object, "settings"), name, value) {
        if (strncmp(name, prefix, strlen(prefix)) == 0)
            named =
                format_text("%s%c%d", named, *named ? ',' : ':', (int)json_integer_value(value));
    }
    assert_contains(named, format_text("%.*s", (int)strcspn(numbers, " "), numbers));
}

static void json_has_every_figure_and_the_conditions(void **state) {
    const fixture *f = *state;
    json_t *report = report_of(
        BENCH(f, SMALL, "--hot", "--mutable-weights", "--after-kernel", "--energy", "--json"), 0);
    assert_string_equal(text(json_object_get(report, "device"), "name"), f->info.name);
    const json_t *settings = json_object_get(report, "settings");
    assert_true(json_is_true(json_object_get(settings, "after_kernel")));
    assert_true(json_is_true(json_object_get(settings, "mutable_weights")));
    const json_t *row = item(report, "cases", 0);
    assert_string_equal(text(row, "name"), "3x40x24");
    assert_string_equal(text(row, "dtype"), "f32");
    assert_true(number(row, "m") == 3 && number(row, "n") == 40 && number(row, "k") == 24);
    assert_true(number(row, "plan_ms") > 0 && number(row, "enqueue_us") > 0);
    assert_true(number(row, "calls") >= 3 && number(row, "device_us_spread") >= 0);
    assert_true(number(row, "workspace_bytes") >= 0);
    assert_true(number(row, "error") > 0 && number(row, "error") < 1e-5);
    const double us = number(row, "device_us");
    assert_true(fabs(number(row, "tflops") * us * 1e6 - 2 * 3 * 40 * 24) < 1);
    assert_true(fabs(number(row, "gbps") * us * 1e3 - 4 * (3 * 24 + 40 * 24 + 3 * 40)) < 1);
    assert_true(json_is_false(json_object_get(row, "cold")));
    assert_true(json_is_null(json_object_get(row, "peer")));
    assert_non_null(json_object_get(row, "joules"));
    json_decref(report);
}

/* Skewed routing leaves most of the 32 experts unread, and the bytes say so. */
static void an_expert_block_and_a_batch_are_timed_and_checked(void **state) {
    const fixture *f = *state;
    json_t *report = report_of(
        BENCH(f, "--experts", "32x2x64x32", "--batch", "12", "--skew", "--hot", "--json"), 0);
    const json_t *row = item(report, "cases", 0);
    assert_string_equal(text(row, "name"), "experts-32x2x64x32@12");
    assert_true(number(row, "m") == 12 && number(row, "top_k") == 2 && number(row, "inner") == 32);
    assert_true(number(row, "error") > 0 && number(row, "error") < 0.03);
    const double experts_read =
        number(row, "gbps") * number(row, "device_us") * 1e3 / (6 * 64 * 32);
    assert_true(experts_read > 6 && experts_read < 9);
    json_decref(report);

    report =
        report_of(BENCH(f, SMALL, "--products", "5", "--b-layout", "kn", "--hot", "--json"), 0);
    row = item(report, "cases", 0);
    assert_string_equal(text(row, "b_layout"), "kn");
    assert_true(fabs(number(row, "tflops") * number(row, "device_us") * 1e6 - 5 * 2 * 3 * 40 * 24) <
                5);
    assert_true(number(row, "error") > 0 && number(row, "error") < 1e-5);
    json_decref(report);
}

static void compare_notices_other_settings(void **state) {
    const fixture *f = *state;
    const process_result plain = BENCH(f, SMALL, "--hot", "--json");
    const process_result other =
        BENCH(f, SMALL, "--hot", "--json", "--mutable-weights", "--svg", "-");
    assert_contains(other.out, "</svg>");
    assert_null(strstr(other.out, "schema"));
    const process_result compared =
        RUN_LATHE_WITH(&(process_options){.input = strchr(other.err, '{')}, "compare",
                       put_text(temp_folder(), "plain.json", plain.out), "-");
    assert_contains(compared.out, "1 compared");
    assert_contains(compared.err, "differ in --mutable-weights: false, then true");
}

static void a_refused_kernel_leaves_the_others_their_rows(void **state) {
    const process_result result =
        BENCH((const fixture *)*state, SMALL, "--hot", "--json", "--kernel", "default", "--kernel",
              "none-such", "--kernel", "default");
    json_t *report = report_of(result, 1);
    assert_contains(result.err, "3x40x24: kernel none-such");
    assert_int_equal(json_array_size(json_object_get(report, "cases")), 2);
    assert_true(number(item(report, "cases", 0), "plan_ms") ==
                number(item(report, "cases", 1), "plan_ms"));
    json_decref(report);
}

static void an_absurd_shape_is_refused_at_once(void **state) {
    const process_result result =
        BENCH((const fixture *)*state, "--shape", "1x2147483647x2147483647");
    assert_exit(result, 1);
    assert_contains(result.err, "this device's largest");
}

static void names_stay_text_in_the_table_and_the_picture(void **state) {
    const char *folder = temp_folder(), *picture = format_text("%s/out.svg", folder);
    const char *shapes = put_text(folder, "shapes.csv",
                                  format_text("name,m,n,k,dtype\n%0120d<b>&%%s,3,40,24,f32\n", 0));
    const process_result result =
        BENCH((const fixture *)*state, "--shapes", shapes, "--hot", "--svg", picture);
    assert_exit(result, 0);
    assert_contains(result.out, "<b>&%s");
    for (const char *line = result.out; *line; line += strcspn(line, "\n") + 1)
        assert_in_range(strcspn(line, "\n"), 0, 100);
    assert_contains(get_file(picture, NULL), "&#60;b&#62;&#38;%s");
    assert_contains(get_file(picture, NULL), "memory limit");
}

static void the_peer_runs_an_mlp_chain_and_is_checked(void **state) {
    const fixture *f = *state;
    const bool cuda = f->info.backend == LATHE_BACKEND_CUDA;
    const process_result result =
        BENCH(f, "--mlp", "3x64x48", "--dtype", cuda ? "bf16" : "f32", "--hot", "--peer", "--json");
    if (strstr(result.err, "--peer needs"))
        skip_because("%s", result.err);
    json_t *report = report_of(result, 0);
    const json_t *row = item(report, "cases", 0), *peer = json_object_get(row, "peer");
    assert_string_equal(text(peer, "name"), cuda ? "cuBLASLt" : "CLBlast");
    assert_contains(text(row, "kernel"), " + ");
    check_settings(row, "1.", text(row, "kernel"));
    check_settings(row, "2.", strstr(text(row, "kernel"), " + "));
    assert_true(number(row, "chain") == 16);
    assert_true(number(peer, "error") > 0 && number(peer, "enqueue_us") > 0);
    const double ratio = number(peer, "device_us") / number(row, "device_us");
    assert_true(fabs(number(report, "geomean_speedup") / ratio - 1) < 1e-4);
    json_decref(report);
}

static const json_t *peer_named(const json_t *object, const char *name) {
    size_t index;
    const json_t *peer;
    json_array_foreach(json_object_get(object, "peers"), index, peer) {
        if (strcmp(text(peer, "name"), name) == 0)
            return peer;
    }
    fail_msg("there is no peer %s", name);
    return NULL;
}

static void assert_close(double got, double wanted) {
    if (!(fabs(got / wanted - 1) < 1e-4))
        fail_msg("got %g, and wanted %g", got, wanted);
}

static void assert_summed_up(const json_t *report, const json_t *summary, const char *peer) {
    double ours = 0, theirs = 0, product = 1;
    for (size_t i = 0; i < 2; i++) {
        const json_t *row = item(report, "cases", i);
        ours += number(row, "device_us");
        theirs += number(peer_named(row, peer), "device_us");
        product *= number(peer_named(row, peer), "speedup");
    }
    assert_close(number(summary, "summed_speedup"), theirs / ours);
    assert_close(number(summary, "geomean_speedup"), sqrt(product));
}

#define TWO_CASES SMALL, "--shape", "1x400x240", "--hot", "--peer"

static void every_form_ends_with_the_summed_time(void **state) {
    const fixture *f = *state;
    const char *picture = format_text("%s/out.svg", temp_folder());
    const process_result result = BENCH(f, TWO_CASES, "--svg", picture);
    if (strstr(result.err, "--peer needs"))
        skip_because("%s", result.err);
    assert_exit(result, 0);
    assert_contains(result.out, "over 2 cases\nsummed time: ");
    assert_contains(get_file(picture, NULL), "in summed time");

    json_t *report = report_of(BENCH(f, TWO_CASES, "--json"), 0);
    assert_summed_up(report, report,
                     text(json_object_get(item(report, "cases", 0), "peer"), "name"));
    json_decref(report);
}

static void openblas_runs_beside_clblast_on_a_cpu(void **state) {
    const fixture *f = *state;
    if (f->info.kind != LATHE_KIND_CPU)
        skip_because("OpenBLAS is a peer on CPUs");
    const process_result result = BENCH(f, TWO_CASES, "--json");
    if (strstr(result.err, "--peer needs") || strstr(result.err, "without OpenBLAS"))
        skip_because("%s", result.err);
    json_t *report = report_of(result, 0);
    const json_t *row = item(report, "cases", 1), *openblas = peer_named(row, "OpenBLAS");
    assert_true(json_equal(json_object_get(row, "peer"), peer_named(row, "CLBlast")));
    assert_close(number(row, "speedup"), number(peer_named(row, "CLBlast"), "speedup"));
    assert_true(number(openblas, "error") > 0 && number(openblas, "error") < 1e-5);
    assert_true(number(openblas, "candidates") == 2);
    assert_summed_up(report, peer_named(report, "OpenBLAS"), "OpenBLAS");
    json_decref(report);
}

static void tune_lists_its_candidates_and_bench_takes_the_winner(void **state) {
    const fixture *f = *state;
    json_t *tuned = report_of(RUN_LATHE("tune", "--device", f->info.selector, "--shape",
                                        "200x256x256", "--own-kernels", "--json"),
                              0);
    const json_t *plan = item(tuned, "plans", 0);
    assert_string_equal(text(item(plan, "candidates", 0), "outcome"), "timed");
    assert_true(number(item(plan, "candidates", 0), "device_us") > 0);

    json_t *report = report_of(BENCH(f, "--shape", "200x256x256", "--own-kernels", "--json"), 0);
    const json_t *row = item(report, "cases", 0);
    assert_string_equal(text(row, "kernel"), text(plan, "kernel"));
    check_settings(row, "", text(row, "kernel"));
    check_settings(plan, "", text(plan, "kernel"));
    check_settings(item(plan, "candidates", 0), "", text(item(plan, "candidates", 0), "kernel"));
    assert_true(json_is_true(json_object_get(row, "tuned")));
    assert_true(json_is_true(json_object_get(row, "cold")));
    json_decref(report);
    json_decref(tuned);
}

static void tune_fails_if_it_cannot_store(void **state) {
    const fixture *f = *state;
    const char *const environment[] = {
        format_text("LATHE_CACHE_DIR=%s/cache", put_text(temp_folder(), "file", "")), NULL};
    const process_result result =
        RUN_LATHE_WITH(&(process_options){.environment = environment}, "tune", "--device",
                       f->info.selector, "--shape", "1x8x8", "--dtype", "f32", "--own-kernels");
    assert_exit(result, 1);
    assert_contains(result.out, "winner");
    assert_contains(result.err, "no winner was stored");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_has_every_figure_and_the_conditions),
        cmocka_unit_test(an_expert_block_and_a_batch_are_timed_and_checked),
        cmocka_unit_test(compare_notices_other_settings),
        cmocka_unit_test(a_refused_kernel_leaves_the_others_their_rows),
        cmocka_unit_test(an_absurd_shape_is_refused_at_once),
        cmocka_unit_test(names_stay_text_in_the_table_and_the_picture),
        cmocka_unit_test(the_peer_runs_an_mlp_chain_and_is_checked),
        cmocka_unit_test(every_form_ends_with_the_summed_time),
        cmocka_unit_test(openblas_runs_beside_clblast_on_a_cpu),
        cmocka_unit_test(tune_lists_its_candidates_and_bench_takes_the_winner),
        cmocka_unit_test(tune_fails_if_it_cannot_store),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
