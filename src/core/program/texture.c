#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/memory/image.h"
#include "core/memory/reclaim.h"
#include "core/program/objects.h"

#include <stdlib.h>
#include <string.h>

static lathe_status check_image(const lathe_texture_desc *desc, const char *caller,
                                texture_range *range, resource **memory) {
    lathe_image *image = desc->image;
    if (desc->buffer || desc->offset || desc->size || desc->texel || desc->channels)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: a texture of an image takes only a sampler; the rest is the image's",
                    caller);
    const char *fault = sampler_fault(desc->sampler);
    if (!fault && desc->sampler & LATHE_IMAGE_SAMPLER_LINEAR && texel_is_integer(image->desc.texel))
        fault = "interpolates, which needs texels that are read as floats";
    if (fault)
        return FAIL(LATHE_ERROR_INVALID, "%s: the sampler %s", caller, fault);
    *range = (texture_range){.texel = image->desc.texel,
                             .image = image->native.handle,
                             .sampler = (uint32_t)desc->sampler};
    *memory = &image->resource;
    return LATHE_OK;
}

static lathe_status check_range(const lathe_texture_desc *desc, lathe_device *device,
                                const char *caller, texture_range *range, resource **memory) {
    if (!device->backend->programs->texture_create)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s: there are no textures on %s, whose kernels take an image and a sampler",
                    caller, device->info->selector);
    if (desc->image)
        return check_image(desc, caller, range, memory);
    if (desc->sampler)
        return FAIL(LATHE_ERROR_INVALID, "%s: only a texture of an image has a sampler", caller);
    uint32_t channels = desc->channels;
    size_t texel_size;
    TRY(texel_check(desc->texel, &channels, caller, &texel_size));
    buffer_range part;
    TRY(buffer_get_range(desc->buffer, device, desc->offset, desc->size, "the texture's buffer",
                         caller, &part));
    const size_t size = desc->size ? desc->size : desc->buffer->size - desc->offset;
    if (!size || size % texel_size)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the texture has %zu bytes; it needs one or more whole texels of %zu",
                    caller, size, texel_size);
    *range = (texture_range){part.memory, size, desc->texel, .channels = channels};
    *memory = part.resource;
    return LATHE_OK;
}

static void destroy_texture(resource *base) {
    lathe_texture *texture = (lathe_texture *)base;
    base->device->backend->programs->texture_destroy(base->device->handle, texture->handle);
    resource_release(texture->memory);
    free(texture);
}

lathe_status lathe_texture_create(const lathe_texture_desc *desc, lathe_texture **texture) {
    REQUIRE_OUTPUT(texture);
    lathe_texture_desc ours;
    TRY(SIZED_READ(&ours, desc));
    if (!ours.buffer && !ours.image)
        return FAIL(LATHE_ERROR_INVALID, "%s: the texture's buffer is NULL, and so is its image",
                    __func__);
    lathe_device *device =
        ours.image ? ours.image->resource.device : lathe_buffer_device(ours.buffer);
    TRY(device_check(device, __func__));
    texture_range range;
    resource *memory;
    TRY(check_range(&ours, device, __func__, &range, &memory));
    lathe_texture *created = calloc(1, sizeof *created);
    if (!created)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status = RECLAIMING(device, device->backend->programs->texture_create(
                                                       device->handle, &range, &created->handle));
    if (status != LATHE_OK) {
        free(created);
        return status;
    }
    resource_init(&created->resource, device, destroy_texture);
    resource_retain(memory);
    created->memory = memory;
    *texture = created;
    return LATHE_OK;
}

lathe_texture *lathe_texture_retain(lathe_texture *texture) {
    if (texture)
        resource_retain(&texture->resource);
    return texture;
}

void lathe_texture_release(lathe_texture *texture) {
    if (texture)
        resource_release(&texture->resource);
}

/* `memory` comes back as whatever the reference was bound to before. */
static lathe_status bind(lathe_program *program, const char *name, const texture_range *range,
                         resource **memory) {
    if (!program->bindings) {
        program->bindings = calloc(MAX_TEXTURE_BINDINGS, sizeof *program->bindings);
        program->binding_count = 0;
    }
    if (!program->bindings)
        return FAIL_NO_HOST_MEMORY();
    size_t index = 0;
    while (index < program->binding_count && strcmp(program->bindings[index].name, name) != 0)
        index++;
    if (index == MAX_TEXTURE_BINDINGS)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "a program can have %d texture references bound",
                    MAX_TEXTURE_BINDINGS);
    char *copy = strdup(name);
    if (!copy)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status = program->backend->texture_bind(program->handle, name, range);
    if (status != LATHE_OK) {
        free(copy);
        return status;
    }
    const texture_binding old = program->bindings[index];
    program->bindings[index] = (texture_binding){copy, *memory};
    program->binding_count = MAX(program->binding_count, index + 1);
    free(old.name);
    *memory = old.memory;
    return LATHE_OK;
}

lathe_status lathe_program_bind_texture(lathe_program *program, const char *name,
                                        const lathe_texture_desc *desc) {
    REQUIRE(program);
    REQUIRE(name);
    TRY(program_check_device(program, __func__));
    lathe_texture_desc ours;
    TRY(SIZED_READ(&ours, desc));
    if (ours.image)
        return FAIL(
            LATHE_ERROR_UNSUPPORTED,
            "%s: a texture reference is bound to a buffer; pass an image as a texture object",
            __func__);
    texture_range range;
    resource *memory;
    TRY(check_range(&ours, program->resource.device, __func__, &range, &memory));
    resource_retain(memory);
    pthread_mutex_lock(&program->lock);
    const lathe_status status = bind(program, name, &range, &memory);
    pthread_mutex_unlock(&program->lock);
    resource_release(memory);
    return program_explain_look_up(program, status, "texture reference", name);
}
