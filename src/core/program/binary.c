#include "core/program/binary.h"

#include "backends/program.h"
#include "base/bytes.h"
#include "base/hash.h"

#include <string.h>

static const char magic[8] = {'\x89', 'L', 'A', 'T', 'H', 'E', '\r', '\n'};
enum { VERSION = 1, NO_SIGNATURE = -1 };

const char *lathe_format_name(lathe_format format) {
    switch (format) {
    case LATHE_FORMAT_AUTO: return "auto";
    case LATHE_FORMAT_SOURCE: return "source";
    case LATHE_FORMAT_PTX: return "PTX";
    case LATHE_FORMAT_CUBIN: return "cubin";
    case LATHE_FORMAT_FATBIN: return "fatbin";
    case LATHE_FORMAT_OPENCL_BINARY: return "OpenCL binary";
    case LATHE_FORMAT_EXPORTED: return "exported binary";
    case LATHE_FORMAT_LIBRARY: return "library";
    }
    return "unknown format";
}

static lathe_format format_of_contents(const format_sign *sign, const void *bytes, size_t size) {
    for (; sign->format; sign++)
        if (sign->prefix ? bytes_start_with(bytes, size, sign->prefix) : sign->matches(bytes, size))
            return sign->format;
    return LATHE_FORMAT_AUTO;
}

static lathe_format format_of_name(const format_sign *sign, const char *name) {
    while (sign->format && !(sign->extension && ends_with(name, sign->extension)))
        sign++;
    return sign->format;
}

/* Every backend is asked, so that one can refuse another's code by its name. */
lathe_format format_detect(const void *bytes, size_t size, const char *name) {
    static const format_sign exported[] = {
        {LATHE_FORMAT_EXPORTED, .prefix = "\x89LATHE", .extension = ".lathe"}, {0}};
    lathe_format by_contents = format_of_contents(exported, bytes, size);
    lathe_format by_name = format_of_name(exported, name);
    for (const backend *const *each = backends; *each && !by_contents; each++) {
        by_contents = format_of_contents((*each)->programs->formats, bytes, size);
        by_name = by_name ? by_name : format_of_name((*each)->programs->formats, name);
    }
    return by_contents ? by_contents : by_name ? by_name : LATHE_FORMAT_SOURCE;
}

static void write_label(text *out, const char *label) {
    write_u32(out, (uint32_t)strlen(label));
    text_add(out, label);
}

static void write_kernel(text *out, const kernel_record *kernel) {
    const kernel_limits *limits = &kernel->limits;
    write_blob(out, &kernel->symbol);
    write_u32(out, limits->registers);
    write_u32(out, limits->shared_bytes);
    write_u32(out, limits->private_bytes);
    write_u32(out, limits->max_block_size);
    for (size_t axis = 0; axis < 3; axis++)
        write_u32(out, limits->required_block[axis]);
    const bool has_signature = kernel->has_signature && kernel->param_count <= UINT16_MAX;
    write_u32(out, has_signature ? kernel->param_count : (uint32_t)NO_SIGNATURE);
    for (size_t i = 0; has_signature && i < kernel->param_count; i++) {
        write_u32(out, kernel->params[i].kind);
        write_u32(out, kernel->params[i].size);
        write_label(out, kernel->params[i].label);
    }
}

lathe_status binary_write(const program_image *image, text *out) {
    const size_t start = out->size;
    text_append(out, magic, sizeof magic);
    write_u32(out, VERSION);
    write_u32(out, image->format);
    write_blob(out, &image->code);
    write_label(out, image->jit.target);
    write_u32(out, image->jit.max_registers);
    write_u32(out, image->jit.threads_per_block);
    write_u32(out, (uint32_t)image->jit.optimization);
    write_u32(out, image->jit.fallback);
    write_blob(out, &image->built_for);
    write_blob(out, &image->instances);
    write_u32(out, image->listed);
    write_u32(out, (uint32_t)image->kernel_count);
    for (size_t i = 0; i < image->kernel_count; i++)
        write_kernel(out, &image->kernels[i]);
    TRY(text_status(out));
    const hash128 checksum = hash_bytes(out->data + start, out->size - start);
    text_append(out, checksum.bytes, sizeof checksum.bytes);
    return text_status(out);
}

/* Into zeroed memory. */
static void read_label(byte_reader *in, char *label, size_t capacity) {
    const uint32_t length = read_u32(in);
    in->failed |= length >= capacity;
    const void *bytes = read_bytes(in, length);
    if (bytes)
        memcpy(label, bytes, length);
}

static lathe_status read_kernel(byte_reader *in, program_image *image) {
    enum { SMALLEST_PARAM = 3 * sizeof(uint32_t) };
    const uint32_t length = read_u32(in);
    const char *symbol = read_bytes(in, length);
    if (!symbol)
        return LATHE_OK;
    kernel_record *kernel;
    TRY(image_add_kernel(image, symbol, length, &kernel));
    kernel->limits.registers = read_u32(in);
    kernel->limits.shared_bytes = read_u32(in);
    kernel->limits.private_bytes = read_u32(in);
    kernel->limits.max_block_size = read_u32(in);
    for (size_t axis = 0; axis < 3; axis++)
        kernel->limits.required_block[axis] = read_u32(in);
    const uint32_t count = read_u32(in);
    if (count == (uint32_t)NO_SIGNATURE)
        return LATHE_OK;
    in->failed |= count > in->size / SMALLEST_PARAM;
    if (in->failed)
        return LATHE_OK;
    TRY(record_set_signature(kernel, count));
    for (size_t i = 0; i < count; i++) {
        const uint32_t kind = read_u32(in);
        in->failed |= kind >= PARAM_KIND_COUNT;
        kernel->params[i].kind = (param_kind)kind;
        kernel->params[i].size = read_u32(in);
        read_label(in, kernel->params[i].label, sizeof kernel->params[i].label);
    }
    return LATHE_OK;
}

static lathe_status read_image(byte_reader *in, program_image *image) {
    const uint32_t format = read_u32(in);
    in->failed |= format < LATHE_FORMAT_PTX || format > LATHE_FORMAT_OPENCL_BINARY;
    image->format = (lathe_format)format;
    read_blob(in, &image->code);
    read_label(in, image->jit.target, sizeof image->jit.target);
    image->jit.max_registers = read_u32(in);
    image->jit.threads_per_block = read_u32(in);
    image->jit.optimization = (int32_t)read_u32(in);
    image->jit.fallback = (lathe_fallback)read_u32(in);
    read_blob(in, &image->built_for);
    read_blob(in, &image->instances);
    image->listed = read_u32(in);
    for (uint32_t left = read_u32(in); left && !in->failed; left--)
        TRY(read_kernel(in, image));
    TRY(text_status(&image->code));
    TRY(text_status(&image->built_for));
    return text_status(&image->instances);
}

lathe_status binary_parse(const void *bytes, size_t size, program_image *image) {
    byte_reader in = {bytes, size, false};
    const void *its_magic = read_bytes(&in, sizeof magic);
    if (!its_magic || memcmp(its_magic, magic, sizeof magic) != 0)
        return FAIL(LATHE_ERROR_INVALID, "it is damaged, or was not exported by Lathe");
    const uint32_t version = read_u32(&in);
    const size_t checked = size - sizeof(hash128);
    if (in.failed || in.size < sizeof(hash128) ||
        memcmp(hash_bytes(bytes, checked).bytes, (const char *)bytes + checked, sizeof(hash128)) !=
            0)
        return FAIL(LATHE_ERROR_INVALID,
                    "the exported binary is damaged or cut short: its checksum does not match");
    if (version != VERSION)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "the exported binary has format version %u, and Lathe %s reads version %d",
                    version, lathe_version(), VERSION);
    in.size -= sizeof(hash128);
    TRY(read_image(&in, image));
    if (in.failed || in.size || !image->code.size)
        return FAIL(LATHE_ERROR_INVALID, "the exported binary is damaged: its fields do not fit");
    return LATHE_OK;
}
