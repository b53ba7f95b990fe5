/* The insides of an image, and the checks that textures share. */
#pragma once

#include "backends/memory.h"
#include "core/stream/resource.h"

struct lathe_image {
    resource resource;
    backend_image native;
    lathe_image_desc desc; /* with its defaults filled in, and no data */
    size_t texel_size, size;
};

/* Refuses an unknown type or a bad count of channels, and fills in the default count. */
lathe_status texel_check(lathe_texel texel, uint32_t *channels, const char *caller, size_t *size);

/* What is wrong with these LATHE_IMAGE_SAMPLER_* flags, to follow "the sampler"; NULL if nothing.
 */
const char *sampler_fault(uint64_t flags);
