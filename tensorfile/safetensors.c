/* The safetensors format: a 64-bit length, a JSON object that gives each name a "dtype", a "shape"
 * and "data_offsets", and then the tensors end to end. */
#include "formats.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 /* the format's own limit */ };

/* The header is parsed as it is read, so a false length costs no memory. */
typedef struct header_reader {
    const tensorfile *file;
    uint64_t at, end;
} header_reader;

static size_t read_more(void *buffer, size_t capacity, void *context) {
    header_reader *reader = context;
    const uint64_t left = reader->end - reader->at;
    const size_t size = left < capacity ? (size_t)left : capacity;
    if (!tensorfile_read_at(reader->file, reader->at, buffer, size))
        return (size_t)-1;
    reader->at += size;
    return size;
}

typedef struct extent {
    json_int_t begin, end;
} extent;

/* Returns NULL, or what is wrong. */
static const char *parse_entry(json_t *entry, tensor *out, extent *place) {
    const char *type;
    json_t *shape;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                    &place->begin, &place->end) != 0 ||
        !json_is_array(shape))
        return "lacks a valid dtype, shape or data_offsets";
    if (json_array_size(shape) > TENSOR_MAX_RANK)
        return "has more than 32 dimensions";
    out->shape.rank = (int)json_array_size(shape);
    for (int axis = 0; axis < out->shape.rank; axis++) {
        const json_t *length = json_array_get(shape, (size_t)axis);
        out->shape.dims[axis] = json_is_integer(length) ? json_integer_value(length) : -1;
    }
    if (!tensor_shape_count(&out->shape, &out->count))
        return "has an impossible shape";
    snprintf(out->stored_type, sizeof out->stored_type, "%s", type);
    for (tensor_type known = TENSOR_F32; known < TENSOR_TYPE_COUNT; known++)
        if (strcmp(type, tensor_types[known].safetensors) == 0)
            out->type = known;
    if (place->begin < 0 || place->end < place->begin ||
        (out->type != TENSOR_UNSUPPORTED &&
         (uint64_t)(place->end - place->begin) != out->count * tensor_type_size(out->type)))
        return "has data_offsets that do not fit its type and shape";
    return NULL;
}

static int compare_extents(const void *left, const void *right) {
    const extent *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* The format has no checksum: that the tensors tile the data exactly is the only sign that no byte
 * was lost or added. */
static bool check_tiling(const tensorfile *file, extent *extents, uint64_t data_bytes) {
    qsort(extents, file->count, sizeof *extents, compare_extents);
    json_int_t end = 0;
    for (size_t i = 0; i < file->count; end = extents[i++].end)
        if (extents[i].begin != end)
            return REFUSE_DAMAGED(file, "its tensors overlap or leave a gap at offset %lld", end);
    if ((uint64_t)end != data_bytes)
        return REFUSE_DAMAGED(file, "its tensors need %lld bytes, and %" PRIu64 " are there%s", end,
                              data_bytes,
                              (uint64_t)end > data_bytes ? ". Was a download cut short?" : "");
    return true;
}

static bool parse_entries(tensorfile *file, json_t *header, uint64_t data_offset, extent *extents) {
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        tensor parsed = {.file = file};
        const char *problem = parse_entry(entry, &parsed, &extents[file->count]);
        if (problem)
            return REFUSE_DAMAGED(file, "tensor \"%.200s\" %s", name, problem);
        parsed.offset = data_offset + (uint64_t)extents[file->count].begin;
        parsed.name = strdup(name);
        if (!parsed.name)
            return REFUSE_NO_MEMORY(file->path);
        file->tensors[file->count++] = parsed;
    }
    return check_tiling(file, extents, file->size - data_offset);
}

bool safetensors_read_header(tensorfile *file) {
    unsigned char start[LENGTH_BYTES];
    if (!tensorfile_read_at(file, 0, start, sizeof start))
        return false;
    const uint64_t length = tensorfile_little_endian(start, sizeof start);
    if (length > MAX_HEADER_BYTES || LENGTH_BYTES + length > file->size)
        return REFUSE_DAMAGED(file, "its header claims %" PRIu64 " bytes, more than %s", length,
                              length > MAX_HEADER_BYTES ? "the limit of 100 MB" : "the file has");

    header_reader reader = {file, LENGTH_BYTES, LENGTH_BYTES + length};
    json_error_t error;
    json_t *header = json_load_callback(read_more, &reader, JSON_REJECT_DUPLICATES, &error);
    if (!header)
        return REFUSE_DAMAGED(file, "its header is not valid JSON: %s", error.text);
    file->metadata = json_incref(json_object_get(header, SAFETENSORS_METADATA));
    json_object_del(header, SAFETENSORS_METADATA);
    const size_t capacity = json_object_size(header) + 1;
    file->tensors = calloc(capacity, sizeof *file->tensors);
    extent *extents = calloc(capacity, sizeof *extents);
    const bool parsed = file->tensors && extents ? parse_entries(file, header, reader.end, extents)
                                                 : REFUSE_NO_MEMORY(file->path);
    free(extents);
    json_decref(header);
    return parsed;
}

bool safetensors_write_header(FILE *stream, const char *name, tensor_type type,
                              const tensor_shape *shape, size_t bytes, json_t *metadata) {
    char dims[TENSOR_SHAPE_TEXT];
    json_t *header = json_pack("{s:O*, s:{s:s, s:o, s:[II]}}", SAFETENSORS_METADATA, metadata, name,
                               "dtype", tensor_types[type].safetensors, "shape",
                               json_loads(tensor_shape_text(shape, dims), 0, NULL), "data_offsets",
                               (json_int_t)0, (json_int_t)bytes);
    char *text = json_dumps(header, JSON_COMPACT);
    json_decref(header);
    if (!text)
        return REFUSE_NO_MEMORY(name);
    const uint64_t length = (strlen(text) + 7) / 8 * 8; /* keeps the data aligned */
    for (int byte = 0; byte < LENGTH_BYTES; byte++)
        fputc((int)(length >> 8 * byte & 0xff), stream);
    fprintf(stream, "%-*s", (int)length, text);
    free(text);
    return true;
}
