/* Strided copies and long fills, against the same on the host. */
#include "common.h"

enum { SIZE = 6000 };

static size_t row_at(const lathe_strided_side *side, size_t row, size_t slice) {
    return side->offset + slice * side->slice_stride + row * side->row_stride;
}

/* Packed, padded or with its axes swapped, and often ending with the buffer. */
static lathe_strided_side random_side(const lathe_strided_desc *copy, lathe_buffer *buffer,
                                      uint64_t *seed) {
    lathe_strided_side side = {.buffer = buffer};
    const bool swapped = !random_below(seed, 3);
    const size_t inner = copy->row_bytes + random_below(seed, 2) * random_below(seed, 50);
    const size_t count = swapped ? copy->slices : copy->rows;
    const size_t outers[] = {count * inner, (count + 1) * inner,
                             (count - 1) * inner + copy->row_bytes + random_below(seed, 9)};
    const size_t outer = outers[random_below(seed, COUNT_OF(outers))];
    side.row_stride = swapped ? outer : inner;
    side.slice_stride = swapped ? inner : outer;
    const size_t spare = SIZE - row_at(&side, copy->rows - 1, copy->slices - 1) - copy->row_bytes;
    side.offset = random_below(seed, 3) ? random_below(seed, MIN(spare, 300) + 1) : spare;
    return side;
}

/* False, with nothing done, if the sides share a byte. */
static bool copy_on_host(const lathe_strided_desc *copy, uint8_t *to, const uint8_t *from) {
    bool read[SIZE] = {0};
    for (int pass = 0; pass < 3; pass++)
        for (size_t i = 0; i < copy->slices * copy->rows * copy->row_bytes; i++) {
            const size_t byte = i % copy->row_bytes, row = i / copy->row_bytes % copy->rows;
            const size_t slice = i / copy->row_bytes / copy->rows;
            const size_t target = row_at(&copy->to, row, slice) + byte;
            const size_t source = row_at(&copy->from, row, slice) + byte;
            if (pass == 0)
                read[source] = to == from;
            else if (pass == 1 && read[target])
                return false;
            else if (pass == 2)
                to[target] = from[source];
        }
    return true;
}

static const char *describe(const lathe_strided_desc *copy, size_t to, size_t from, int step) {
    return format_text(
        "step %d, %zu x %zu x %zu from %zu at %zu by %zu, %zu to %zu at %zu by %zu, %zu", step,
        copy->row_bytes, copy->rows, copy->slices, from, copy->from.offset, copy->from.row_stride,
        copy->from.slice_stride, to, copy->to.offset, copy->to.row_stride, copy->to.slice_stride);
}

static lathe_status submit_somehow(const fixture *f, const lathe_strided_desc *copy, int step) {
    if (step % 5 > 1)
        return lathe_buffer_copy_strided(f->stream, copy);
    lathe_graph *graph;
    lathe_status status;
    if (step % 5) {
        assert_ok(lathe_graph_create(f->device, &graph));
        status = lathe_graph_add_copy_strided(graph, NULL, copy, NULL);
    } else {
        assert_ok(lathe_stream_begin_capture(f->stream));
        status = lathe_buffer_copy_strided(f->stream, copy);
        assert_ok(lathe_stream_end_capture(f->stream, &graph));
    }
    if (status == LATHE_OK)
        replay(f, instantiate(graph));
    else
        lathe_graph_release(graph);
    return status;
}

static void random_copies_agree_with_a_model(void **state) {
    const fixture *f = *state;
    enum { PINNED = 2, BUFFERS };
    static uint8_t models[BUFFERS][SIZE];
    lathe_buffer *buffers[BUFFERS];
    uint64_t seed = 5;
    fill_with_noise(models, sizeof models, &seed);
    for (size_t i = 0; i < BUFFERS; i++)
        buffers[i] = buffer_with(f, models[i], SIZE, i == PINNED ? LATHE_BUFFER_PINNED : 0);
    size_t refused = 0, within_one = 0;
    for (int step = 0; step < 600; step++) {
        const size_t to = random_below(&seed, BUFFERS), from = random_below(&seed, BUFFERS);
        if (to == PINNED && from == PINNED && !(f->info.features & LATHE_FEATURE_HOST_ACCESS))
            continue;
        lathe_strided_desc copy = *LATHE_STRIDED_DESC(.row_bytes = 1 + random_below(&seed, 40));
        copy.rows = 1 + random_below(&seed, 7);
        copy.slices = 1 + random_below(&seed, 2) * random_below(&seed, 6);
        copy.to = random_side(&copy, buffers[to], &seed);
        copy.from = random_side(&copy, buffers[from], &seed);
        if (to == from && random_below(&seed, 2) && copy.from.offset >= copy.row_bytes) {
            copy.to = copy.from;
            copy.to.offset -= copy.row_bytes;
        }
        const char *what = describe(&copy, to, from, step);
        const lathe_status status = submit_somehow(f, &copy, step);
        const bool apart = copy_on_host(&copy, models[to], models[from]);
        if (!apart)
            assert_invalid(status, "the source and the destination overlap");
        else if (status != LATHE_OK)
            fail_msg("%s: %s", what, lathe_last_error());
        expect_contents(f, buffers[to], models[to], SIZE, what);
        refused += !apart;
        within_one += apart && to == from;
    }
    assert_true(refused > 20 && within_one > 20);
    for (size_t i = 0; i < BUFFERS; i++)
        lathe_buffer_release(buffers[i]);
}

static void strides_default_to_packed(void **state) {
    const fixture *f = *state;
    lathe_buffer *from = buffer_with(f, "ab.cd.ef.gh.", 12, 0), *to = zeroed_buffer(f, 8);
    assert_ok(lathe_buffer_copy_strided(
        f->stream, LATHE_STRIDED_DESC(.to = {.buffer = to}, .from = {from, .row_stride = 3},
                                      .row_bytes = 2, .rows = 2, .slices = 2)));
    expect_contents(f, to, "abcdefgh", 8, "gathered");
    lathe_buffer_release(to);
    lathe_buffer_release(from);
}

static void bad_copies_are_refused(void **state) {
    const fixture *f = *state;
    lathe_buffer *a = zeroed_buffer(f, 100), *b = zeroed_buffer(f, 100);
#define COPY(...)                                                                                  \
    lathe_buffer_copy_strided(f->stream, LATHE_STRIDED_DESC(.from.buffer = b, __VA_ARGS__))
    assert_invalid(lathe_buffer_copy_strided(f->stream, NULL), "rows is 0");
    assert_invalid(COPY(.to.buffer = a, .rows = 1), "row_bytes is 0");
    assert_invalid(COPY(.row_bytes = 1, .rows = 1), "the destination is NULL");
    assert_invalid(COPY(.to = {a, .row_stride = 3}, .row_bytes = 4, .rows = 2),
                   "the rows of the destination overlap: they are 3 bytes apart, and need 4");
    assert_invalid(COPY(.to = {a, .slice_stride = 7}, .row_bytes = 4, .rows = 2, .slices = 2),
                   "the slices of the destination overlap");
    assert_invalid(COPY(.to = {a, .row_stride = 97}, .row_bytes = 4, .rows = 2),
                   "101 bytes at offset 0 do not fit in the destination");
    assert_invalid(COPY(.to = {a, .row_stride = SIZE_MAX / 2 + 1}, .row_bytes = 4, .rows = 3),
                   "past 2^64");
    assert_invalid(COPY(.to.buffer = a, .row_bytes = 4, .rows = SIZE_MAX / 2, .slices = 2),
                   "past 2^64");
    assert_ok(lathe_buffer_freeze(a));
    assert_invalid(COPY(.to.buffer = a, .row_bytes = 4, .rows = 2), "frozen");
    lathe_buffer_release(b);
    lathe_buffer_release(a);
}

static void eight_byte_fills_start_anywhere(void **state) {
    const fixture *f = *state;
    enum { LARGE = 300000 };
    static uint8_t model[LARGE + 16];
    memset(model, 0, sizeof model);
    lathe_buffer *buffer = zeroed_buffer(f, sizeof model);
    const size_t sizes[] = {8, 16, 1000, LARGE};
    uint64_t seed = 9;
    for (size_t offset = 0; offset <= 8; offset++)
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            const uint64_t pattern = offset == 8 ? 0x0403020104030201 : random_next(&seed);
            const bool in_graph = random_below(&seed, 2);
            if (in_graph)
                assert_ok(lathe_stream_begin_capture(f->stream));
            assert_ok(lathe_buffer_fill(f->stream, buffer, offset, sizes[i], &pattern, 8));
            if (in_graph)
                replay(f, end_capture(f));
            for (size_t at = 0; at < sizes[i]; at += 8)
                memcpy(model + offset + at, &pattern, 8);
            expect_contents(f, buffer, model, sizeof model,
                            format_text("%zu bytes at %zu", sizes[i], offset));
        }
    assert_invalid(lathe_buffer_fill(f->stream, buffer, 0, 12, "abcdabcd", 8), "not a multiple");
    lathe_buffer_release(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strides_default_to_packed),
        cmocka_unit_test(bad_copies_are_refused),
        cmocka_unit_test(eight_byte_fills_start_anywhere),
        cmocka_unit_test(random_copies_agree_with_a_model),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
