/* Usage: packing [LAYERS]
 *
 * How long packing Llama-3-8B takes, from tensors that are already on the device: its 32 layers,
 * embedding table and head, or only LAYERS layers. With an empty LATHE_CACHE_DIR, the first
 * format's time includes the compiling. */
#include "common.h"

enum { WIDTH = 4096, INNER = 14336, VOCABULARY = 128256, GROUP = 128, MAX_LAYERS = 32 };

static const struct {
    lathe_weights_format format;
    int bytes_for_256; /* in `values` */
    bool has_scales;
} formats[] = {{LATHE_WEIGHTS_GPTQ, 128, true},  {LATHE_WEIGHTS_AWQ, 128, true},
               {LATHE_WEIGHTS_INT4, 128, true},  {LATHE_WEIGHTS_FP8, 256, true},
               {LATHE_WEIGHTS_Q4_K, 144, false}, {LATHE_WEIGHTS_Q6_K, 210, false}};

static const int64_t shapes[][2] = {
    {6144, WIDTH}, {WIDTH, WIDTH}, {2 * INNER, WIDTH}, {WIDTH, INNER}};
enum { SHAPES = sizeof shapes / sizeof *shapes, IN_LAYERS = MAX_LAYERS * SHAPES };
enum { MATRICES = IN_LAYERS + 2 };

/* The time does not depend on the values, so one buffer of zeros serves as every tensor. */
static void time_format(lathe_stream *stream, lathe_buffer *zeros, size_t index, int matrices) {
    lathe_weights *all[MATRICES];
    size_t total = 0;
    const double start = now_us();
    for (int i = 0; i < matrices; i++) {
        const int64_t n = i < IN_LAYERS ? shapes[i % SHAPES][0] : VOCABULARY;
        const int64_t k = i < IN_LAYERS ? shapes[i % SHAPES][1] : WIDTH;
        const size_t count = (size_t)(n * k);
        lathe_weights_desc desc =
            *LATHE_WEIGHTS_DESC(.format = formats[index].format, .dtype = LATHE_F16, .n = n, .k = k,
                                .values = {.size =
                                               count / 256 * (size_t)formats[index].bytes_for_256,
                                           .buffer = zeros});
        if (formats[index].has_scales) {
            desc.group = GROUP;
            desc.scales = (lathe_weights_tensor){.size = count / GROUP * 2, .buffer = zeros};
        }
        MUST(lathe_weights_create(stream, &desc, &all[i]));
        total += count;
    }
    printf("%-5s %.2f billion weights in %.3f s\n",
           lathe_weights_format_name(formats[index].format), (double)total / 1e9,
           (now_us() - start) / 1e6);
    for (int i = 0; i < matrices; i++)
        lathe_weights_release(all[i]);
}

int main(int argc, char **argv) {
    const long layers = argc > 1 ? strtol(argv[1], NULL, 10) : MAX_LAYERS;
    if (argc > 2 || layers < 1 || layers > MAX_LAYERS) {
        fprintf(stderr, "usage: packing [LAYERS], with 1 to %d layers\n", MAX_LAYERS);
        return 2;
    }
    const int matrices = argc > 1 ? (int)layers * SHAPES : MATRICES;
    const size_t most_rows = argc > 1 ? 2 * INNER : VOCABULARY;
    lathe_device *device;
    lathe_stream *stream;
    lathe_buffer *zeros;
    MUST(lathe_device_open(NULL, &device));
    MUST(lathe_stream_create(device, NULL, &stream));
    MUST(lathe_buffer_create(
        stream, LATHE_BUFFER_DESC(.size = most_rows * WIDTH, .flags = LATHE_BUFFER_ZEROED),
        &zeros));
    MUST(lathe_stream_synchronize(stream));
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        time_format(stream, zeros, i, matrices);
    lathe_buffer_release(zeros);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return 0;
}
