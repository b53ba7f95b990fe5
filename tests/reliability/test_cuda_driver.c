/* Answers of the CUDA driver that a healthy card does not give on demand. */
#include "backends/cuda/driver.h"
#include "base/util.h"
#include "reliability/child.h"
#include "reliability/fake/machine.h"
#include "reliability/workbench.h"
#include "support/process.h"

#include <pthread.h>

static workbench open_bench(void) {
    const fake_machine machine = fake_workstation();
    fake_install(&machine);
    return workbench_open("cuda");
}

static CUresult answer;

static CUresult give_answer(CUstream stream) {
    (void)stream;
    return answer;
}

/* Every error after which cuda.h says that the process or its context must end. */
static void sticky_errors_lose_the_device(void) {
    static const int sticky[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
    workbench bench = open_bench();
    workbench_close(&bench);
    for (size_t i = 0; i < COUNT_OF(sticky); i++) {
        bench = workbench_open("cuda");
        CUresult (*const synchronize)(CUstream) = cuda.cuStreamSynchronize;
        cuda.cuStreamSynchronize = give_answer;
        answer = CUDA_ERROR_INVALID_HANDLE;
        assert_fails(lathe_stream_synchronize(bench.stream), LATHE_ERROR_DRIVER, "400");
        answer = (CUresult)sticky[i];
        assert_fails(lathe_stream_synchronize(bench.stream), LATHE_ERROR_DEVICE_LOST, "restarts");
        cuda.cuStreamSynchronize = synchronize;
        assert_fails(lathe_event_record(bench.event, bench.stream), LATHE_ERROR_DEVICE_LOST,
                     format_text("(%d,", sticky[i]));
        workbench_close(&bench);
    }
}

static lathe_stream *per_thread;

static void *address_of_a_new_buffer(void *stream) {
    lathe_buffer *buffer;
    void *address;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 4096), &buffer));
    assert_ok(lathe_buffer_native(buffer, &address, NULL));
    if (stream == per_thread)
        assert_ok(lathe_buffer_fill(stream, buffer, 0, 1, "", 1));
    lathe_buffer_release(buffer);
    return address;
}

static void an_idle_thread_does_not_answer_for_a_busy_one(void) {
    workbench bench = open_bench();
    fake_stall(true);
    assert_ok(lathe_stream_wrap(bench.device, LATHE_WRAP_DESC(.handle = CU_STREAM_PER_THREAD),
                                &per_thread));
    void *busy = address_of_a_new_buffer(per_thread), *theirs;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, address_of_a_new_buffer, bench.stream), 0);
    assert_int_equal(pthread_join(thread, &theirs), 0);
    assert_ptr_not_equal(theirs, busy);
    lathe_stream_release(per_thread);
    workbench_close(&bench);
    const char *kind;
    assert_int_equal(fake_live_objects(&kind), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHILD_TEST(sticky_errors_lose_the_device),
        CHILD_TEST(an_idle_thread_does_not_answer_for_a_busy_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
