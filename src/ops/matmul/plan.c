#include "ops/matmul/plan.h"

#include "base/sized.h"
#include "base/text.h"
#include "base/util.h"
#include "core/device/device.h"
#include "ops/matmul/tuner.h"
#include "ops/matmul/winners.h"

#include <stdlib.h>

static void destroy(resource *self) {
    lathe_matmul *plan = CONTAINER_OF(self, lathe_matmul, resource);
    for (size_t i = 0; i < plan->band_count; i++)
        if (plan->bands[i].kernel)
            resource_release(&plan->bands[i].kernel->resource);
    free(plan);
}

static lathe_status allocate(const matmul_request *request, lathe_matmul **allocated) {
    const int first = band_exponent(request->range.min_m);
    const size_t count = (size_t)(band_exponent(request->range.max_m) - first) + 1;
    lathe_matmul *plan = calloc(1, sizeof *plan + count * sizeof *plan->bands);
    if (!plan)
        return FAIL_NO_HOST_MEMORY();
    resource_init(&plan->resource, request->device, destroy);
    plan->problem = request->problem;
    plan->range = request->range;
    plan->band_count = count;
    for (size_t i = 0; i < count; i++) {
        const int64_t end = INT64_C(1) << (first + (int)i);
        plan->bands[i].rows =
            (matmul_band){MAX(end / 2 + 1, plan->range.min_m), MIN(end, plan->range.max_m)};
    }
    *allocated = plan;
    return LATHE_OK;
}

/* Moves a band on to its next choice: from nothing or a stored winner to the best family, and from
 * a family to the one ranked behind it. False if none is left. */
static bool choose_next(const matmul_request *request, plan_band *band) {
    const matmul_family *ranked[MATMUL_MAX_FAMILIES];
    const size_t count = request_rank_families(request, band->rows, ranked);
    size_t next = 0;
    if (band->choice.family && !band->tuned)
        while (next < count && ranked[next++] != band->choice.family)
            continue;
    if (next == count)
        return false;
    band->choice =
        choice_default(ranked[next], request->device->info, &request->problem, band->rows);
    band->tuned = false;
    return true;
}

/* `failures` has the reasons of the kernels that could not be built. */
static lathe_status report_no_kernel(const matmul_request *request, matmul_band rows,
                                     lathe_status status, text *failures) {
    for (const matmul_family *const *family = request->families; *family; family++)
        if (request_allows(request, *family) &&
            (*family)->check(request->device->info, &request->problem, rows) != LATHE_OK)
            text_format(failures, "\n  %s: %s", (*family)->name, lathe_last_error());
    TRY(text_status(failures));
    return FAIL(status, "lathe_matmul_create: %s %lldx%lldx%lld in %s on %s:%s",
                request->pinned.family ? "the pinned kernel cannot run" : "no kernel can run",
                (long long)rows.max_m, (long long)request->problem.n, (long long)request->problem.k,
                lathe_dtype_name(request->problem.dtype), request->device->info->selector,
                text_string(failures));
}

static lathe_status choose(const matmul_request *request, plan_band *band, text *failures) {
    if (request->settings_pinned) {
        band->choice = request->pinned;
    } else if (request->tune && choose_next(request, band)) {
        TRY(tune(request, band->rows, &band->choice));
        band->tuned = true;
        if (!request->pinned.family)
            winner_save(request, band->rows, &band->choice);
    } else if (!request->pinned.family && !request->untuned &&
               winner_load(request, band->rows, &band->choice)) {
        band->tuned = true;
    } else if (!choose_next(request, band)) {
        return report_no_kernel(request, band->rows, LATHE_ERROR_UNSUPPORTED, failures);
    }
    return LATHE_OK;
}

/* How many bands from `first` on can share its kernel. A vendor's library chooses for each. */
static size_t count_sharers(const matmul_request *request, const plan_band *first, size_t left) {
    size_t count = 1;
    while (count < left && !first->choice.family->vendor &&
           choice_equal(&first->choice, &first[count].choice) &&
           choice_check(&first->choice, request->device->info, &request->problem,
                        (matmul_band){first->rows.min_m, first[count].rows.max_m}) == LATHE_OK)
        count++;
    return count;
}

/* Builds a band's kernel, falling back on its next choices, and gives it to its sharers. */
static lathe_status build(const matmul_request *request, plan_band *band, size_t left,
                          text *failures) {
    text_truncate(failures, 0);
    for (;;) {
        const size_t sharers = count_sharers(request, band, left);
        const matmul_band rows = {band->rows.min_m, band[sharers - 1].rows.max_m};
        const lathe_status status =
            choice_build(&band->choice, request->device, &request->problem, rows, &band->kernel);
        if (status == LATHE_OK) {
            for (size_t i = 1; i < sharers; i++) {
                resource_retain(&band->kernel->resource);
                band[i].kernel = band->kernel;
            }
            return LATHE_OK;
        }
        band->kernel = NULL;
        choice_format(&band->choice, band->name);
        if (request->settings_pinned ||
            (status != LATHE_ERROR_UNSUPPORTED && status != LATHE_ERROR_BUILD_FAILED))
            return FAIL(status, "lathe_matmul_create: kernel %s: %s", band->name,
                        lathe_last_error());
        text_format(failures, "\n  %s: %s", band->name, lathe_last_error());
        if (!choose_next(request, band))
            return report_no_kernel(request, band->rows, status, failures);
    }
}

static lathe_status fill(const matmul_request *request, lathe_matmul *plan, text *failures) {
    for (size_t i = 0; i < plan->band_count; i++)
        TRY(choose(request, &plan->bands[i], failures));
    for (size_t i = 0; i < plan->band_count; i++) {
        plan_band *band = &plan->bands[i];
        if (!band->kernel)
            TRY(build(request, band, plan->band_count - i, failures));
        choice_format(&band->choice, band->name);
        plan->workspace_bytes = MAX(plan->workspace_bytes, band->kernel->workspace_bytes);
    }
    return plan->workspace_bytes ? device_reserve_scratch(request->device, plan->workspace_bytes)
                                 : LATHE_OK;
}

lathe_status plan_create(const matmul_request *request, lathe_matmul **plan) {
    lathe_matmul *made;
    TRY(allocate(request, &made));
    text failures = {0};
    const lathe_status status = fill(request, made, &failures);
    text_free(&failures);
    if (status == LATHE_OK)
        *plan = made;
    else
        lathe_matmul_release(made);
    return status;
}

lathe_status lathe_matmul_create(lathe_device *device, const lathe_matmul_desc *desc,
                                 lathe_matmul **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(device);
    REQUIRE(desc);
    TRY(device_check(device, __func__));
    lathe_matmul_desc options;
    TRY(SIZED_READ(&options, desc));
    matmul_request request;
    TRY(request_read(device, &options, matmul_families, &request));
    return plan_create(&request, plan);
}

lathe_matmul *lathe_matmul_retain(lathe_matmul *plan) {
    if (plan)
        resource_retain(&plan->resource);
    return plan;
}

void lathe_matmul_release(lathe_matmul *plan) {
    if (plan)
        resource_release(&plan->resource);
}

lathe_device *lathe_matmul_device(const lathe_matmul *plan) {
    return plan ? plan->resource.device : NULL;
}

lathe_status plan_find_band(const lathe_matmul *plan, int64_t *m, const char *caller,
                            const plan_band **band) {
    if (*m == 0)
        *m = plan->range.max_m;
    if (*m < plan->range.min_m || *m > plan->range.max_m)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: m is %lld, but the plan covers %lld to %lld; set min_m and m when making "
                    "it",
                    caller, (long long)*m, (long long)plan->range.min_m,
                    (long long)plan->range.max_m);
    *band = &plan->bands[band_exponent(*m) - band_exponent(plan->range.min_m)];
    return LATHE_OK;
}

lathe_status lathe_matmul_get_info(const lathe_matmul *plan, int64_t m, lathe_matmul_info *info) {
    REQUIRE(plan);
    REQUIRE(info);
    const plan_band *band;
    TRY(plan_find_band(plan, &m, __func__, &band));
    const lathe_matmul_info ours = {.kernel = band->name,
                                    .workspace_bytes = plan->workspace_bytes,
                                    .vendor = band->choice.family->vendor,
                                    .tuned = band->tuned};
    return SIZED_WRITE(info, &ours);
}
