/* Registered memory, and pinned memory in the place of the device's. */
#include "common.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 64 << 10, SIZE = 4 * PAGE }; /* a whole number of any system's pages */

static uint8_t *map_pages(void) {
    uint8_t *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    return pages;
}

static lathe_buffer *registered(const fixture *f, void *host, size_t size) {
    lathe_buffer *buffer;
    assert_ok(
        lathe_buffer_register(f->device, LATHE_WRAP_DESC(.handle = host, .size = size), &buffer));
    assert_ptr_equal(lathe_buffer_host(buffer), host);
    assert_int_equal(lathe_buffer_size(buffer), size);
    return buffer;
}

/* The memory must be unregistered before it is unmapped. */
static void finish_with(const fixture *f, lathe_buffer *buffer, void *pages) {
    lathe_buffer_release(buffer);
    assert_ok(lathe_device_synchronize(f->device));
    munmap(pages, SIZE);
}

static void count(void *calls) {
    ++*(int *)calls;
}

static void it_is_copied_both_ways_and_held_until_then(void **state) {
    const fixture *f = *state;
    enum { START = 13, HALF = 70001 };
    static uint8_t noise[SIZE];
    uint8_t *pages = map_pages();
    uint64_t seed = 1;
    fill_with_noise(noise, SIZE, &seed);
    static int releases;
    releases = 0;
    lathe_buffer *host, *device = zeroed_buffer(f, HALF);
    assert_ok(
        lathe_buffer_register(f->device,
                              LATHE_WRAP_DESC(.handle = pages + START, .size = (size_t)2 * HALF,
                                              .release = count, .user = &releases),
                              &host));
    assert_false(lathe_buffer_is_frozen(host));
    memcpy(pages, noise, SIZE);

    hold(f->stream);
    assert_ok(lathe_buffer_copy(f->stream, device, 0, host, 0, HALF));
    assert_ok(lathe_buffer_copy(f->stream, host, HALF, device, 0, HALF));
    lathe_buffer_release(host);
    assert_while_held(releases == 0);
    let_go();
    assert_ok(lathe_stream_synchronize(f->stream));
    assert_int_equal(releases, 1);
    memcpy(noise + START + HALF, noise + START, HALF);
    assert_memory_equal(pages, noise, SIZE);
    finish_with(f, device, pages);
}

/* It is large enough to be mapped in huge pages, which Linux can try to lock for ever. */
static void a_file_mapped_for_reading_is_frozen_for_good(void **state) {
    const fixture *f = *state;
    static uint8_t noise[(6 << 20) - 5];
    uint64_t seed = 2;
    fill_with_noise(noise, sizeof noise, &seed);
    const int file = open(format_text("%s/checkpoint", temp_folder()), O_RDWR | O_CREAT, 0600);
    assert_int_equal(write(file, noise, sizeof noise), sizeof noise);
    lathe_buffer *device = zeroed_buffer(f, sizeof noise);
    static const int sharing[] = {MAP_PRIVATE, MAP_SHARED};
    for (size_t i = 0; i < COUNT_OF(sharing); i++) {
        void *mapped = mmap(NULL, sizeof noise, PROT_READ, sharing[i], file, 0);
        alarm(60);
        lathe_buffer *host = registered(f, mapped, sizeof noise);
        alarm(0);
        assert_true(lathe_buffer_is_frozen(host));
        assert_invalid(lathe_buffer_thaw(host), "cannot write");
        assert_invalid(lathe_buffer_copy(f->stream, host, 0, device, 0, 1), "frozen");
        fill_with(f->stream, device, 0);
        assert_ok(lathe_stream_begin_capture(f->stream));
        assert_ok(lathe_buffer_copy(f->stream, device, 0, host, 0, sizeof noise));
        replay(f, end_capture(f));
        expect_contents(f, device, noise, sizeof noise, "the file");
        lathe_buffer_release(host);
        assert_ok(lathe_device_synchronize(f->device));
        munmap(mapped, sizeof noise);
    }
    close(file);
    lathe_buffer_release(device);
}

static void memory_that_is_locked_already_is_shared(void **state) {
    const fixture *f = *state;
    uint8_t *pages = map_pages();
    lathe_buffer *whole = registered(f, pages, PAGE + 100), *part = registered(f, pages + 3, 4);
    lathe_buffer *neighbour = registered(f, pages + PAGE + 100, 4), *device = zeroed_buffer(f, 12);
    lathe_buffer *pinned = buffer_with(f, "....ijkl", 8, LATHE_BUFFER_PINNED);
    lathe_buffer *again = registered(f, (char *)lathe_buffer_host(pinned) + 4, 4);
    lathe_buffer_release(whole);
    assert_ok(lathe_device_synchronize(f->device));
    memcpy(lathe_buffer_host(part), "abcd", sizeof "abcd");
    memcpy(lathe_buffer_host(neighbour), "efgh", sizeof "efgh");
    lathe_buffer *const sources[] = {part, neighbour, again};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        assert_ok(lathe_buffer_copy(f->stream, device, 4 * i, sources[i], 0, 4));
        lathe_buffer_release(sources[i]);
    }
    expect_contents(f, device, "abcdefghijkl", 12, "the three");
    lathe_buffer_release(pinned);
    finish_with(f, device, pages);
}

static void bad_memory_is_refused(void **state) {
    const fixture *f = *state;
    uint8_t *pages = map_pages();
    lathe_buffer *buffer;
#define REGISTER(...) lathe_buffer_register(f->device, LATHE_WRAP_DESC(__VA_ARGS__), &buffer)
    assert_invalid(REGISTER(.size = 1), "handle is NULL");
    assert_invalid(REGISTER(.handle = pages), "size is 0");
    assert_invalid(REGISTER(.handle = (void *)8, .size = 1), "only the first 0 of");
    assert_int_equal(mprotect(pages + PAGE, PAGE, PROT_NONE), 0);
    assert_invalid(REGISTER(.handle = pages + PAGE - 7, .size = 8), "only the first 7 of");
    assert_invalid(REGISTER(.handle = pages, .size = SIZE_MAX), "only the first 65536 of");
    assert_null(buffer);
    lathe_buffer *first = registered(f, pages + 100, 100);
    if (f->info.backend == LATHE_BACKEND_CUDA)
        assert_invalid(REGISTER(.handle = pages, .size = 150), "page-locked already");
    finish_with(f, first, pages);
}

static void kernels_read_and_write_it_in_place(void **state) {
    const fixture *f = *state;
    enum { COUNT = 256 };
    lathe_program *program = build(
        f,
        LATHE_PROGRAM_DESC(.source = "#include <lathe/kernel.h>\n"
                                     "LATHE_KERNEL void add(LATHE_GLOBAL int *to,\n"
                                     "                      LATHE_GLOBAL const int *from) {\n"
                                     "    to[lathe_global_id(0)] += from[lathe_global_id(0)];\n}"),
        NULL);
    lathe_kernel *add = kernel_named(program, "add");
    uint8_t *pages = map_pages();
    lathe_buffer *own = registered(f, pages + 1024, COUNT * sizeof(int));
    lathe_buffer *pinned = new_buffer(f->stream, COUNT * sizeof(int), NULL, LATHE_BUFFER_PINNED);
    int *a = lathe_buffer_host(own), *b = lathe_buffer_host(pinned);
    if (f->info.features & LATHE_FEATURE_HOST_ACCESS) {
        assert_ok(lathe_stream_begin_capture(f->stream));
        assert_ok(LATHE_LAUNCH(f->stream, add, LATHE_THREADS(COUNT), pinned, own));
        lathe_executable *executable = end_capture(f);
        for (int round = 1; round <= 3; round++) {
            for (int i = 0; i < COUNT; i++)
                a[i] = i * round, b[i] = 1000 * round;
            assert_ok(LATHE_LAUNCH(f->stream, add, LATHE_THREADS(COUNT), own, pinned));
            assert_ok(lathe_executable_launch(executable, f->stream));
            assert_ok(lathe_stream_synchronize(f->stream));
            for (int i = 0; i < COUNT; i++) {
                assert_int_equal(a[i], (i + 1000) * round);
                assert_int_equal(b[i], (i + 2000) * round);
            }
        }
        lathe_executable_release(executable);
        if (f->info.buffer_alignment > sizeof(int))
            assert_invalid(LATHE_LAUNCH(f->stream, add, LATHE_THREADS(1),
                                        lathe_arg_buffer(own, sizeof(int)), pinned),
                           "aligned_alloc");
    } else {
        assert_invalid(LATHE_LAUNCH(f->stream, add, LATHE_THREADS(COUNT), own, pinned),
                       "cannot reach");
    }
    lathe_program_release(program);
    lathe_buffer_release(pinned);
    finish_with(f, own, pages);
}

static void it_takes_every_transfer(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_HOST_ACCESS);
    uint8_t *pages = map_pages();
    lathe_buffer *own = registered(f, pages + 5, 24);
    lathe_buffer *pinned = buffer_with(f, "WXYZ", 4, LATHE_BUFFER_PINNED);
    hold(f->stream);
    assert_ok(lathe_buffer_fill(f->stream, own, 0, 24, "abcdefgh", 8));
    assert_ok(lathe_buffer_copy(f->stream, own, 2, pinned, 0, 4));
    assert_while_held(pages[5 + 2] == 0);
    let_go();
    assert_ok(lathe_buffer_write(f->stream, own, 8, "12", 2));
    assert_ok(lathe_stream_begin_capture(f->stream));
    assert_ok(lathe_buffer_copy(f->stream, own, 20, own, 2, 4));
    replay(f, end_capture(f));
    char got[25] = "";
    assert_ok(lathe_buffer_read(f->stream, own, 0, got, 24));
    assert_string_equal(got, "abWXYZgh12cdefghabcdWXYZ");
    assert_memory_equal(pages + 5, got, sizeof got);
    assert_invalid(lathe_buffer_copy(f->stream, own, 3, own, 0, 4), "overlap");
    lathe_buffer_release(pinned);
    finish_with(f, own, pages);
}

/* Weights at any element of a read-only mapping, as in a checkpoint. */
static void a_matmul_reads_it_in_place(void **state) {
    const fixture *f = *state;
    NEED_FEATURE(f, LATHE_FEATURE_HOST_ACCESS);
    enum { N = 16, K = 32, START = 4 };
    uint8_t *pages = map_pages();
    float *weights = (float *)(void *)(pages + START), x[K], wanted[N] = {0};
    for (int i = 0; i < N * K; i++) {
        weights[i] = (float)(i % 7);
        x[i % K] = (float)(i % K);
        wanted[i / K] += weights[i] * x[i % K];
    }
    assert_int_equal(mprotect(pages, SIZE, PROT_READ), 0);
    lathe_buffer *b = registered(f, weights, sizeof(float[N][K]));
    lathe_buffer *a = buffer_with(f, x, sizeof x, 0), *c = zeroed_buffer(f, sizeof wanted);
    lathe_matmul *plan;
    assert_ok(lathe_matmul_create(
        f->device, LATHE_MATMUL_DESC(.m = 1, .n = N, .k = K, .dtype = LATHE_F32), &plan));
    assert_ok(lathe_matmul_run(plan, f->stream, LATHE_MATMUL_ARGS(.a = a, .b = b, .c = c), 1, 0));
    expect_contents(f, c, wanted, sizeof wanted, "the product");
    lathe_matmul_release(plan);
    lathe_buffer_release(c);
    lathe_buffer_release(a);
    finish_with(f, b, pages);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_copied_both_ways_and_held_until_then),
        cmocka_unit_test(a_file_mapped_for_reading_is_frozen_for_good),
        cmocka_unit_test(memory_that_is_locked_already_is_shared),
        cmocka_unit_test(bad_memory_is_refused),
        cmocka_unit_test(kernels_read_and_write_it_in_place),
        cmocka_unit_test(it_takes_every_transfer),
        cmocka_unit_test(a_matmul_reads_it_in_place),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
