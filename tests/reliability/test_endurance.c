/* Memory stays flat on real devices. CUDA gets a million of each operation and OpenCL fewer, unless
 * LATHE_TEST_OPERATIONS says how many; test_scaling.c runs a million on fake drivers. */
#include "reliability/fake/heap.h"
#include "reliability/workbench.h"

#include <malloc.h>
#include <stdlib.h>

enum { WARM_UP = 2000 };

typedef struct memory_use {
    heap_use library;
    size_t process; /* the driver's too */
    lathe_pool_stats pool;
} memory_use;

static memory_use memory_now(workbench *bench) {
    const struct mallinfo2 heap = mallinfo2();
    memory_use use = {heap_now(), heap.uordblks + heap.hblkhd, {.struct_size = sizeof use.pool}};
    assert_ok(lathe_pool_get_stats(lathe_device_pool(bench->device), &use.pool));
    return use;
}

static void expect_flat(const fixture *f, workbench_operation *operation) {
    const char *asked = getenv("LATHE_TEST_OPERATIONS");
    const size_t count = asked                                   ? strtoul(asked, NULL, 10)
                         : f->info.backend == LATHE_BACKEND_CUDA ? 1000000
                                                                 : 20000;
    workbench bench = workbench_open(f->info.selector);
    workbench_repeat(&bench, operation, WARM_UP);
    const memory_use before = memory_now(&bench);
    workbench_repeat(&bench, operation, count);
    const memory_use after = memory_now(&bench);
    print_message("%zu operations; the process's heap went from %zu to %zu bytes\n", count,
                  before.process, after.process);

    assert_int_equal(workbench_count(&bench), WARM_UP + count);
    assert_int_equal(after.library.allocations, before.library.allocations);
    assert_int_equal(after.pool.reserved_bytes, before.pool.reserved_bytes);
    /* Less than the smallest block for each operation, and room for a driver's own queues. */
    assert_in_range(after.process, 0, before.process + 16 * count + (1 << 20));
    workbench_close(&bench);
}

static void launches_keep_memory_flat(void **state) {
    expect_flat(*state, workbench_launch);
}

static void allocations_keep_memory_flat(void **state) {
    expect_flat(*state, workbench_allocate);
}

static void replays_keep_memory_flat(void **state) {
    expect_flat(*state, workbench_replay);
}

int main(void) {
    heap_watch();
    const struct CMUnitTest tests[] = {cmocka_unit_test(launches_keep_memory_flat),
                                       cmocka_unit_test(allocations_keep_memory_flat),
                                       cmocka_unit_test(replays_keep_memory_flat)};
    return RUN_ON_EVERY_DEVICE(tests);
}
