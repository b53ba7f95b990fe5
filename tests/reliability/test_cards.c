/* Several CUDA cards, of which the first two are peers, and failures in the work between them. */
#include "backends/cuda/driver.h"
#include "base/error.h"
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/fake/fault.h"
#include "reliability/fake/heap.h"
#include "reliability/fake/machine.h"

enum { CARDS = 3, SIZE = (8 << 20) + 1, SMALL = 64 };

static size_t enablings, direct_copies;
static CUresult enabling_result;
static __typeof__(cuda.cuMemcpyDtoDAsync) copy_directly;

static CUresult can_access(int *possible, CUdevice device, CUdevice peer) {
    *possible = device + peer == 1;
    return CUDA_SUCCESS;
}

static CUresult enable_access(CUcontext peer, unsigned flags) {
    CUcontext current = NULL;
    if (cuda.cuCtxGetCurrent(&current) == CUDA_SUCCESS)
        assert_true(current && current != peer && !flags);
    enablings++;
    return enabling_result;
}

static CUresult count_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    direct_copies++;
    return copy_directly(to, from, size, stream);
}

static void install(void) {
    fake_machine machine = fake_workstation();
    for (unsigned i = 1; i < CARDS; i++) {
        machine.cuda[i] = machine.cuda[0];
        machine.cuda[i].bus += i;
        machine.cuda[i].uuid += (uint8_t)i;
    }
    fake_install(&machine);
    assert_ok(lathe_backend_check(LATHE_BACKEND_CUDA));
    copy_directly = cuda.cuMemcpyDtoDAsync;
    cuda.cuDeviceCanAccessPeer = can_access;
    cuda.cuCtxEnablePeerAccess = enable_access;
    cuda.cuMemcpyDtoDAsync = count_copy;
}

typedef struct card {
    lathe_device *device;
    lathe_stream *stream;
    lathe_buffer *buffer;
    lathe_event *event;
} card;

static lathe_status card_open(card *it, const char *selector, size_t size) {
    TRY(lathe_device_open(selector, &it->device));
    TRY(lathe_stream_create(it->device, NULL, &it->stream));
    TRY(lathe_event_create(it->device, NULL, &it->event));
    return lathe_buffer_create(
        it->stream, LATHE_BUFFER_DESC(.size = size, .flags = LATHE_BUFFER_ZEROED), &it->buffer);
}

static void card_close(card *it) {
    lathe_device_release(it->device);
    lathe_buffer_release(it->buffer);
    lathe_stream_release(it->stream);
    lathe_event_release(it->event);
    *it = (card){0};
}

/* Marks the last byte of one buffer, copies it all, and reads that byte from the other. */
static lathe_status pass(const card *to, const card *from, uint8_t mark) {
    const size_t size = lathe_buffer_size(to->buffer);
    uint8_t got = 0;
    TRY(lathe_buffer_fill(from->stream, from->buffer, size - 1, 1, &mark, 1));
    TRY(lathe_event_record(from->event, from->stream));
    TRY(lathe_stream_wait(to->stream, from->event));
    TRY(lathe_buffer_copy(to->stream, to->buffer, 0, from->buffer, 0, size));
    TRY(lathe_buffer_read(to->stream, to->buffer, size - 1, &got, 1));
    assert_int_equal(got, mark);
    return LATHE_OK;
}

static void peers_copy_directly_and_others_through_the_host(void) {
    install();
    card cards[CARDS] = {0};
    assert_ok(card_open(&cards[0], "cuda:0", SIZE));
    assert_ok(card_open(&cards[1], "cuda:1", SIZE));
    assert_ok(card_open(&cards[2], "cuda:2", SIZE));
    bool direct[2];
    assert_ok(lathe_device_peer_access(cards[0].device, cards[1].device, &direct[0]));
    assert_ok(lathe_device_peer_access(cards[0].device, cards[2].device, &direct[1]));
    assert_true(direct[0] && !direct[1] && enablings == 0);

    assert_ok(pass(&cards[0], &cards[1], 1));
    assert_ok(pass(&cards[0], &cards[1], 2));
    assert_true(direct_copies == 2 && enablings == 1);
    assert_ok(pass(&cards[0], &cards[2], 3));
    assert_ok(pass(&cards[2], &cards[1], 4));
    assert_true(direct_copies == 2 && enablings == 1);

    /* Access ends with the peer's context, and another library may have enabled it again. */
    card_close(&cards[1]);
    assert_ok(card_open(&cards[1], "cuda:1", SIZE));
    enabling_result = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    assert_ok(pass(&cards[0], &cards[1], 5));
    assert_true(direct_copies == 3 && enablings == 2);
    for (size_t i = 0; i < CARDS; i++)
        card_close(&cards[i]);
    const char *kind;
    assert_int_equal(fake_live_objects(&kind), 0);
}

static void a_warm_copy_allocates_nothing(void) {
    static const fault no_memory = {"any allocation", SITE_HEAP, FAULT_NO_MEMORY, true};
    install();
    heap_watch();
    card cards[CARDS] = {0};
    assert_ok(card_open(&cards[0], "cuda:0", SMALL));
    assert_ok(card_open(&cards[1], "cuda:1", SMALL));
    assert_ok(card_open(&cards[2], "cuda:2", SMALL));
    for (int round = 0; round < 4; round++) {
        if (round == 3)
            fault_arm(&no_memory, 0);
        assert_ok(pass(&cards[0], &cards[1], 1));
        assert_ok(pass(&cards[0], &cards[2], 2));
        assert_null(fault_victim());
        fault_disarm();
    }
    for (size_t i = 0; i < CARDS; i++)
        card_close(&cards[i]);
}

static lathe_status pass_in_graph(const card *to, const card *from) {
    lathe_graph *graph;
    lathe_executable *executable = NULL;
    TRY(lathe_graph_create(to->device, &graph));
    lathe_status status =
        lathe_graph_add_copy(graph, NULL, to->buffer, 0, from->buffer, 0, SMALL, NULL);
    if (status == LATHE_OK)
        status = lathe_graph_instantiate(graph, &executable, NULL);
    if (status == LATHE_OK)
        status = lathe_executable_launch(executable, to->stream);
    lathe_executable_release(executable);
    lathe_graph_release(graph);
    return status;
}

static lathe_status tour(card cards[CARDS]) {
    TRY(card_open(&cards[0], "cuda:0", SMALL));
    TRY(card_open(&cards[1], "cuda:1", SMALL));
    TRY(card_open(&cards[2], "cuda:2", SMALL));
    TRY(pass_in_graph(&cards[0], &cards[1]));
    TRY(pass(&cards[1], &cards[0], 1));
    TRY(pass(&cards[2], &cards[1], 2));
    return lathe_buffer_copy(cards[0].stream, cards[1].buffer, 0, cards[2].buffer, 0, SMALL);
}

static void any_failure_leaks_nothing(void) {
    static const fault faults[] = {{"one failed allocation", SITE_HEAP, FAULT_NO_MEMORY, false},
                                   {"one driver error", SITE_DRIVER, FAULT_ERROR, false},
                                   {"a lost device", SITE_DRIVER, FAULT_LOST, true}};
    install();
    heap_watch();
    const size_t blocks = heap_now().blocks;
    for (const fault *planned = faults; planned < faults + COUNT_OF(faults); planned++) {
        size_t errors = 0;
        for (size_t passes = 0; passes == 0 || fault_victim(); passes++) {
            card cards[CARDS] = {0};
            fault_arm(planned, passes);
            const lathe_status status = tour(cards);
            for (size_t i = 0; i < CARDS; i++)
                card_close(&cards[i]);
            fault_disarm();
            const char *kind;
            if (fake_live_objects(&kind) || heap_now().blocks != blocks)
                fail_msg("leaked host memory or %s after %s in %s", kind, planned->name,
                         fault_victim());
            assert_true(fake_cuda_thread_was_restored());
            assert_true(status == LATHE_OK || fault_victim());
            errors += status != LATHE_OK;
        }
        assert_true(errors > 0);
    }
}

static CUresult report_fault(CUstream stream, CUstreamCallback callback, void *user,
                             unsigned flags) {
    (void)flags;
    callback(stream, CUDA_ERROR_ILLEGAL_ADDRESS, user);
    return CUDA_SUCCESS;
}

/* The fake's queue does not really wait, so its stream is released, which joins its thread. */
static void a_fault_reaches_a_device_that_waited_for_it(void) {
    install();
    cuda.cuStreamAddCallback = report_fault;
    card faulty = {0}, waiter = {0};
    assert_ok(card_open(&faulty, "cuda:0", SMALL));
    assert_ok(card_open(&waiter, "opencl:0", SMALL));
    lathe_stream *held;
    assert_ok(lathe_stream_create(waiter.device, NULL, &held));
    assert_ok(lathe_event_record(faulty.event, faulty.stream));
    assert_ok(lathe_stream_wait(held, faulty.event));
    lathe_stream_release(held);
    assert_fails(lathe_device_synchronize(waiter.device), LATHE_ERROR_DRIVER,
                 "results on opencl:0 are undefined: it waited for work on cuda:0, which failed");
    assert_ok(lathe_stream_synchronize(waiter.stream));
    assert_ok(lathe_device_synchronize(waiter.device));
    card_close(&faulty);
    card_close(&waiter);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(peers_copy_directly_and_others_through_the_host),
        CHILD_TEST(a_warm_copy_allocates_nothing),
        CHILD_TEST(any_failure_leaks_nothing),
        CHILD_TEST(a_fault_reaches_a_device_that_waited_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
