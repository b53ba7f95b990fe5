/* Usage: copies [MEBIBYTES]
 *
 * How fast each kind of host memory is copied to the device and back, and what registering it
 * costs. Each speed is the median of a few copies of 256 MiB, or of MEBIBYTES. */
#include "common.h"

#include <string.h>
#include <sys/mman.h>

enum { ROUNDS = 5, MOST_MEBIBYTES = 4096 };

typedef struct bench {
    lathe_device *device;
    lathe_stream *stream;
    lathe_buffer *memory; /* the device's */
    size_t size;
} bench;

/* Without a buffer, `host` is plain memory. */
static lathe_status copy(const bench *b, lathe_buffer *buffer, void *host, bool upload) {
    if (!buffer)
        return upload ? lathe_buffer_write(b->stream, b->memory, 0, host, b->size)
                      : lathe_buffer_read(b->stream, b->memory, 0, host, b->size);
    return lathe_buffer_copy(b->stream, upload ? b->memory : buffer, 0, upload ? buffer : b->memory,
                             0, b->size);
}

/* In GB/s, after one copy that is not timed. */
static double speed_of(const bench *b, lathe_buffer *buffer, void *host, bool upload) {
    double times[1 + ROUNDS];
    for (size_t i = 0; i <= ROUNDS; i++) {
        const double start = now_us();
        MUST(copy(b, buffer, host, upload));
        MUST(lathe_stream_synchronize(b->stream));
        times[i] = now_us() - start;
    }
    return (double)b->size / median(times + 1, ROUNDS) / 1e3;
}

/* Prints a row, and releases the buffer. `since` is when its making began. */
static void report(const bench *b, const char *name, lathe_buffer *buffer, void *host,
                   double since) {
    const double locking_ms = (now_us() - since) / 1e3;
    printf("%-16s up %6.2f GB/s", name, speed_of(b, buffer, host, true));
    if (!lathe_buffer_is_frozen(buffer))
        printf(", down %6.2f GB/s", speed_of(b, buffer, host, false));
    if (buffer)
        printf(", locked in %.1f ms", locking_ms);
    printf("\n");
    lathe_buffer_release(buffer);
    MUST(lathe_device_synchronize(b->device));
}

static void report_registered(const bench *b, const char *name, void *host) {
    lathe_buffer *buffer;
    const double since = now_us();
    MUST(lathe_buffer_register(b->device, LATHE_WRAP_DESC(.handle = host, .size = b->size),
                               &buffer));
    report(b, name, buffer, NULL, since);
}

/* A temporary file with these bytes, mapped for reading. */
static void *map_copy(const void *bytes, size_t size) {
    FILE *file = tmpfile();
    void *mapped = file && fwrite(bytes, 1, size, file) == size && !fflush(file)
                       ? mmap(NULL, size, PROT_READ, MAP_SHARED, fileno(file), 0)
                       : MAP_FAILED;
    if (mapped == MAP_FAILED) {
        perror("cannot map a temporary file");
        exit(1);
    }
    fclose(file);
    return mapped;
}

int main(int argc, char **argv) {
    const long mebibytes = argc > 1 ? strtol(argv[1], NULL, 10) : 256;
    if (argc > 2 || mebibytes < 1 || mebibytes > MOST_MEBIBYTES) {
        fprintf(stderr, "usage: copies [MEBIBYTES], with 1 to %d\n", MOST_MEBIBYTES);
        return 2;
    }
    bench b = {.size = (size_t)mebibytes << 20};
    MUST(lathe_device_open(NULL, &b.device));
    MUST(lathe_stream_create(b.device, NULL, &b.stream));
    MUST(lathe_buffer_create(b.stream, LATHE_BUFFER_DESC(.size = b.size), &b.memory));
    void *plain = malloc(b.size);
    if (!plain) {
        perror("cannot allocate host memory");
        return 1;
    }
    memset(plain, 1, b.size);
    void *mapped = map_copy(plain, b.size);

    lathe_buffer *pinned;
    const double since = now_us();
    MUST(lathe_buffer_create(
        b.stream, LATHE_BUFFER_DESC(.size = b.size, .flags = LATHE_BUFFER_PINNED), &pinned));
    report(&b, "pinned", pinned, NULL, since);
    report(&b, "plain", NULL, plain, 0);
    report_registered(&b, "registered", plain);
    report_registered(&b, "registered file", mapped);

    munmap(mapped, b.size);
    free(plain);
    lathe_buffer_release(b.memory);
    lathe_stream_release(b.stream);
    lathe_device_release(b.device);
    return 0;
}
