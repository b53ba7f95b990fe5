/* The choice among families, and the tuner. Most tests give them a list of their own: the device's
 * real kernel under several names, some of them spoilt. */
#include "base/error.h"
#include "base/util.h"
#include "contenders.h"
#include "core/memory/pool.h"
#include "operands.h"
#include "ops/matmul/plan.h"
#include "plan/tuning/winners.h"
#include "support/process.h"

#include <stdlib.h>
#include <string.h>

#define PROBLEM(...) LATHE_MATMUL_DESC(.m = 4, .n = 200, .k = 328, .dtype = LATHE_F32, __VA_ARGS__)

static const plan_family *real;
static plan_family sound, reluctant, wrong, lazy, broken, vendor, hungry, eager;
static uint64_t vendor_release;

static void propose_one(const plan_task *task, proposal_list *list) {
    real->propose(task, list);
    list->count = 1;
}

static bool never(const plan_task *task) {
    (void)task;
    return false;
}

static lathe_status encode_wrongly(const plan_kernel *kernel, const void *call, encoding *out) {
    matmul_call changed = *(const matmul_call *)call;
    changed.alpha *= 1.01F;
    return real->encode(kernel, &changed, out);
}

static lathe_status encode_all_but_a_row(const plan_kernel *kernel, const void *call,
                                         encoding *out) {
    matmul_call changed = *(const matmul_call *)call;
    changed.m--;
    return real->encode(kernel, &changed, out);
}

static lathe_status encode_eagerly(const plan_kernel *kernel, const void *call, encoding *out) {
    out->loads_early = ((const matmul_call *)call)->weights_frozen;
    return real->encode(kernel, call, out);
}

static lathe_status fail_to_build(plan_kernel *kernel) {
    (void)kernel;
    return FAIL(LATHE_ERROR_BUILD_FAILED, "the compiler objected");
}

static lathe_status ask_for_workspace(plan_kernel *kernel) {
    kernel->workspace_bytes = 1024;
    return LATHE_OK;
}

static lathe_status locate_vendor(hash128 *identity) {
    hash_add_number(identity, vendor_release);
    return LATHE_OK;
}

static plan_family named(const char *name) {
    plan_family family = *real;
    family.name = name;
    family.preferred = NULL;
    family.propose = propose_one;
    return family;
}

static const fixture *start_afresh(void **state) {
    const fixture *f = *state;
    assert_ok(lathe_cache_clear(LATHE_CACHE_TUNING));
    matmul_problem problem;
    plan_request request;
    assert_ok(matmul_read_request(f->device, PROBLEM(.flags = LATHE_MATMUL_OWN_KERNELS),
                                  matmul_families, &problem, &request));
    real = request_next_family(&request, request.task.band, NULL);
    assert_non_null(real);
    sound = named("sound");
    reluctant = named("reluctant");
    reluctant.preferred = never;
    wrong = named("wrong");
    wrong.encode = encode_wrongly;
    lazy = named("lazy");
    lazy.encode = encode_all_but_a_row;
    broken = named("broken");
    broken.prepare = fail_to_build;
    hungry = named("hungry");
    hungry.prepare = ask_for_workspace;
    eager = named("eager");
    eager.encode = encode_eagerly;
    vendor = named("vendor");
    vendor.vendor = true;
    vendor.locate = locate_vendor;
    return f;
}

#define FAMILIES(...) ((const plan_family *const[]){__VA_ARGS__, NULL})

static lathe_status create_among(const fixture *f, const plan_family *const *families,
                                 const lathe_matmul_desc *desc, lathe_matmul **plan) {
    matmul_problem problem;
    plan_request request;
    TRY(matmul_read_request(f->device, desc, families, &problem, &request));
    operator_plan *made;
    TRY(plan_create(&request, &made));
    *plan = matmul_handle(made);
    return LATHE_OK;
}

/* The family's name, with a star if the tuner chose it. */
static const char *chosen(const fixture *f, const plan_family *const *families,
                          const lathe_matmul_desc *desc) {
    lathe_matmul *plan = NULL;
    assert_ok(create_among(f, families, desc, &plan));
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, 0, &info));
    const char *name =
        format_text("%.*s%s", (int)strcspn(info.kernel, ":"), info.kernel, info.tuned ? "*" : "");
    lathe_matmul_release(plan);
    return name;
}

static void the_default_is_the_first_that_wants_to_and_can(void **state) {
    const fixture *f = start_afresh(state);
    const lathe_matmul_desc *plain = PROBLEM(.flags = 0);
    assert_string_equal(chosen(f, FAMILIES(&reluctant, &vendor, &sound), plain), "vendor");
    assert_string_equal(chosen(f, FAMILIES(&reluctant, &broken, &sound), plain), "sound");
    assert_string_equal(chosen(f, FAMILIES(&reluctant, &broken), plain), "reluctant");
    assert_string_equal(
        chosen(f, FAMILIES(&vendor, &sound), PROBLEM(.flags = LATHE_MATMUL_OWN_KERNELS)), "sound");
    assert_string_equal(chosen(f, FAMILIES(&sound, &reluctant), PROBLEM(.kernel = "reluctant")),
                        "reluctant");
    lathe_matmul *plan;
    assert_fails(create_among(f, FAMILIES(&broken), plain, &plan), LATHE_ERROR_BUILD_FAILED,
                 "the compiler objected");
    assert_fails(create_among(f, FAMILIES(&broken, &sound), PROBLEM(.kernel = "broken"), &plan),
                 LATHE_ERROR_BUILD_FAILED, "the pinned kernel cannot run 4x200x328");
}

static void a_bad_workspace_is_refused(void **state) {
    const fixture *f = start_afresh(state);
    lathe_matmul *plan = NULL;
    assert_ok(create_among(f, FAMILIES(&hungry), PROBLEM(.flags = 0), &plan));
    lathe_buffer *in, *out;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = 1 << 20, .flags = LATHE_BUFFER_ZEROED), &in));
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = 8192), &out));
#define RUN_WITH(buffer, offset)                                                                   \
    lathe_matmul_run(plan, f->stream,                                                              \
                     LATHE_MATMUL_ARGS(.a = in, .b = in, .c = out, .workspace = (buffer),          \
                                       .workspace_offset = (offset)),                              \
                     1, 0)
    assert_ok(RUN_WITH(out, 8192 - 1024));
    assert_fails(RUN_WITH(out, 8192 - 768), LATHE_ERROR_INVALID, "the workspace");
    assert_fails(RUN_WITH(out, 4096 + 128), LATHE_ERROR_INVALID, "multiple of 256");
    assert_fails(RUN_WITH(out, 0), LATHE_ERROR_INVALID, "overlap the workspace");
    assert_fails(RUN_WITH(in, 0), LATHE_ERROR_INVALID, "overlap operand A");
    lathe_buffer_release(in);
    lathe_buffer_release(out);
    lathe_matmul_release(plan);
}

static void a_node_keeps_its_way_of_loading(void **state) {
    const fixture *f = start_afresh(state);
    lathe_matmul *plan = NULL;
    assert_ok(create_among(f, FAMILIES(&eager), PROBLEM(.flags = 0), &plan));
    lathe_buffer *loose, *frozen, *out, **buffers[] = {&loose, &frozen, &out};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        assert_ok(lathe_buffer_create(
            f->stream, LATHE_BUFFER_DESC(.size = 1 << 20, .flags = LATHE_BUFFER_ZEROED),
            buffers[i]));
    assert_ok(lathe_buffer_freeze(frozen));
    const lathe_matmul_args *on_loose = LATHE_MATMUL_ARGS(.a = loose, .b = loose, .c = out);
    const lathe_matmul_args *on_frozen = LATHE_MATMUL_ARGS(.a = loose, .b = frozen, .c = out);
    lathe_graph *graph;
    lathe_node in_order, early;
    lathe_executable *step;
    assert_ok(lathe_graph_create(f->device, &graph));
    assert_ok(lathe_graph_add_matmul(graph, NULL, plan, on_loose, 1, 0, &in_order));
    assert_ok(lathe_graph_add_matmul(graph, LATHE_AFTER(in_order), plan, on_frozen, 1, 0, &early));
    assert_ok(lathe_graph_instantiate(graph, &step, NULL));

    assert_fails(lathe_executable_update_matmul(step, early, plan, on_loose, 1, 0),
                 LATHE_ERROR_INVALID, "loads its weights early");
    assert_ok(lathe_executable_update_matmul(step, in_order, plan, on_frozen, 1, 0));
    assert_ok(lathe_buffer_freeze(loose));
    assert_ok(lathe_executable_update_matmul(step, early, plan, on_loose, 1, 0));
    assert_ok(lathe_buffer_thaw(frozen));
    assert_ok(lathe_executable_launch(step, f->stream));
    assert_ok(lathe_buffer_thaw(loose));
    assert_fails(lathe_executable_launch(step, f->stream), LATHE_ERROR_INVALID, "node 1");

    lathe_executable_release(step);
    lathe_graph_release(graph);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        lathe_buffer_release(*buffers[i]);
    lathe_matmul_release(plan);
}

typedef struct record {
    lathe_matmul_trial trials[256];
    size_t count;
} record;

static void note(const lathe_matmul_trial *trial, void *user) {
    record *all = user;
    assert_true(all->count < COUNT_OF(all->trials));
    lathe_matmul_trial *kept = &all->trials[all->count++];
    *kept = *trial;
    kept->kernel = format_text("%s", trial->kernel);
    kept->reason = format_text("%s", trial->reason);
}

static void only_right_candidates_win(void **state) {
    const fixture *f = start_afresh(state);
    const plan_family *const *families = FAMILIES(&wrong, &lazy, &broken, &sound);
    record all = {0};
    assert_string_equal(chosen(f, families, PROBLEM(.on_trial = note, .user = &all)), "wrong");
    assert_int_equal(all.count, 0);
    assert_string_equal(
        chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_TUNE, .on_trial = note, .user = &all)),
        "sound*");
    static const lathe_trial_outcome outcomes[] = {LATHE_TRIAL_WRONG, LATHE_TRIAL_WRONG,
                                                   LATHE_TRIAL_FAILED, LATHE_TRIAL_TIMED};
    static const char *const reasons[] = {"but should be", "C[3][0] is NaN or unwritten",
                                          "the compiler objected", ""};
    assert_int_equal(all.count, COUNT_OF(outcomes));
    for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
        assert_contains(all.trials[i].kernel, families[i]->name);
        assert_int_equal(all.trials[i].outcome, outcomes[i]);
        assert_contains(all.trials[i].reason, reasons[i]);
        assert_int_equal(all.trials[i].device_us > 0, outcomes[i] == LATHE_TRIAL_TIMED);
        assert_int_equal(all.trials[i].index, i);
        assert_int_equal(all.trials[i].count, all.count);
        assert_int_equal(all.trials[i].m, 4);
    }

    assert_string_equal(chosen(f, families, PROBLEM(.flags = 0)), "sound*");
    assert_string_equal(chosen(f, families, PROBLEM(.min_m = 3)), "sound*");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_UNTUNED)), "wrong");
    assert_string_equal(chosen(f, families, PROBLEM(.kernel = "lazy")), "lazy");
    assert_string_equal(chosen(f, families, PROBLEM(.ldr = 208)), "wrong");
    assert_string_equal(chosen(f, FAMILIES(&lazy), PROBLEM(.flags = 0)), "lazy");
    sound.prepare = fail_to_build;
    assert_string_equal(chosen(f, families, PROBLEM(.flags = 0)), "wrong");

    lathe_matmul *plan;
    assert_fails(create_among(f, families, PROBLEM(.flags = LATHE_MATMUL_TUNE), &plan),
                 LATHE_ERROR_UNSUPPORTED, "none of the 4 candidates");
}

static void a_winner_holds_only_for_the_field_that_it_beat(void **state) {
    const fixture *f = start_afresh(state);
    const plan_family *const *families = FAMILIES(&wrong, &vendor);
    assert_string_equal(
        chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_TUNE, .kernel = "vendor")), "vendor*");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = 0)), "wrong");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_TUNE)), "vendor*");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = 0)), "vendor*");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_OWN_KERNELS)), "wrong");
    vendor_release++;
    assert_string_equal(chosen(f, families, PROBLEM(.flags = 0)), "wrong");

    families = FAMILIES(&vendor, &sound);
    assert_string_equal(
        chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_TUNE | LATHE_MATMUL_OWN_KERNELS)),
        "sound*");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = LATHE_MATMUL_OWN_KERNELS)), "sound*");
    assert_string_equal(chosen(f, families, PROBLEM(.flags = 0)), "vendor");
}

static const char *chosen_for(const fixture *f, int64_t min_m, int64_t m) {
    lathe_matmul_desc desc = *PROBLEM(.min_m = min_m);
    desc.m = m;
    return chosen(f, FAMILIES(&wrong, &sound, &vendor), &desc);
}

static void make_winner(const fixture *f, const plan_family *winner, int64_t min_m, int64_t m) {
    lathe_matmul_desc desc = *PROBLEM(.min_m = min_m, .flags = LATHE_MATMUL_TUNE);
    desc.m = m;
    /* The vendor's library is in every list, or the entry would be stale in the next. */
    plan_family absent = vendor;
    absent.prepare = fail_to_build;
    chosen(f, winner == &vendor ? FAMILIES(&vendor) : FAMILIES(winner, &absent), &desc);
}

static void a_winner_serves_the_bands_that_share_its_m(void **state) {
    const fixture *f = start_afresh(state);
    make_winner(f, &sound, 6, 6);
    assert_string_equal(chosen_for(f, 6, 6), "sound*");
    assert_string_equal(chosen_for(f, 5, 8), "sound*");
    assert_string_equal(chosen_for(f, 6, 7), "sound*");
    assert_string_equal(chosen_for(f, 7, 8), "wrong");
    assert_string_equal(chosen_for(f, 5, 5), "wrong");

    make_winner(f, &vendor, 5, 8);
    assert_string_equal(chosen_for(f, 5, 5), "vendor*");
    assert_string_equal(chosen_for(f, 6, 6), "sound*");
    assert_string_equal(chosen_for(f, 4, 4), "wrong");

    make_winner(f, &sound, 8, 8);
    assert_string_equal(chosen_for(f, 8, 8), "sound*");
    assert_string_equal(chosen_for(f, 7, 7), "vendor*");
}

static void a_vendors_settings_hold_for_one_m(void **state) {
    const fixture *f = start_afresh(state);
    const plan_family *const *families = FAMILIES(&vendor);
    matmul_problem problem;
    plan_request request;
    assert_ok(matmul_read_request(f->device, PROBLEM(.flags = 0), families, &problem, &request));
    const plan_task three = request_task(&request, (plan_band){3, 3});
    plan_choice first, found;
    assert_ok(choice_default(&vendor, &three, NULL, &first));
    plan_choice other = first;
    const setting *varied = vendor.settings.items;
    other.settings.values[0] = first.settings.values[0] == varied->max ? varied->min : varied->max;
    vendor.sources = NULL;
    winner_save(&request, (plan_band){3, 4}, &other);
    assert_true(winner_load(&request, (plan_band){4, 4}, &found));
    assert_true(choice_equal(&found, &other));
    assert_true(winner_load(&request, three.band, &found));
    assert_true(choice_equal(&found, &first) && !choice_equal(&found, &other));
}

static void tuning_gives_its_memory_back(void **state) {
    const fixture *f = start_afresh(state);
    assert_ok(lathe_device_synchronize(f->device));
    const uint64_t before = pools_reserved_bytes(f->device);
    chosen(f, FAMILIES(&sound), PROBLEM(.flags = LATHE_MATMUL_TUNE));
    assert_in_range(pools_reserved_bytes(f->device), 0, before + (1 << 20));
}

static void a_pinned_kernel_is_tuned_on_any_device(void **state) {
    const fixture *f = start_afresh(state);
    sound.for_gpus = true;
    assert_string_equal(
        chosen(f, FAMILIES(&sound), PROBLEM(.flags = LATHE_MATMUL_TUNE, .kernel = "sound")),
        "sound*");
}

static void the_real_families_are_tuned(void **state) {
    const fixture *f = *state;
    record all = {0};
    const bool large = scale_of(f) == SCALE_LARGE;
    lathe_matmul_desc desc =
        *LATHE_MATMUL_DESC(.m = 16, .n = large ? 2816 : 200, .k = large ? 2112 : 328,
                           .dtype = LATHE_BF16, .flags = LATHE_MATMUL_TUNE,
                           .kernel = f->info.kind == LATHE_KIND_CPU ? "opencl-cpu" : NULL,
                           .on_trial = note, .user = &all);
    lathe_matmul *plan;
    assert_ok(lathe_matmul_create(f->device, &desc, &plan));
    lathe_matmul_info info = {.struct_size = sizeof info};
    assert_ok(lathe_matmul_get_info(plan, 0, &info));
    double fastest = 1e30, winner = 1e30;
    for (const lathe_matmul_trial *it = all.trials; it < all.trials + all.count; it++) {
        print_message("%-40s %8.2f us  %s\n", it->kernel, it->device_us, it->reason);
        if (it->outcome == LATHE_TRIAL_FAILED && it->vendor)
            continue;
        assert_int_equal(it->outcome, LATHE_TRIAL_TIMED);
        fastest = MIN(fastest, it->device_us);
        winner = strcmp(it->kernel, info.kernel) == 0 ? it->device_us : winner;
    }
    assert_true(info.tuned && winner < 1e30 && winner <= fastest * 1.011);
    operands ops;
    operands_create(f, &desc, test_seed(), &ops);
    assert_true(operands_run(&ops, plan, desc.m, &(variant){.name = "tuned"}));
    operands_release(&ops);
    lathe_matmul_release(plan);
}

static void the_tuner_knows_every_epilogue(void **state) {
    const fixture *f = *state;
    for (int activation = LATHE_ACTIVATION_RELU; activation <= LATHE_ACTIVATION_SILU;
         activation++) {
        lathe_matmul *plan;
        assert_ok(lathe_matmul_create(
            f->device,
            PROBLEM(.b_layout = (lathe_layout)(activation / 3),
                    .activation = (lathe_activation)activation,
                    .flags = activation % 2 ? LATHE_MATMUL_BIAS : LATHE_MATMUL_GATED),
            &plan));
        testbed *bed;
        assert_ok(testbed_create(f->device, &matmul_plan(plan)->task, NULL, &bed));
        bool right;
        assert_ok(matmul_testbed.verify(bed, matmul_plan(plan), &right));
        if (!right)
            fail_msg("activation %d: %s", activation, lathe_last_error());
        testbed_destroy(bed);
        lathe_matmul_release(plan);
    }
}

int main(void) {
    /* Winners must not reach the other tests. */
    setenv("LATHE_CACHE_DIR", temp_folder(), 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_the_first_that_wants_to_and_can),
        cmocka_unit_test(a_bad_workspace_is_refused),
        cmocka_unit_test(a_node_keeps_its_way_of_loading),
        cmocka_unit_test(only_right_candidates_win),
        cmocka_unit_test(a_winner_holds_only_for_the_field_that_it_beat),
        cmocka_unit_test(a_winner_serves_the_bands_that_share_its_m),
        cmocka_unit_test(a_vendors_settings_hold_for_one_m),
        cmocka_unit_test(tuning_gives_its_memory_back),
        cmocka_unit_test(a_pinned_kernel_is_tuned_on_any_device),
        cmocka_unit_test(the_real_families_are_tuned),
        cmocka_unit_test(the_tuner_knows_every_epilogue),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
