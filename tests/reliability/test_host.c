/* What a driver must leave to the program, and the troubles on which PoCL would abort it. A driver
 * starts once in a process, so this program runs itself again in each role. */
#include "base/util.h"
#include "reliability/workbench.h"
#include "support/process.h"

#include <fenv.h>
#include <glob.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *selector;
static volatile sig_atomic_t received[NSIG];

static void count_signal(int number) {
    received[number]++;
}

static void build_and_run(void) {
    workbench bench = workbench_open(selector);
    workbench_launch(&bench, 0);
    assert_int_equal(workbench_count(&bench), 1);
    workbench_close(&bench);
}

static lathe_stream *open_stream(void) {
    lathe_device *device;
    lathe_stream *stream;
    assert_ok(lathe_device_open(selector, &device));
    assert_ok(lathe_stream_create(device, NULL, &stream));
    lathe_device_release(device);
    return stream;
}

static lathe_status try_to_build(lathe_stream *stream) {
    lathe_program *program;
    const lathe_status status =
        lathe_program_build(lathe_stream_device(stream),
                            LATHE_PROGRAM_DESC(.source = workbench_source), &program, NULL);
    lathe_program_release(program);
    return status;
}

static void keep_signals(void) {
    static const int handled[] = {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGXFSZ, SIGBUS, SIGFPE};
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        signal(handled[i], count_signal);
    signal(SIGQUIT, SIG_IGN);
    struct sigaction before[SIGSYS + 1], after;
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &before[number]);
    sigset_t mask_before = {0}, mask_after = {0};
    sigaddset(&mask_before, SIGWINCH);
    pthread_sigmask(SIG_SETMASK, &mask_before, NULL);
    stack_t stack_before, stack_after;
    sigaltstack(NULL, &stack_before);

    build_and_run();

    for (int number = 1; number <= SIGSYS; number++) {
        sigaction(number, NULL, &after);
        assert_true(number == SIGFPE || after.sa_handler == before[number].sa_handler);
    }
    for (size_t i = 0; i < COUNT_OF(handled); i++) {
        raise(handled[i]);
        assert_int_equal(received[handled[i]], 1);
    }
    pthread_sigmask(SIG_SETMASK, NULL, &mask_after);
    for (int number = 1; number < NSIG; number++)
        assert_int_equal(sigismember(&mask_after, number), number == SIGWINCH);
    sigaltstack(NULL, &stack_after);
    assert_ptr_equal(stack_after.ss_sp, stack_before.ss_sp);
}

/* A thread of the driver's that had SIGTERM open would take it, and end the process. */
static void wait_for_a_signal(void) {
    build_and_run();
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGTERM);
    assert_int_equal(sigwaitinfo(&wanted, NULL), SIGTERM);
}

static void keep_settings(void) {
    const char *locale = setlocale(LC_ALL, "C.UTF-8");
    locale = format_text("%s", locale ? locale : "C");
    unsetenv("HWLOC_PLUGINS_PATH");
    fesetround(FE_UPWARD);
    build_and_run();
    assert_string_equal(setlocale(LC_ALL, NULL), locale);
    assert_null(getenv("HWLOC_PLUGINS_PATH"));
    volatile float one = 1, little = 1e-20F;
    assert_true(one + little > 1);
}

/* In a kernel neither division may trap, whatever the program has asked for its own. */
static void divide_in_a_kernel(void) {
    static const char source[] = "__kernel void divide(__global int *p) {\n"
                                 "    p[0] = p[1] / p[2];\n"
                                 "    p[3] = isinf(1.0f / p[2]);\n"
                                 "}";
    feenableexcept(FE_DIVBYZERO | FE_INVALID);
    lathe_stream *stream = open_stream();
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_buffer *buffer;
    int32_t values[4] = {0, 7};
    assert_ok(lathe_program_build(lathe_stream_device(stream), LATHE_PROGRAM_DESC(.source = source),
                                  &program, NULL));
    assert_ok(lathe_program_kernel(program, "divide", &kernel));
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof values), &buffer));
    assert_ok(lathe_buffer_write(stream, buffer, 0, values, sizeof values));
    assert_ok(LATHE_LAUNCH(stream, kernel, LATHE_BLOCKS(1, 1), buffer));
    assert_ok(lathe_buffer_read(stream, buffer, 0, values, sizeof values));
    assert_int_equal(values[3], 1);
    lathe_buffer_release(buffer);
    lathe_program_release(program);
    lathe_stream_release(stream);
}

__attribute__((no_sanitize("undefined"))) static void divide_in_the_program(void) {
    signal(SIGFPE, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    build_and_run();
#ifdef __x86_64__
    volatile int seven = 7, zero = 0;
    assert_int_equal(seven / zero, 0); /* NOLINT(clang-analyzer-core.DivideZero) */
#else
    raise(SIGFPE);
#endif
}

static void leave_room(size_t mebibytes) {
    char pages[64] = "";
    FILE *statistics = fopen("/proc/self/statm", "r");
    assert_true(statistics && fgets(pages, sizeof pages, statistics));
    fclose(statistics);
    const size_t used = strtoul(pages, NULL, 10);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = used * (size_t)getpagesize() + (mebibytes << 20);
    assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
}

static void run_out_of_address_space(void) {
    lathe_device *device;
    struct rlimit original;
    getrlimit(RLIMIT_AS, &original);
    leave_room(100);
    assert_fails(lathe_device_open("opencl", &device), LATHE_ERROR_OUT_OF_MEMORY, "ulimit");
    setrlimit(RLIMIT_AS, &original);
    lathe_stream *stream = open_stream();
    lathe_buffer *buffer;
    leave_room(100);
    assert_fails(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = 200 << 20), &buffer),
                 LATHE_ERROR_OUT_OF_MEMORY, "ulimit");
    assert_fails(try_to_build(stream), LATHE_ERROR_OUT_OF_MEMORY, "ulimit");
    leave_room(2048);
    build_and_run();
    lathe_stream_release(stream);
}

static lathe_status try_to_launch(lathe_stream *stream, uint32_t grid, uint32_t block) {
    static const char source[] = "__kernel void step(__global int *p) { *p = 1; }";
    lathe_program *program;
    lathe_kernel *kernel;
    lathe_buffer *buffer;
    assert_ok(lathe_buffer_create(stream, LATHE_BUFFER_DESC(.size = sizeof(int32_t)), &buffer));
    lathe_status status = lathe_program_build(lathe_stream_device(stream),
                                              LATHE_PROGRAM_DESC(.source = source), &program, NULL);
    if (status == LATHE_OK) {
        assert_ok(lathe_program_kernel(program, "step", &kernel));
        status = LATHE_LAUNCH(stream, kernel, LATHE_BLOCKS(grid, block), buffer);
    }
    assert_ok(lathe_stream_synchronize(stream));
    lathe_buffer_release(buffer);
    lathe_program_release(program);
    return status;
}

static void go_without_a_linker(void) {
    lathe_stream *stream = open_stream();
    const char *path = format_text("%s", getenv("PATH"));
    unsetenv("COMPILER_PATH");
    for (uint32_t block = 1; block <= 2; block++) { /* from source, and then from the cache */
        setenv("PATH", temp_folder(), 1);
        assert_fails(try_to_launch(stream, 1, block), LATHE_ERROR_UNSUPPORTED,
                     "ld, which is not on the PATH");
        setenv("PATH", path, 1);
        signal(SIGCHLD, SIG_IGN);
        assert_fails(try_to_launch(stream, 1, block), LATHE_ERROR_UNSUPPORTED, "ignores SIGCHLD");
        signal(SIGCHLD, SIG_DFL);
        assert_ok(try_to_launch(stream, 1, block));
    }
    assert_ok(try_to_launch(stream, 32768, 2));
    lathe_stream_release(stream);
}

static void repeat_without_a_linker(void) {
    lathe_stream *stream = open_stream();
    unsetenv("COMPILER_PATH");
    setenv("PATH", temp_folder(), 1);
    assert_ok(try_to_launch(stream, 65534, 1));
    assert_ok(try_to_launch(stream, 40000, 2));
    assert_fails(try_to_launch(stream, 65535, 1), LATHE_ERROR_UNSUPPORTED, "not on the PATH");
    lathe_stream_release(stream);
}

#define ROLE(function)                                                                             \
    { #function, function }
static const struct {
    const char *name;
    void (*play)(void);
} roles[] = {ROLE(build_and_run),
             ROLE(keep_signals),
             ROLE(wait_for_a_signal),
             ROLE(keep_settings),
             ROLE(divide_in_a_kernel),
             ROLE(divide_in_the_program),
             ROLE(run_out_of_address_space),
             ROLE(go_without_a_linker),
             ROLE(repeat_without_a_linker)};

/* Each setting is NAME=VALUE, or NULL after the last. */
static process_result play(void **state, const char *role, const char *first, const char *second) {
    const fixture *f = *state;
    return run_process(
        (const char *[]){beside_tests("test_reliability_host"), role, f->info.selector, NULL},
        &(process_options){.environment =
                               (const char *[]){"CMOCKA_TEST_ABORT=1", first, second, NULL}});
}

/* Without PoCL's own handler, LLVM takes the signals later, at the first build. */
static void the_program_keeps_its_signals(void **state) {
    assert_exit(play(state, "keep_signals", "LATHE_CACHE=off", NULL), 0);
    assert_exit(play(state, "keep_signals", "LATHE_CACHE=off", "POCL_SIGFPE_HANDLER=0"), 0);
}

static void the_drivers_threads_take_no_signals(void **state) {
    REQUIRE_POCL(state);
    assert_exit(play(state, "wait_for_a_signal", NULL, NULL), 0);
}

static void the_program_keeps_its_locale_rounding_and_environment(void **state) {
    assert_exit(play(state, "keep_settings", "LATHE_CACHE=off", NULL), 0);
}

static void only_a_kernel_may_divide_by_zero(void **state) {
    REQUIRE_POCL(state);
    assert_exit(play(state, "divide_in_a_kernel", NULL, NULL), 0);
    assert_exit(play(state, "divide_in_the_program", NULL, NULL), 128 + SIGFPE);
}

static void a_full_address_space_is_an_error(void **state) {
    REQUIRE_POCL(state);
    assert_exit(play(state, "run_out_of_address_space", "LATHE_CACHE=off", NULL), 0);
}

static void only_what_needs_a_linker_fails_without_one(void **state) {
    REQUIRE_POCL(state);
    const char *ours = format_text("LATHE_CACHE_DIR=%s", temp_folder());
    const char *theirs = format_text("POCL_CACHE_DIR=%s", temp_folder());
    assert_exit(play(state, "go_without_a_linker", ours, theirs), 0);
    assert_exit(play(state, "repeat_without_a_linker", ours, theirs), 0);
}

static glob_t find_cached_files(const char *folder) {
    glob_t found;
    assert_int_equal(glob(format_text("%s/*/*/program.bc", folder), 0, NULL, &found), 0);
    assert_int_equal(glob(format_text("%s/*/*/add/*/add.so", folder), GLOB_APPEND, NULL, &found),
                     0);
    return found;
}

static void damage_files(const char *folder, size_t kept_tenths, bool keeps_size) {
    glob_t found = find_cached_files(folder);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size;
        get_file(found.gl_pathv[i], &size);
        assert_int_equal(truncate(found.gl_pathv[i], (off_t)(size * kept_tenths / 10)), 0);
        if (keeps_size)
            assert_int_equal(truncate(found.gl_pathv[i], (off_t)size), 0);
    }
    globfree(&found);
}

static void a_damaged_driver_cache_is_mended(void **state) {
    REQUIRE_POCL(state);
    const char *folder = temp_folder(), *theirs = format_text("POCL_CACHE_DIR=%s", folder);
    const char *ours = format_text("LATHE_CACHE_DIR=%s", temp_folder());
    const char *bystander = put_text(folder, "my/own/program.bc", "not PoCL's");
    assert_exit(play(state, "build_and_run", theirs, ours), 0);
    assert_string_equal(get_file(bystander, NULL), "not PoCL's");
    assert_int_equal(unlink(bystander), 0);

    /* With nothing on its way to the linker, a run shows that whole files were left alone. */
    const char *tools = temp_folder();
    assert_int_equal(symlink("/bin/false", format_text("%s/ld", tools)), 0);
    const char *path = format_text("%s", getenv("PATH"));
    setenv("PATH", tools, 1);
    const process_result untouched = play(state, "build_and_run", theirs, "LATHE_CACHE=off");
    setenv("PATH", path, 1);
    assert_exit(untouched, 0);

    damage_files(folder, 5, false);
    assert_exit(play(state, "build_and_run", theirs, ours), 0);
    damage_files(folder, 0, false);
    assert_exit(play(state, "build_and_run", theirs, "LATHE_CACHE=off"), 0);
    damage_files(folder, 3, true);
    assert_exit(play(state, "build_and_run", theirs, ours), 0);
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < COUNT_OF(roles); i++) {
        if (!strcmp(argv[1], roles[i].name)) {
            selector = argv[2];
            roles[i].play();
            return 0;
        }
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_program_keeps_its_signals),
        cmocka_unit_test(the_drivers_threads_take_no_signals),
        cmocka_unit_test(the_program_keeps_its_locale_rounding_and_environment),
        cmocka_unit_test(only_a_kernel_may_divide_by_zero),
        cmocka_unit_test(a_full_address_space_is_an_error),
        cmocka_unit_test(only_what_needs_a_linker_fails_without_one),
        cmocka_unit_test(a_damaged_driver_cache_is_mended),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
