/* The fake OpenCL driver's copies of boxes, and its images, which are buffers of packed rows. */
#include "base/util.h"
#include "reliability/fake/opencl.h"

#include <string.h>

/* A buffer's or the host's side of a copy. */
typedef struct side {
    cl_mem memory;
    const void *host;
    size_t offset, row_pitch, slice_pitch;
} side;

static char *row_of(side in, size_t row, size_t slice, size_t size) {
    const size_t at = in.offset + slice * in.slice_pitch + row * in.row_pitch;
    return in.memory ? fake_opencl_bytes(in.memory, at, size) : (char *)in.host + at;
}

static void copy_box(side to, side from, size_t width, const size_t *region) {
    for (size_t slice = 0; slice < region[2]; slice++)
        for (size_t row = 0; row < region[1]; row++)
            memcpy(row_of(to, row, slice, width), row_of(from, row, slice, width), width);
}

static side rect(cl_mem memory, const void *host, const size_t *origin, const size_t *region,
                 size_t row_pitch, size_t slice_pitch) {
    fake_require(row_pitch >= region[0] && slice_pitch >= region[1] * row_pitch &&
                     slice_pitch % row_pitch == 0,
                 "a pitch is invalid");
    return (side){memory, host, origin[2] * slice_pitch + origin[1] * row_pitch + origin[0],
                  row_pitch, slice_pitch};
}

/* What follows the two memories of each copy of a rectangle. */
#define RECTANGLES(a, b)                                                                           \
    const size_t *a##_origin, const size_t *b##_origin, const size_t *region, size_t a##_row,      \
        size_t a##_slice, size_t b##_row, size_t b##_slice
#define SIDE(name, memory, host) rect(memory, host, name##_origin, region, name##_row, name##_slice)

cl_int fake_clEnqueueReadBufferRect(cl_command_queue queue, cl_mem from, cl_bool blocking,
                                    RECTANGLES(from, to), void *to, COMMAND_EVENTS) {
    OPENCL_FAKE();
    copy_box(SIDE(to, NULL, to), SIDE(from, from, NULL), region[0], region);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueWriteBufferRect(cl_command_queue queue, cl_mem to, cl_bool blocking,
                                     RECTANGLES(to, from), const void *from, COMMAND_EVENTS) {
    OPENCL_FAKE();
    copy_box(SIDE(to, to, NULL), SIDE(from, NULL, from), region[0], region);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueCopyBufferRect(cl_command_queue queue, cl_mem from, cl_mem to,
                                    RECTANGLES(from, to), COMMAND_EVENTS) {
    OPENCL_FAKE();
    fake_require(from != to || (from_row == to_row && from_slice == to_slice),
                 "the pitches differ within one buffer");
    copy_box(SIDE(to, to, NULL), SIDE(from, from, NULL), region[0], region);
    return ENQUEUED(queue);
}

/* The fake has one shape of image. */
enum { IMAGE_SIDE = 4 };

cl_mem fake_clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format *format,
                          const cl_image_desc *desc, void *host, cl_int *error) {
    OPENCL_FAKE_CREATE();
    fake_require(format->image_channel_order == CL_R &&
                     format->image_channel_data_type == CL_UNORM_INT8 &&
                     desc->image_width == IMAGE_SIDE && desc->image_height == IMAGE_SIDE,
                 "the fake has only images of 4 x 4 bytes a slice");
    return fake_opencl_buffer(context, MAX(desc->image_depth, 1) * IMAGE_SIDE * IMAGE_SIDE, NULL);
}

static side texels(cl_mem image, const size_t *origin, const size_t *region) {
    return rect(image, NULL, origin, region, IMAGE_SIDE, (size_t)IMAGE_SIDE * IMAGE_SIDE);
}

static side packed(cl_mem memory, const void *host, size_t offset, const size_t *region) {
    return (side){memory, host, offset, region[0], region[0] * region[1]};
}

cl_int fake_clEnqueueWriteImage(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                const size_t *origin, const size_t *region, size_t row_pitch,
                                size_t slice_pitch, const void *from, COMMAND_EVENTS) {
    OPENCL_FAKE();
    if (!fake_opencl_back(image))
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    copy_box(texels(image, origin, region), packed(NULL, from, 0, region), region[0], region);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueReadImage(cl_command_queue queue, cl_mem image, cl_bool blocking,
                               const size_t *origin, const size_t *region, size_t row_pitch,
                               size_t slice_pitch, void *to, COMMAND_EVENTS) {
    OPENCL_FAKE();
    copy_box(packed(NULL, to, 0, region), texels(image, origin, region), region[0], region);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueCopyBufferToImage(cl_command_queue queue, cl_mem from, cl_mem image,
                                       size_t offset, const size_t *origin, const size_t *region,
                                       COMMAND_EVENTS) {
    OPENCL_FAKE();
    copy_box(texels(image, origin, region), packed(from, NULL, offset, region), region[0], region);
    return ENQUEUED(queue);
}

cl_int fake_clEnqueueCopyImageToBuffer(cl_command_queue queue, cl_mem image, cl_mem to,
                                       const size_t *origin, const size_t *region, size_t offset,
                                       COMMAND_EVENTS) {
    OPENCL_FAKE();
    copy_box(packed(to, NULL, offset, region), texels(image, origin, region), region[0], region);
    return ENQUEUED(queue);
}

cl_sampler fake_clCreateSampler(cl_context context, cl_bool normalized, cl_addressing_mode outside,
                                cl_filter_mode filter, cl_int *error) {
    OPENCL_FAKE_CREATE();
    return fake_create("cl_sampler", sizeof(fake_object), NULL);
}

cl_int fake_clReleaseSampler(cl_sampler sampler) {
    OPENCL_FAKE_RELEASE(sampler, "cl_sampler");
}
