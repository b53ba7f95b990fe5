/* The safetensors format: a 64-bit length, a JSON object that gives each name a "dtype", a "shape"
 * and "data_offsets", and then the tensors end to end. */
#include "formats/formats.h"
#include "formats/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define METADATA_KEY "__metadata__"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 /* the format's own limit */ };

typedef struct entry {
    const char *type;
    json_t *shape;
    json_int_t begin, end;
} entry;

/* The format's own library also takes the three fields as an array, and a type as {"F32": null}. */
static bool unpack_entry(json_t *given, entry *out) {
    json_t *type;
    const int failed =
        json_is_array(given)
            ? json_unpack(given, "[oo[II!]!]", &type, &out->shape, &out->begin, &out->end)
            : json_unpack(given, "{s:o, s:o, s:[II!]}", "dtype", &type, "shape", &out->shape,
                          "data_offsets", &out->begin, &out->end);
    if (failed)
        return false;
    out->type = json_object_size(type) == 1 ? json_object_iter_key(json_object_iter(type))
                                            : json_string_value(type);
    return out->type && json_is_array(out->shape);
}

/* An empty tensor may have any other dimension up to 2⁶⁴ − 1. */
static int64_t dimension(const json_t *length) {
    if (json_is_integer(length))
        return json_integer_value(length);
    return json_real_value(length) >= 0x1p63 ? INT64_MAX : -1;
}

static lathe_status add_entry(lathe_checkpoint *checkpoint, const mapped_file *file,
                              const char *name, json_t *given, uint64_t data_offset) {
    entry fields;
    if (!unpack_entry(given, &fields))
        return FAIL_DAMAGED(file, "tensor \"%.200s\" lacks a valid dtype, shape or data_offsets",
                            name);
    tensor *added;
    TRY(tensor_add(checkpoint, file, name, strlen(name), json_array_size(fields.shape), &added));
    for (size_t axis = 0; axis < added->rank; axis++)
        added->shape[axis] = dimension(json_array_get(fields.shape, axis));
    const type_info *type = added->type = type_in_safetensors(fields.type);
    added->type_name =
        type->element ? type->name : arena_format(&checkpoint->memory, "%s", fields.type);
    if (!added->type_name)
        return FAIL_NO_MEMORY(file->path);
    if (!tensor_measure(added))
        return FAIL_DAMAGED(file, "tensor \"%.200s\" has an impossible shape", name);
    const uint64_t size = (uint64_t)fields.end - (uint64_t)fields.begin;
    if (fields.begin < 0 || fields.end < fields.begin ||
        (type->element && (added->count % type->block || size != added->size)))
        return FAIL_DAMAGED(
            file, "tensor \"%.200s\" has data_offsets that do not fit its type and shape", name);
    added->offset = data_offset + (uint64_t)fields.begin;
    added->size = size;
    return LATHE_OK;
}

/* The format has no checksum: that the tensors tile the data exactly is the only sign that no byte
 * was lost or added. */
static lathe_status check_tiling(lathe_checkpoint *checkpoint, const mapped_file *file,
                                 size_t first, uint64_t data_offset) {
    const tensor **sorted;
    TRY(tensors_by_offset(checkpoint, first, &sorted));
    uint64_t end = data_offset;
    for (; *sorted; end += (*sorted++)->size)
        if ((*sorted)->offset != end)
            return FAIL_DAMAGED(
                file, "its tensors overlap, leave a gap or duplicate a name at offset %" PRIu64,
                end - data_offset);
    if (end != file->size)
        return FAIL_DAMAGED(file, "its tensors need %" PRIu64 " bytes, and %" PRIu64 " are there%s",
                            end - data_offset, file->size - data_offset,
                            end > file->size ? ". Was a download cut short?" : "");
    return LATHE_OK;
}

static lathe_status add_entries(lathe_checkpoint *checkpoint, const mapped_file *file,
                                json_t *header, uint64_t data_offset) {
    const size_t first = checkpoint->tensor_count;
    const char *name;
    json_t *given;
    json_object_foreach(header, name, given) {
        if (strcmp(name, METADATA_KEY) != 0)
            TRY(add_entry(checkpoint, file, name, given, data_offset));
    }
    return check_tiling(checkpoint, file, first, data_offset);
}

static void take_metadata(lathe_checkpoint *checkpoint, json_t *header, const char *text,
                          size_t size) {
    checkpoint->metadata = json_incref(json_member(header, METADATA_KEY));
    size_t length;
    const char *written =
        checkpoint->metadata ? json_member_text(text, size, METADATA_KEY, &length) : NULL;
    if (written)
        checkpoint->metadata_text = arena_format(&checkpoint->memory, "%.*s", (int)length, written);
}

lathe_status safetensors_read(lathe_checkpoint *checkpoint, const mapped_file *file) {
    const uint64_t length = little_endian(file->bytes, LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES || LENGTH_BYTES + length > file->size)
        return FAIL_DAMAGED(file, "its header claims %" PRIu64 " bytes, more than %s", length,
                            length > MAX_HEADER_BYTES ? "the limit of 100 MB" : "the file has");
    const char *text = (const char *)file->bytes + LENGTH_BYTES;
    json_t *header;
    TRY(json_parse_object(file, text, (size_t)length, "its header", &header));
    if (!checkpoint->metadata)
        take_metadata(checkpoint, header, text, (size_t)length);
    const lathe_status status = add_entries(checkpoint, file, header, LENGTH_BYTES + length);
    json_decref(header);
    return status;
}
