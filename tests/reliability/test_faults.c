/* Every host allocation and every driver call fails in turn: an error, no crash, no leak. */
#include "base/error.h"
#include "base/util.h"
#include "reliability/chapters.h"
#include "reliability/child.h"
#include "reliability/fake/fault.h"
#include "reliability/fake/heap.h"
#include "reliability/fake/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const fault faults[] = {
    {"one failed allocation", SITE_HEAP, FAULT_NO_MEMORY, false},
    {"no more host memory", SITE_HEAP, FAULT_NO_MEMORY, true},
    {"one driver error", SITE_DRIVER, FAULT_ERROR, false},
    {"one driver call out of memory", SITE_DRIVER, FAULT_NO_MEMORY, false},
    {"a driver that keeps failing", SITE_DRIVER, FAULT_ERROR, true},
    {"a lost device", SITE_DRIVER, FAULT_LOST, true},
};

typedef struct trial {
    const chapter *part;
    lathe_backend backend;
    int cuda_version;
    const fault *planned; /* or NULL */
    size_t passes;
} trial;

static char message[1024];

static void expect(bool holds, const trial *t, lathe_status status, const char *complaint,
                   const char *detail) {
    if (!holds)
        fail_msg("%s%s, after %s at call %zu (%s); the result was \"%s\": %s", complaint, detail,
                 t->planned ? t->planned->name : "no fault", t->passes, fault_victim(),
                 lathe_status_name(status), message);
}

/* The calls for which a real driver takes device memory. */
static bool needs_memory(const char *function) {
    static const char *const functions[] = {"cuMemAlloc",
                                            "cuMemHostAlloc",
                                            "cuMemHostRegister",
                                            "cuMemCreate",
                                            "cuArray3DCreate",
                                            "clCreateImage",
                                            "cuStreamCreateWithPriority",
                                            "cuEventCreate",
                                            "cuEventRecord",
                                            "cuModuleLoadDataEx",
                                            "cuModuleGetFunction",
                                            "cuModuleGetGlobal",
                                            "cuTexObjectCreate",
                                            "cuLaunchKernelEx",
                                            "cuMemsetD8Async",
                                            "cuMemsetD32Async",
                                            "cuMemcpyHtoDAsync",
                                            "cuMemcpyDtoDAsync",
                                            "cuMemcpyDtoHAsync",
                                            "cuGraphInstantiateWithParams",
                                            "cuGraphLaunch",
                                            "cuGraphExecKernelNodeSetParams",
                                            "lt_create",

                                            "lt_suggest",
                                            "lt_matmul",
                                            "clCreateBuffer",

                                            "clBuildProgram",
                                            "clCreateKernel",
                                            "clEnqueueNDRangeKernel"};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (!strcmp(function, functions[i]))
            return true;
    return false;
}

/* A device that is being opened has no pool to empty, and the caller's capture forbids it. */
static bool deserves_another_try(const trial *t) {
    return t->planned->site == SITE_DRIVER && t->planned->kind == FAULT_NO_MEMORY &&
           needs_memory(fault_victim()) && !strstr(message, "cannot open") &&
           strcmp(t->part->name, "the_callers_capture") != 0;
}

static lathe_status play(const trial *t) {
    world w = {.selector = lathe_backend_name(t->backend),
               .backend = t->backend,
               .folder = getenv("TMPDIR")};
    error_set("%s", "");
    fault_arm(t->planned, t->passes);
    const lathe_status status = world_play(&w, t->part);
    snprintf(message, sizeof message, "%s", lathe_last_error());
    world_release(&w);
    fault_disarm();

    const char *kind;
    const size_t objects = fake_live_objects(&kind);
    expect(objects == 0, t, status, "leaked a ", kind);
    expect(w.wrapped == 0, t, status, "a release callback did not run once", "");
    expect(fake_cuda_thread_was_restored(), t, status, "the thread's CUDA state changed", "");
    if (status != LATHE_OK) {
        expect(fault_victim(), t, status, "failed for no reason", "");
        expect(!deserves_another_try(t), t, status, "no second try for want of memory", "");
        expect(*message, t, status, "no message", "");
        expect(!strncmp(message, lathe_last_error(), sizeof message - 1), t, status,
               "releasing changed the message to ", lathe_last_error());
        expect(t->planned->site != SITE_HEAP || status == LATHE_ERROR_OUT_OF_MEMORY, t, status,
               "the status is not out of memory", "");
    }
    return status;
}

static void install(int cuda_version) {
    fake_machine machine = fake_workstation();
    machine.cuda_version = cuda_version;
    machine.nvrtc_major = cuda_version / 1000;
    fake_install(&machine);
    heap_watch();
}

/* Some failures are rightly absorbed, by a retry or in a release, but never all of them. */
static void fail_each_call(trial t) {
    const size_t blocks = heap_now().blocks;
    size_t errors = 0;
    for (t.passes = 0;; t.passes++) {
        const lathe_status status = play(&t);
        expect(heap_now().blocks == blocks, &t, status, "leaked host memory", "");
        if (!fault_victim())
            break;
        errors += status != LATHE_OK;
    }
    assert_in_range(errors, 1, t.passes);
}

static int try_chapter(const void *argument) {
    trial t = *(const trial *)argument;
    install(t.cuda_version);
    chapters_prepare(getenv("TMPDIR"));
    play(&t); /* loads what stays for the life of the process */
    for (t.planned = faults; t.planned < faults + COUNT_OF(faults); t.planned++)
        fail_each_call(t);
    return 0;
}

static void a_chapter_survives(void **state) {
    run_in_child(try_chapter, *state);
}

static lathe_status list_devices(void) {
    size_t count;
    TRY(lathe_device_count(NULL, &count));
    return count == 2 ? LATHE_OK : LATHE_ERROR_NOT_FOUND;
}

/* Returns whether the fault struck. */
static int try_listing(const void *argument) {
    const trial *t = argument;
    install(13000);
    const size_t blocks = heap_now().blocks;
    fault_arm(t->planned, t->passes);
    lathe_status status = list_devices();
    fault_disarm();
    /* A lack of memory is not remembered; any other failure costs one backend, with its reason. */
    if (status == LATHE_ERROR_OUT_OF_MEMORY)
        assert_ok(list_devices());
    else if (status != LATHE_OK && lathe_backend_check(LATHE_BACKEND_CUDA) == LATHE_OK)
        assert_int_not_equal(lathe_backend_check(LATHE_BACKEND_OPENCL), LATHE_OK);
    if (status != LATHE_OK)
        assert_true(strstr(lathe_last_error(), "failed") || strstr(lathe_last_error(), "memory"));
    enum { KEPT = 6 }; /* two lists, and an OpenCL device's four strings */
    assert_in_range(heap_now().blocks - blocks, 0, KEPT);
    return fault_victim() != NULL;
}

static void listing_devices_survives(void **state) {
    (void)state;
    for (const fault *planned = faults; planned < faults + COUNT_OF(faults); planned++) {
        trial t = {.planned = planned};
        while (!planned->lasting && run_in_child(try_listing, &t))
            t.passes++;
        assert_true(planned->lasting || t.passes > 0);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        lathe_backend backend;
        int cuda_version;
    } drivers[] = {{"CUDA 13.0", LATHE_BACKEND_CUDA, 13000},
                   {"CUDA 12.0", LATHE_BACKEND_CUDA, 12000},
                   {"OpenCL", LATHE_BACKEND_OPENCL, 13000}};
    enum { MAX_TESTS = 96 };
    static char names[MAX_TESTS][64];
    static trial trials[MAX_TESTS];
    struct CMUnitTest tests[MAX_TESTS] = {cmocka_unit_test(listing_devices_survives)};
    size_t count = 1;
    for (const chapter *part = chapters; part->name; part++) {
        for (size_t i = 0; i < COUNT_OF(drivers); i++) {
            if ((part->only && part->only != drivers[i].backend) ||
                (part->needs_new_driver && drivers[i].cuda_version < 13000))
                continue;
            snprintf(names[count], sizeof names[count], "%s on %s", part->name, drivers[i].name);
            trials[count] = (trial){part, drivers[i].backend, drivers[i].cuda_version, NULL, 0};
            tests[count] = (struct CMUnitTest){.name = names[count],
                                               .test_func = a_chapter_survives,
                                               .initial_state = &trials[count]};
            count++;
        }
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("faults", tests, count, NULL, NULL) != 0;
}
