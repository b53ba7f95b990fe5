#include "contenders.h"

#include "base/util.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

test_scale scale_of(const fixture *f) {
    static const char *const names[] = {"tiny", "small", "large"};
    const char *name = getenv("LATHE_TEST_SCALE");
    if (!name)
        return f->info.kind == LATHE_KIND_CPU ? SCALE_SMALL : SCALE_LARGE;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return (test_scale)i;
    fail_msg("LATHE_TEST_SCALE is \"%s\", but must be tiny, small or large", name);
    return SCALE_TINY;
}

uint64_t test_seed(void) {
    const char *seed = getenv("LATHE_TEST_SEED");
    return seed ? strtoull(seed, NULL, 0) : 1;
}

int64_t random_magnitude(uint64_t *seed, uint64_t most_bits) {
    return 1 + (int64_t)random_below(seed, UINT64_C(2) << random_below(seed, most_bits));
}

plan_choice cuda_choice(const char *name) {
    const plan_family *family = family_find(matmul_families, LATHE_BACKEND_CUDA, name);
    assert_non_null(family);
    plan_pin pin;
    assert_ok(pin_parse(family, name, &pin));
    return (plan_choice){family, pin.settings.settings};
}

void print_problem(const lathe_matmul_desc *d) {
    print_message("M %lld..%lld N %lld K %lld, %s to %s, %s, ld a %lld b %lld c %lld r %lld, "
                  "activation %d%s%s\n",
                  (long long)(d->min_m ? d->min_m : d->m), (long long)d->m, (long long)d->n,
                  (long long)d->k, lathe_dtype_name(d->dtype),
                  lathe_dtype_name(d->out_dtype ? d->out_dtype : d->dtype),
                  d->b_layout == LATHE_LAYOUT_KN ? "kn" : "nk", (long long)d->lda,
                  (long long)d->ldb, (long long)d->ldc, (long long)d->ldr, d->activation,
                  d->flags & LATHE_MATMUL_BIAS ? ", bias" : "",
                  d->flags & LATHE_MATMUL_GATED ? ", gated" : "");
    lathe_weights_info info = {.struct_size = sizeof info};
    if (d->weights && lathe_weights_get_info(d->weights, &info) == LATHE_OK)
        print_message("  on %s weights, \"%s\"%s\n", lathe_weights_format_name(info.format),
                      info.form, d->gate_weights ? ", with the gate apart" : "");
}

static void add(contenders *all, const char *pin) {
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->list[i].pin, pin) == 0)
            return;
    assert_true(all->count < COUNT_OF(all->list));
    snprintf(all->list[all->count++].pin, sizeof all->list->pin, "%s", pin);
}

/* The other settings are those for a device with narrower vectors, which any device can run. */
static void add_family(contenders *all, const fixture *f, const plan_request *request,
                       const plan_family *family, lineup wanted) {
    add(all, family->name);
    lathe_device_info narrower = f->info;
    narrower.float_lanes = MAX(narrower.float_lanes >> (1 + wanted.rotation % 2), 1);
    plan_task task = request->task;
    task.device = &narrower;
    proposal_list proposals;
    assert_ok(proposals_gather(family, &task, NULL, &proposals));
    const size_t count = proposals.count;
    const size_t first = narrower.float_lanes == f->info.float_lanes, others = count - first;
    for (size_t i = 0; i < MIN(wanted.settings, others); i++) {
        char name[CHOICE_NAME_SIZE];
        const size_t index = first + (wanted.rotation + i * others / wanted.settings) % others;
        choice_format(&(plan_choice){family, proposals.items[index]}, name);
        add(all, name);
    }
}

static void choose(contenders *all, const fixture *f, const lathe_matmul_desc *desc,
                   lineup wanted) {
    matmul_problem problem;
    plan_request request;
    assert_ok(matmul_read_request(f->device, desc, matmul_families, &problem, &request));
    const plan_family *const best = request_next_family(&request, request.task.band, NULL);
    assert_non_null(best);

    const char *only = getenv("LATHE_TEST_KERNEL");
    const plan_family *named = only ? family_find(matmul_families, LATHE_BACKEND_ANY, only) : NULL;
    if (only && !named)
        fail_msg("LATHE_TEST_KERNEL is \"%s\", which is no kernel", only);
    for (const plan_family *it = best; it;
         it = request_next_family(&request, request.task.band, it)) {
        if (it == named && strchr(only, ':'))
            add(all, only);
        else if (only ? it == named : it == best || !wanted.best_only)
            add_family(all, f, &request, it, wanted);
    }
    if (!only)
        add(all, "");
}

typedef struct build {
    pthread_t thread;
    lathe_device *device;
    lathe_matmul_desc desc;
    lathe_matmul *plan;
    lathe_status status;
    char error[4096];
} build;

static void *run_build(void *context) {
    build *it = context;
    it->status = lathe_matmul_create(it->device, &it->desc, &it->plan);
    snprintf(it->error, sizeof it->error, "%s", lathe_last_error());
    return NULL;
}

/* cuBLASLt may be absent, and has fewer suggestions for some problems than for others. */
static bool may_decline(const char *pin, lathe_status status) {
    return status == LATHE_ERROR_UNSUPPORTED && strncmp(pin, "cublaslt", strlen("cublaslt")) == 0;
}

void contenders_create(const fixture *f, const lathe_matmul_desc *desc, lineup wanted,
                       contenders *all) {
    *all = (contenders){0};
    choose(all, f, desc, wanted);
    const size_t count = all->count;
    build *builds = calloc(count + 1, sizeof *builds);
    assert_non_null(builds);
    for (size_t i = 0; i < count; i++) {
        builds[i].device = f->device;
        builds[i].desc = *desc;
        builds[i].desc.kernel = all->list[i].pin;
        if (*all->list[i].pin)
            assert_int_equal(pthread_create(&builds[i].thread, NULL, run_build, &builds[i]), 0);
    }
    all->count = 0;
    for (size_t i = 0; i < count; i++) {
        contender it = all->list[i];
        if (*it.pin)
            pthread_join(builds[i].thread, NULL);
        else
            run_build(&builds[i]); /* last, so that it finds its kernel in the cache */
        if (builds[i].status == LATHE_OK) {
            it.plan = builds[i].plan;
            it.info.struct_size = sizeof it.info;
            assert_ok(lathe_matmul_get_info(it.plan, 0, &it.info));
            all->list[all->count++] = it;
        } else if (!may_decline(it.pin, builds[i].status)) {
            print_message("FAILED to plan \"%s\": %s\n  ", it.pin, builds[i].error);
            print_problem(desc);
            all->failures++;
        } else if (!strchr(it.pin, ':')) {
            print_message("declined: %s\n", builds[i].error);
        }
    }
    free(builds);
}

void contenders_release(contenders *all) {
    for (size_t i = 0; i < all->count; i++)
        lathe_matmul_release(all->list[i].plan);
    all->count = 0;
}
