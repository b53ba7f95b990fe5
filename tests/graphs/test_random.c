/* Random graphs with random updates give the same bytes as their commands run one by one. */
#include "common.h"

#include <stdio.h>
#include <string.h>

enum { ROUNDS = 120, MAX_NODES = 20, STREAMS = 3, BYTES = 2 * PLAN_BYTES, BLOCK = 64 };

/* Buffers come in twins: graphs work on one set, and plain commands on the other. */
enum { DEVICE_BUFFERS = 6, PINNED = DEVICE_BUFFERS, FROZEN, BUFFERS = FROZEN + 2 };
enum { GRAPH_SIDE, PLAIN_SIDE };

typedef struct world {
    const fixture *test;
    uint64_t round, seed;
    test_kernels kernels;
    lathe_matmul *plans[2]; /* ours, and cuBLASLt's or NULL */
    lathe_stream *streams[STREAMS];
    lathe_buffer *buffers[2][BUFFERS];
    size_t updates[2], vendor_refusals; /* accepted: of other nodes, and of cuBLASLt's */
} world;

typedef struct step {
    enum { LAUNCH, COPY, FILL, MATMUL } kind;
    /* What an update keeps: a launch's flag, a copy's direction, a matmul's plan and freezing. */
    unsigned variant;
    unsigned to, from, weights; /* buffers; the first is written and the others are read */
    size_t to_offset, from_offset, weights_offset, size;
    uint32_t salt;
} step;

typedef struct recipe {
    unsigned count;
    step steps[MAX_NODES];
    uint32_t after[MAX_NODES], ancestors[MAX_NODES]; /* as sets of bits */
} recipe;

static unsigned below(world *w, size_t bound) {
    return (unsigned)random_below(&w->seed, bound);
}

static size_t offset_for(world *w, size_t size, size_t alignment) {
    return below(w, (BYTES - size) / alignment + 1) * alignment;
}

static void choose_operands(world *w, step *s) {
    s->salt = (uint32_t)random_next(&w->seed);
    s->to = below(w, DEVICE_BUFFERS);
    s->from = (s->to + 1 + below(w, DEVICE_BUFFERS - 1)) % DEVICE_BUFFERS;
    size_t alignment = 1;
    if (s->kind == LAUNCH) {
        s->size = (1 + below(w, 32)) * BLOCK * sizeof(uint32_t);
        alignment = w->test->info.buffer_alignment < 4 ? 4 : w->test->info.buffer_alignment;
    } else if (s->kind == MATMUL) {
        s->size = PLAN_M * PLAN_N * 2;
        alignment = 256;
    } else {
        s->size = 4 * (1 + below(w, BYTES / 8)) + (s->kind == COPY ? below(w, 4) : 0);
    }
    if (s->kind == COPY && s->variant >= 2)
        *(s->variant == 2 ? &s->to : &s->from) = PINNED;
    if (s->kind == FILL)
        s->from = s->to;
    s->weights = s->kind == MATMUL && s->variant & 2 ? FROZEN + below(w, 2) : s->from;
    s->to_offset = offset_for(w, s->size, alignment);
    s->from_offset = offset_for(w, s->size, alignment);
    s->weights_offset = offset_for(w, PLAN_BYTES, 256);
}

static bool conflict(const step *a, const step *b) {
    return a->to == b->to || a->to == b->from || a->from == b->to;
}

static recipe random_recipe(world *w) {
    recipe made = {.count = 1 + below(w, MAX_NODES)};
    const bool line = below(w, 3) == 0; /* where launches overlap */
    for (unsigned i = 0; i < made.count; i++) {
        step *s = &made.steps[i];
        *s = (step){.kind = below(w, 4), .variant = below(w, 4)};
        if (line && s->kind == FILL)
            s->kind = MATMUL;
        choose_operands(w, s);
        for (unsigned j = i; j-- > 0;) {
            const bool needed =
                !(made.ancestors[i] >> j & 1) && (line || conflict(s, &made.steps[j]));
            if (needed || (!line && below(w, 12) == 0)) {
                made.after[i] |= 1u << j;
                made.ancestors[i] |= 1u << j | made.ancestors[j];
            }
        }
    }
    return made;
}

/* A step goes to a stream, or becomes a graph's new node, or updates an executable's. */
typedef struct destination {
    lathe_stream *stream;
    lathe_graph *graph;
    lathe_after after;
    lathe_node *added;
    lathe_executable *executable;
    lathe_node node;
} destination;

static bool is_vendors(const world *w, const step *s) {
    return s->kind == MATMUL && s->variant & 1 && w->plans[1];
}

static lathe_status send(const world *w, const step *s, int side, destination d) {
    lathe_buffer *to = w->buffers[side][s->to], *from = w->buffers[side][s->from];
    if (s->kind == LAUNCH) {
        lathe_kernel *kernel = s->salt & 1 ? w->kernels.mix : w->kernels.blend;
        const lathe_shape *shape = LATHE_SHAPE(.global = {s->size / 4}, .block = {BLOCK},
                                               .flags = s->variant ? LATHE_LAUNCH_DEPENDENT : 0);
        const lathe_arg args[] = {lathe_arg_buffer(to, s->to_offset),
                                  lathe_arg_buffer(from, s->from_offset), lathe_arg_u32(s->salt)};
        return d.stream ? lathe_kernel_launch(kernel, d.stream, shape, args, 3)
               : d.graph
                   ? lathe_graph_add_launch(d.graph, &d.after, kernel, shape, args, 3, d.added)
                   : lathe_executable_update_launch(d.executable, d.node, kernel, shape, args, 3);
    }
    if (s->kind == COPY)
        return d.stream
                   ? lathe_buffer_copy(d.stream, to, s->to_offset, from, s->from_offset, s->size)
               : d.graph ? lathe_graph_add_copy(d.graph, &d.after, to, s->to_offset, from,
                                                s->from_offset, s->size, d.added)
                         : lathe_executable_update_copy(d.executable, d.node, to, s->to_offset,
                                                        from, s->from_offset, s->size);
    if (s->kind == FILL) {
        const uint32_t pattern = (s->salt & 0x83838383) | 0x3c3c3c3c;
        const size_t width = 1u << s->variant % 3;
        return d.stream ? lathe_buffer_fill(d.stream, to, s->to_offset, s->size, &pattern, width)
                        : lathe_graph_add_fill(d.graph, &d.after, to, s->to_offset, s->size,
                                               &pattern, width, d.added);
    }
    lathe_matmul *plan = w->plans[is_vendors(w, s)];
    const lathe_matmul_args *args =
        LATHE_MATMUL_ARGS(.a = from, .b = w->buffers[side][s->weights], .c = to,
                          .a_offset = s->from_offset, .b_offset = s->weights_offset,
                          .c_offset = s->to_offset);
    const float alpha = (float)(1 + s->salt % 5) / 4, beta = (float)(s->salt % 3) / 2;
    return d.stream ? lathe_matmul_run(plan, d.stream, args, alpha, beta)
           : d.graph
               ? lathe_graph_add_matmul(d.graph, &d.after, plan, args, alpha, beta, d.added)
               : lathe_executable_update_matmul(d.executable, d.node, plan, args, alpha, beta);
}

static lathe_graph *build_by_nodes(world *w, const recipe *r, lathe_node *nodes) {
    lathe_graph *graph;
    assert_ok(lathe_graph_create(w->test->device, &graph));
    for (unsigned i = 0; i < r->count; i++) {
        lathe_node after[MAX_NODES];
        destination d = {.graph = graph, .after = {after, 0}, .added = &nodes[i]};
        for (unsigned j = i; j-- > 0;)
            if (r->after[i] >> j & 1)
                after[d.after.count++] = nodes[j];
        assert_ok(send(w, &r->steps[i], GRAPH_SIDE, d));
    }
    return graph;
}

static lathe_graph *build_by_capture(world *w, const recipe *r, lathe_node *nodes) {
    lathe_event *done[MAX_NODES];
    const unsigned streams = 1 + below(w, STREAMS);
    assert_ok(lathe_stream_begin_capture(w->streams[0]));
    for (unsigned i = 1; i < streams; i++)
        order_streams(w->streams[0], w->streams[i]);
    for (unsigned i = 0; i < r->count; i++) {
        lathe_stream *stream = w->streams[below(w, streams)];
        for (unsigned j = 0; j < i; j++)
            if (r->after[i] >> j & 1)
                assert_ok(lathe_stream_wait(stream, done[j]));
        assert_ok(send(w, &r->steps[i], GRAPH_SIDE, (destination){.stream = stream}));
        nodes[i] = last_node(stream);
        done[i] = new_event(w->test->device);
        assert_ok(lathe_event_record(done[i], stream));
    }
    for (unsigned i = 1; i < streams; i++)
        order_streams(w->streams[i], w->streams[0]);
    for (unsigned i = 0; i < r->count; i++)
        lathe_event_release(done[i]);
    lathe_graph *graph;
    assert_ok(lathe_stream_end_capture(w->streams[0], &graph));
    return graph;
}

static bool would_race(const recipe *r, unsigned i, const step *s) {
    for (unsigned j = 0; j < r->count; j++)
        if (j != i && !((r->ancestors[i] >> j | r->ancestors[j] >> i) & 1) &&
            conflict(s, &r->steps[j]))
            return true;
    return false;
}

/* cuBLASLt may need other launches for other scalars. The node must then stay as it was. */
static void update_a_node(world *w, recipe *r, lathe_executable *executable,
                          const lathe_node *nodes) {
    const unsigned i = below(w, r->count);
    step s = r->steps[i];
    if (s.kind == FILL)
        return;
    do
        choose_operands(w, &s);
    while (would_race(r, i, &s));
    const lathe_status status =
        send(w, &s, GRAPH_SIDE, (destination){.executable = executable, .node = nodes[i]});
    if (status != LATHE_OK && is_vendors(w, &s)) {
        assert_fails(status, LATHE_ERROR_INVALID, "another kind of launch");
        if (w->vendor_refusals++ == 0)
            print_message("refused: %s\n", lathe_last_error());
        return;
    }
    assert_ok(status);
    w->updates[is_vendors(w, &s)]++;
    r->steps[i] = s;
}

static void randomise_buffers(world *w, unsigned from, unsigned to) {
    static uint32_t words[BYTES / 4];
    for (unsigned i = from; i < to; i++) {
        for (size_t word = 0; word < BYTES / 4; word++)
            words[word] = ((uint32_t)random_next(&w->seed) & 0x83838383) | 0x3c3c3c3c;
        for (int side = 0; side < 2; side++) {
            const uint64_t flags = i == PINNED ? LATHE_BUFFER_PINNED : 0;
            lathe_buffer_release(w->buffers[side][i]);
            assert_ok(lathe_buffer_create(
                w->test->stream, LATHE_BUFFER_DESC(.size = BYTES, .data = words, .flags = flags),
                &w->buffers[side][i]));
            if (i >= FROZEN)
                assert_ok(lathe_buffer_freeze(w->buffers[side][i]));
        }
    }
}

static void compare_twins(const world *w, lathe_graph *graph) {
    static char bytes[2][BYTES], drawing[8192];
    assert_ok(lathe_device_synchronize(w->test->device));
    for (unsigned i = 0; i <= PINNED; i++) {
        for (int side = 0; side < 2; side++) {
            if (i == PINNED)
                memcpy(bytes[side], lathe_buffer_host(w->buffers[side][i]), BYTES);
            else
                assert_ok(
                    lathe_buffer_read(w->test->stream, w->buffers[side][i], 0, bytes[side], BYTES));
        }
        if (memcmp(bytes[0], bytes[1], BYTES) != 0) {
            assert_ok(lathe_graph_to_dot(graph, drawing, sizeof drawing, NULL));
            fputs(drawing, stderr);
            fail_msg("round %d: buffer %u differs", (int)w->round, i);
        }
    }
}

static void play_round(world *w) {
    randomise_buffers(w, 0, FROZEN);
    recipe recipes[2];
    recipes[0] = recipes[1] = random_recipe(w);
    lathe_node nodes[MAX_NODES] = {0};
    lathe_graph *graph = (w->round & 1 ? build_by_capture : build_by_nodes)(w, recipes, nodes);
    lathe_executable *executables[2] = {instantiate(graph), instantiate(graph)};

    lathe_stream *previous_stream = w->streams[0];
    for (unsigned launch = 0, previous = 0; launch < 5; launch++) {
        const unsigned which = below(w, 2);
        for (unsigned updates = below(w, 5); updates > 0; updates--)
            update_a_node(w, &recipes[which], executables[which], nodes);
        lathe_stream *stream = w->streams[below(w, STREAMS)];
        if (which != previous) /* launches of one executable must take turns unasked */
            order_streams(previous_stream, stream);
        assert_ok(lathe_executable_launch(executables[which], stream));
        for (unsigned i = 0; i < recipes[which].count; i++)
            assert_ok(send(w, &recipes[which].steps[i], PLAIN_SIDE,
                           (destination){.stream = w->test->stream}));
        previous = which;
        previous_stream = stream;
    }
    lathe_executable_release(executables[0]);
    lathe_executable_release(executables[1]);
    compare_twins(w, graph);
    lathe_graph_release(graph);
}

static void graphs_match_plain_commands(void **state) {
    world w = {.test = *state};
    w.kernels = build_kernels(w.test->device);
    w.plans[0] = new_plan(w.test, NULL);
    w.plans[1] = new_plan(w.test, "cublaslt");
    for (int i = 0; i < STREAMS; i++)
        w.streams[i] = new_stream(w.test->device);
    randomise_buffers(&w, FROZEN, BUFFERS);

    for (w.round = 0; w.round < ROUNDS; w.round++) {
        w.seed = w.round;
        play_round(&w);
    }
    print_message("%zu updates; of cuBLASLt nodes, %zu more and %zu refused\n", w.updates[0],
                  w.updates[1], w.vendor_refusals);
    assert_true(w.updates[0] > ROUNDS && (w.updates[1] > 0 || !w.plans[1]));

    for (int i = 0; i < 2 * BUFFERS; i++)
        lathe_buffer_release(w.buffers[i % 2][i / 2]);
    for (int i = 0; i < STREAMS; i++)
        lathe_stream_release(w.streams[i]);
    lathe_matmul_release(w.plans[0]);
    lathe_matmul_release(w.plans[1]);
    lathe_program_release(w.kernels.program);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(graphs_match_plain_commands)};
    return RUN_ON_EVERY_DEVICE(tests);
}
