#include "core/memory/image.h"

#include "base/sized.h"
#include "core/memory/reclaim.h"
#include "core/memory/strided.h"
#include "core/stream/stream.h"

#include <stdlib.h>

static const char *const axis_names[] = {"width", "height", "depth"};

lathe_status texel_check(lathe_texel texel, uint32_t *channels, const char *caller, size_t *size) {
    static const size_t sizes[] = {
        [LATHE_TEXEL_F32] = 4,     [LATHE_TEXEL_F16] = 2,    [LATHE_TEXEL_U8] = 1,
        [LATHE_TEXEL_U16] = 2,     [LATHE_TEXEL_U32] = 4,    [LATHE_TEXEL_I8] = 1,
        [LATHE_TEXEL_I16] = 2,     [LATHE_TEXEL_I32] = 4,    [LATHE_TEXEL_UNORM8] = 1,
        [LATHE_TEXEL_UNORM16] = 2, [LATHE_TEXEL_SNORM8] = 1, [LATHE_TEXEL_SNORM16] = 2,
    };
    if ((uint32_t)texel >= COUNT_OF(sizes))
        return FAIL(LATHE_ERROR_INVALID, "%s: texel is %d, which is no lathe_texel", caller,
                    (int)texel);
    *channels = MAX(*channels, 1);
    if (*channels != 1 && *channels != 2 && *channels != 4)
        return FAIL(LATHE_ERROR_INVALID, "%s: channels is %u; it must be 1, 2 or 4", caller,
                    *channels);
    *size = sizes[texel] * *channels;
    return LATHE_OK;
}

const char *sampler_fault(uint64_t flags) {
    const uint64_t tiled = flags & (LATHE_IMAGE_SAMPLER_REPEAT | LATHE_IMAGE_SAMPLER_MIRROR);
    if (flags >= SAMPLER_COUNT)
        return "has flags that are no LATHE_IMAGE_SAMPLER_*";
    if (__builtin_popcountll(tiled | (flags & LATHE_IMAGE_SAMPLER_BORDER)) > 1)
        return "has more than one of LATHE_IMAGE_SAMPLER_BORDER, _REPEAT and _MIRROR";
    if (tiled && !(flags & LATHE_IMAGE_SAMPLER_NORMALIZED))
        return "repeats or mirrors, which needs LATHE_IMAGE_SAMPLER_NORMALIZED";
    return NULL;
}

static size_t extent_of(const lathe_image_desc *desc, size_t axis) {
    return axis == 0 ? desc->width : axis == 1 ? desc->height : MAX(desc->depth, 1);
}

static lathe_status check_extents(const lathe_device *device, const lathe_image_desc *desc,
                                  const char *caller) {
    const size_t rank = desc->depth ? 3 : 2;
    const uint32_t *limits =
        desc->depth ? device->entry->max_image_3d : device->entry->max_image_2d;
    for (size_t axis = 0; axis < rank; axis++) {
        const size_t extent = extent_of(desc, axis);
        if (!extent || extent > limits[axis])
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: the %s is %zu; in %zu dimensions, %s takes 1 to %u", caller,
                        axis_names[axis], extent, rank, device->info->selector, limits[axis]);
    }
    return LATHE_OK;
}

/* Fills in a copy's extents and the image's side of it. */
static lathe_status select_region(const lathe_image *image, const lathe_image_region *given,
                                  const char *caller, op_strided *copy, op_side *side) {
    lathe_image_region region;
    TRY(sized_read(&region, sizeof region, given, caller));
    *copy = (op_strided){.texel_size = image->texel_size};
    side->image = image->native.handle;
    for (size_t axis = 0; axis < COUNT_OF(region.origin); axis++) {
        const size_t whole = extent_of(&image->desc, axis), origin = region.origin[axis];
        if (origin >= whole || region.extent[axis] > whole - origin)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: %zu texels from %zu on do not fit in the image's %s of %zu", caller,
                        MAX(region.extent[axis], 1), origin, axis_names[axis], whole);
        side->origin[axis] = origin;
        region.extent[axis] = region.extent[axis] ? region.extent[axis] : whole - origin;
    }
    copy->row_bytes = region.extent[0] * image->texel_size;
    copy->counts[0] = region.extent[1];
    copy->counts[1] = region.extent[2];
    return LATHE_OK;
}

static op_side packed(op_side side, const op_strided *copy) {
    side.strides[0] = copy->row_bytes;
    side.strides[1] = copy->row_bytes * copy->counts[0];
    return side;
}

static lathe_status set_texels(lathe_image *image, const void *data, const char *caller) {
    strided_transfer transfer;
    op_strided *copy = &transfer.copy;
    TRY(select_region(image, NULL, caller, copy, &copy->to));
    copy->from = packed((op_side){.host = (void *)data}, copy);
    strided_finish(&transfer, &image->resource, NULL, caller);
    return stream_submit_and_wait(image->resource.device->private_stream, &transfer.command, NULL);
}

static void destroy(resource *base) {
    lathe_image *image = (lathe_image *)base;
    base->device->backend->memory->image_destroy(base->device->handle, image->native, image->size);
    free(image);
}

lathe_status lathe_image_create(lathe_device *device, const lathe_image_desc *desc,
                                lathe_image **image) {
    REQUIRE_OUTPUT(image);
    REQUIRE(device);
    lathe_image_desc ours;
    size_t texel_size;
    TRY(SIZED_READ(&ours, desc));
    TRY(device_check(device, __func__));
    TRY(device_require(device, LATHE_FEATURE_IMAGES, "images", __func__));
    TRY(texel_check(ours.texel, &ours.channels, __func__, &texel_size));
    TRY(check_extents(device, &ours, __func__));
    lathe_image *created = malloc(sizeof *created);
    if (!created)
        return FAIL_NO_HOST_MEMORY();
    const size_t size = texel_size * ours.width * ours.height * extent_of(&ours, 2);
    *created = (lathe_image){.desc = ours, .texel_size = texel_size, .size = size};
    created->desc.data = NULL;
    lathe_status status = RECLAIMING(device, device->backend->memory->image_create(
                                                 device->handle, &ours, size, &created->native));
    if (status != LATHE_OK) {
        free(created);
        return FAIL(status, "cannot make an image of %zu bytes on %s: %s", size,
                    device->info->selector, lathe_last_error());
    }
    resource_init(&created->resource, device, destroy);
    status = ours.data ? set_texels(created, ours.data, __func__) : LATHE_OK;
    if (status == LATHE_OK)
        *image = created;
    else
        resource_release(&created->resource);
    return status;
}

lathe_image *lathe_image_retain(lathe_image *image) {
    if (image)
        resource_retain(&image->resource);
    return image;
}

void lathe_image_release(lathe_image *image) {
    if (image)
        resource_release(&image->resource);
}

lathe_device *lathe_image_device(const lathe_image *image) {
    return image ? image->resource.device : NULL;
}

lathe_status lathe_image_get_desc(const lathe_image *image, lathe_image_desc *desc) {
    REQUIRE(image);
    return sized_write(desc, &image->desc, sizeof image->desc, __func__);
}

static lathe_status copy_texels(lathe_stream *stream, lathe_image *image,
                                const lathe_image_region *region, lathe_buffer *buffer,
                                size_t offset, bool inwards, const char *caller) {
    lathe_device *device = stream->device;
    TRY(device_check(device, caller));
    TRY(device_check_same(device, image->resource.device, "the image", caller));
    strided_transfer transfer;
    op_strided *copy = &transfer.copy;
    TRY(select_region(image, region, caller, copy, inwards ? &copy->to : &copy->from));
    TRY(buffer_check_range(buffer, device, offset,
                           copy->row_bytes * copy->counts[0] * copy->counts[1], "the buffer",
                           caller));
    if ((buffer->offset + offset) % image->texel_size)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the texels start at byte %zu of their allocation, which is no multiple of "
                    "their %zu bytes",
                    caller, buffer->offset + offset, image->texel_size);
    *(inwards ? &copy->from : &copy->to) = packed(side_in(buffer, offset), copy);
    if (inwards)
        strided_finish(&transfer, &image->resource, buffer_resource(buffer), "copy to an image");
    else
        strided_finish(&transfer, buffer_resource(buffer), &image->resource, "copy from an image");
    return stream_submit(stream, &transfer.command);
}

lathe_status lathe_image_copy_in(lathe_stream *stream, lathe_image *image,
                                 const lathe_image_region *region, lathe_buffer *from,
                                 size_t offset) {
    REQUIRE(stream);
    REQUIRE(image);
    return copy_texels(stream, image, region, from, offset, true, __func__);
}

lathe_status lathe_image_copy_out(lathe_stream *stream, lathe_image *image,
                                  const lathe_image_region *region, lathe_buffer *to,
                                  size_t offset) {
    REQUIRE(stream);
    REQUIRE(image);
    return copy_texels(stream, image, region, to, offset, false, __func__);
}
