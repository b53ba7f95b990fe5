#include "base/util.h"
#include "helpers.h"
#include "sources.h"

#include <math.h>
#include <pthread.h>

typedef struct record {
    int32_t a;
    float b;
    int64_t c;
} record;

static const record some_record = {1, 20, 300};

static lathe_program *portable(const fixture *f) {
    return build(f, LATHE_PROGRAM_DESC(.source = portable_source), NULL);
}

static void kernels_are_listed_and_described(void **state) {
    const fixture *f = *state;
    lathe_program *program = portable(f);
    assert_int_equal(lathe_program_kernel_count(program), 4);
    assert_string_equal(lathe_program_kernel_name(program, 1), "halves");
    assert_null(lathe_program_kernel_name(program, 4));
    lathe_kernel *kernel = kernel_named(program, "reverse"), *missing;
    assert_ptr_equal(kernel, kernel_named(program, "reverse"));
    assert_ptr_equal(lathe_kernel_program(kernel), program);
    lathe_kernel_info info = {.struct_size = sizeof info};
    assert_ok(lathe_kernel_get_info(kernel, &info));
    assert_string_equal(info.name, "reverse");
    assert_int_equal(info.arg_count, 4);
    assert_in_range(info.shared_bytes, 256, 512);
    assert_int_equal(info.shared_bytes + info.max_dynamic_shared_bytes, f->info.max_shared_bytes);
    assert_in_range(info.best_block_size, 32, info.max_block_size);
    assert_int_equal(info.registers > 0, f->info.backend == LATHE_BACKEND_CUDA);
    uint32_t threads, blocks;
    assert_ok(lathe_kernel_occupancy(kernel, info.max_dynamic_shared_bytes, &threads, &blocks));
    assert_int_equal(blocks, f->info.compute_units);
    assert_fails(lathe_program_kernel(program, "revers", &missing), LATHE_ERROR_NOT_FOUND,
                 "no kernel named 'revers'; its kernels are count, halves, reverse, values");
    lathe_program_release(program);
}

static void exactly_the_threads_asked_for_run(void **state) {
    enum { ROOM = 4096 };
    const fixture *f = *state;
    lathe_program *program = portable(f);
    const struct {
        const lathe_shape *shape;
        int threads;
    } cases[] = {
        {LATHE_THREADS(1), 1},
        {LATHE_THREADS(1031), 1031},
        {LATHE_THREADS(1000), 1000},
        {LATHE_THREADS(3072), 3072},
        {LATHE_BLOCKS(3, 256), 768},
        {LATHE_SHAPE(.global = {10, 7, 9}), 630},
        {LATHE_SHAPE(.global = {8, 6, 4}, .block = {4, 3, 2}), 192},
        {LATHE_SHAPE(.grid = {1, 2, 3}, .block = {4, 3, 2}, .flags = LATHE_LAUNCH_DEPENDENT), 144},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int32_t counts[ROOM];
        lathe_buffer *out = zeroed_buffer(f, sizeof counts);
        assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "count"), cases[i].shape, out));
        assert_ok(lathe_buffer_read(f->stream, out, 0, counts, sizeof counts));
        for (int j = 0; j < ROOM; j++)
            if (counts[j] != (j < cases[i].threads))
                fail_msg("in case %zu, thread %d ran %d times", i, j, counts[j]);
        lathe_buffer_release(out);
    }
    lathe_program_release(program);
}

static void bad_shapes_are_refused(void **state) {
    const fixture *f = *state;
    lathe_program *program = portable(f);
    lathe_buffer *out = zeroed_buffer(f, 4), *none = NULL;
    const struct {
        const lathe_shape *shape;
        const char *message;
    } cases[] = {
        {NULL, "shape is NULL"},
        {LATHE_THREADS(0), "neither a grid nor a global size"},
        {LATHE_SHAPE(.global = {4}, .grid = {1}), "both a grid and a global size"},
        {LATHE_SHAPE(.grid = {1}), "no block"},
        {LATHE_SHAPE(.global = {4, 0, 4}), "only trailing sizes"},
        {LATHE_SHAPE(.global = {64, 100}, .block = {8, 8}),
         "8 does not divide the global size 100 along y"},
        {LATHE_THREADS(1ULL << 62), "the device allows"},
        {LATHE_BLOCKS(1, 1 << 20), "the device allows"},
        {LATHE_SHAPE(.grid = {1}, .block = {512, 512}), "the kernel allows"},
        {LATHE_SHAPE(.global = {1}, .flags = 4), "flags"},
        {LATHE_SHAPE(.global = {1}, .shared_bytes = SIZE_MAX), "dynamic shared"},
        {LATHE_SHAPE(.global = {1}, .uses = &none, .use_count = 1), "uses[0] is NULL"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(LATHE_LAUNCH(f->stream, kernel_named(program, "count"), cases[i].shape, out),
                     LATHE_ERROR_INVALID, cases[i].message);
    assert_int_equal(read_int(f, out, 0), 0);
    lathe_buffer_release(out);
    lathe_program_release(program);
}

static void every_kind_of_argument_arrives(void **state) {
    const fixture *f = *state;
    lathe_program *program = portable(f);
    const size_t step = MAX(f->info.buffer_alignment, 64);
    lathe_buffer *whole = zeroed_buffer(f, 3 * step), *view;
    assert_ok(lathe_buffer_view(whole, step, 2 * step, &view));
    int evaluations = 0;
    assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "values"), LATHE_THREADS(1),
                           lathe_arg_buffer(view, step), (int8_t)-3, (int16_t)-300, ++evaluations,
                           INT64_C(9) << 32, 2.5f, LATHE_STRUCT(some_record),
                           lathe_arg_address(0)));
    const int32_t wanted[] = {-3, -300, 1, 9, 10, 321, -1};
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_int_equal(read_int(f, whole, 2 * step / sizeof(int32_t) + i), wanted[i]);
    assert_int_equal(evaluations, 1);
    lathe_buffer_release(view);
    lathe_buffer_release(whole);
    lathe_program_release(program);
}

static void local_buffers_are_separate_and_may_be_large(void **state) {
    const fixture *f = *state;
    lathe_program *program = portable(f);
    lathe_kernel *kernel = kernel_named(program, "reverse");
    const size_t size = MIN(f->info.max_shared_bytes - 1024, 200 << 10);
    const int last = (int)(size / sizeof(int32_t)) - 1;
    for (int round = 0; round < 2; round++) {
        lathe_buffer *out = zeroed_buffer(f, 128 * sizeof(int32_t));
        const bool implied = round && f->info.backend == LATHE_BACKEND_OPENCL;
        const lathe_arg args[] = {LATHE_ARG(out), LATHE_ARG(last), lathe_arg_local(65),
                                  lathe_arg_local(size)};
        assert_ok(
            lathe_kernel_launch(kernel, f->stream,
                                LATHE_SHAPE(.grid = {2}, .block = {64},
                                            .shared_bytes = implied ? size : 3 * (size_t)round),
                                args, 4 - implied));
        assert_int_equal(read_int(f, out, 0), 3 * 63);
        assert_int_equal(read_int(f, out, 126), 2003);
        assert_fails(LATHE_LAUNCH(f->stream, kernel, LATHE_BLOCKS(1, 64), out, last,
                                  lathe_arg_local(65), lathe_arg_local(f->info.max_shared_bytes)),
                     LATHE_ERROR_INVALID, "dynamic shared or local memory");
        lathe_buffer_release(out);
    }
    lathe_program_release(program);
}

static void halves_round_as_on_the_host(void **state) {
    enum { COUNT = 256 };
    const fixture *f = *state;
    float x[COUNT] = {1.00390625f, 1.01171875f, 1.00048828125f, 65520, -0.0f, 6e-8f}, after[COUNT];
    uint64_t seed = 3;
    for (size_t i = 6; i < COUNT; i++)
        x[i] = ldexpf(random_signed_unit(&seed), (int)random_below(&seed, 24) - 12);
    lathe_program *program = portable(f);
    lathe_buffer *in = zeroed_buffer(f, sizeof x),
                 *out[] = {zeroed_buffer(f, sizeof x), zeroed_buffer(f, sizeof x)};
    assert_ok(lathe_buffer_write(f->stream, in, 0, x, sizeof x));
    assert_ok(LATHE_LAUNCH(f->stream, kernel_named(program, "halves"), LATHE_THREADS(COUNT), in,
                           out[0], out[1]));
    float rounded[2][COUNT];
    for (size_t i = 0; i < 2; i++) {
        uint16_t got[COUNT], wanted[COUNT];
        assert_ok(lathe_dtype_convert(wanted, i ? LATHE_BF16 : LATHE_F16, x, LATHE_F32, COUNT));
        assert_ok(
            lathe_dtype_convert(rounded[i], LATHE_F32, wanted, i ? LATHE_BF16 : LATHE_F16, COUNT));
        assert_ok(lathe_buffer_read(f->stream, out[i], 0, got, sizeof got));
        assert_memory_equal(got, wanted, sizeof got);
        lathe_buffer_release(out[i]);
    }
    assert_ok(lathe_buffer_read(f->stream, in, 0, after, sizeof after));
    for (size_t i = 0; i < COUNT; i++)
        assert_true(after[i] == rounded[0][i] - rounded[1][i]);
    lathe_buffer_release(in);
    lathe_program_release(program);
}

/* Returns all the messages. */
static const char *try_wrong_arguments(const fixture *f, lathe_program *program) {
    lathe_kernel *kernel = kernel_named(program, "values");
    lathe_buffer *out = zeroed_buffer(f, 4096), *pinned;
    assert_ok(lathe_buffer_create(
        f->stream, LATHE_BUFFER_DESC(.size = 64, .flags = LATHE_BUFFER_PINNED), &pinned));
    const bool opencl = f->info.backend == LATHE_BACKEND_OPENCL;
    const struct {
        bool applies;
        size_t index;
        lathe_arg arg;
        const char *message;
    } cases[] = {
        {true, 0, lathe_arg_i32(1), "is an integer of 4 bytes"},
        {true, 0, lathe_arg_f64(1), "is a floating-point number"},
        {true, 0, lathe_arg_local(64), "is a local buffer"},
        {true, 0, lathe_arg_buffer(NULL, 0), "NULL buffer"},
        {!(f->info.features & LATHE_FEATURE_HOST_ACCESS), 0, lathe_arg_buffer(pinned, 0), "pinned"},
        {true, 0, lathe_arg_buffer(out, 4096), "outside its buffer of 4096"},
        {true, 3, LATHE_ARG(out), "is a buffer, but the kernel takes an integer of 4 bytes"},
        {true, 3, LATHE_ARG(1.0f), "but the kernel takes an integer"},
        {true, 4, LATHE_ARG(1), "of 8 bytes"},
        {true, 5, LATHE_ARG(0.5), "of 8 bytes, but the kernel takes a floating-point number of 4"},
        {true, 5, LATHE_ARG(1), "but the kernel takes a floating-point number"},
        {true, 6, lathe_arg_bytes(NULL, 16), "an address"},
        {true, 6, (lathe_arg){0}, "no lathe_arg_kind"},
        {!opencl, 6, lathe_arg_bytes(&some_record, 8), "of 16 bytes"},
        {opencl, 0, lathe_arg_i64(1),
         "(int* out) is an integer of 8 bytes, but the kernel takes a buffer"},
        {opencl, 0, lathe_arg_buffer(out, 4), "a multiple of"},
        {opencl, 7, lathe_arg_address(4096), "raw address"},
    };
    const char *messages = "";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        lathe_arg args[] = {
            LATHE_ARG(out),   lathe_arg_i8(1), lathe_arg_i16(1),          LATHE_ARG(1),
            lathe_arg_i64(1), LATHE_ARG(1.0f), LATHE_STRUCT(some_record), LATHE_ARG(out)};
        args[cases[i].index] = cases[i].arg;
        if (!cases[i].applies)
            continue;
        assert_fails(lathe_kernel_launch(kernel, f->stream, LATHE_THREADS(1), args, COUNT_OF(args)),
                     LATHE_ERROR_INVALID, cases[i].message);
        assert_contains(lathe_last_error(),
                        format_text("kernel 'values': argument %zu ", cases[i].index + 1));
        messages = format_text("%s%s\n", messages, lathe_last_error());
    }
    assert_fails(LATHE_LAUNCH(f->stream, kernel, LATHE_THREADS(1)), LATHE_ERROR_INVALID,
                 "kernel 'values': it takes 8 arguments, but 0 were given");
    lathe_buffer_release(pinned);
    lathe_buffer_release(out);
    lathe_program_release(program);
    return messages;
}

static void wrong_arguments_are_named_cold_warm_and_exported(void **state) {
    const fixture *f = *state;
    lathe_program *cold = build(
        f, LATHE_PROGRAM_DESC(.source = portable_source, .flags = LATHE_BUILD_NO_CACHE), NULL);
    const void *data;
    size_t size;
    assert_ok(lathe_program_export(cold, &data, &size));
    lathe_program *imported =
        build(f, LATHE_PROGRAM_DESC(.source = data, .source_size = size), NULL);
    const char *messages = try_wrong_arguments(f, cold);
    lathe_program_release(portable(f));
    assert_string_equal(try_wrong_arguments(f, portable(f)), messages);
    assert_string_equal(try_wrong_arguments(f, imported), messages);
}

typedef struct launcher {
    lathe_kernel *kernel;
    fixture own;
    lathe_buffer *out;
    int failures;
} launcher;

enum { LAUNCHES = 300 };

static void *launch_many(void *argument) {
    launcher *self = argument;
    for (int i = 0; i < LAUNCHES; i++)
        self->failures +=
            LATHE_LAUNCH(self->own.stream, self->kernel, LATHE_THREADS(1), self->out) != LATHE_OK;
    return NULL;
}

static void threads_may_share_a_kernel(void **state) {
    const fixture *f = *state;
    lathe_program *program = portable(f);
    launcher launchers[4];
    pthread_t threads[COUNT_OF(launchers)];
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        launchers[i] = (launcher){kernel_named(program, "count"), *f, zeroed_buffer(f, 4), 0};
        assert_ok(lathe_stream_create(f->device, NULL, &launchers[i].own.stream));
        assert_int_equal(pthread_create(&threads[i], NULL, launch_many, &launchers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        pthread_join(threads[i], NULL);
    lathe_program_release(program);
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        assert_int_equal(launchers[i].failures, 0);
        assert_int_equal(read_int(&launchers[i].own, launchers[i].out, 0), LAUNCHES);
        lathe_buffer_release(launchers[i].out);
        lathe_stream_release(launchers[i].own.stream);
    }
}

static void objects_of_another_device_are_refused(void **state) {
    const fixture *f = *state;
    fixture other;
    assert_ok(lathe_device_open(f->info.selector, &other.device));
    assert_ok(lathe_stream_create(other.device, NULL, &other.stream));
    lathe_buffer *foreign = zeroed_buffer(&other, 4);
    lathe_program *program = portable(f);
    lathe_kernel *kernel = kernel_named(program, "count");
    assert_fails(LATHE_LAUNCH(f->stream, kernel, LATHE_THREADS(1), foreign), LATHE_ERROR_INVALID,
                 "another device");
    assert_fails(LATHE_LAUNCH(other.stream, kernel, LATHE_THREADS(1), foreign), LATHE_ERROR_INVALID,
                 "the kernel");
    lathe_program_release(program);
    lathe_buffer_release(foreign);
    lathe_stream_release(other.stream);
    lathe_device_release(other.device);
}

static void a_required_block_is_the_default(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_OPENCL)
        skip_because("reqd_work_group_size is OpenCL's");
    lathe_program *program =
        build(f,
              LATHE_PROGRAM_DESC(.source = "kernel __attribute__((reqd_work_group_size(8, 2, 1))) "
                                           "void k(global int *out) { *out = get_local_size(0); }"),
              NULL);
    lathe_kernel *kernel = kernel_named(program, "k");
    lathe_buffer *out = zeroed_buffer(f, 4), *global;
    assert_ok(LATHE_LAUNCH(f->stream, kernel, LATHE_SHAPE(.global = {32, 4}), out));
    assert_int_equal(read_int(f, out, 0), 8);
    assert_fails(LATHE_LAUNCH(f->stream, kernel, LATHE_BLOCKS(1, 16), out), LATHE_ERROR_INVALID,
                 "requires 8 x 2 x 1");
    assert_fails(lathe_program_global(program, "x", &global), LATHE_ERROR_UNSUPPORTED,
                 "global 'x'");
    assert_fails(lathe_program_bind_texture(program, "t", LATHE_TEXTURE_DESC(.buffer = out)),
                 LATHE_ERROR_UNSUPPORTED, "no textures on");
    lathe_buffer_release(out);
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_are_listed_and_described),
        cmocka_unit_test(exactly_the_threads_asked_for_run),
        cmocka_unit_test(bad_shapes_are_refused),
        cmocka_unit_test(every_kind_of_argument_arrives),
        cmocka_unit_test(local_buffers_are_separate_and_may_be_large),
        cmocka_unit_test(halves_round_as_on_the_host),
        cmocka_unit_test(wrong_arguments_are_named_cold_warm_and_exported),
        cmocka_unit_test(threads_may_share_a_kernel),
        cmocka_unit_test(objects_of_another_device_are_refused),
        cmocka_unit_test(a_required_block_is_the_default),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
