/* Attention inside an engine's step: behind a kernel that still runs, and in an executable whose
 * batch changes. Each must give the bits of a plain run, which the conformance suite checks. */
#include "styles.h"

#include <stdlib.h>
#include <string.h>

// clang-format off
static const lathe_attention_desc steps[] = {
    {TOKENS(1, 6), HEADS(8, 2, 128, BF16), PAGED(5000, 16), HALVES, .flags = APPEND | NORM},
    {TOKENS(1, 6), HEADS(4, 2, 64, F16), PAGED(700, 5), ADJACENT, .flags = APPEND, .window = 100},
    {TOKENS(1, 40), HEADS(4, 1, 128, BF16), PAGED(1100, 16), HALVES,
     .flags = RAGGED | CAUSAL | APPEND, .sequences = 6},
};
// clang-format on

typedef struct step {
    scene batch;
    lathe_attention *plan;
    lathe_buffer *out;
} step;

static void step_create(const fixture *f, lathe_attention_desc desc, step *it) {
    desc.context = MIN(desc.context, longest_context(f));
    desc = complete_desc(desc, HEADS_FIRST);
    scene_create(f, &desc, BATCH_FULL, test_seed(), &it->batch);
    assert_ok(lathe_attention_create(f->device, &desc, &it->plan));
    const size_t bytes = (size_t)(desc.m * desc.ldo) * lathe_dtype_size(desc.dtype);
    assert_ok(lathe_buffer_create(f->stream, LATHE_BUFFER_DESC(.size = bytes), &it->out));
}

static void step_release(step *it) {
    lathe_buffer_release(it->out);
    lathe_attention_release(it->plan);
    scene_release(&it->batch);
}

static void reset(const step *it) {
    assert_ok(lathe_buffer_fill(it->batch.f->stream, it->out, 0, lathe_buffer_size(it->out),
                                &(uint16_t){OUTPUT_POISON}, 2));
    scene_reset_cache(&it->batch);
}

static void run(const step *it, int64_t m, int64_t sequences) {
    lathe_attention_args args = it->batch.args;
    args.out = it->out, args.m = m, args.sequences = args.sequences ? sequences : 0;
    assert_ok(lathe_attention_run(it->plan, it->batch.f->stream, &args));
}

/* The output, and then the cache. */
static size_t outcome_size(const step *it) {
    return lathe_buffer_size(it->out) + it->batch.cache_bytes;
}

static unsigned char *outcome(const step *it) {
    lathe_stream *stream = it->batch.f->stream;
    const size_t bytes = lathe_buffer_size(it->out);
    unsigned char *all = allocate_or_abort(outcome_size(it));
    assert_ok(lathe_buffer_read(stream, it->out, 0, all, bytes));
    assert_ok(
        lathe_buffer_read(stream, it->batch.args.k_cache, 0, all + bytes, it->batch.cache_bytes));
    return all;
}

/* Whether a plain run of those sizes does what was just done. */
static bool is_as_plain(const step *it, int64_t m, int64_t sequences) {
    unsigned char *got = outcome(it);
    reset(it);
    if (m)
        run(it, m, sequences);
    unsigned char *wanted = outcome(it);
    const bool same = memcmp(got, wanted, outcome_size(it)) == 0;
    free(got);
    free(wanted);
    return same;
}

static lathe_executable *end_capture(lathe_stream *stream) {
    lathe_graph *graph;
    lathe_executable *executable;
    assert_ok(lathe_stream_end_capture(stream, &graph));
    assert_ok(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    return executable;
}

static void one_executable_runs_every_size_of_batch(void **state) {
    const fixture *f = *state;
    for (size_t i = 0; i < COUNT_OF(steps); i += 2) {
        step it;
        step_create(f, steps[i], &it);
        assert_ok(lathe_stream_begin_capture(f->stream));
        run(&it, LATHE_BATCH(0), LATHE_BATCH(1));
        lathe_executable *executable = end_capture(f->stream);
        for (int64_t m = steps[i].m; m >= 0; m = m > 1 ? m / 2 : m - 1) {
            const int64_t sizes[] = {m, MIN(m, steps[i].sequences)};
            reset(&it);
            assert_ok(lathe_executable_launch_batch(executable, f->stream, sizes,
                                                    steps[i].sequences ? 2 : 1));
            if (!is_as_plain(&it, sizes[0], sizes[1]))
                fail_msg("step %zu differs from a plain run at M = %ld", i, m);
        }
        lathe_executable_release(executable);
        step_release(&it);
    }
}

static const char late_copy_source[] =
    "#include <lathe/kernel.h>\n"
    "LATHE_KERNEL void late_copy(int *to, const int *from, unsigned words) {\n"
    "    lathe_dependent_release();\n"
    "    for (const long long start = clock64(); clock64() - start < 200000;) {}\n"
    "    for (unsigned i = lathe_global_id(0); i < words; i += blockDim.x * gridDim.x)\n"
    "        to[i] = from[i];\n"
    "}\n";

/* The operand holds `stale` until a kernel that has long let attention start puts it right. */
static bool waits_for(const step *it, lathe_kernel *late_copy, lathe_buffer *operand, int32_t stale,
                      int64_t m) {
    lathe_stream *stream = it->batch.f->stream;
    const size_t bytes = lathe_buffer_size(operand) / 4 * 4;
    lathe_buffer *right;
    reset(it);
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = bytes), &right));
    assert_ok(lathe_buffer_copy(stream, right, 0, operand, 0, bytes));
    assert_ok(lathe_buffer_fill(stream, operand, 0, bytes, &stale, sizeof stale));
    assert_ok(lathe_stream_begin_capture(stream));
    assert_ok(LATHE_LAUNCH(stream, late_copy, LATHE_BLOCKS(8, 128), operand, right,
                           (unsigned)(bytes / 4)));
    run(it, m, it->batch.sequences);
    lathe_executable *executable = end_capture(stream);
    assert_ok(lathe_executable_launch(executable, stream));
    lathe_executable_release(executable);
    lathe_buffer_release(right);
    return is_as_plain(it, m, it->batch.sequences);
}

static void nothing_stale_survives_a_dependent_launch(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_CUDA || f->info.compute_capability < 90)
        skip_because("the device does not overlap launches");
    lathe_program *program;
    lathe_kernel *late_copy;
    assert_ok(lathe_program_build(f->device, LATHE_PROGRAM_DESC(.source = late_copy_source),
                                  &program, NULL));
    assert_ok(lathe_program_kernel(program, "late_copy", &late_copy));
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        step it;
        step_create(f, steps[i], &it);
        const lathe_attention_args *a = &it.batch.args;
        const struct {
            const char *name;
            lathe_buffer *buffer;
            int32_t stale;
        } operands[] = {{"lengths", a->lengths, 17},        {"lengths", a->lengths, 0},
                        {"page_table", a->page_table, 1},   {"page_table", a->page_table, -1},
                        {"the cache", a->k_cache, -1},      {"q", a->q, -1},
                        {"frequencies", a->frequencies, 0}, {"starts", a->starts, 0}};
        for (size_t j = 0; j < 2 * COUNT_OF(operands); j++) {
            const int64_t m = j % 2 ? steps[i].m : 1;
            if (operands[j / 2].buffer &&
                !waits_for(&it, late_copy, operands[j / 2].buffer, operands[j / 2].stale, m))
                fail_msg("step %zu read %s early at M = %ld", i, operands[j / 2].name, m);
        }
        step_release(&it);
    }
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_stale_survives_a_dependent_launch),
        cmocka_unit_test(one_executable_runs_every_size_of_batch),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
