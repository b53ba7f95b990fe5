#include "plan/plan.h"

#include "base/util.h"
#include "core/device/device.h"
#include "plan/tuning/tuner.h"
#include "plan/tuning/winners.h"

#include <lathe/graph.h>
#include <stdlib.h>

static void destroy(resource *self) {
    operator_plan *plan = CONTAINER_OF(self, operator_plan, resource);
    for (size_t i = 0; i < plan->band_count; i++)
        if (plan->bands[i].kernel)
            resource_release(&plan->bands[i].kernel->resource);
    for (size_t i = 0; i < PLAN_MAX_PARTS && plan->parts[i]; i++)
        resource_release(&plan->parts[i]->resource);
    free(plan);
}

static lathe_status allocate(const plan_request *request, operator_plan **allocated) {
    const plan_band range = request->task.band;
    const int first = band_exponent(range.min_m);
    const size_t count = (size_t)(band_exponent(range.max_m) - first) + 1;
    operator_plan *plan = calloc(1, sizeof *plan + count * sizeof *plan->bands);
    if (!plan)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&plan->resource, request->device, destroy);
    plan->task = request->task;
    plan->band_count = count;
    for (size_t i = 0; i < count; i++) {
        const int64_t end = INT64_C(1) << (first + (int)i);
        plan->bands[i].rows = (plan_band){MAX(end / 2 + 1, range.min_m), MIN(end, range.max_m)};
    }
    *allocated = plan;
    return LATHE_OK;
}

/* `failures` has the reasons of the kernels that could not be built. */
static lathe_status report_no_kernel(const plan_request *request, const plan_task *task,
                                     lathe_status status, text *failures) {
    for (const plan_family *const *family = request->families; *family; family++)
        if (request_allows(request, *family) && family_check(*family, task) != LATHE_OK)
            text_format(failures, "\n  %s: %s", (*family)->name, lathe_last_error());
    TRY(text_status(failures));
    char problem[256];
    task->spec->describe(task->problem, task->band.max_m, problem, sizeof problem);
    return FAIL(status, "%s: %s %s on %s:%s", request->caller,
                request->pin.family ? "the pinned kernel cannot run" : "no kernel can run", problem,
                task->device->selector, text_string(failures));
}

/* Moves a band on to its next choice: from nothing or a winner to the best family, and from a
 * family to the one ranked behind it. If none is left it fails with `status`. */
static lathe_status choose_next(const plan_request *request, band_choice *band, lathe_status status,
                                text *failures) {
    const plan_task task = request_task(request, band->rows);
    const plan_family *family =
        request_next_family(request, band->rows, band->tuned ? NULL : band->choice.family);
    if (!family)
        return report_no_kernel(request, &task, status, failures);
    band->tuned = false;
    status = choice_default(family, &task, &request->pin.settings, &band->choice);
    return status == LATHE_OK ? LATHE_OK
                              : FAIL(status, "%s: %s", request->caller, lathe_last_error());
}

static lathe_status choose(const plan_request *request, band_choice *band, text *failures) {
    const bool pinned = request->pin.family;
    if (pin_is_complete(&request->pin)) {
        band->choice = (plan_choice){request->pin.family, request->pin.settings.settings};
        return LATHE_OK;
    }
    band->tuned = !request->tune && !pinned && !request->untuned &&
                  winner_load(request, band->rows, &band->choice);
    if (!band->tuned)
        TRY(choose_next(request, band, LATHE_ERROR_UNSUPPORTED, failures));
    if (!request->tune)
        return LATHE_OK;
    TRY(tune(request, band->rows, &band->choice));
    band->tuned = true;
    if (!pinned)
        winner_save(request, band->rows, &band->choice);
    return LATHE_OK;
}

/* How many bands from `first` on can share its kernel. A vendor's library chooses for each. */
static size_t count_sharers(const plan_request *request, const band_choice *first, size_t left) {
    size_t count = 1;
    for (; count < left && !first->choice.family->vendor; count++) {
        const plan_task joined =
            request_task(request, (plan_band){first->rows.min_m, first[count].rows.max_m});
        if (!choice_equal(&first->choice, &first[count].choice) ||
            choice_check(&first->choice, &joined) != LATHE_OK)
            break;
    }
    return count;
}

/* Builds a band's kernel, falling back on its next choices, and gives it to its sharers. */
static lathe_status build(const plan_request *request, band_choice *band, size_t left,
                          text *failures) {
    text_truncate(failures, 0);
    for (;;) {
        const size_t sharers = count_sharers(request, band, left);
        const plan_task task =
            request_task(request, (plan_band){band->rows.min_m, band[sharers - 1].rows.max_m});
        const lathe_status status = kernel_create(band->choice.family, &band->choice.settings,
                                                  &task, request->device, &band->kernel);
        if (status == LATHE_OK) {
            for (size_t i = 1; i < sharers; i++) {
                resource_retain(&band->kernel->resource);
                band[i].kernel = band->kernel;
            }
            return LATHE_OK;
        }
        choice_format(&band->choice, band->name);
        if (pin_is_complete(&request->pin) ||
            (status != LATHE_ERROR_UNSUPPORTED && status != LATHE_ERROR_BUILD_FAILED))
            return FAIL(status, "%s: kernel %s: %s", request->caller, band->name,
                        lathe_last_error());
        text_format(failures, "\n  %s: %s", band->name, lathe_last_error());
        TRY(choose_next(request, band, status, failures));
    }
}

static lathe_status fill(const plan_request *request, operator_plan *plan, text *failures) {
    for (size_t i = 0; i < plan->band_count; i++)
        TRY(choose(request, &plan->bands[i], failures));
    for (size_t i = 0; i < plan->band_count; i++) {
        band_choice *band = &plan->bands[i];
        if (!band->kernel)
            TRY(build(request, band, plan->band_count - i, failures));
        choice_format(&band->choice, band->name);
        plan->task.problem = band->kernel->task.problem;
        plan->workspace_bytes =
            MAX(plan->workspace_bytes,
                prologue_bytes(band->kernel, band->rows.max_m) + band->kernel->workspace_bytes);
    }
    return plan->workspace_bytes ? device_reserve_scratch(request->device, plan->workspace_bytes)
                                 : LATHE_OK;
}

lathe_status plan_create(const plan_request *request, operator_plan **plan) {
    TRY(operator_check(request->task.spec));
    operator_plan *made;
    TRY(allocate(request, &made));
    text failures = {0};
    const lathe_status status = fill(request, made, &failures);
    text_free(&failures);
    if (status == LATHE_OK)
        *plan = made;
    else
        resource_release(&made->resource);
    return status;
}

lathe_status plan_set_parts(operator_plan *plan, operator_plan *const parts[PLAN_MAX_PARTS]) {
    for (size_t i = 0; i < PLAN_MAX_PARTS && parts[i]; i++) {
        resource_retain(&parts[i]->resource);
        plan->parts[i] = parts[i];
        plan->parts_bytes = MAX(plan->parts_bytes, parts[i]->workspace_bytes);
    }
    plan->workspace_bytes += plan->parts_bytes;
    return device_reserve_scratch(plan->resource.device, plan->workspace_bytes);
}

lathe_status plan_find_band(const operator_plan *plan, int64_t *m, const char *caller,
                            const band_choice **band) {
    const plan_band range = plan->task.band;
    if (*m == 0)
        *m = range.max_m;
    if (*m >= LATHE_BATCH(LATHE_MAX_BATCH_SIZES) && *m <= LATHE_BATCH(INT32_MAX))
        return FAIL(LATHE_ERROR_INVALID, "%s: m is LATHE_BATCH(%d); the index must be 0 to %d",
                    caller, (int)(*m - LATHE_BATCH(0)), LATHE_MAX_BATCH_SIZES - 1);
    if (*m < range.min_m || *m > range.max_m)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: m is %lld, but the plan covers %lld to %lld; set min_m and m when making "
                    "it",
                    caller, (long long)*m, (long long)range.min_m, (long long)range.max_m);
    *band = plan_band_of(plan, *m);
    return LATHE_OK;
}
