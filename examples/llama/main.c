/* Greedy decoding from a Llama checkpoint: token ids in, token ids out. */
#include "../check.h"
#include "decoder.h"

#include <getopt.h>
#include <math.h>
#include <string.h>
#include <tensorfile.h>

static const char usage[] =
    "usage: llama [--tokens N] [--dtype f32|f16|bf16] [--logits FILE.npy] [--device SELECTOR]\n"
    "             FOLDER ID...\n"
    "Continues the prompt ID... by N tokens (default 32), with the model in FOLDER.\n"
    "--dtype defaults to the checkpoint's type; --logits saves a row for each step.\n";

typedef struct request {
    const char *device, *logits_path, *folder;
    lathe_dtype dtype;
    int new_tokens, prompt_length;
    char **prompt;
} request;

static _Noreturn void refuse_usage(void) {
    fputs(usage, stderr);
    exit(2);
}

static int whole_number(const char *what, const char *text, int lowest, int highest) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < lowest || value > highest) {
        fprintf(stderr, "error: %s is \"%s\"; it must be %d to %d\n", what, text, lowest, highest);
        refuse_usage();
    }
    return (int)value;
}

static request parse(int argc, char **argv) {
    static const struct option options[] = {
        {"tokens", required_argument, NULL, 'n'}, {"dtype", required_argument, NULL, 't'},
        {"logits", required_argument, NULL, 'l'}, {"device", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    request wanted = {.new_tokens = 32};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'n': wanted.new_tokens = whole_number("--tokens", optarg, 1, 1 << 20); break;
        case 'l': wanted.logits_path = optarg; break;
        case 'd': wanted.device = optarg; break;
        case 't':
            wanted.dtype = tensor_type_dtype(tensor_type_named(optarg));
            if (wanted.dtype == LATHE_DTYPE_DEFAULT)
                refuse_usage();
            break;
        case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
        default: refuse_usage();
        }
    }
    if (argc - optind < 2)
        refuse_usage();
    wanted.folder = argv[optind];
    wanted.prompt = argv + optind + 1;
    wanted.prompt_length = argc - optind - 1;
    return wanted;
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        die("out of host memory");
    return memory;
}

/* Tokens stay on the device, so the host runs ahead unless it is to keep the logits. */
static void run(const decoder *llama, lathe_stream *stream, int from, int to, char *logits) {
    const size_t row = lathe_buffer_size(llama->logits);
    for (int position = from; position < to; position++) {
        decoder_step(llama, stream, position);
        if (logits)
            check(
                lathe_buffer_read(stream, llama->logits, 0, logits + (size_t)position * row, row));
    }
}

static void run_and_measure(const decoder *llama, lathe_stream *stream, int from, int to,
                            char *logits) {
    lathe_device *device = lathe_stream_device(stream);
    lathe_event *start, *end;
    check(lathe_event_create(device, LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING), &start));
    check(lathe_event_create(device, LATHE_EVENT_DESC(.flags = LATHE_EVENT_TIMING), &end));
    check(lathe_stream_synchronize(stream));
    lathe_meter *meter;
    lathe_region *region = NULL;
    if (lathe_meter_open(device, &meter) != LATHE_OK ||
        lathe_region_begin(meter, &region) != LATHE_OK)
        fprintf(stderr, "energy: not measured (%s)\n", lathe_last_error());

    check(lathe_event_record(start, stream));
    run(llama, stream, from, to, logits);
    check(lathe_event_record(end, stream));
    check(lathe_event_synchronize(end));

    if (region) {
        lathe_energy energy = {.struct_size = sizeof energy};
        check(lathe_region_end(region, &energy));
        if (isnan(energy.joules))
            fprintf(stderr, "energy: too short for the meter; ask for more --tokens\n");
        else
            fprintf(stderr, "energy: %.3g +/- %.1g J/token at %.0f W (%s%s)\n",
                    energy.joules / (to - from), energy.joules_uncertainty / (to - from),
                    energy.watts, lathe_energy_method_name(energy.method),
                    energy.flags & LATHE_ENERGY_BOARD_WIDE ? ", board-wide" : "");
    }
    double microseconds;
    check(lathe_event_elapsed(start, end, &microseconds));
    const double rate = (to - from) / microseconds * 1e6;
    fprintf(stderr, "speed: %.1f tokens/s, %.1f GB/s of weights\n", rate,
            rate * (double)llama->weight_bytes / 1e9);
    lathe_meter_release(meter);
    lathe_event_release(start);
    lathe_event_release(end);
}

int main(int argc, char **argv) {
    const request wanted = parse(argc, argv);
    checkpoint model = checkpoint_open(wanted.folder);
    const int length = wanted.prompt_length + wanted.new_tokens, steps = length - 1;
    if (length > model.max_positions)
        die("that makes %d tokens, and the model takes %d", length, model.max_positions);
    if (wanted.logits_path && !tensor_check_destination(wanted.logits_path, "logits"))
        die("%s", lathe_last_error());
    int32_t *tokens = allocate((size_t)length, sizeof *tokens);
    for (int i = 0; i < wanted.prompt_length; i++)
        tokens[i] = whole_number("a token id", wanted.prompt[i], 0, model.vocabulary - 1);
    char *logits = wanted.logits_path
                       ? allocate((size_t)steps * (size_t)model.vocabulary, sizeof(float))
                       : NULL;

    lathe_device *device;
    lathe_stream *stream;
    check(lathe_device_open(wanted.device, &device));
    check(lathe_stream_create(device, NULL, &stream));
    decoder llama = decoder_create(stream, &model, wanted.dtype ? wanted.dtype : model.dtype,
                                   tokens, wanted.prompt_length, steps);

    /* The prompt goes through the same step, a token at a time. */
    run(&llama, stream, 0, wanted.prompt_length - 1, logits);
    run_and_measure(&llama, stream, wanted.prompt_length - 1, steps, logits);
    check(lathe_buffer_read(stream, llama.tokens, 0, tokens, (size_t)length * sizeof *tokens));
    for (int i = wanted.prompt_length; i < length; i++)
        printf("%d%c", tokens[i], i + 1 < length ? ' ' : '\n');
    const tensor_shape shape = {.rank = 2, .dims = {steps, model.vocabulary}};
    if (logits && !tensor_write(wanted.logits_path, "logits", TENSOR_F32, &shape, logits))
        die("%s", lathe_last_error());

    decoder_release(&llama);
    lathe_stream_release(stream);
    lathe_device_release(device);
    checkpoint_close(&model);
    free(logits);
    free(tokens);
    return 0;
}
