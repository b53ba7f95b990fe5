/* What an OpenCL kernel is given for a view. */
#include "backends/opencl/driver.h"
#include "base/util.h"
#include "helpers.h"

enum { PART = 4096, PARTS = 4, COUNT = PART / sizeof(int) };

static const char source[] =
    "__kernel void split(__global int *low, __global int *high, __global int *same) {\n"
    "    low[get_global_id(0)] = 0x01010101;\n"
    "    high[get_global_id(0)] = same[get_global_id(0)] + 0x02020202;\n"
    "}\n";

static __typeof__(opencl.clCreateSubBuffer) create_sub_buffer;
static cl_buffer_region regions[8];
static size_t region_count;

static cl_mem note_region(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type,
                          const void *region, cl_int *error) {
    if (region_count < COUNT_OF(regions))
        regions[region_count++] = *(const cl_buffer_region *)region;
    return create_sub_buffer(parent, flags, type, region, error);
}

static void disjoint_views_are_disjoint_sub_buffers(void **state) {
    const fixture *f = *state;
    if (f->info.backend != LATHE_BACKEND_OPENCL)
        skip_because("needs OpenCL");
    lathe_program *program;
    lathe_kernel *split;
    assert_ok(lathe_program_build(f->device, LATHE_PROGRAM_DESC(.source = source), &program, NULL));
    assert_ok(lathe_program_kernel(program, "split", &split));
    lathe_buffer *whole = new_buffer(f->stream, PARTS * PART, NULL, LATHE_BUFFER_ZEROED);
    lathe_buffer *views[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        assert_ok(lathe_buffer_view(whole, i * PART, PART, &views[i]));

    create_sub_buffer = opencl.clCreateSubBuffer;
    opencl.clCreateSubBuffer = note_region;
    region_count = 0;
    const lathe_status status =
        LATHE_LAUNCH(f->stream, split, LATHE_BLOCKS(COUNT / 64, 64), views[0], views[2], views[2]);
    opencl.clCreateSubBuffer = create_sub_buffer;
    assert_ok(status);
    const cl_buffer_region expected[] = {{0, PART}, {2 * PART, PART}};
    assert_int_equal(region_count, COUNT_OF(expected));
    assert_memory_equal(regions, expected, sizeof expected);

    static const uint8_t contents[PARTS] = {1, 0, 2, 0};
    for (size_t i = 0; i < PARTS; i++) {
        assert_filled(f->stream, views[i], contents[i]);
        lathe_buffer_release(views[i]);
    }
    lathe_buffer_release(whole);
    lathe_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(disjoint_views_are_disjoint_sub_buffers)};
    return RUN_ON_EVERY_DEVICE(tests);
}
