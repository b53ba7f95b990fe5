/* Settings by name and by position, and the choice of those that a pin leaves free. */
#include "base/util.h"
#include "conformance/scale.h"
#include "ops/matmul/hopper/wgmma_cost.h"
#include "ops/matmul/plan.h"
#include "ops/operators.h"
#include "support/process.h"

#include <string.h>

static const setting items[] = {
    {"tile", 8, 64, "its side", .multiple = 8},
    {"warps", 1, 8, "in a block", .power_of_two = true},
    {"c", 0, 9, .help = ""},
    {"d", 0, 9, .help = ""},
    {"e", 0, 9, .help = ""},
    {"f", 0, 9, .help = ""},
    {"g", 0, 9, .help = ""},
    {"h", 0, 9, .help = ""},
    {"parts", 1, 9, "appended", .omitted = 1},
    {"staged", 0, 1, .help = "appended too"},
};
static const setting_table table = SETTING_TABLE(items);

static const char *reprinted(setting_table of, const char *list) {
    setting_pins pins;
    char printed[SETTINGS_TEXT_SIZE];
    assert_ok(settings_parse(of, list, &pins));
    assert_int_equal(pins.which, pins_for_all(of));
    settings_format(of, &pins.settings, printed);
    return format_text("%s", printed);
}

static void appended_settings_leave_old_lists_as_they_were(void **state) {
    (void)state;
    setting_pins pins;
    assert_ok(settings_parse(table, "16,2,3", &pins));
    assert_true(settings_equal(&pins.settings, &(plan_settings){{16, 2, 3, [8] = 1}}));
    static const char *const unchanged[] = {"16,2,3", "0", "8,1,0,0,0,0,0,7", "8,1,0,0,0,0,0,0,2",
                                            "8,1,0,0,0,0,0,0,1,1"};
    for (size_t i = 0; i < COUNT_OF(unchanged); i++)
        assert_string_equal(reprinted(table, unchanged[i]), unchanged[i]);
    assert_string_equal(reprinted(table, "8,1,0,0,0,0,0,0,1,0"), "8,1");
    assert_string_equal(reprinted((setting_table){items, 2}, "8,1,0,0,0,0,0,0"), "8,1");
    assert_string_equal(reprinted((setting_table){items, 2}, "warps=4, tile=8"), "8,4");
}

static void bad_settings_are_refused_with_the_rule(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"tiles=8",
         "no setting \"tiles\". Its settings are, in order:\n  tile (a multiple of 8 from "
         "8 to 64): its side\n  warps (a power of two from 1 to 8): in a block"},
        {"til=8", "no setting \"til\""},
        {"=8", "no setting \"\""},
        {"tile=12", "tile is 12, but must be a multiple of 8 from 8 to 64"},
        {"warps=3", "warps is 3, but must be a power of two from 1 to 8"},
        {"staged=2", "staged is 2, but must be 0 or 1"},
        {"parts=0", "parts is 0, but must be 1 to 9"},
        {"tile=", "tile is \"\""},
        {"tile=-8,warps=1", "tile is \"-8\""},
        {"tile=8.0", "tile is \"8.0\""},
        {"tile=4294967304", "tile is \"4294967304\""},
        {"tile=8,tile=8", "tile is given twice"},
        {"16,warps=2", "\"16\" is no NAME=NUMBER pair"},
        {"tile=8,", "\"\" is no NAME=NUMBER pair"},
        {"tile", "up to 10 whole numbers, or NAME=NUMBER pairs"},
        {"1,1,1,1,1,1,1,1,1,1,0", "staged (0 or 1): appended too"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(settings_parse(table, cases[i][0], &(setting_pins){0}), LATHE_ERROR_INVALID,
                     cases[i][1]);
}

static void a_caller_reads_settings_by_name(void **state) {
    (void)state;
    lathe_setting_info it = {.struct_size = sizeof it};
    assert_ok(lathe_setting_get_info("opencl-tiled:64,128,16,8,4", 1, &it));
    assert_string_equal(it.name, "tile_n");
    assert_true(it.has_value && it.value == 128 && it.min == 32 && it.max == 256);
    assert_true(it.power_of_two && it.multiple == 1);
    assert_ok(lathe_setting_get_info("hopper-wgmma:stages=4", 2, &it));
    assert_true(it.has_value && it.value == 4);
    assert_ok(lathe_setting_get_info("hopper-wgmma:stages=4", 0, &it));
    assert_true(!it.has_value && it.multiple == 8 && !it.power_of_two);
    assert_fails(lathe_setting_get_info("opencl-tiled", 5, &it), LATHE_ERROR_NOT_FOUND, "has 5");
    assert_fails(lathe_setting_get_info("opencl", 0, &it), LATHE_ERROR_INVALID, "opencl-tiled");
    assert_fails(lathe_setting_get_info("opencl-tiled:tile=4", 0, &it), LATHE_ERROR_INVALID,
                 "tile_k");
    assert_fails(lathe_setting_get_info(NULL, 0, &it), LATHE_ERROR_INVALID, "kernel is NULL");
}

static void check_table(const plan_family *family) {
    size_t namesakes = 0;
    for (const operator_spec *const *spec = operators; *spec; spec++)
        for (const plan_family *const *other = (*spec)->families; *other; other++)
            namesakes += strcmp((*other)->name, family->name) == 0;
    assert_int_equal(namesakes, 1);
    assert_true(family->revision >= 1 && family->settings.count >= 1 && strlen(family->name) < 48);
    for (size_t i = 0; i < family->settings.count; i++) {
        const setting *it = &family->settings.items[i];
        assert_true(it->min >= 0 && setting_allows(it, it->min) && setting_allows(it, it->max));
        assert_true(it->help && *it->help);
        setting_pins pins;
        assert_ok(settings_parse(family->settings, format_text("%s=%d", it->name, it->max), &pins));
        assert_int_equal(pins.which, 1U << i);
    }
}

static void every_table_is_sound(void **state) {
    (void)state;
    for (const operator_spec *const *spec = operators; *spec; spec++)
        for (const plan_family *const *family = (*spec)->families; *family; family++)
            check_table(*family);
}

static lathe_device_info device_for(const plan_family *family) {
    return (lathe_device_info){.selector = "a described device",
                               .backend = family->backend,
                               .kind =
                                   strstr(family->name, "cpu") ? LATHE_KIND_CPU : LATHE_KIND_GPU,
                               .compute_units = 132,
                               .compute_capability = 90,
                               .max_block_size = 1024,
                               .float_lanes = 8,
                               .max_shared_bytes = 227 << 10};
}

static matmul_problem packed(int64_t n, int64_t k) {
    return (matmul_problem){.n = n,
                            .k = k,
                            .lda = k,
                            .ldb = k,
                            .ldc = n,
                            .ldr = n,
                            .dtype = LATHE_BF16,
                            .out_dtype = LATHE_BF16};
}

static lathe_status choose(const char *name, int64_t m, plan_choice *choice) {
    const plan_family *family = family_find(matmul_families, LATHE_BACKEND_ANY, name);
    const lathe_device_info device = device_for(family);
    const matmul_problem problem = packed(4096, 4096);
    const plan_task task = matmul_task(&device, &problem, (plan_band){m, m});
    plan_pin pin;
    assert_ok(pin_parse(family, name, &pin));
    return choice_default(family, &task, &pin.settings, choice);
}

static const char *chosen(const char *name, int64_t m) {
    plan_choice choice;
    char printed[CHOICE_NAME_SIZE];
    assert_ok(choose(name, m, &choice));
    choice_format(&choice, printed);
    return format_text("%s", printed);
}

static void the_nearest_valid_settings_are_taken(void **state) {
    (void)state;
    assert_string_equal(chosen("opencl-tiled", 4096), "opencl-tiled:128,128,16,8,8");
    /* A proposal that agrees; the default with another value; and one that needs a further change.
     */
    assert_string_equal(chosen("opencl-tiled:tile_m=32", 4096), "opencl-tiled:32,64,16,4,4");
    assert_string_equal(chosen("opencl-tiled:tile_k=4", 4096), "opencl-tiled:128,128,4,8,8");
    assert_contains(chosen("opencl-cpu:tile_m=3", 16), ":8,3,3,15,");
    assert_fails(choose("opencl-tiled:tile_m=16,thread_m=8", 64, &(plan_choice){0}),
                 LATHE_ERROR_INVALID, "at least 4 threads down");
    assert_fails(choose("hopper-wgmma:tile_m=128,tile_n=256,stages=16", 512, &(plan_choice){0}),
                 LATHE_ERROR_INVALID, "shared memory");
}

/* Pins can lead hopper-wgmma's search to settings that it would otherwise pass over. */
static bool is_as_good(const plan_choice *it, const plan_choice *best, const plan_task *task) {
    if (strcmp(it->family->name, "hopper-wgmma") != 0)
        return choice_equal(it, best);
    const wgmma_work work = {task->device, task->problem, task->band.max_m, it->settings.values};
    wgmma_work best_work = work;
    best_work.settings = best->settings.values;
    return wgmma_cost(work) <= wgmma_cost(best_work);
}

/* Pins some of the settings of a valid choice, so valid ones that agree exist. */
static void check_pins(const plan_family *family, const plan_task *task, uint64_t *seed) {
    proposal_list all, bent;
    plan_task other = *task;
    other.band.max_m = other.band.min_m = 1 + ((task->band.max_m - 1) >> random_below(seed, 4));
    assert_ok(proposals_gather(family, &other, NULL, &all));
    const plan_choice valid = {family, all.items[random_below(seed, all.count)]};
    if (choice_check(&valid, task) != LATHE_OK)
        return;
    const setting_pins pins = {(uint32_t)random_next(seed) & pins_for_all(family->settings),
                               valid.settings};
    char name[CHOICE_NAME_SIZE];
    choice_format(&valid, name);
    if (proposals_gather(family, task, &pins, &bent) != LATHE_OK)
        fail_msg("settings 0x%x of %s: %s", pins.which, name, lathe_last_error());
    for (size_t i = 0; i < bent.count; i++) {
        assert_true(pins_apply(&pins, &bent.items[i]));
        assert_ok(choice_check(&(plan_choice){family, bent.items[i]}, task));
    }

    /* Pinning what the default has anyway loses nothing. */
    plan_choice best, same;
    assert_ok(choice_default(family, task, NULL, &best));
    assert_ok(choice_default(family, task, &(setting_pins){pins.which, best.settings}, &same));
    if (!is_as_good(&same, &best, task)) {
        choice_format(&best, name);
        fail_msg("pinning settings 0x%x of the default, %s, makes it worse", pins.which, name);
    }
}

static void any_part_of_a_valid_choice_is_completed(void **state) {
    (void)state;
    uint64_t seed = test_seed();
    size_t checked = 0;
    for (size_t turn = 0; turn < 300; turn++) {
        matmul_problem problem =
            packed(8 * random_magnitude(&seed, 12), 8 * random_magnitude(&seed, 11));
        problem.gated = turn % 4 == 0;
        const int64_t m = random_magnitude(&seed, 12);
        for (const plan_family *const *family = matmul_families; *family; family++) {
            const lathe_device_info device = device_for(*family);
            const plan_task task = matmul_task(&device, &problem, (plan_band){m, m});
            if (family_check(*family, &task) != LATHE_OK)
                continue;
            check_pins(*family, &task, &seed);
            checked++;
        }
    }
    assert_true(checked > 1500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appended_settings_leave_old_lists_as_they_were),
        cmocka_unit_test(bad_settings_are_refused_with_the_rule),
        cmocka_unit_test(a_caller_reads_settings_by_name),
        cmocka_unit_test(every_table_is_sound),
        cmocka_unit_test(the_nearest_valid_settings_are_taken),
        cmocka_unit_test(any_part_of_a_valid_choice_is_completed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
