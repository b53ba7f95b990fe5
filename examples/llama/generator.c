#include "generator.h"

#include <math.h>
#include <time.h>

enum { CONTEXT_STEP = 256 }; /* kernels are compiled for a context, so similar ones share theirs */

static int64_t ceil_div(int64_t value, int64_t step) {
    return (value + step - 1) / step;
}

static int32_t clamp(int64_t value, int64_t most) {
    return (int32_t)(value < 0 ? 0 : value < most ? value : most);
}

static double seconds_when_idle(lathe_stream *stream) {
    check(lathe_stream_synchronize(stream));
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The sampler leaves its tokens where the next step looks them up, and adds one to the lengths. */
static void choose_tokens(generator *self) {
    pass_run_output(&self->step);
    check(lathe_sampler_run(
        self->sampler, self->stream,
        LATHE_SAMPLER_ARGS(.logits = self->step.logits, .tokens = self->step.tokens,
                           .sampling = self->sampling, .lengths = self->cache.lengths,
                           .history = self->history, .history_length = self->cache.context)));
}

static lathe_executable *finish_capture(lathe_stream *stream) {
    lathe_graph *graph;
    lathe_executable *executable;
    check(lathe_stream_end_capture(stream, &graph));
    check(lathe_graph_instantiate(graph, &executable, NULL));
    lathe_graph_release(graph);
    return executable;
}

generator *generator_create(lathe_stream *stream, const model *llama, job wanted) {
    const lathe_model_info *info = &llama->info;
    const int64_t sequences = wanted.sequences;
    const int64_t context =
        ceil_div(wanted.prompt_length + wanted.new_tokens, CONTEXT_STEP) * CONTEXT_STEP;
    generator *self = allocate(1, sizeof *self);
    *self = (generator){wanted, stream, .cache = {.sequences = sequences, .context = context}};
    self->cache.lengths = new_buffer(stream, sequences, sizeof(int32_t), NULL);
    self->cache.pages = new_buffer(stream, 2 * info->blocks * sequences * info->kv_heads * context,
                                   (size_t)info->head_size * lathe_dtype_size(llama->dtype), NULL);
    self->sampling = new_buffer(stream, sequences, sizeof(lathe_sampling), NULL);
    self->history = new_buffer(stream, sequences * context, sizeof(int32_t), NULL);

    /* Chunks of nearly equal size need the fewest kernels. */
    const int64_t tokens = sequences * wanted.prompt_length,
                  chunks = ceil_div(tokens, wanted.chunk);
    const int64_t chunk = ceil_div(tokens, chunks);
    self->prompt =
        pass_create(stream, llama, &self->cache, tokens - (chunks - 1) * chunk, chunk, true);
    check(lathe_stream_begin_capture(stream));
    pass_run_blocks(&self->prompt);
    if (wanted.logits)
        pass_run_output(&self->prompt);
    self->read_chunk = finish_capture(stream);
    check(lathe_executable_prepare_batch(self->read_chunk, &self->prompt.fewest, 1));

    self->step = pass_create(stream, llama, &self->cache, sequences, sequences, false);
    check(lathe_sampler_create(lathe_stream_device(stream),
                               LATHE_SAMPLER_DESC(.m = sequences, .n = info->vocabulary),
                               &self->sampler));
    check(lathe_stream_begin_capture(stream));
    pass_run_blocks(&self->step);
    choose_tokens(self);
    self->decode = finish_capture(stream);
    return self;
}

void generator_release(generator *self) {
    lathe_executable_release(self->read_chunk);
    lathe_executable_release(self->decode);
    pass_release(&self->prompt);
    pass_release(&self->step);
    lathe_sampler_release(self->sampler);
    lathe_buffer_release(self->cache.lengths);
    lathe_buffer_release(self->cache.pages);
    lathe_buffer_release(self->sampling);
    lathe_buffer_release(self->history);
    free(self);
}

/* Keeps a pass's first rows as those from `position` on, if the job wants logits. */
static void keep_logits(const generator *self, const pass *from, int64_t position, int64_t rows) {
    const int64_t width = from->model->info.vocabulary;
    if (self->job.logits && rows > 0)
        check(lathe_buffer_read(self->stream, from->logits, 0, self->job.logits + position * width,
                                (size_t)(rows * width) * sizeof(float)));
}

static void upload(const generator *self, lathe_buffer *to, const int32_t *from, int64_t count) {
    check(lathe_buffer_write(self->stream, to, 0, from, (size_t)count * sizeof *from));
}

/* With the prompts end to end, this takes `count` tokens from number `first` on. They may belong to
 * several sequences, which is a ragged batch. */
static void read_chunk(generator *self, const int32_t *prompt, int64_t first, int64_t count) {
    const int64_t sequences = self->job.sequences, length = self->job.prompt_length;
    int32_t *numbers = allocate(count + sequences + 1, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = prompt[(first + i) % length];
    upload(self, self->prompt.tokens, numbers, count);
    for (int64_t i = 0; i <= sequences; i++)
        numbers[i] = clamp(i * length - first, count);
    upload(self, self->prompt.starts, numbers, sequences + 1);
    for (int64_t i = 0; i < sequences; i++)
        numbers[i] = clamp(first + count - i * length, length);
    upload(self, self->cache.lengths, numbers, sequences);
    free(numbers);

    check(lathe_executable_launch_batch(self->read_chunk, self->stream, &count, 1));
    keep_logits(self, &self->prompt, first, clamp(length - first, count));

    /* Only the last token of a prompt goes on to the output layer. */
    const size_t row =
        (size_t)self->step.model->info.width * lathe_dtype_size(self->step.model->dtype);
    for (int64_t i = 0; i < sequences; i++) {
        const int64_t last = (i + 1) * length - 1 - first;
        if (last >= 0 && last < count)
            check(lathe_buffer_copy(self->stream, self->step.hidden, (size_t)i * row,
                                    self->prompt.hidden, (size_t)last * row, row));
    }
}

double generator_read_prompt(generator *self, const int32_t *prompt, lathe_sampling how) {
    for (size_t i = 0; i < (size_t)self->job.sequences; i++, how.seed++)
        check(lathe_buffer_write(self->stream, self->sampling, i * sizeof how, &how, sizeof how));
    const int64_t tokens = self->job.sequences * self->job.prompt_length;
    const double start = seconds_when_idle(self->stream);
    for (int64_t first = 0; first < tokens; first += self->prompt.most)
        read_chunk(self, prompt, first, clamp(tokens - first, self->prompt.most));
    choose_tokens(self);
    self->steps = 0;
    keep_logits(self, &self->step, self->job.prompt_length - 1, 1);
    return (double)tokens / (seconds_when_idle(self->stream) - start);
}

static bool is_stop(const job *wanted, int32_t token) {
    for (int i = 0; i < wanted->stop_count; i++)
        if (token == wanted->stops[i])
            return true;
    return false;
}

int64_t generator_get_tokens(const generator *self, int64_t sequence, int32_t *tokens) {
    const size_t first = (size_t)(sequence * self->cache.context + self->job.prompt_length);
    check(lathe_buffer_read(self->stream, self->history, first * sizeof *tokens, tokens,
                            (size_t)(self->steps + 1) * sizeof *tokens));
    int64_t last = 0;
    while (last < self->steps && !is_stop(&self->job, tokens[last]))
        last++;
    return last + 1;
}

static bool all_have_ended(const generator *self) {
    int32_t *tokens = allocate(self->steps + 1, sizeof *tokens);
    bool ended = true;
    for (int64_t i = 0; ended && i < self->job.sequences; i++) {
        const int64_t count = generator_get_tokens(self, i, tokens);
        ended = is_stop(&self->job, tokens[count - 1]);
    }
    free(tokens);
    return ended;
}

/* All that a step needs is on the device, so the host runs ahead, unless it keeps the logits or
 * looks for the end. */
double generator_decode(generator *self) {
    const double start = seconds_when_idle(self->stream);
    for (; self->steps < self->job.new_tokens - 1; self->steps++) {
        if (self->job.stop_count && all_have_ended(self))
            break;
        check(lathe_executable_launch(self->decode, self->stream));
        keep_logits(self, &self->step, self->job.prompt_length + self->steps, 1);
    }
    const double seconds = seconds_when_idle(self->stream) - start;
    int32_t *tokens = allocate(self->steps + 1, sizeof *tokens);
    self->decoded = 0;
    for (int64_t i = 0; i < self->job.sequences; i++)
        self->decoded += generator_get_tokens(self, i, tokens) - 1;
    free(tokens);
    return self->decoded ? (double)self->decoded / seconds : NAN;
}
