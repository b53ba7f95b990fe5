/* A second operator, which copies rows of floats by way of its workspace. It shows that src/plan
 * and the conformance harness need nothing of the matmul's, and that the harness finds faults. */
#include "base/util.h"
#include "conformance/trial.h"
#include "core/graph/graph.h"
#include "core/stream/stream.h"
#include "plan/run.h"
#include "plan/tuning/testbed.h"
#include "plan/tuning/winners.h"
#include "support/process.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 4, WIDTH = 50, BYTES = ROWS * WIDTH * sizeof(float), FAMILIES = 20 };

typedef struct relay_problem {
    int64_t width;
    int32_t later; /* stands for a field that is added after the families were written */
} relay_problem;

typedef struct relay_args {
    lathe_buffer *in, *out, *workspace;
    size_t in_offset, out_offset, workspace_offset;
} relay_args;

typedef struct relay_call {
    op_memory in, out, workspace;
    int64_t m;
} relay_call;

static const problem_field fields[] = {
    {"width", "WIDTH", FIELD_AT(relay_problem, width), .universal = true},
    {"later", "LATER", FIELD_AT(relay_problem, later)}};

static const operand_spec operands[] = {
    {"the input", OPERAND_READ, OPERAND_AT(relay_args, relay_call, in)},
    {"the output", OPERAND_WRITTEN, OPERAND_AT(relay_args, relay_call, out)}};

static void describe(const void *problem, int64_t m, char *out, size_t size) {
    snprintf(out, size, "%lld rows of %lld", (long long)m,
             (long long)((const relay_problem *)problem)->width);
}

static lathe_status relay(operator_plan *plan, placed in, const submission *what) {
    const relay_args args = {in.buffer, what->output.buffer, what->workspace.buffer,
                             in.offset, what->output.offset, what->workspace.offset};
    const operand_shape shape = {ROWS, WIDTH, WIDTH, sizeof(float)};
    relay_call call = {0};
    plan_run run;
    TRY(run_begin(&run, plan, &call.m, true, "relay"));
    TRY(run_place(&run, &args, (operand_shape[]){shape, shape}, &call));
    TRY(run_finish(&run, &call));
    return !what->node   ? stream_submit(what->stream, &run.command)
           : what->graph ? graph_add(what->graph, NULL, &run.command, what->node)
                         : executable_update(what->executable, *what->node, &run.command);
}

enum { SOUND, SHORT, LONG, SPILLS, STALE };

static const setting named_settings[] = {{"fault", SOUND, STALE, .help = "how it goes wrong"},
                                         {"spare", 0, 1, .help = "nothing"}};

static void propose(const plan_task *task, proposal_list *list) {
    (void)task;
    proposals_add(list, (plan_settings){{SHORT}});
    proposals_add(list, (plan_settings){{SOUND}});
}

static lathe_status prepare(plan_kernel *kernel) {
    kernel->workspace_bytes = BYTES;
    return LATHE_OK;
}

static void encode_copy(encoding *out, op_memory to, op_memory from, size_t size) {
    *encode_op(out) = (op){.kind = OP_COPY, .copy = {.to = to, .from = from, .size = size}};
}

static lathe_status encode(const plan_kernel *kernel, const void *context, encoding *out) {
    const relay_call *call = context;
    const int32_t fault = kernel->settings.values[0];
    encode_copy(out, call->workspace, call->in,
                fault == SPILLS  ? BYTES + 4
                : fault == STALE ? BYTES - 4
                                 : BYTES);
    encode_copy(out, call->out, call->workspace, fault == SHORT ? BYTES - 4 : BYTES);
    if (fault == LONG)
        encode_zeroing(out, (op_memory){call->out.handle, call->out.offset + BYTES}, 4);
    return LATHE_OK;
}

typedef struct relay_bed {
    testbed base;
    lathe_buffer *in, *out;
} relay_bed;

static lathe_status make_bed(testbed *base) {
    relay_bed *bed = (relay_bed *)base;
    TRY(testbed_allocate(base, BYTES, &bed->in));
    TRY(testbed_allocate(base, BYTES, &bed->out));
    return testbed_repeat(base, bed->in, &(float){7}, sizeof(float));
}

static lathe_status run_bed(const testbed *base, operator_plan *plan, lathe_stream *stream,
                            uint64_t copy) {
    (void)copy;
    const relay_bed *bed = (const relay_bed *)base;
    return relay(plan, (placed){bed->in, 0},
                 &(submission){.stream = stream, .output = {bed->out, 0}});
}

static lathe_status verify_bed(testbed *base, operator_plan *plan, bool *right) {
    lathe_buffer *out = ((relay_bed *)base)->out;
    float last;
    TRY(testbed_poison(base, out));
    TRY(run_bed(base, plan, base->stream, 0));
    TRY(lathe_buffer_read(base->stream, out, BYTES - sizeof last, &last, sizeof last));
    *right = last == 7;
    return LATHE_OK;
}

static const operator_spec relay_spec = {
    .name = "relay",
    .fields = fields,
    .field_count = COUNT_OF(fields),
    .problem_size = sizeof(relay_problem),
    .describe = describe,
    .operands = operands,
    .operand_count = COUNT_OF(operands),
    .call_size = sizeof(relay_call),
    .m_at = offsetof(relay_call, m),
    .workspace = {"the workspace", OPERAND_WRITTEN, OPERAND_AT(relay_args, relay_call, workspace)},
    .testbed = &(const testbed_spec){
        .size = sizeof(relay_bed), .make = make_bed, .run = run_bed, .verify = verify_bed}};

static const relay_problem plain = {.width = WIDTH};

/* Of the families relay-0 to relay-19, only the last knows the later field, and only its value 2.
 */
static plan_request request_for(const fixture *f, const relay_problem *problem, const char *pin) {
    static plan_family families[FAMILIES];
    static const plan_family *list[FAMILIES + 1];
    for (size_t i = 0; i < FAMILIES; i++) {
        families[i] = (plan_family){.name = format_text("relay-%zu", i),
                                    .backend = f->info.backend,
                                    .revision = 1,
                                    .settings = SETTING_TABLE(named_settings),
                                    .supports = {[1] = i == FAMILIES - 1 ? SUPPORTS(2) : 0},
                                    .propose = propose,
                                    .prepare = prepare,
                                    .encode = encode};
        list[i] = &families[i];
    }
    plan_request request = {.caller = "relay",
                            .device = f->device,
                            .task = {&relay_spec, &f->info, problem, {ROWS, ROWS}},
                            .families = list};
    assert_ok(request_pin(&request, pin));
    return request;
}

static const char *chosen(plan_request request) {
    operator_plan *plan;
    assert_ok(plan_create(&request, &plan));
    const char *name = format_text("%s%s", plan->bands->name, plan->bands->tuned ? "*" : "");
    resource_release(&plan->resource);
    return name;
}

static void a_family_is_refused_what_it_does_not_declare(void **state) {
    const fixture *f = *state;
    assert_string_equal(chosen(request_for(f, &plain, NULL)), "relay-0:1");
    assert_string_equal(chosen(request_for(f, &(relay_problem){WIDTH, 2}, NULL)), "relay-19:1");
    const relay_problem unknown = {WIDTH, 64 + 2};
    const plan_request request = request_for(f, &unknown, NULL);
    operator_plan *plan;
    assert_fails(plan_create(&request, &plan), LATHE_ERROR_UNSUPPORTED,
                 "relay: no kernel can run 4 rows of 50");
    assert_contains(lathe_last_error(), "relay-0: it does not support later = 66, only 0");
    assert_contains(lathe_last_error(), "relay-19: it does not support later = 66, only 2");
}

static void note_trial(const plan_trial *it, const void *context) {
    const char **all = (const char **)context;
    *all = format_text("%s%s%s ", *all, it->kernel, it->outcome == LATHE_TRIAL_TIMED ? "" : "!");
}

static void the_settings_that_a_pin_leaves_are_tuned(void **state) {
    const char *trials = "";
    plan_request request = request_for(*state, &plain, "relay-3:spare=1");
    request.tune = true, request.on_trial = note_trial, request.context = &trials;
    assert_string_equal(chosen(request), "relay-3:0,1*");
    assert_string_equal(trials, "relay-3:1,1! relay-3:0,1 ");
    assert_string_equal(chosen(request_for(*state, &plain, NULL)), "relay-0:1");
}

static void a_winner_outlives_a_new_field_and_a_new_setting(void **state) {
    const fixture *f = *state;
    plan_request now = request_for(f, &plain, NULL), then = now;
    operator_spec old_spec = relay_spec;
    plan_family old_family = *now.families[5];
    old_spec.field_count--, old_family.settings.count--;
    then.task.spec = &old_spec;
    winner_save(&then, then.task.band, &(plan_choice){&old_family, {{SOUND}}});
    assert_string_equal(chosen(now), "relay-5:0*");
    assert_string_equal(chosen(request_for(f, &(relay_problem){WIDTH, 2}, NULL)), "relay-19:1");
    assert_string_equal(chosen(request_for(f, &(relay_problem){WIDTH + 1, 0}, NULL)), "relay-0:1");
    assert_ok(lathe_cache_clear(LATHE_CACHE_TUNING));
}

typedef struct relay_trial {
    trial base;
    placed in;
    const float *values;
} relay_trial;

static lathe_status submit(trial *self, const submission *what) {
    return relay(self->who->plan, ((relay_trial *)self)->in, what);
}

static expectation expect(trial *self, int64_t row, int64_t column) {
    return (expectation){((relay_trial *)self)->values[row * WIDTH + column], 0};
}

static void print_problem(const trial *self) {
    (void)self;
    print_message("(this kernel is meant to fail)\n");
}

static bool conforms(const fixture *f, int fault, way how) {
    const plan_request request = request_for(f, &plain, format_text("relay-0:%d", fault));
    operator_plan *plan;
    assert_ok(plan_create(&request, &plan));
    const contender who = contender_of(plan, "");
    uint64_t seed = test_seed();
    float *values = random_elements(&seed, ROWS * WIDTH, LATHE_F32);
    host_matrix matrix = {values, ROWS, WIDTH, WIDTH, LATHE_F32, false};
    guarded_output output;
    relay_trial it = {
        {f, &who, "a relay", how, &output, 1, submit, expect, .print_problem = print_problem},
        .values = values};
    upload_guarded(f, &matrix, 1, true, (placed *[]){&it.in});
    matrix.values = NULL;
    output_create(f, &matrix, &output);
    output_reset(f, &output, &matrix, true);
    const bool right = trial_run(&it.base);

    first_result first = {0};
    assert_true(has_same_bits(&first, &output, who.kernel, "the first run"));
    output.result[BYTES - 1] ^= fault != SOUND;
    assert_int_equal(has_same_bits(&first, &output, who.kernel, "a bit changed on purpose"),
                     fault == SOUND);
    free(first.bits);
    free(values);
    output_release(&output);
    lathe_buffer_release(it.in.buffer);
    resource_release(&plan->resource);
    return right;
}

static void the_harness_passes_only_the_sound_kernel(void **state) {
    for (way how = WAY_PLAIN; how <= WAY_UPDATED_NODE; how++) {
        assert_true(conforms(*state, SOUND, how));
        assert_false(conforms(*state, SHORT, how));
        assert_false(conforms(*state, LONG, how));
    }
    assert_false(conforms(*state, SPILLS, WAY_OWN_WORKSPACE));
    assert_false(conforms(*state, STALE, WAY_OWN_WORKSPACE));
}

static void a_test_kernel_that_cannot_be_found_or_run_fails(void **state) {
    const fixture *f = *state;
    static const char *const cases[][2] = {{"hopper-wgmmma", "no kernel \"hopper-wgmmma\""},
                                           {"opencl-cpu:lane=8", "no setting \"lane\""},
                                           {"hopper-wgmma", "hopper-wgmma has no device"}};
    /* The last hides the GPUs, so it needs a CPU to run on. */
    for (size_t i = 0; i < COUNT_OF(cases) - (f->info.kind != LATHE_KIND_CPU); i++) {
        const process_result result =
            run_process((const char *const[]){beside_tests("test_matmul_chains"), NULL},
                        &(process_options){.environment = (const char *const[]){
                                               format_text("LATHE_TEST_KERNEL=%s", cases[i][0]),
                                               "CUDA_VISIBLE_DEVICES=", "LATHE_DEVICE=", NULL}});
        assert_exit(result, 1);
        assert_contains(result.err, cases[i][1]);
    }
}

int main(void) {
    setenv("LATHE_CACHE_DIR", temp_folder(), 1); /* winners must not reach the other tests */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_family_is_refused_what_it_does_not_declare),
        cmocka_unit_test(the_settings_that_a_pin_leaves_are_tuned),
        cmocka_unit_test(a_winner_outlives_a_new_field_and_a_new_setting),
        cmocka_unit_test(the_harness_passes_only_the_sound_kernel),
        cmocka_unit_test(a_test_kernel_that_cannot_be_found_or_run_fails)};
    return RUN_ON_EVERY_DEVICE(tests);
}
