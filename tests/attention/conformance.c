#include "conformance.h"

#include "base/util.h"
#include "ops/attention/plan.h"

#include <math.h>
#include <stdlib.h>

static const char *const way_names[] = {[WAY_PLAIN] = "a plain run",
                                        [WAY_OWN_WORKSPACE] = "the caller's workspace",
                                        [WAY_TWO_STREAMS] = "two streams",
                                        [WAY_CAPTURED] = "a capture",
                                        [WAY_UPDATED_NODE] = "an updated graph node"};

typedef struct attention_trial {
    trial base;
    reference *expected;
    enum { CACHE_UNREAD, CACHE_RIGHT, CACHE_WRONG } cache;
} attention_trial;

static lathe_status submit(trial *base, const submission *what) {
    lathe_attention_args args = ((attention_trial *)base)->expected->of->args;
    args.out = what->output.buffer, args.out_offset = what->output.offset;
    args.workspace = what->workspace.buffer, args.workspace_offset = what->workspace.offset;
    if (what->stream)
        return lathe_attention_run(base->who->plan, what->stream, &args);
    if (what->executable)
        return lathe_executable_update_attention(what->executable, *what->node, base->who->plan,
                                                 &args);
    args.v_scale *= 2;
    return lathe_graph_add_attention(what->graph, NULL, base->who->plan, &args, what->node);
}

static expectation expect(trial *base, int64_t row, int64_t column) {
    attention_trial *it = (attention_trial *)base;
    if (it->cache == CACHE_UNREAD)
        it->cache = reference_read_cache(it->expected) ? CACHE_RIGHT : CACHE_WRONG;
    return it->cache == CACHE_RIGHT ? reference_result(it->expected, row, column)
                                    : (expectation){NAN, 0};
}

static void print_problem(const trial *base) {
    const scene *s = ((const attention_trial *)base)->expected->of;
    print_desc(&s->desc);
    print_batch(s);
}

static host_matrix output_matrix(const lathe_attention_desc *d, int64_t m, const float *values) {
    return (host_matrix){values, m, d->heads * d->head_size, d->ldo, d->dtype, false};
}

/* Every element of a small batch is compared, and some heads of each row of a large one. */
static int64_t spacing_for(const scene *s) {
    int64_t keys = 0;
    for (int64_t row = 0; row < s->m; row++)
        keys += token_at(s, row).length;
    const int64_t over = keys * s->desc.heads * s->desc.head_size / 40000000;
    return over * s->desc.head_size | 1;
}

static bool run_checked(reference *expected, const contender *who, way how,
                        guarded_output *output) {
    const scene *s = expected->of;
    const int64_t width = s->desc.heads * s->desc.head_size;
    float *before = allocate_or_abort((size_t)(s->m * width) * sizeof *before);
    for (int64_t row = 0; row < s->m; row++) {
        const float value = token_at(s, row).sequence < 0 ? UNTOUCHED : NAN;
        for (int64_t i = 0; i < width; i++)
            before[row * width + i] = value;
    }
    const host_matrix matrix = output_matrix(&s->desc, s->m, before);
    output_reset(s->f, output, &matrix, false);
    free(before);
    scene_reset_cache(s);
    assert_ok(lathe_stream_synchronize(s->f->stream));
    attention_trial it = {.base = {.f = s->f,
                                   .who = who,
                                   .name = way_names[how],
                                   .way = how,
                                   .output = output,
                                   .spacing = spacing_for(s),
                                   .submit = submit,
                                   .expect = expect,
                                   .print_problem = print_problem},
                          .expected = expected};
    return trial_run(&it.base);
}

/* Each kind of batch runs plainly, and then in another way that must give the same bits. */
static bool run_batch(reference *expected, const contender *who, batch_kind kind,
                      guarded_output *output) {
    const way ways[] = {WAY_PLAIN, (way)(kind % COUNT_OF(way_names))};
    const bool brief = !*who->pin || scale_of(expected->of->f) == SCALE_TINY;
    first_result first = {0};
    bool right = true;
    for (size_t i = brief; right && i < COUNT_OF(ways); i++)
        right = run_checked(expected, who, ways[i], output) &&
                has_same_bits(&first, output, who->kernel, way_names[ways[i]]);
    free(first.bits);
    return right;
}

static size_t run_contenders(const fixture *f, const lathe_attention_desc *desc,
                             const contenders *all, uint64_t seed) {
    bool wrong[COUNT_OF(all->list)] = {0};
    guarded_output output;
    const host_matrix largest = output_matrix(desc, desc->m, NULL);
    output_create(f, &largest, &output);
    for (batch_kind kind = 0; kind < BATCH_KINDS; kind++) {
        if (scale_of(f) == SCALE_TINY && kind != BATCH_FULL && kind != BATCH_BROKEN)
            continue;
        scene batch;
        scene_create(f, desc, kind, seed * BATCH_KINDS + kind, &batch);
        reference expected = {.of = &batch};
        for (size_t i = 0; i < all->count; i++)
            wrong[i] = wrong[i] || !run_batch(&expected, &all->list[i], kind, &output);
        reference_release(&expected);
        scene_release(&batch);
    }
    output_release(&output);
    size_t failures = 0;
    print_desc(desc);
    for (size_t i = 0; i < all->count; i++) {
        print_message("  %s %s%s\n", wrong[i] ? "WRONG:" : "right:", all->list[i].kernel,
                      *all->list[i].pin ? "" : " (the default)");
        failures += wrong[i];
    }
    return failures;
}

int64_t longest_context(const fixture *f) {
    static const int64_t longest[] = {[SCALE_TINY] = 200, [SCALE_SMALL] = 700, INT32_MAX};
    return longest[scale_of(f)];
}

void run_styles(const fixture *f, const style *styles, size_t count) {
    const test_scale scale = scale_of(f);
    size_t plans = 0, failures = 0;
    for (size_t i = 0; i < count; i++) {
        if (styles[i].least_scale > scale || !in_shard(i))
            continue;
        lathe_attention_desc desc = styles[i].desc;
        desc.context = MIN(desc.context, longest_context(f));
        desc = complete_desc(desc, styles[i].order);
        attention_problem problem;
        plan_request request;
        assert_ok(attention_read_request(f->device, &desc, &problem, &request));
        const lineup wanted = {.settings =
                                   scale == SCALE_LARGE || (scale == SCALE_SMALL && i % 4 == 3),
                               .rotation = i};
        contenders all;
        contenders_gather(&request, wanted, &all);
        plans += all.count;
        failures += all.failures;
        if (all.count)
            failures += run_contenders(f, &desc, &all, test_seed() * 1000 + i);
        contenders_release(&all);
    }
    assert_int_equal(failures, 0);
    if (plans == 0)
        skip_because("the kernel in LATHE_TEST_KERNEL accepts none of these problems here");
}
