/* Runs a language model: token ids in, token ids out. */
#include "generator.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <tensorfile.h>

static const char usage[] =
    "usage: llama [OPTION...] MODEL ID...\n"
    "Continues the prompt ID... with the model in a Hugging Face folder or a GGUF file.\n"
    "  --tokens N             how many to add (default 32)\n"
    "  --stop ID              end a sequence after this token; may be repeated\n"
    "  --batch N              continue it in N sequences at once, and print a line for each\n"
    "  --temperature T        sample; the default, 0, is greedy\n"
    "  --top-k K, --top-p P   sample only from the likeliest tokens\n"
    "  --seed N               of the first sequence (default 0); the others count up\n"
    "  --chunk N              the most tokens of the prompts in one pass (default 2048)\n"
    "  --dtype f32|f16|bf16   of activations and dense weights (default: the checkpoint's)\n"
    "  --logits FILE.npy      save the first sequence's, a row for each position\n"
    "  --json                 print the tokens, the speeds and the energy as one object\n"
    "  --device SELECTOR\n";

typedef struct request {
    const char *device, *logits_path, *model_path;
    char **prompt;
    job job;
    lathe_sampling sampling;
    lathe_dtype dtype;
    bool json;
} request;

static _Noreturn void refuse_usage(void) {
    fputs(usage, stderr);
    exit(2);
}

static int64_t whole_number(const char *what, const char *text, int64_t least, int64_t most) {
    char *end;
    errno = 0;
    const int64_t value = strtoll(text, &end, 10);
    if (end != text && !*end && !errno && value >= least && value <= most)
        return value;
    fprintf(stderr, "error: %s is \"%s\"; it must be %" PRId64 " to %" PRId64 "\n", what, text,
            least, most);
    refuse_usage();
}

static float real_number(const char *what, const char *text, double least, double most) {
    char *end;
    const double value = strtod(text, &end);
    if (end != text && !*end && value >= least && value <= most)
        return (float)value;
    fprintf(stderr, "error: %s is \"%s\"; it must be %g to %g\n", what, text, least, most);
    refuse_usage();
}

static request parse(int argc, char **argv) {
    static const struct option options[] = {
        {"tokens", required_argument, NULL, 'n'}, {"stop", required_argument, NULL, 'e'},
        {"batch", required_argument, NULL, 'b'},  {"temperature", required_argument, NULL, 'T'},
        {"top-k", required_argument, NULL, 'k'},  {"top-p", required_argument, NULL, 'p'},
        {"seed", required_argument, NULL, 's'},   {"chunk", required_argument, NULL, 'c'},
        {"dtype", required_argument, NULL, 't'},  {"logits", required_argument, NULL, 'l'},
        {"json", no_argument, NULL, 'j'},         {"device", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    request it = {.job = {.sequences = 1, .new_tokens = 32, .chunk = DEFAULT_CHUNK}};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'n': it.job.new_tokens = whole_number("--tokens", optarg, 1, 1 << 20); break;
        case 'b': it.job.sequences = whole_number("--batch", optarg, 1, 4096); break;
        case 'c': it.job.chunk = whole_number("--chunk", optarg, 1, 1 << 16); break;
        case 'T': it.sampling.temperature = real_number("--temperature", optarg, 0, 1e6); break;
        case 'k': it.sampling.top_k = (int32_t)whole_number("--top-k", optarg, 0, INT32_MAX); break;
        case 'p': it.sampling.top_p = real_number("--top-p", optarg, 1e-9, 1); break;
        case 's': it.sampling.seed = (uint64_t)whole_number("--seed", optarg, 0, INT64_MAX); break;
        case 'l': it.logits_path = optarg; break;
        case 'j': it.json = true; break;
        case 'd': it.device = optarg; break;
        case 'e':
            if (it.job.stop_count == MAX_STOPS)
                die("--stop may be given at most %d times", MAX_STOPS);
            it.job.stops[it.job.stop_count++] =
                (int32_t)whole_number("--stop", optarg, 0, INT32_MAX);
            break;
        case 't':
            it.dtype = tensor_type_dtype(tensor_type_named(optarg));
            if (it.dtype == LATHE_DTYPE_DEFAULT) {
                fprintf(stderr, "error: --dtype is \"%s\"; it must be f32, f16 or bf16\n", optarg);
                refuse_usage();
            }
            break;
        case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
        default: refuse_usage();
        }
    }
    if (argc - optind < 2)
        refuse_usage();
    it.model_path = argv[optind];
    it.prompt = argv + optind + 1;
    it.job.prompt_length = argc - optind - 1;
    return it;
}

/* Each is NaN where it was not measured. */
typedef struct figures {
    double prompt_rate, rate, joules;
} figures;

static void decode_and_meter(generator *llama, figures *found) {
    lathe_meter *meter;
    lathe_region *region = NULL;
    if (lathe_meter_open(lathe_stream_device(llama->stream), &meter) != LATHE_OK ||
        lathe_region_begin(meter, &region) != LATHE_OK)
        fprintf(stderr, "energy: not measured (%s)\n", lathe_last_error());
    found->rate = generator_decode(llama);
    found->joules = NAN;
    if (region) {
        lathe_energy energy = {.struct_size = sizeof energy};
        check(lathe_region_end(region, &energy));
        const double tokens = (double)llama->decoded;
        found->joules = energy.joules / tokens;
        if (isfinite(found->joules))
            fprintf(stderr, "energy: %.3g +/- %.1g J/token at %.0f W (%s%s)\n", found->joules,
                    energy.joules_uncertainty / tokens, energy.watts,
                    lathe_energy_method_name(energy.method),
                    energy.flags & LATHE_ENERGY_BOARD_WIDE ? ", board-wide" : "");
        else
            fprintf(stderr, "energy: too short for the meter; ask for more --tokens\n");
    }
    lathe_meter_release(meter);
}

static void print_tokens(const generator *llama, int64_t sequence, const char *separator) {
    int32_t *tokens = allocate(llama->job.new_tokens, sizeof *tokens);
    const int64_t count = generator_get_tokens(llama, sequence, tokens);
    for (int64_t i = 0; i < count; i++)
        printf("%s%d", i ? separator : "", tokens[i]);
    free(tokens);
}

static void print_member(const char *key, double value) {
    if (isfinite(value))
        printf(", \"%s\": %.6g", key, value);
    else
        printf(", \"%s\": null", key);
}

static void print_json(const generator *llama, figures found) {
    printf("{\"tokens\": [");
    print_tokens(llama, 0, ", ");
    printf("], \"sequences\": [[");
    for (int64_t i = 0; i < llama->job.sequences; i++) {
        print_tokens(llama, i, ", ");
        fputs(i + 1 < llama->job.sequences ? "], [" : "]]", stdout);
    }
    print_member("tokens_per_s", found.rate);
    print_member("prompt_tokens_per_s", found.prompt_rate);
    print_member("joules_per_token", found.joules);
    puts("}");
}

static void run(const request *wanted, lathe_checkpoint *checkpoint, const int32_t *prompt) {
    lathe_device *device;
    lathe_stream *stream;
    check(lathe_device_open(wanted->device, &device));
    check(lathe_stream_create(device, NULL, &stream));
    model weights = model_load(stream, checkpoint, wanted->dtype);
    generator *llama = generator_create(stream, &weights, wanted->job);

    figures found = {.prompt_rate = generator_read_prompt(llama, prompt, wanted->sampling)};
    fprintf(stderr, "prompt: %.1f tokens/s\n", found.prompt_rate);
    decode_and_meter(llama, &found);
    if (isfinite(found.rate) && wanted->job.sequences == 1)
        fprintf(stderr, "speed: %.1f tokens/s, %.1f GB/s of weights\n", found.rate,
                found.rate * (double)weights.token_bytes / 1e9);
    else if (isfinite(found.rate))
        fprintf(stderr, "speed: %.1f tokens/s in all\n", found.rate);
    if (wanted->json)
        print_json(llama, found);
    for (int64_t i = 0; !wanted->json && i < wanted->job.sequences; i++) {
        print_tokens(llama, i, " ");
        putchar('\n');
    }
    const tensor_shape shape = {
        .rank = 2, .dims = {wanted->job.prompt_length + llama->steps, weights.info.vocabulary}};
    if (wanted->logits_path &&
        !tensor_write(wanted->logits_path, "logits", TENSOR_F32, &shape, wanted->job.logits))
        die("%s", lathe_last_error());

    generator_release(llama);
    model_release(&weights);
    lathe_stream_release(stream);
    lathe_device_release(device);
}

int main(int argc, char **argv) {
    request wanted = parse(argc, argv);
    lathe_checkpoint *checkpoint;
    lathe_model_info info = {.struct_size = sizeof info};
    check(lathe_checkpoint_open(wanted.model_path, &checkpoint));
    check(lathe_checkpoint_get_model(checkpoint, &info));
    const int64_t length = wanted.job.prompt_length + wanted.job.new_tokens;
    if (length > info.context)
        die("that makes %" PRId64 " tokens, and the model takes %" PRId64, length, info.context);
    int32_t *prompt = allocate(wanted.job.prompt_length, sizeof *prompt);
    for (int64_t i = 0; i < wanted.job.prompt_length; i++)
        prompt[i] = (int32_t)whole_number("a token id", wanted.prompt[i], 0, info.vocabulary - 1);
    if (wanted.logits_path && !tensor_check_destination(wanted.logits_path, "logits"))
        die("%s", lathe_last_error());
    if (wanted.logits_path)
        wanted.job.logits = allocate((length - 1) * info.vocabulary, sizeof(float));

    run(&wanted, checkpoint, prompt);

    if (fflush(stdout) != 0)
        die("%s", "the tokens could not be written");
    lathe_checkpoint_release(checkpoint);
    free(wanted.job.logits);
    free(prompt);
    return 0;
}
