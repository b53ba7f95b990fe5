/* Usage: models [--rounds N] MODEL CASE... [MODEL CASE...]...
 *
 * Times the Llama example's generator. A model is a path, or a name in random_model.h. A case is
 * SEQUENCESxPROMPT+TOKENS, such as 16x1024+128, and may end in /CHUNK. It runs once to warm up and
 * then N times (default 3), and prints a line of JSON with the medians. All models are loaded, and
 * all cases prepared, side by side before any is timed, so they must fit on the device together. */
#include "common.h"
#include "random_model.h"

#include <generator.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

enum { MAX_ITEMS = 64, MAX_ROUNDS = 15, MAX_SIZE = 1 << 20 };

/* A model or a case. */
typedef struct item {
    const char *text;
    struct item *owner; /* a case's model */
    lathe_stream *stream;
    model model;
    job job;
    generator *generator;
    pthread_t thread;
} item;

static void *prepare(void *context) {
    item *it = context;
    if (it->owner) {
        it->generator = generator_create(it->stream, &it->owner->model, it->job);
        return NULL;
    }
    if (random_model_create(it->stream, it->text, &it->model))
        return NULL;
    lathe_checkpoint *checkpoint;
    MUST(lathe_checkpoint_open(it->text, &checkpoint));
    it->model = model_load(it->stream, checkpoint, LATHE_DTYPE_DEFAULT);
    lathe_checkpoint_release(checkpoint);
    return NULL;
}

static void prepare_all(item *items, int count, bool cases) {
    const double start = now_us();
    for (item *it = items; it < items + count; it++)
        if ((it->owner != NULL) == cases && pthread_create(&it->thread, NULL, prepare, it) != 0)
            die("%s", "a thread could not be started");
    for (item *it = items; it < items + count; it++)
        if ((it->owner != NULL) == cases)
            pthread_join(it->thread, NULL);
    fprintf(stderr, "%s in %.1f s\n", cases ? "made the plans" : "loaded",
            (now_us() - start) / 1e6);
}

/* Greedy tokens of random weights soon repeat, and so would the choice of experts. */
static void time_case(const item *it, size_t rounds) {
    int32_t *prompt = allocate(it->job.prompt_length, sizeof *prompt);
    for (int64_t i = 0; i < it->job.prompt_length; i++)
        prompt[i] = (int32_t)(lrand48() % it->owner->model.info.vocabulary);
    const lathe_sampling how = {.temperature = it->owner->model.info.experts ? 1 : 0};
    double prompt_rates[MAX_ROUNDS + 1], rates[MAX_ROUNDS + 1];
    for (size_t i = 0; i <= rounds; i++) {
        prompt_rates[i] = generator_read_prompt(it->generator, prompt, how);
        rates[i] = generator_decode(it->generator);
    }
    printf("{\"case\": \"%s\", \"prompt_tokens_per_s\": %.1f, \"tokens_per_s\": %.1f}\n", it->text,
           median(prompt_rates + 1, rounds), median(rates + 1, rounds));
    fflush(stdout);
    free(prompt);
}

static bool read_case(const char *text, job *wanted) {
    *wanted = (job){.chunk = DEFAULT_CHUNK};
    int64_t *const numbers[] = {&wanted->sequences, &wanted->prompt_length, &wanted->new_tokens,
                                &wanted->chunk};
    for (int i = 0;; i++) {
        char *end;
        *numbers[i] = strtoll(text, &end, 10);
        if (*text < '1' || *text > '9' || *numbers[i] > MAX_SIZE)
            return false;
        if (i >= 2 && !*end)
            break;
        if (*end != "x+/"[i])
            return false;
        text = end + 1;
    }
    wanted->new_tokens++; /* the prompt's pass chooses the first */
    return true;
}

int main(int argc, char **argv) {
    const int first = argc > 2 && strcmp(argv[1], "--rounds") == 0 ? 3 : 1, count = argc - first;
    const long rounds = first == 3 ? strtol(argv[2], NULL, 10) : 3;
    if (count < 2 || count > MAX_ITEMS || rounds < 1 || rounds > MAX_ROUNDS) {
        fprintf(stderr, "usage: models [--rounds 1..%d] MODEL SEQUENCESxPROMPT+TOKENS...\n",
                MAX_ROUNDS);
        return 2;
    }
    lathe_device *device;
    MUST(lathe_device_open(NULL, &device));
    static item items[MAX_ITEMS];
    item *latest = NULL;
    for (item *it = items; it < items + count; it++) {
        it->text = argv[first + (it - items)];
        if (latest && read_case(it->text, &it->job))
            it->owner = latest;
        else
            latest = it;
        MUST(lathe_stream_create(device, NULL, &it->stream));
    }
    prepare_all(items, count, false);
    prepare_all(items, count, true);
    for (item *it = items; it < items + count; it++)
        if (it->owner)
            time_case(it, (size_t)rounds);
    for (item *it = items + count; it-- > items; lathe_stream_release(it->stream)) {
        if (it->owner)
            generator_release(it->generator);
        else
            model_release(&it->model);
    }
    lathe_device_release(device);
    return 0;
}
