/* Writing one tensor to a file of either format. */
#include "atomic_file.h"
#include "internal.h"

#include <ctype.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define SAFETENSORS_METADATA "__metadata__"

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

/* The file that would be replaced, or NULL. */
static lathe_checkpoint *open_old(const destination *to) {
    lathe_checkpoint *old = NULL;
    struct stat status;
    if (stat(to->path, &status) == 0 && S_ISREG(status.st_mode))
        lathe_checkpoint_open(to->path, &old);
    return old;
}

/* One slip of the hand would otherwise swap a checkpoint for a single tensor. */
static bool check_nothing_is_lost(const destination *to) {
    lathe_checkpoint *old = open_old(to);
    lathe_tensor_info each = {.struct_size = sizeof each};
    bool safe = true;
    for (size_t i = 0; i < lathe_checkpoint_tensor_count(old) && safe; i++)
        if (lathe_checkpoint_get_tensor(old, i, &each) == LATHE_OK &&
            strcmp(each.name, to->name) != 0)
            safe = REFUSE("will not replace %s: that would lose its tensor \"%s\". Write to "
                          "another file",
                          to->path, each.name);
    lathe_checkpoint_release(old);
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

/* Both formats are written little-endian. */
static void write_elements(FILE *stream, tensor_type stored, tensor_type type,
                           const unsigned char *data, size_t count) {
    enum { CHUNK = 1 << 13 };
    unsigned char chunk[CHUNK * sizeof(uint64_t)];
    const size_t number = stored == TENSOR_C64 ? sizeof(float) : tensor_type_size(stored);
    const bool swap = number > 1 && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    for (size_t first = 0; first < count && !ferror(stream); first += CHUNK) {
        const size_t length = count - first < CHUNK ? count - first : CHUNK;
        const size_t size = tensor_bytes(stored, length);
        const unsigned char *from = data + tensor_bytes(type, first);
        if (stored != type) {
            lathe_dtype_convert(chunk, (lathe_dtype)stored, from, (lathe_dtype)type, length);
            from = chunk;
        }
        for (size_t i = 0; swap && i < size; i++)
            fputc(from[i ^ (number - 1)], stream);
        if (!swap)
            fwrite(from, 1, size, stream);
    }
}

static void write_length(FILE *stream, uint64_t length, int size) {
    for (int byte = 0; byte < size; byte++)
        fputc((int)(length >> 8 * byte & 0xff), stream);
}

static void write_npy_header(FILE *stream, tensor_type type, const tensor_shape *shape) {
    enum { TEXT_OFFSET = 10, DATA_ALIGNMENT = 64 };
    char dims[TENSOR_SHAPE_TEXT], text[TENSOR_SHAPE_TEXT + 96];
    tensor_shape_text(shape, dims);
    const size_t size = tensor_type_size(type);
    const int used = snprintf(text, sizeof text,
                              "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%.*s%s), }",
                              size == 1 ? '|' : '<', *tensor_type_name(type), size,
                              (int)strlen(dims) - 2, dims + 1, shape->rank == 1 ? "," : "");
    const int length = ((TEXT_OFFSET + used) / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT - TEXT_OFFSET;
    fwrite("\x93NUMPY\1\0", 1, 8, stream);
    write_length(stream, (uint64_t)length, 2);
    fprintf(stream, "%-*s\n", length - 1, text);
}

/* The header without its metadata. The caller frees it. */
static char *safetensors_entry(const char *name, tensor_type type, const tensor_shape *shape,
                               size_t count) {
    char dims[TENSOR_SHAPE_TEXT], spelled[16] = {0};
    for (size_t i = 0; tensor_type_name(type)[i]; i++)
        spelled[i] = (char)toupper(tensor_type_name(type)[i]);
    json_t *header = json_pack("{s:{s:s, s:o, s:[II]}}", name, "dtype", spelled, "shape",
                               json_loads(tensor_shape_text(shape, dims), 0, NULL), "data_offsets",
                               (json_int_t)0, (json_int_t)tensor_bytes(type, count));
    char *text = json_dumps(header, JSON_COMPACT);
    json_decref(header);
    return text;
}

/* The file's one tensor gets new values, and its metadata stays, letter for letter. */
static bool write_safetensors_header(FILE *stream, const destination *to, tensor_type type,
                                     const tensor_shape *shape, size_t count) {
    char *entry = safetensors_entry(to->name, type, shape, count);
    if (!entry)
        return REFUSE_NO_MEMORY(to->path);
    lathe_checkpoint *old = open_old(to);
    const char *metadata = NULL, *start = "{\"" SAFETENSORS_METADATA "\":";
    if (old && lathe_checkpoint_get_text(old, NULL, &metadata) == LATHE_OK)
        *entry = ',';
    else
        start = metadata = "";
    const size_t used = strlen(start) + strlen(metadata) + strlen(entry);
    const size_t padding = -used % 8; /* keeps the data aligned */
    write_length(stream, used + padding, 8);
    fprintf(stream, "%s%s%s%*s", start, metadata, entry, (int)padding, "");
    lathe_checkpoint_release(old);
    free(entry);
    return true;
}

bool tensor_write(const char *spec, const char *default_name, tensor_type type,
                  const tensor_shape *shape, const void *data) {
    size_t count;
    if (type == TENSOR_UNSUPPORTED || !tensor_shape_count(shape, &count))
        return REFUSE("cannot write %s: the type or the shape is not valid", spec);
    destination to;
    atomic_file file;
    if (!parse_destination(spec, default_name, &to))
        return false;
    if (!to.name && type > TENSOR_BOOL)
        return REFUSE("cannot write %s to %s: write it to safetensors", tensor_type_name(type),
                      spec);
    if (!atomic_file_open(&file, to.path))
        return false;
    const tensor_type stored = !to.name && type == TENSOR_BF16 ? TENSOR_F32 : type;
    if (!to.name) {
        write_npy_header(file.stream, stored, shape);
    } else if (!write_safetensors_header(file.stream, &to, type, shape, count)) {
        atomic_file_discard(&file);
        return false;
    }
    write_elements(file.stream, stored, type, data, count);
    return atomic_file_commit(&file);
}
