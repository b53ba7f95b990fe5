/* Writing one tensor to a file of either format. */
#include "atomic_file.h"
#include "formats.h"

#include <jansson.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

typedef struct destination {
    char path[PATH_MAX];
    const char *name; /* NULL for .npy */
} destination;

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

bool tensor_destination_has_format(const char *spec) {
    if (spec[tensor_spec_path_length(spec)] || has_extension(spec, ".npy") ||
        has_extension(spec, ".safetensors"))
        return true;
    return REFUSE("cannot tell which format to write from \"%s\": end it in .npy or .safetensors",
                  spec);
}

/* One slip of the hand would otherwise swap a checkpoint for a single tensor. */
static bool check_nothing_is_lost(const destination *to) {
    tensorfile *old = tensorfile_open(to->path);
    bool safe = true;
    for (size_t i = 0; old && i < old->count && safe; i++)
        if (strcmp(old->tensors[i].name, to->name) != 0)
            safe = REFUSE("will not replace %s: that would lose its tensor \"%s\". Write to "
                          "another file",
                          to->path, old->tensors[i].name);
    tensorfile_close(old);
    return safe;
}

bool tensor_destinations_clash(const char *first, const char *second) {
    char a[PATH_MAX], b[PATH_MAX];
    snprintf(a, sizeof a, "%.*s", (int)tensor_spec_path_length(first), first);
    snprintf(b, sizeof b, "%.*s", (int)tensor_spec_path_length(second), second);
    return atomic_file_same(a, b);
}

static bool parse_destination(const char *spec, const char *default_name, destination *to) {
    if (!tensor_destination_has_format(spec))
        return false;
    const size_t length = tensor_spec_path_length(spec);
    if (length >= sizeof to->path)
        return REFUSE("cannot write %.100s...: the path is too long", spec);
    snprintf(to->path, sizeof to->path, "%.*s", (int)length, spec);
    to->name = NULL;
    if (has_extension(to->path, ".npy"))
        return true;
    to->name = spec[length] && spec[length + 1] ? spec + length + 1 : default_name;
    json_t *as_json = json_string(to->name);
    const bool valid = as_json && strcmp(to->name, SAFETENSORS_METADATA) != 0;
    json_decref(as_json);
    if (!valid)
        return REFUSE("cannot write %s: a tensor's name must be UTF-8, and not %s", spec,
                      SAFETENSORS_METADATA);
    return check_nothing_is_lost(to);
}

bool tensor_check_destination(const char *spec, const char *default_name) {
    destination to;
    return parse_destination(spec, default_name, &to) && atomic_file_check(to.path);
}

static void write_elements(FILE *stream, tensor_type stored, tensor_type type,
                           const unsigned char *data, size_t count) {
    const size_t size = tensor_type_size(type), stored_size = tensor_type_size(stored);
    unsigned char chunk[1 << 16];
    const size_t capacity = sizeof chunk / stored_size;
    for (size_t first = 0; first < count && !ferror(stream); first += capacity) {
        const size_t length = count - first < capacity ? count - first : capacity;
        if (stored == type)
            memcpy(chunk, data + first * size, length * size);
        else
            lathe_dtype_convert(chunk, (lathe_dtype)stored, data + first * size, (lathe_dtype)type,
                                length);
        if (HOST_IS_BIG_ENDIAN)
            tensor_swap_bytes(chunk, stored_size, length);
        fwrite(chunk, stored_size, length, stream);
    }
}

/* The file's one tensor gets new values, and its metadata stays. */
static bool write_safetensors_header(FILE *stream, const destination *to, tensor_type type,
                                     const tensor_shape *shape, size_t count) {
    tensorfile *old = tensorfile_open(to->path);
    const bool written = safetensors_write_header(
        stream, to->name, type, shape, count * tensor_type_size(type), old ? old->metadata : NULL);
    tensorfile_close(old);
    return written;
}

bool tensor_write(const char *spec, const char *default_name, tensor_type type,
                  const tensor_shape *shape, const void *data) {
    size_t count;
    if (type == TENSOR_UNSUPPORTED || !tensor_shape_count(shape, &count))
        return REFUSE("cannot write %s: the type or the shape is not valid", spec);
    destination to;
    atomic_file file;
    if (!parse_destination(spec, default_name, &to) || !atomic_file_open(&file, to.path))
        return false;
    const tensor_type stored = !to.name && type == TENSOR_BF16 ? TENSOR_F32 : type;
    if (!to.name) {
        npy_write_header(file.stream, stored, shape);
    } else if (!write_safetensors_header(file.stream, &to, type, shape, count)) {
        atomic_file_discard(&file);
        return false;
    }
    write_elements(file.stream, stored, type, data, count);
    return atomic_file_commit(&file);
}
