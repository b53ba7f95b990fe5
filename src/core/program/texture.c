#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/memory/reclaim.h"
#include "core/program/objects.h"

#include <stdlib.h>
#include <string.h>

static lathe_status check_range(const lathe_texture_desc *desc, lathe_device *device,
                                const char *caller, texture_range *range, resource **memory) {
    static const size_t texel_sizes[] = {
        [LATHE_TEXEL_F32] = 4, [LATHE_TEXEL_F16] = 2, [LATHE_TEXEL_U8] = 1,  [LATHE_TEXEL_U16] = 2,
        [LATHE_TEXEL_U32] = 4, [LATHE_TEXEL_I8] = 1,  [LATHE_TEXEL_I16] = 2, [LATHE_TEXEL_I32] = 4,
    };
    if (!device->backend->programs->texture_create)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s: there are no textures on %s", caller,
                    device->info->selector);
    if ((uint32_t)desc->texel >= COUNT_OF(texel_sizes))
        return FAIL(LATHE_ERROR_INVALID, "%s: texel is %d, which is no lathe_texel", caller,
                    (int)desc->texel);
    const uint32_t channels = desc->channels ? desc->channels : 1;
    if (channels != 1 && channels != 2 && channels != 4)
        return FAIL(LATHE_ERROR_INVALID, "%s: channels is %u; it must be 1, 2 or 4", caller,
                    channels);
    buffer_range part;
    TRY(buffer_get_range(desc->buffer, device, desc->offset, desc->size, "the texture's buffer",
                         caller, &part));
    const size_t size = desc->size ? desc->size : desc->buffer->size - desc->offset;
    const size_t texel_size = texel_sizes[desc->texel] * channels;
    if (!size || size % texel_size)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the texture has %zu bytes; it needs one or more whole texels of %zu",
                    caller, size, texel_size);
    *range = (texture_range){part.memory, size, desc->texel, channels};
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
    if (!ours.buffer)
        return FAIL(LATHE_ERROR_INVALID, "%s: the texture's buffer is NULL", __func__);
    lathe_device *device = lathe_buffer_device(ours.buffer);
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
