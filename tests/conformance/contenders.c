#include "conformance/contenders.h"

#include "base/util.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

lineup lineup_for(test_scale scale, size_t turn) {
    if (scale == SCALE_LARGE)
        return (lineup){.settings = 2, .rotation = turn};
    const bool other_settings = scale == SCALE_SMALL && turn % 4 == 2;
    return (lineup){.best_only = scale == SCALE_SMALL && turn % 2 == 0 && turn != 0,
                    .settings = other_settings,
                    .rotation = turn / 4};
}

static void add(contenders *all, const char *pin) {
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->list[i].pin, pin) == 0)
            return;
    assert_true(all->count < COUNT_OF(all->list));
    snprintf(all->list[all->count++].pin, sizeof all->list->pin, "%s", pin);
}

/* The other settings are those for a device with narrower vectors, which any device can run. */
static void add_family(contenders *all, const plan_request *request, const plan_family *family,
                       lineup wanted) {
    add(all, family->name);
    lathe_device_info narrower = *request->task.device;
    narrower.float_lanes = MAX(narrower.float_lanes >> (1 + wanted.rotation % 2), 1);
    plan_task task = request->task;
    task.device = &narrower;
    proposal_list proposals;
    assert_ok(proposals_gather(family, &task, NULL, &proposals));
    const size_t count = proposals.count;
    const size_t first = narrower.float_lanes == request->task.device->float_lanes,
                 others = count - first;
    for (size_t i = 0; i < MIN(wanted.settings, others); i++) {
        char name[CHOICE_NAME_SIZE];
        const size_t index = first + (wanted.rotation + i * others / wanted.settings) % others;
        choice_format(&(plan_choice){family, proposals.items[index]}, name);
        add(all, name);
    }
}

static void choose(contenders *all, const plan_request *request, lineup wanted) {
    const plan_family *const best = request_next_family(request, request->task.band, NULL);
    assert_non_null(best);
    const char *only = only_kernel();
    const plan_family *named =
        only ? family_find(request->families, LATHE_BACKEND_ANY, only) : NULL;
    if (named && lathe_backend_check(named->backend) != LATHE_OK)
        fail_msg("LATHE_TEST_KERNEL: %s has no device: %s", named->name, lathe_last_error());
    for (const plan_family *it = best; it;
         it = request_next_family(request, request->task.band, it)) {
        if (it == named && strchr(only, ':'))
            add(all, only);
        else if (only ? it == named : it == best || !wanted.best_only)
            add_family(all, request, it, wanted);
    }
    if (!only)
        add(all, "");
}

typedef struct build {
    pthread_t thread;
    plan_request request;
    char pin[CHOICE_NAME_SIZE];
    operator_plan *plan;
    lathe_status status;
    char error[4096];
} build;

static void *run_build(void *context) {
    build *it = context;
    it->status = request_pin(&it->request, it->pin);
    if (it->status == LATHE_OK)
        it->status = plan_create(&it->request, &it->plan);
    snprintf(it->error, sizeof it->error, "%s", lathe_last_error());
    return NULL;
}

/* A vendor's library may be absent, and has fewer suggestions for some problems than for others. */
static bool may_decline(const build *it) {
    const plan_family *family = it->request.pin.family;
    return it->status == LATHE_ERROR_UNSUPPORTED && family && family->vendor;
}

contender contender_of(void *plan, const char *pin) {
    const operator_plan *it = plan;
    const band_choice *last = &it->bands[it->band_count - 1];
    contender made = {.plan = plan, .kernel = last->name, .vendor = last->choice.family->vendor};
    snprintf(made.pin, sizeof made.pin, "%s", pin);
    return made;
}

void contenders_gather(const plan_request *request, lineup wanted, contenders *all) {
    *all = (contenders){0};
    if (wanted.pin)
        add(all, wanted.pin);
    else
        choose(all, request, wanted);
    const size_t count = all->count;
    build *builds = calloc(count + 1, sizeof *builds);
    assert_non_null(builds);
    for (size_t i = 0; i < count; i++) {
        builds[i].request = *request;
        memcpy(builds[i].pin, all->list[i].pin, sizeof builds[i].pin);
        if (*builds[i].pin)
            assert_int_equal(pthread_create(&builds[i].thread, NULL, run_build, &builds[i]), 0);
    }
    all->count = 0;
    for (build *it = builds; it < builds + count; it++) {
        if (*it->pin)
            pthread_join(it->thread, NULL);
        else
            run_build(it); /* last, so that it finds its kernel in the cache */
        if (it->status == LATHE_OK) {
            all->list[all->count++] = contender_of(it->plan, it->pin);
        } else if (!may_decline(it)) {
            print_message("FAILED to plan \"%s\": %s\n", it->pin, it->error);
            all->failures++;
        } else if (!strchr(it->pin, ':')) {
            print_message("declined: %s\n", it->error);
        }
    }
    free(builds);
}

void contenders_release(contenders *all) {
    for (size_t i = 0; i < all->count; i++)
        resource_release(&((operator_plan *)all->list[i].plan)->resource);
    all->count = 0;
}
