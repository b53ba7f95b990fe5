#include "plan/tuning/tuner.h"

#include "base/util.h"
#include "core/device/device.h"
#include "plan/tuning/testbed.h"

#include <lathe/measure.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_BUILDERS = 16 };

static const double SECONDS_A_CANDIDATE = 0.03;
/* The first candidate is the default choice, and it takes more than noise to displace it. */
static const double CHALLENGER_HANDICAP = 1.01;

typedef struct candidate {
    plan_choice choice;
    operator_plan *plan;
    const testbed *bed;
    lathe_status status;
    lathe_trial_outcome outcome;
    char reason[512];
    lathe_measurement time;
} candidate;

typedef struct contest {
    const plan_request *request;
    plan_band band;
    testbed *bed;
    atomic_size_t next_to_build;
    size_t count;
    candidate *candidates;
    lathe_contender *contenders;
} contest;

static lathe_status gather(contest *all, const plan_task *task) {
    const plan_request *request = all->request;
    for (const plan_family *family = NULL;
         (family = request_next_family(request, all->band, family));) {
        if (family->for_gpus && task->device->kind == LATHE_KIND_CPU && !request->pin.family)
            continue;
        proposal_list list;
        TRY(proposals_gather(family, task, &request->pin.settings, &list));
        candidate *grown = realloc(all->candidates, (all->count + list.count) * sizeof *grown);
        if (!grown)
            return FAIL_NO_HOST_MEMORY();
        all->candidates = grown;
        for (size_t i = 0; i < list.count; i++)
            grown[all->count++] = (candidate){.choice = {family, list.items[i]}};
    }
    return LATHE_OK;
}

static void reject(candidate *it, lathe_trial_outcome outcome, lathe_status status) {
    it->outcome = outcome;
    it->status = status;
    snprintf(it->reason, sizeof it->reason, "%s", lathe_last_error());
}

static void *build_some(void *context) {
    contest *all = context;
    for (size_t i; (i = atomic_fetch_add(&all->next_to_build, 1)) < all->count;) {
        candidate *it = &all->candidates[i];
        plan_request pinned = *all->request;
        pinned.task.band = all->band;
        pinned.pin = pin_choice(&it->choice);
        const lathe_status status = plan_create(&pinned, &it->plan);
        if (status != LATHE_OK)
            reject(it, LATHE_TRIAL_FAILED, status);
    }
    return NULL;
}

/* The caller builds too, so a thread that cannot start costs only time. */
static void build_all(contest *all) {
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    const size_t builders = MIN(MIN((size_t)MAX(cores, 1), all->count), MAX_BUILDERS);
    pthread_t helpers[MAX_BUILDERS];
    size_t started = 0;
    while (started + 1 < builders && pthread_create(&helpers[started], NULL, build_some, all) == 0)
        started++;
    build_some(all);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}

/* A winner found while memory was short, or after a fault, would not be worth keeping. */
static lathe_status verify(candidate *it, testbed *bed) {
    if (it->plan) {
        bool right = false;
        const lathe_status status = bed->task.spec->testbed->verify(bed, it->plan, &right);
        if (!right)
            reject(it, status == LATHE_OK ? LATHE_TRIAL_WRONG : LATHE_TRIAL_FAILED, status);
    }
    if (it->status != LATHE_ERROR_OUT_OF_MEMORY && it->status != LATHE_ERROR_DEVICE_LOST)
        return LATHE_OK;
    char name[CHOICE_NAME_SIZE];
    choice_format(&it->choice, name);
    return FAIL(it->status, "tuning %s: %s", name, it->reason);
}

static lathe_status call_candidate(void *user, uint64_t iteration, lathe_stream *stream) {
    const candidate *it = user;
    return it->bed->task.spec->testbed->run(it->bed, it->plan, stream, iteration % it->bed->copies);
}

static lathe_status time_all(contest *all) {
    size_t count = 0;
    for (candidate *it = all->candidates; it < all->candidates + all->count; it++) {
        TRY(verify(it, all->bed));
        if (it->outcome != LATHE_TRIAL_TIMED)
            continue;
        it->bed = all->bed;
        it->time.struct_size = sizeof it->time;
        all->contenders[count++] = (lathe_contender){call_candidate, it, &it->time};
    }
    if (count == 0)
        return LATHE_OK;
    return lathe_measure(all->bed->stream,
                         LATHE_MEASURE_DESC(.seconds = SECONDS_A_CANDIDATE * (double)count,
                                            .period = all->bed->copies,
                                            .flags = LATHE_MEASURE_NO_ENQUEUE),
                         all->contenders, count);
}

static void report(const contest *all) {
    for (size_t i = 0; all->request->on_trial && i < all->count; i++) {
        const candidate *it = &all->candidates[i];
        char name[CHOICE_NAME_SIZE];
        choice_format(&it->choice, name);
        const plan_trial trial = {.kernel = name,
                                  .reason = it->reason,
                                  .m = all->band.max_m,
                                  .device_us = it->time.device_us,
                                  .index = (uint32_t)i,
                                  .count = (uint32_t)all->count,
                                  .vendor = it->choice.family->vendor,
                                  .outcome = it->outcome};
        all->request->on_trial(&trial, all->request->context);
    }
}

static lathe_status pick(const contest *all, plan_choice *winner) {
    const candidate *best = NULL;
    double to_beat = 0;
    for (const candidate *it = all->candidates; it < all->candidates + all->count; it++) {
        if (it->outcome != LATHE_TRIAL_TIMED || (best && it->time.device_us >= to_beat))
            continue;
        to_beat = it->time.device_us / (best ? 1 : CHALLENGER_HANDICAP);
        best = it;
    }
    if (!best)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "tuning: none of the %zu candidates for M = %lld works; the first: %s",
                    all->count, (long long)all->band.max_m,
                    all->count ? all->candidates[0].reason : "none");
    *winner = best->choice;
    return LATHE_OK;
}

static lathe_status hold(contest *all, plan_choice *winner) {
    const plan_task task = request_task(all->request, all->band);
    TRY(gather(all, &task));
    all->contenders = calloc(all->count + 1, sizeof *all->contenders);
    if (!all->contenders)
        return FAIL_NO_HOST_MEMORY();
    TRY(testbed_create(all->request->device, &task, all->request->context, &all->bed));
    build_all(all);
    TRY(time_all(all));
    report(all);
    return pick(all, winner);
}

lathe_status tune(const plan_request *request, plan_band band, plan_choice *winner) {
    contest all = {.request = request, .band = band};
    const lathe_status status = hold(&all, winner);
    for (size_t i = 0; i < all.count; i++)
        if (all.candidates[i].plan)
            resource_release(&all.candidates[i].plan->resource);
    testbed_destroy(all.bed);
    free(all.candidates);
    free(all.contenders);
    return status;
}
