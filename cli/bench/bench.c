#include "attention/operator.h"
#include "cases/selection.h"
#include "experts/operator.h"
#include "harness/runner.h"
#include "matmul/operator.h"

#include <stdlib.h>

typedef struct settings {
    selection chosen;
    attention_selection attention;
    text_list kernels;
    conditions under;
    bool peer, energy, json;
    double seconds;
    const char *svg;
} settings;

static const option options[] = {
    {GROUP_OPTION(settings, chosen, selection_options)},
    {GROUP_OPTION(settings, attention, attention_options)},
    {"kernel", 0, "NAME",
     "force a kernel, as NAME, NAME:tile_m=128,stages=4, NAME:1,2,3 or default; repeat it for a "
     "row each; UP+DOWN gives an expert block's two products their own",
     LIST_OPTION(settings, kernels)},
    {"peer", 0, NULL,
     "also time cuBLASLt's best candidate; on OpenCL, CLBlast and on a CPU OpenBLAS (f32)",
     FLAG_OPTION(settings, peer)},
    {"hot", 0, NULL, "reuse one copy of the weights, which may stay in the cache",
     FLAG_OPTION(settings, under.hot)},
    {"mutable-weights", 0, NULL, "do not freeze the weights",
     FLAG_OPTION(settings, under.mutable_weights)},
    {"after-kernel", 0, NULL, "run an ordinary kernel that writes A before every call",
     FLAG_OPTION(settings, under.after_kernel)},
    {"seconds", 0, "S", "the time to spend on timing a case (default 1)",
     NUMBER_OPTION(settings, seconds, 0.001, 3600)},
    {"energy", 0, NULL, "also measure joules a call", FLAG_OPTION(settings, energy)},
    {"json", 0, NULL, "print JSON", FLAG_OPTION(settings, json)},
    {"svg", 0, "FILE", "draw Lathe, the peer and the measured memory limit",
     TEXT_OPTION(settings, svg)},
    {0},
};

static int draw(runner *self, atomic_file *picture) {
    CHECK(measure_memory(&self->site.context, &self->site.data, self->seconds / 2,
                         &self->found.memory_gbps));
    draw_svg(picture->stream, &self->found);
    return atomic_file_commit(picture) ? EXIT_OK : fail_file();
}

static int benchmark(runner *self, const settings *asked, const case_list *cases,
                     atomic_file *picture) {
    if (asked->svg && !atomic_file_open(picture, asked->svg))
        return fail_file();
    if (asked->svg && atomic_file_is_stdout(asked->svg))
        divert_stdout();
    CHECK(runner_open(self, self->site.under.reads_cache ? NEED_COMPILER : NEED_MATMUL, asked->peer,
                      cases));
    int status = runner_run(self, cases, !asked->json);
    if (!self->found.count)
        return status;
    if (asked->svg && draw(self, picture) != EXIT_OK)
        status = EXIT_FAILED;
    if (asked->json)
        CHECK(print_json(stdout, findings_json(&self->found)));
    else
        print_summaries(&self->found);
    return status;
}

static int run(const void *given, text_list no_operands) {
    const settings *asked = given;
    (void)no_operands;
    if (asked->kernels.count > MAX_KERNELS)
        return fail_usage("--kernel may be given up to %d times", MAX_KERNELS);
    conditions under = asked->under;
    under.reads_cache = asks_for_attention(&asked->attention);
    if (under.reads_cache && (asked->peer || under.mutable_weights))
        return fail_usage("attention has no %s",
                          asked->peer ? "--peer here: benchmarks/attention_peers.py times cuDNN"
                                      : "weights for --mutable-weights");
    const selection *chosen = &asked->chosen;
    if (asked->peer && (chosen->experts.count || chosen->products || chosen->b_layout))
        return fail_usage(
            "--peer is for single products with weights as [N,K]; benchmarks/experts_peers.py "
            "times the peers of expert blocks and batches");
    if (chosen->experts.count && under.mutable_weights)
        return fail_usage(
            "an expert block's weights are always frozen; leave out --mutable-weights");
    case_list cases = {0};
    atomic_file picture = {0};
    int status = under.reads_cache ? select_attention(&asked->attention, &asked->chosen, &cases)
                                   : select_cases(&asked->chosen, &cases);
    runner self = {.site = {.under = under, .own_kernels = asked->chosen.own_kernels},
                   .seconds = asked->seconds,
                   .found = {.op = under.reads_cache       ? &attention_operator
                                   : chosen->experts.count ? &experts_operator
                                                           : &matmul_operator,
                             .energy = asked->energy,
                             .kernels = asked->kernels}};
    if (status == EXIT_OK)
        status = benchmark(&self, asked, &cases, &picture);
    atomic_file_discard(&picture);
    runner_close(&self);
    free(cases.items);
    return status;
}

const command bench_command = {
    .name = "bench",
    .summary = "time matmuls, experts or attention, against the vendor's library if asked",
    .description =
        "Times matmuls on random data, with frozen weights rotated through at least four times the "
        "last-level cache, and checks the timed runs against f64. With no case given it runs "
        "gemma4-dense-pair, gemma4-dense-down, gemma4-query, gemma4-global-query, decode-bf16, "
        "prefill-bf16 and decode-f16. A kernel that is refused or wrong gets no row and makes the "
        "exit status 1; the rest still run. With --attention it times that instead, on shuffled "
        "pages of 16 tokens that are rotated in the same way.",
    .examples = "lathe bench --peer\n"
                "lathe bench --shape 16x4096x2816 --dtype f32 --peer --json\n"
                "lathe bench --weights int4 --shape 1x4096x4096 --batch 1,16 --peer\n"
                "lathe bench --model model.safetensors --batch 1,16 --svg model.svg\n"
                "lathe bench --mlp 16x2816x2112 --peer --energy\n"
                "lathe bench --experts 128x8x2048x768 --weights int4 --batch 1,16\n"
                "lathe bench --attention 32x8x128 --context 4096 --batch 1,16\n",
    .options = options,
    COMMAND_SETTINGS(settings, .seconds = 1),
    .run = run,
};
