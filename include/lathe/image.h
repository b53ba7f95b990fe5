/* Images: texels in two or three dimensions, in a layout of the driver's own. On OpenCL a kernel
 * takes one as an image2d_t or an image3d_t. On CUDA it takes one as a cudaSurfaceObject_t, or
 * through a texture (program.h) as a cudaTextureObject_t. */
#ifndef LATHE_IMAGE_H
#define LATHE_IMAGE_H

#include <lathe/status.h>

/* The type of each channel of a texel. */
typedef enum lathe_texel {
    LATHE_TEXEL_F32 = 0,
    LATHE_TEXEL_F16 = 1,
    LATHE_TEXEL_U8 = 2,
    LATHE_TEXEL_U16 = 3,
    LATHE_TEXEL_U32 = 4,
    LATHE_TEXEL_I8 = 5,
    LATHE_TEXEL_I16 = 6,
    LATHE_TEXEL_I32 = 7,
    /* Integers that are read as floats: from 0 to 1 if unsigned, and from -1 to 1 if signed. */
    LATHE_TEXEL_UNORM8 = 8,
    LATHE_TEXEL_UNORM16 = 9,
    LATHE_TEXEL_SNORM8 = 10,
    LATHE_TEXEL_SNORM16 = 11,
} lathe_texel;

/* A sampler is these flags. With none, coordinates count texels, the nearest texel is read, and a
 * coordinate outside the image is moved to its edge. Give at most one of the last three. */
enum {
    LATHE_IMAGE_SAMPLER_LINEAR = 1 << 0,     /* interpolates; for texels that are read as floats */
    LATHE_IMAGE_SAMPLER_NORMALIZED = 1 << 1, /* coordinates run from 0 to 1 */
    LATHE_IMAGE_SAMPLER_BORDER = 1 << 2,     /* outside the image, texels are 0 */
    LATHE_IMAGE_SAMPLER_REPEAT = 1 << 3,     /* these two need normalized coordinates */
    LATHE_IMAGE_SAMPLER_MIRROR = 1 << 4,
};

typedef struct lathe_image_desc {
    size_t struct_size;
    size_t width, height;
    size_t depth; /* 0 for two dimensions */
    lathe_texel texel;
    uint32_t channels; /* 1 (the default), 2 or 4 */
    const void *data;  /* packed rows to start with, consumed before the call returns */
} lathe_image_desc;
#define LATHE_IMAGE_DESC(...) LATHE_DESC(lathe_image_desc, __VA_ARGS__)

/* The device needs LATHE_FEATURE_IMAGES. Without `data` the texels are undefined. */
LATHE_API lathe_status lathe_image_create(lathe_device *device, const lathe_image_desc *desc,
                                          lathe_image **image);
LATHE_API lathe_image *lathe_image_retain(lathe_image *image);

/* Does not wait. The image lives until every command that named it has ended. */
LATHE_API void lathe_image_release(lathe_image *image);
LATHE_API lathe_device *lathe_image_device(const lathe_image *image);

/* What it was made with; `data` is NULL. */
LATHE_API lathe_status lathe_image_get_desc(const lathe_image *image, lathe_image_desc *desc);

/* A box of texels, as x, y and z. An extent of 0 runs to the image's edge. */
typedef struct lathe_image_region {
    size_t struct_size;
    size_t origin[3], extent[3];
} lathe_image_region;
#define LATHE_IMAGE_REGION(...) LATHE_DESC(lathe_image_region, __VA_ARGS__)

/* Asynchronous, and they can be captured. The buffer may be pinned, and holds the region's rows
 * packed from `offset` on, which is a multiple of a texel's size. A NULL region is all the image.
 */
LATHE_API lathe_status lathe_image_copy_in(lathe_stream *stream, lathe_image *image,
                                           const lathe_image_region *region, lathe_buffer *from,
                                           size_t offset);
LATHE_API lathe_status lathe_image_copy_out(lathe_stream *stream, lathe_image *image,
                                            const lathe_image_region *region, lathe_buffer *to,
                                            size_t offset);

#endif
