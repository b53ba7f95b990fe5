#include "core/program/launch.h"

#include "base/sized.h"
#include "base/util.h"
#include "core/memory/buffer.h"
#include "core/memory/image.h"
#include "core/program/launch_shape.h"
#include "core/stream/stream.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LOCAL_ALIGNMENT = 16, LARGEST_VALUE = 32764 };

_Static_assert((int)MAX_TEXTURE_BINDINGS <= (int)LAUNCH_MAX_BINDINGS, "room for every use");

typedef struct builder {
    const lathe_kernel *kernel;
    const lathe_device *device;
    command_use *next_use;
    uint64_t shared_bytes;
} builder;

/* Sets the message, naming the kernel and the argument. */
__attribute__((cold)) PRINTF_LIKE(3) static void blame(const lathe_kernel *kernel, size_t index,
                                                       const char *format, ...) {
    char reason[512];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    const kernel_record *record = kernel->record;
    const char *label = index < record->param_count ? record->params[index].label : "";
    error_set("cannot launch kernel '%s': argument %zu%s%s%s %s", kernel_name(kernel), index + 1,
              *label ? " (" : "", label, *label ? ")" : "", reason);
}
#define REFUSE_ARG(...) (blame(build->kernel, index, __VA_ARGS__), LATHE_ERROR_INVALID)

static void use(builder *build, resource *used) {
    *build->next_use++ = (command_use){used, ACCESS_ANY};
}

static lathe_status add_buffer(builder *build, size_t index, const lathe_arg *arg, op_arg *out) {
    const lathe_buffer *buffer = arg->value.buffer;
    if (!buffer)
        return REFUSE_ARG("is a NULL buffer; for a null pointer pass lathe_arg_address(0)");
    allocation *memory = buffer->allocation;
    if (memory->resource.device != build->device)
        return REFUSE_ARG("is a buffer of another device (%s, opened separately)",
                          memory->resource.device->info->selector);
    if (!allocation_is_reachable(memory))
        return REFUSE_ARG("is pinned host memory, which kernels on %s cannot reach; copy it to a "
                          "device buffer first",
                          build->device->info->selector);
    if (arg->offset && arg->offset >= buffer->size)
        return REFUSE_ARG("has the offset %" PRIu64 ", outside its buffer of %zu bytes",
                          arg->offset, buffer->size);
    const size_t offset = buffer->offset + arg->offset;
    const uint32_t alignment = offset ? build->device->info->buffer_alignment : 1;
    if (alignment > 1 && offset % alignment && memory->host)
        return REFUSE_ARG("is host memory at %p, and %s needs an address that is a multiple of %u; "
                          "see aligned_alloc()",
                          (void *)((char *)memory->host + offset), build->device->info->selector,
                          alignment);
    if (alignment > 1 && offset % alignment)
        return REFUSE_ARG("starts at byte %zu of its allocation, and %s needs an offset that is a "
                          "multiple of %u",
                          offset, build->device->info->selector, alignment);
    const size_t extent = buffer->size < memory->whole.size ? buffer->size - arg->offset : 0;
    *out = (op_arg){OP_ARG_MEMORY, sizeof(uint64_t), .memory = {memory->handle, offset},
                    .extent = extent};
    use(build, &memory->resource);
    return LATHE_OK;
}

static void add_local(builder *build, uint64_t size, op_arg *out) {
    const uint64_t start = ROUND_UP(build->shared_bytes, LOCAL_ALIGNMENT);
    *out = (op_arg){OP_ARG_LOCAL, (uint32_t)size, .local_offset = (uint32_t)start};
    build->shared_bytes = start + size;
}

static lathe_status add_texture(builder *build, size_t index, lathe_texture *texture, op_arg *out) {
    if (!texture || texture->resource.device != build->device)
        return REFUSE_ARG("is %s", texture ? "a texture of another device" : "a NULL texture");
    *out = (op_arg){OP_ARG_VALUE, sizeof texture->handle, .value = &texture->handle};
    use(build, &texture->resource);
    use(build, texture->memory);
    return LATHE_OK;
}

static lathe_status add_image(builder *build, size_t index, lathe_image *image, op_arg *out) {
    if (!image || image->resource.device != build->device)
        return REFUSE_ARG("is %s", image ? "an image of another device" : "a NULL image");
    *out = (op_arg){OP_ARG_VALUE, sizeof image->native.argument, .value = &image->native.argument};
    use(build, &image->resource);
    return LATHE_OK;
}

static lathe_status add_sampler(builder *build, size_t index, uint64_t flags, op_arg *out) {
    lathe_device *device = build->kernel->program->resource.device;
    const memory_backend *driver = device->backend->memory;
    if (!driver->sampler)
        return REFUSE_ARG("is a sampler; on %s, give it to lathe_texture_create() and pass that",
                          device->info->selector);
    if (sampler_fault(flags))
        return REFUSE_ARG("is a sampler that %s", sampler_fault(flags));
    TRY(device_check(device, kernel_name(build->kernel)));
    return device_note(device, driver->sampler(device->handle, (uint32_t)flags, out));
}

static lathe_status add_tensor_map(builder *build, size_t index, const lathe_tensor_map *map,
                                   op_arg *out) {
    if (!map || map->memory->device != build->device)
        return REFUSE_ARG("is %s", map ? "a tensor map of another device" : "a NULL tensor map");
    *out = (op_arg){OP_ARG_VALUE, sizeof map->bytes, .value = map->bytes};
    use(build, map->memory);
    return LATHE_OK;
}

static lathe_status add_arg(builder *build, size_t index, const lathe_arg *arg, op_arg *out) {
    switch (arg->kind) {
    case LATHE_ARG_BUFFER: return add_buffer(build, index, arg, out);
    case LATHE_ARG_TEXTURE: return add_texture(build, index, arg->value.texture, out);
    case LATHE_ARG_IMAGE: return add_image(build, index, arg->value.image, out);
    case LATHE_ARG_IMAGE_SAMPLER: return add_sampler(build, index, arg->value.u64, out);
    case LATHE_ARG_TENSOR_MAP: return add_tensor_map(build, index, arg->value.tensor_map, out);
    case LATHE_ARG_INTEGER:
    case LATHE_ARG_FLOAT:
        if (arg->size != 4 && arg->size != 8 && arg->size != 2 && arg->size != 1)
            return REFUSE_ARG("is a number of %u bytes; numbers have 1, 2, 4 or 8", arg->size);
        *out = (op_arg){OP_ARG_VALUE, arg->size, .value = &arg->value};
        return LATHE_OK;
    case LATHE_ARG_BYTES:
        if (!arg->value.bytes || !arg->size || arg->size > LARGEST_VALUE)
            return REFUSE_ARG("is %u bytes at %p; it needs from 1 to %d, and an address", arg->size,
                              arg->value.bytes, LARGEST_VALUE);
        *out = (op_arg){OP_ARG_VALUE, arg->size, .value = arg->value.bytes};
        return LATHE_OK;
    case LATHE_ARG_ADDRESS:
        if (arg->value.u64 && !build->device->backend->memory_is_addressed)
            return REFUSE_ARG("is a raw address, which %s does not take; pass a buffer",
                              build->device->info->selector);
        *out = (op_arg){OP_ARG_MEMORY, sizeof(uint64_t),
                        .memory = {(void *)(uintptr_t)arg->value.u64, 0}};
        return LATHE_OK;
    case LATHE_ARG_LOCAL:
        if (!arg->size)
            return REFUSE_ARG("is a local buffer of 0 bytes");
        add_local(build, arg->size, out);
        return LATHE_OK;
    }
    return REFUSE_ARG("has the kind %d, which is no lathe_arg_kind", (int)arg->kind);
}

#define KIND(name) (1U << LATHE_ARG_##name)

static const struct {
    unsigned accepts;
    const char *name;
} param_kinds[PARAM_KIND_COUNT] = {
    [PARAM_ANY] = {~0U, "a value"},
    [PARAM_INTEGER] = {KIND(INTEGER) | KIND(BYTES), "an integer"},
    [PARAM_WORD] = {~KIND(FLOAT), "an integer or a pointer"},
    [PARAM_FLOAT] = {KIND(FLOAT) | KIND(BYTES), "a floating-point number"},
    [PARAM_VALUE] = {KIND(INTEGER) | KIND(FLOAT) | KIND(BYTES), "a value"},
    [PARAM_POINTER] = {KIND(BUFFER) | KIND(ADDRESS), "a buffer"},
    [PARAM_LOCAL] = {KIND(LOCAL), "a local buffer"},
    [PARAM_OPAQUE] = {KIND(IMAGE) | KIND(IMAGE_SAMPLER), "a type that Lathe cannot pass"},
};

/* Stored programs tell these types apart only by their labels. */
static const char *opaque_name(const param *wanted) {
    return starts_with(wanted->label, "sampler_t ")   ? "a sampler"
           : starts_with(wanted->label, "image2d_t ") ? "a 2D image"
           : starts_with(wanted->label, "image3d_t ") ? "a 3D image"
                                                      : param_kinds[PARAM_OPAQUE].name;
}

static const char *arg_name(const lathe_arg *arg) {
    static const char *const names[] = {
        [LATHE_ARG_BUFFER] = "a buffer",         [LATHE_ARG_ADDRESS] = "an address",
        [LATHE_ARG_INTEGER] = "an integer",      [LATHE_ARG_FLOAT] = "a floating-point number",
        [LATHE_ARG_BYTES] = "a struct",          [LATHE_ARG_LOCAL] = "a local buffer",
        [LATHE_ARG_TEXTURE] = "a texture",       [LATHE_ARG_IMAGE_SAMPLER] = "a sampler",
        [LATHE_ARG_TENSOR_MAP] = "a tensor map",
    };
    if (arg->kind == LATHE_ARG_IMAGE)
        return arg->value.image->desc.depth ? "a 3D image" : "a 2D image";
    return names[arg->kind];
}

__attribute__((cold)) static lathe_status refuse_mismatch(const lathe_kernel *kernel, size_t index,
                                                          const lathe_arg *arg, uint32_t size) {
    const param *wanted = &kernel->record->params[index];
    const bool is_number = wanted->kind == PARAM_WORD && wanted->size < sizeof(uint64_t);
    char given_size[32] = "", wanted_size[32] = "";
    if (arg->kind >= LATHE_ARG_INTEGER && arg->kind <= LATHE_ARG_BYTES)
        snprintf(given_size, sizeof given_size, " of %u bytes", size);
    if (wanted->size)
        snprintf(wanted_size, sizeof wanted_size, " of %u bytes", wanted->size);
    blame(kernel, index, "is %s%s, but the kernel takes %s%s%s", arg_name(arg), given_size,
          wanted->kind == PARAM_OPAQUE ? opaque_name(wanted)
                                       : param_kinds[is_number ? PARAM_INTEGER : wanted->kind].name,
          wanted_size,
          arg->kind == LATHE_ARG_LOCAL && kernel->program->backend->has_dynamic_shared
              ? "; declare it with LATHE_LOCAL_ARG, or as an unsigned offset"
              : "");
    return LATHE_ERROR_INVALID;
}

static lathe_status add_args(builder *build, const lathe_arg *args, size_t count, op_arg *out) {
    const kernel_record *record = build->kernel->record;
    const param *params = record->has_signature ? record->params : NULL;
    for (size_t i = 0; i < count; i++) {
        TRY(add_arg(build, i, &args[i], &out[i]));
        if (!params)
            continue;
        const param *wanted = &params[i];
        const uint32_t size = out[i].kind == OP_ARG_LOCAL ? sizeof(uint32_t) : out[i].size;
        if (!(param_kinds[wanted->kind].accepts >> args[i].kind & 1) ||
            (wanted->size && wanted->size != size) ||
            (wanted->kind == PARAM_OPAQUE && strcmp(opaque_name(wanted), arg_name(&args[i])) != 0))
            return refuse_mismatch(build->kernel, i, &args[i], size);
    }
    return LATHE_OK;
}

static lathe_status add_extra_uses(builder *build, const lathe_shape *shape) {
    const lathe_program *program = build->kernel->program;
    for (size_t i = 0; i < program->binding_count; i++)
        use(build, program->bindings[i].memory);
    if (shape->use_count > LAUNCH_MAX_EXTRA_USES)
        return LAUNCH_FAIL(LATHE_ERROR_INVALID, build->kernel, "use_count is %zu; the limit is %d",
                           shape->use_count, LAUNCH_MAX_EXTRA_USES);
    for (size_t i = 0; i < shape->use_count; i++) {
        const lathe_buffer *buffer = shape->uses ? shape->uses[i] : NULL;
        if (!buffer || buffer_resource(buffer)->device != build->device)
            return LAUNCH_FAIL(LATHE_ERROR_INVALID, build->kernel, "uses[%zu] is %s", i,
                               buffer ? "a buffer of another device" : "NULL");
        use(build, buffer_resource(buffer));
    }
    return LATHE_OK;
}

/* Where a backend has no dynamic shared memory, a last local argument may stand for it. */
static lathe_status check_count(const builder *build, const lathe_shape *shape, size_t count,
                                bool *adds_local) {
    const lathe_kernel *kernel = build->kernel;
    const kernel_record *record = kernel->record;
    *adds_local = shape->shared_bytes && !kernel->program->backend->has_dynamic_shared;
    if (*adds_local && record->has_signature &&
        (count + 1 != record->param_count || record->params[count].kind != PARAM_LOCAL))
        return LAUNCH_FAIL(LATHE_ERROR_INVALID, kernel,
                           "on %s, dynamic shared memory (%zu bytes) needs a last __local "
                           "parameter that has no argument; it has %u parameters, and %zu "
                           "arguments were given",
                           build->device->info->selector, shape->shared_bytes, record->param_count,
                           count);
    if (record->has_signature && count + *adds_local != record->param_count)
        return LAUNCH_FAIL(LATHE_ERROR_INVALID, kernel, "it takes %u argument%s, but %zu %s given",
                           record->param_count, record->param_count == 1 ? "" : "s", count,
                           count == 1 ? "was" : "were");
    if (count > (size_t)OP_MAX_ARGS - *adds_local)
        return LAUNCH_FAIL(LATHE_ERROR_INVALID, kernel, "%zu arguments were given; the limit is %d",
                           count, OP_MAX_ARGS);
    return LATHE_OK;
}

static lathe_status check_shared(const lathe_kernel *kernel, uint64_t bytes) {
    if (bytes > kernel->max_dynamic_shared_bytes)
        return LAUNCH_FAIL(LATHE_ERROR_INVALID, kernel,
                           "it asks for %" PRIu64 " bytes of dynamic shared or local memory, and "
                           "can have %u beside its static %u",
                           bytes, kernel->max_dynamic_shared_bytes, kernel->limits.shared_bytes);
    return LATHE_OK;
}

lathe_status launch_prepare(lathe_device *device, lathe_kernel *kernel, const lathe_shape *shape,
                            const lathe_arg *args, size_t arg_count, launch_storage *storage) {
    static const char caller[] = "kernel launch";
    if (!kernel || !shape || (!args && arg_count))
        return FAIL(LATHE_ERROR_INVALID, "%s: %s is NULL", caller,
                    !kernel  ? "kernel"
                    : !shape ? "shape"
                             : "args");
    lathe_program *program = kernel->program;
    if (program->resource.device != device) {
        TRY(program_check_device(program, caller));
        return device_report_mixed(device, program->resource.device, "the kernel",
                                   kernel_name(kernel));
    }
    lathe_shape resized;
    if (shape->struct_size != sizeof *shape) {
        TRY(sized_read(&resized, sizeof resized, shape, caller));
        shape = &resized;
    }
    op_launch *launch = &storage->command.op.launch;
    builder build = {kernel, device, storage->uses, 0};
    bool adds_local;
    TRY(check_count(&build, shape, arg_count, &adds_local));
    TRY(launch_set_shape(kernel, shape, launch));
    TRY(check_shared(kernel, shape->shared_bytes));
    build.shared_bytes = adds_local ? 0 : shape->shared_bytes;
    use(&build, &program->resource);
    TRY(add_args(&build, args, arg_count, storage->args));
    if (adds_local)
        add_local(&build, shape->shared_bytes, &storage->args[arg_count++]);
    TRY(check_shared(kernel, build.shared_bytes));
    TRY(add_extra_uses(&build, shape));

    launch->kernel = kernel->handle;
    launch->shared_bytes = (uint32_t)build.shared_bytes;
    launch->args = storage->args;
    launch->arg_count = (uint32_t)arg_count;
    storage->command.op.kind = OP_LAUNCH;
    storage->command.name = kernel->record->name.data;
    storage->command.owner = NULL;
    storage->command.uses = storage->uses;
    storage->command.use_count = (size_t)(build.next_use - storage->uses);
    return LATHE_OK;
}

lathe_status lathe_kernel_launch(lathe_kernel *kernel, lathe_stream *stream,
                                 const lathe_shape *shape, const lathe_arg *args,
                                 size_t arg_count) {
    REQUIRE(stream);
    launch_storage storage;
    TRY(launch_prepare(stream->device, kernel, shape, args, arg_count, &storage));
    return stream_submit(stream, &storage.command);
}
