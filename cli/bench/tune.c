#include "cases/selection.h"
#include "matmul/describe.h"
#include "matmul/stages.h"
#include "report/findings.h"

#include "support/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct settings {
    selection chosen;
    bool json;
} settings;

static const option options[] = {
    {GROUP_OPTION(settings, chosen, selection_options)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {0},
};

typedef struct tuning {
    const settings *asked;
    device_context context;
    json_t *plans, *trials; /* for --json */
    bool out_of_memory;
} tuning;

static void on_trial(const lathe_matmul_trial *trial, void *user) {
    static const char *const outcomes[] = {"timed", "wrong", "failed"};
    tuning *self = user;
    const double us = trial->outcome == LATHE_TRIAL_TIMED ? trial->device_us : NAN;
    if (self->asked->json) {
        json_t *entry = json_pack("{so so sb ss so so}", "kernel", json_text(trial->kernel),
                                  "settings", report_settings(trial->kernel), "vendor",
                                  trial->vendor, "outcome", outcomes[trial->outcome], "device_us",
                                  report_number(us), "reason", json_text(trial->reason));
        self->out_of_memory |= json_array_append_new(self->trials, entry) != 0;
        return;
    }
    clear_progress();
    if (isnan(us))
        printf("  %-44s %s: %s\n", trial->kernel, outcomes[trial->outcome], trial->reason);
    else
        printf("  %-44s %12.2f us%s%s\n", trial->kernel, us, trial->vendor ? "  vendor" : "",
               trial->index == 0 ? "  default" : "");
    fflush(stdout);
}

static int report_winner(tuning *self, const char *name, const stage *step, lathe_matmul *plan) {
    lathe_matmul_info info = {.struct_size = sizeof info};
    CHECK_LATHE(lathe_matmul_get_info(plan, 0, &info));
    if (!self->asked->json) {
        printf("  winner: %s\n", info.kernel);
        return EXIT_OK;
    }
    // clang-format off
    json_t *entry = json_pack("{ss sI sI sI ss ss ss ss sb so so sb sO}",
        "name", name,
        "m", (json_int_t)step->m,
        "n", (json_int_t)step->n,
        "k", (json_int_t)step->k,
        "dtype", lathe_dtype_name(step->dtype),
        "weights", weights_name(&step->kind, step->dtype),
        "activations", activations_name(step->fp8_flag, step->dtype),
        "activation", activation_name(step->activation),
        "gated", step->gated,
        "kernel", json_text(info.kernel),
        "settings", report_settings(info.kernel),
        "vendor", info.vendor,
        "candidates", self->trials);
    // clang-format on
    return json_array_append_new(self->plans, entry) || self->out_of_memory ? fail_no_memory()
                                                                            : EXIT_OK;
}

static int tune_stage(tuning *self, const char *name, stage *step) {
    CHECK(stage_make_bank(self->context.stream, name, step, 1, 1));
    lathe_matmul_desc desc = stage_desc(step, self->asked->chosen.own_kernels);
    desc.flags |= LATHE_MATMUL_TUNE;
    desc.on_trial = on_trial;
    desc.user = self;
    self->trials = json_array();
    lathe_matmul *plan;
    const lathe_status made = lathe_matmul_create(self->context.device, &desc, &plan);
    clear_progress();
    const int status = made == LATHE_OK ? report_winner(self, name, step, plan)
                                        : fail("%s: %s", name, lathe_last_error());
    lathe_matmul_release(plan);
    lathe_weights_release(step->bank);
    json_decref(self->trials);
    return status;
}

static int tune_cases(tuning *self, const case_list *cases) {
    int status = EXIT_OK;
    if (!self->asked->json)
        printf("%s (%s)\n", self->context.info.name, self->context.info.selector);
    for (size_t i = 0; i < cases->count; i++) {
        const char *name = cases->items[i].name;
        stage stages[MAX_STAGES];
        const size_t count = case_stages(&cases->items[i], stages);
        for (stage *step = stages; step < stages + count; step++) {
            if (!self->asked->json)
                printf("\n%s: %" PRId64 "x%" PRId64 "x%" PRId64 " %s%s%s%s%s\n", name, step->m,
                       step->n, step->k, lathe_dtype_name(step->dtype),
                       step->fp8_flag ? " as fp8" : "", step->kind.format ? " on " : "",
                       step->kind.format ? weights_kind_name(&step->kind) : "",
                       step->gated ? " gated" : "");
            show_progress(i, cases->count, name, "tuning");
            if (tune_stage(self, name, step) != EXIT_OK)
                status = EXIT_FAILED;
        }
    }
    if (self->asked->json)
        CHECK(
            print_json(stdout, json_pack("{si so sO}", "schema", 1, "device",
                                         json_device(&self->context.info), "plans", self->plans)));
    return status;
}

/* The times are worth seeing even then, but the command has not done its job. */
static int check_storage(void) {
    lathe_cache_info cache = {.struct_size = sizeof cache};
    CHECK_LATHE(lathe_cache_get_info(&cache));
    return *cache.problem ? fail("no winner was stored: %s", cache.problem) : EXIT_OK;
}

static int run(const void *given, text_list no_operands) {
    tuning self = {.asked = given, .plans = json_array()};
    case_list cases = {0};
    (void)no_operands;
    int status = select_cases(&self.asked->chosen, &cases);
    if (status == EXIT_OK)
        status = open_device(NEED_MATMUL, &self.context);
    if (status == EXIT_OK)
        status = tune_cases(&self, &cases);
    if (status == EXIT_OK)
        status = check_storage();
    close_device(&self.context);
    json_decref(self.plans);
    free(cases.items);
    return status;
}

const command tune_command = {
    .name = "tune",
    .summary = "find and store the fastest matmul kernel for each shape",
    .description = "Times every candidate kernel on cold weights, rejects any that is wrong, and "
                   "stores the winner for this device and driver. Later plans of that shape use "
                   "it, unless they pin a kernel or opt out. With no case given it tunes the "
                   "default cases of lathe bench.",
    .examples = "lathe tune --shape 16x4096x2816\n"
                "lathe tune --model model.safetensors --batch 1,16\n",
    .options = options,
    COMMAND_SETTINGS(settings, .json = false),
    .run = run,
};
