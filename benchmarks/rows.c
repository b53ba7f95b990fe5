/* Usage: rows [KERNEL...]
 *
 * The time of the norm, the look-up and sampling at Llama-3-8B's sizes, in replays of a graph. Each
 * KERNEL, such as cuda-norm:512, is timed in place of its operator's default. */
#include "common.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 4096, VOCABULARY = 128256, MANY_ROWS = 4096, SEQUENCES = 16, TABLE_ROWS = 32768 };
enum { COPIES = 4 }; /* of the large operands, to keep them out of the L2 */
#define MATRIX_BYTES ((size_t)MANY_ROWS * WIDTH * 2)

typedef struct work {
    lathe_norm *norm;
    lathe_sampler *sampler;
    lathe_weights *table;
    lathe_buffer *x, *y, *weight, *tokens, *logits, *sampling;
    int64_t m;
    bool residual;
} work;

static size_t copy_offset(const work *it, uint64_t iteration) {
    return it->m == MANY_ROWS ? iteration % COPIES * MATRIX_BYTES : 0;
}

static lathe_status normalise(void *user, uint64_t iteration, lathe_stream *stream) {
    const work *it = user;
    const size_t at = copy_offset(it, iteration);
    lathe_buffer *residual = it->residual ? it->y : NULL;
    return lathe_norm_run(it->norm, stream,
                          LATHE_NORM_ARGS(.x = it->x, .y = residual ? it->x : it->y,
                                          .weight = it->weight, .residual = residual,
                                          .sum = residual, .m = it->m, .x_offset = at,
                                          .y_offset = at, .residual_offset = at, .sum_offset = at));
}

static lathe_status look_up(void *user, uint64_t iteration, lathe_stream *stream) {
    const work *it = user;
    return lathe_weights_expand(
        it->table, stream,
        LATHE_EXPAND_ARGS(.to = it->y, .to_offset = copy_offset(it, iteration), .dtype = LATHE_BF16,
                          .row_numbers = it->tokens, .row_count = it->m));
}

static lathe_status sample(void *user, uint64_t iteration, lathe_stream *stream) {
    (void)iteration;
    const work *it = user;
    return lathe_sampler_run(it->sampler, stream,
                             LATHE_SAMPLER_ARGS(.logits = it->logits, .tokens = it->tokens,
                                                .sampling = it->sampling, .m = it->m));
}

/* For one row and for `many`. */
static void report(lathe_stream *stream, const char *name, lathe_contender what, int64_t many) {
    lathe_measurement result = {.struct_size = sizeof result};
    what.result = &result;
    printf("%-32s", name);
    for (int64_t m = 1; m <= many; m += many - 1) {
        ((work *)what.user)->m = m;
        MUST(lathe_measure(stream,
                           LATHE_MEASURE_DESC(.warmup_seconds = 0.005, .seconds = 0.03,
                                              .period = COPIES, .flags = LATHE_MEASURE_NO_ENQUEUE),
                           &what, 1));
        printf("  %4lld rows %7.2f us", (long long)m, result.device_us);
    }
    printf("\n");
    fflush(stdout);
}

static void time_norm(lathe_stream *stream, work *it, const char *kernel) {
    MUST(lathe_norm_create(lathe_stream_device(stream),
                           LATHE_NORM_DESC(.m = MANY_ROWS, .n = WIDTH, .dtype = LATHE_BF16,
                                           .epsilon = 1e-5, .kernel = kernel),
                           &it->norm));
    it->residual = false;
    report(stream, "RMS norm", (lathe_contender){normalise, it, NULL}, MANY_ROWS);
    it->residual = true;
    report(stream, "RMS norm with a residual sum", (lathe_contender){normalise, it, NULL},
           MANY_ROWS);
    lathe_norm_release(it->norm);
}

static void time_sampler(lathe_stream *stream, work *it, const char *kernel) {
    static const struct {
        const char *name;
        lathe_sampling how;
    } kinds[] = {{"greedy", {0}},
                 {"temperature", {.temperature = 1}},
                 {"top-p 0.9", {.temperature = 1, .top_p = 0.9f}},
                 {"top-k 50", {.temperature = 1, .top_k = 50}},
                 {"top-k 50 and top-p 0.9", {.temperature = 1, .top_p = 0.9f, .top_k = 50}}};
    MUST(lathe_sampler_create(lathe_stream_device(stream),
                              LATHE_SAMPLER_DESC(.m = SEQUENCES, .n = VOCABULARY, .kernel = kernel),
                              &it->sampler));
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        for (size_t row = 0; row < SEQUENCES; row++) {
            lathe_sampling how = kinds[i].how;
            how.seed = row;
            MUST(lathe_buffer_write(stream, it->sampling, row * sizeof how, &how, sizeof how));
        }
        report(stream, kinds[i].name, (lathe_contender){sample, it, NULL}, SEQUENCES);
    }
    lathe_sampler_release(it->sampler);
}

static lathe_buffer *buffer(lathe_stream *stream, size_t size, const void *data) {
    lathe_buffer *made;
    MUST(lathe_buffer_create(
        stream,
        LATHE_BUFFER_DESC(.size = size, .data = data, .flags = data ? 0 : LATHE_BUFFER_ZEROED),
        &made));
    return made;
}

int main(int argc, char **argv) {
    static float logits[SEQUENCES * VOCABULARY];
    static int32_t tokens[MANY_ROWS];
    for (size_t i = 0; i < sizeof logits / sizeof *logits; i++)
        logits[i] = (float)(-1.5 * log(1 - drand48()));
    for (int i = 0; i < MANY_ROWS; i++)
        tokens[i] = (int32_t)(drand48() * TABLE_ROWS);
    lathe_device *device;
    lathe_stream *stream;
    MUST(lathe_device_open(NULL, &device));
    MUST(lathe_stream_create(device, NULL, &stream));
    work it = {.x = buffer(stream, (size_t)TABLE_ROWS * WIDTH * 2, NULL),
               .y = buffer(stream, COPIES * MATRIX_BYTES, NULL),
               .weight = buffer(stream, (size_t)WIDTH * 2, NULL),
               .tokens = buffer(stream, sizeof tokens, tokens),
               .logits = buffer(stream, sizeof logits, logits),
               .sampling = buffer(stream, SEQUENCES * sizeof(lathe_sampling), NULL)};
    MUST(lathe_weights_create(
        stream,
        LATHE_WEIGHTS_DESC(.dtype = LATHE_BF16, .n = TABLE_ROWS, .k = WIDTH,
                           .values = {.size = lathe_buffer_size(it.x), .buffer = it.x}),
        &it.table));
    report(stream, "look-up", (lathe_contender){look_up, &it, NULL}, MANY_ROWS);
    if (argc == 1) {
        time_norm(stream, &it, NULL);
        time_sampler(stream, &it, NULL);
    }
    for (int i = 1; i < argc; i++) {
        puts(argv[i]);
        (strstr(argv[i], "norm") ? time_norm : time_sampler)(stream, &it, argv[i]);
    }
    lathe_buffer *const buffers[] = {it.x, it.y, it.weight, it.tokens, it.logits, it.sampling};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        lathe_buffer_release(buffers[i]);
    lathe_weights_release(it.table);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return 0;
}
