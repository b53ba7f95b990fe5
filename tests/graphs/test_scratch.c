#include "common.h"
#include "core/graph/scratch.h"

enum { NODES = 24 };

static graph_node needing(size_t size, uint32_t *after, size_t count) {
    return (graph_node){.encoder.scratch_size = size, .after = after, .after_count = count};
}

static void only_ordered_nodes_share(void **state) {
    const fixture *test = *state;
    for (uint64_t round = 0; round < 200; round++) {
        uint64_t seed = round;
        graph_node nodes[NODES];
        uint32_t after[NODES][NODES], ancestors[NODES] = {0};
        size_t sizes[NODES];
        for (uint32_t i = 0; i < NODES; i++) {
            size_t count = 0;
            for (uint32_t earlier = 0; earlier < i; earlier++) {
                if (random_below(&seed, 2 + round % 8) == 0) {
                    after[i][count++] = earlier;
                    ancestors[i] |= ancestors[earlier] | 1u << earlier;
                }
            }
            sizes[i] = 512 * random_below(&seed, 3);
            nodes[i] = needing(sizes[i], after[i], count);
        }
        graph_scratch scratch = {0};
        assert_ok(graph_scratch_assign(&scratch, test->device, nodes, NODES));
        for (size_t i = 0; i < NODES; i++) {
            const node_scratch own = graph_scratch_of(&scratch, i);
            assert_true(own.size >= sizes[i]);
            assert_int_equal(own.memory.handle != NULL, sizes[i] != 0);
            for (size_t j = 0; j < i && sizes[i]; j++)
                if (graph_scratch_of(&scratch, j).memory.handle == own.memory.handle)
                    assert_true(ancestors[i] >> j & 1);
        }
        graph_scratch_release(&scratch);
    }
}

static void a_line_of_forks_needs_two_blocks_for_each_executable(void **state) {
    const fixture *test = *state;
    graph_scratch scratches[2] = {0};
    for (int copy = 0; copy < 2; copy++) {
        graph_node nodes[NODES];
        uint32_t after[NODES][2];
        for (uint32_t i = 0; i < NODES; i++) {
            after[i][0] = i / 2 * 2 - 2;
            after[i][1] = i / 2 * 2 - 1;
            nodes[i] = needing(256 + i, after[i], i < 2 ? 0 : 2);
        }
        assert_ok(graph_scratch_assign(&scratches[copy], test->device, nodes, NODES));
        assert_int_equal(scratches[copy].count, 2);
    }
    for (int i = 0; i < 4; i++)
        assert_ptr_not_equal(scratches[0].blocks[i / 2]->handle,
                             scratches[1].blocks[i % 2]->handle);
    graph_scratch_release(&scratches[0]);
    graph_scratch_release(&scratches[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_ordered_nodes_share),
        cmocka_unit_test(a_line_of_forks_needs_two_blocks_for_each_executable),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
