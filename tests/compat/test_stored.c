/* What release 1.0.0 stored still opens. */
#include "base/bytes.h"
#include "base/util.h"
#include "cache/store.h"
#include "core/device/device.h"
#include "core/program/binary.h"
#include "ops/matmul/plan.h"
#include "plan/tuning/winners.h"
#include "release.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { RESULTS = 3, ENTRIES_A_RESULT = 2 };

/* Makes a copy of the old cache the current one. */
static void use_old_cache(void) {
    const char *folder = temp_folder();
    glob_t found;
    assert_int_equal(glob(released_file("*/[0-9a-f]*.lathe"), 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size;
        const char *data = get_file(found.gl_pathv[i], &size);
        put_file(folder, found.gl_pathv[i] + strlen(released_file("")), data, size);
    }
    globfree(&found);
    setenv("LATHE_CACHE_DIR", folder, 1);
}

static lathe_cache_info cache_info(void) {
    lathe_cache_info info = {.struct_size = sizeof info};
    assert_ok(lathe_cache_get_info(&info));
    assert_string_equal(info.problem, "");
    return info;
}

/* Written again, it is the same bytes, so nothing was dropped. */
static void check_binary(const void *bytes, size_t size, lathe_format format) {
    program_image image = {0};
    text again = {0};
    assert_ok(binary_parse(bytes, size, &image));
    assert_int_equal(image.format, format);
    assert_non_null(image_find_kernel(&image, "scale", strlen("scale")));
    assert_ok(binary_write(&image, &again));
    assert_int_equal(again.size, size);
    assert_memory_equal(again.data, bytes, size);
    text_free(&again);
    image_free(&image);
}

static void exported_binaries_open_whole(void **state) {
    (void)state;
    size_t size;
    const char *bytes = get_file(released_file("scale-ptx.lathe"), &size);
    check_binary(bytes, size, LATHE_FORMAT_PTX);
    bytes = get_file(released_file("scale-cubin.lathe"), &size);
    check_binary(bytes, size, LATHE_FORMAT_CUBIN);
}

static void an_exported_binary_runs(void **state) {
    const fixture *f = *state;
    require_hopper(f);
    lathe_program *program;
    lathe_kernel *scale;
    lathe_buffer *x;
    float value = 3;
    assert_ok(lathe_program_build(
        f->device, LATHE_PROGRAM_DESC(.path = released_file("scale-cubin.lathe")), &program, NULL));
    assert_ok(lathe_program_kernel(program, "scale", &scale));
    assert_ok(lathe_buffer_create(f->stream,
                                  LATHE_BUFFER_DESC(.size = sizeof value, .data = &value), &x));
    assert_ok(LATHE_LAUNCH(f->stream, scale, LATHE_BLOCKS(1, 1), x, 2.0F));
    assert_ok(lathe_buffer_read(f->stream, x, 0, &value, sizeof value));
    assert_float_equal(value, 6, 0);
    lathe_buffer_release(x);
    lathe_program_release(program);
}

static void a_cache_entry_opens_whole(void **state) {
    (void)state;
    use_old_cache();
    assert_int_equal(cache_info().program_count, 1);
    const hash128 key = {{0xba, 0xf4, 0x17, 0xb0, 0xf7, 0x32, 0xd8, 0xdb, 0x63, 0x5e, 0xd8, 0x4e,
                          0x8a, 0x2b, 0x14, 0xc9}};
    text entry = {0}, log = {0};
    assert_true(store_load(STORE_PROGRAMS, key, &entry));
    byte_reader in = {(const unsigned char *)entry.data, entry.size, false};
    read_blob(&in, &log);
    check_binary(in.data, in.size, LATHE_FORMAT_PTX);
    text_free(&log);
    text_free(&entry);
}

static void a_report_is_compared(void **state) {
    (void)state;
    json_t *slower = released_report("bench");
    json_t *row = json_array_get(json_object_get(slower, "cases"), 0);
    const double us = json_number_value(json_object_get(row, "device_us"));
    assert_int_equal(json_object_set_new(row, "device_us", json_real(10 * us)), 0);
    const char *path = format_text("%s/slower.json", temp_folder());
    assert_int_equal(json_dump_file(slower, path, 0), 0);
    json_t *result =
        parse_report(RUN_LATHE("compare", released_file("reports/bench.json"), path, "--json").out);
    const json_t *change = json_array_get(json_object_get(result, "changes"), 0);
    assert_int_equal(json_integer_value(json_object_get(result, "slower")), 1);
    assert_float_equal(json_number_value(json_object_get(change, "old")), us, 1e-4);
    json_decref(result);
    json_decref(slower);
}

static const char *string_at(const json_t *object, const char *key) {
    return format_text("%s", json_string_value(json_object_get(object, key)));
}

static const plan_family *family_of(const char *name) {
    return family_find(matmul_families, LATHE_BACKEND_ANY, name);
}

static void a_plan_takes_the_old_winner(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_OPENCL || f->info.kind != LATHE_KIND_CPU)
        skip_because("the stored result is for an OpenCL CPU");
    use_old_cache();
    json_t *report = released_report("tune");
    const json_t *device = json_object_get(report, "device");
    lathe_device_info then = f->info;
    then.name = string_at(device, "name");
    then.platform = string_at(device, "platform");
    then.driver = string_at(device, "driver");
    then.compute_units = (uint32_t)json_integer_value(json_object_get(device, "compute_units"));
    const char *winner = string_at(json_array_get(json_object_get(report, "plans"), 0), "kernel");
    json_decref(report);

    const lathe_device_info *now = f->device->info;
    f->device->info = &then;
    lathe_matmul *plan;
    const lathe_status status = lathe_matmul_create(
        f->device, LATHE_MATMUL_DESC(.m = 4, .n = 64, .k = 96, .dtype = LATHE_F32), &plan);
    f->device->info = now;
    assert_ok(status);
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, 0, &info));
    assert_int_equal(info.tuned, family_of(winner)->revision == 1);
    if (info.tuned)
        assert_string_equal(info.kernel, winner);
    lathe_matmul_release(plan);
}

static const lathe_device_info hopper = {.name = "A described Hopper card",
                                         .platform = "CUDA",
                                         .driver = "12.8",
                                         .backend = LATHE_BACKEND_CUDA,
                                         .compute_units = 132,
                                         .compute_capability = 90,
                                         .max_shared_bytes = 227 << 10};

static const matmul_problem problem = {.n = 4096,
                                       .k = 2816,
                                       .lda = 2816,
                                       .ldb = 2824,
                                       .ldc = 4104,
                                       .ldr = 4112,
                                       .dtype = LATHE_BF16,
                                       .out_dtype = LATHE_F32,
                                       .activation = LATHE_ACTIVATION_SILU,
                                       .bias = true};

static plan_request request_among(const plan_family *const *families) {
    return (plan_request){.task = matmul_task(&hopper, &problem, (plan_band){1, 512}),
                          .families = families,
                          .own_kernels = true};
}

/* "" if there is none. */
static const char *winner_of(const plan_family *family, plan_band band) {
    const plan_request request = request_among((const plan_family *const[]){family, NULL});
    plan_choice choice;
    char name[CHOICE_NAME_SIZE] = "";
    if (winner_load(&request, band, &choice))
        choice_format(&choice, name);
    return format_text("%s", name);
}

static void a_result_holds_until_its_family_is_revised(void **state) {
    (void)state;
    static const struct {
        const char *kernel;
        plan_band band;
    } stored[] = {{"hopper-decode:32,3,6,1,24,8,2", {12, 12}},
                  {"hopper-wgmma:128,192,4,2,1,1,2", {257, 512}}};
    use_old_cache();
    for (size_t i = 0; i < COUNT_OF(stored); i++) {
        plan_family family = *family_of(stored[i].kernel);
        family.revision = 1;
        assert_string_equal(winner_of(&family, stored[i].band), stored[i].kernel);
        family.revision = 2;
        assert_string_equal(winner_of(&family, stored[i].band), "");
    }
}

static void the_cache_counts_stale_results(void **state) {
    (void)state;
    use_old_cache();
    static const char *const winners[RESULTS] = {"opencl-cpu", "hopper-decode", "hopper-wgmma"};
    uint64_t stale = 0;
    for (size_t i = 0; i < RESULTS; i++)
        stale += family_of(winners[i])->revision == 1 ? 0 : ENTRIES_A_RESULT;
    assert_int_equal(cache_info().tuning_count, RESULTS * ENTRIES_A_RESULT);
    assert_int_equal(cache_info().stale_tuning_count, stale);

    const plan_band band = {64, 64};
    const plan_request request = request_among(matmul_families);
    plan_family revised = *family_of("cuda-general");
    revised.revision++;
    plan_choice choice = {&revised, {{64, 64}}};
    winner_save(&request, band, &choice);
    const uint64_t now = stale + ENTRIES_A_RESULT;
    assert_int_equal(cache_info().stale_tuning_count, now);
    assert_string_equal(winner_of(family_of("cuda-general"), band), "");
    assert_contains(RUN_LATHE("cache", "info").out, format_text("stale     %d of", (int)now));
    json_t *report = parse_report(RUN_LATHE("cache", "info", "--json").out);
    assert_int_equal(json_integer_value(json_object_get(report, "stale_tuning_entries")), now);
    json_decref(report);

    choice.family = family_of("cuda-general");
    winner_save(&request, band, &choice);
    assert_int_equal(cache_info().stale_tuning_count, stale);
    assert_string_equal(winner_of(choice.family, band), "cuda-general:64,64");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(exported_binaries_open_whole),
                                       cmocka_unit_test(an_exported_binary_runs),
                                       cmocka_unit_test(a_cache_entry_opens_whole),
                                       cmocka_unit_test(a_report_is_compared),
                                       cmocka_unit_test(a_plan_takes_the_old_winner),
                                       cmocka_unit_test(a_result_holds_until_its_family_is_revised),
                                       cmocka_unit_test(the_cache_counts_stale_results)};
    return RUN_ON_EVERY_DEVICE(tests);
}
