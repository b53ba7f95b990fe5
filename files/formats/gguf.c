/* GGUF, versions 2 and 3: a magic string, a version, the counts of tensors and of keys, the keys
 * with their values, a record for each tensor, and then the aligned data. A split model has these
 * in every part, and its metadata in the first. */
#include "formats/formats.h"
#include "formats/gguf_values.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_TENSORS = 1 << 20,
    MAX_KEYS = 1 << 16,
    MAX_NAME_BYTES = 65535,
    MAX_RANK = 8,
    LEAST_KEY_BYTES = 13,
    LEAST_RECORD_BYTES = 24,
};

/* What the keys say about the file itself. */
typedef struct layout {
    uint64_t alignment;
    uint64_t part, parts, all_tensors; /* `part` counts from 0; `parts` is 0 unless it is split */
} layout;

static lathe_status read_counts(gguf_reader *in, uint64_t *tensors, uint64_t *keys) {
    const uint64_t magic = gguf_number(in, 4), version = gguf_number(in, 4);
    TRY(in->status);
    if (magic != little_endian((const unsigned char *)GGUF_MAGIC, 4))
        return FAIL_DAMAGED(in->file, "%s", "it does not start as a GGUF file does");
    if (version && !(version & 0xffffff))
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s is a big-endian GGUF file. Convert it with gguf-convert-endian",
                    in->file->path);
    if (version != 2 && version != 3)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s has GGUF version %" PRIu64 "; versions 2 and 3 are known", in->file->path,
                    version);
    *tensors = gguf_count(in, LEAST_RECORD_BYTES, MAX_TENSORS, "tensors");
    *keys = gguf_count(in, LEAST_KEY_BYTES, MAX_KEYS, "keys");
    return in->status;
}

static gguf_string read_name(gguf_reader *in) {
    return gguf_string_up_to(in, MAX_NAME_BYTES, "bytes in a name");
}

static lathe_status read_layout_key(gguf_reader *in, layout *found) {
    const struct {
        const char *key;
        uint64_t *value;
    } fields[] = {{"general.alignment", &found->alignment},
                  {"split.no", &found->part},
                  {"split.count", &found->parts},
                  {"split.tensors.count", &found->all_tensors}};
    const gguf_string key = read_name(in);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (key.length != strlen(fields[i].key) ||
            memcmp(key.bytes, fields[i].key, key.length) != 0)
            continue;
        json_t *value = gguf_value(in);
        const json_int_t number = json_is_integer(value) ? json_integer_value(value) : -1;
        json_decref(value);
        TRY(in->status);
        if (number < 0)
            return FAIL_DAMAGED(in->file, "its %s is not a whole number", fields[i].key);
        *fields[i].value = (uint64_t)number;
        return LATHE_OK;
    }
    gguf_skip_value(in);
    return in->status;
}

static lathe_status read_layout(gguf_reader *in, uint64_t *tensors, layout *found) {
    uint64_t keys = 0;
    TRY(read_counts(in, tensors, &keys));
    *found = (layout){.alignment = 32};
    while (keys--)
        TRY(read_layout_key(in, found));
    const uint64_t alignment = found->alignment;
    if (alignment == 0 || alignment > UINT32_MAX || alignment & (alignment - 1))
        return FAIL_DAMAGED(in->file,
                            "its general.alignment, %" PRIu64 ", is not a power of two below 2^32",
                            alignment);
    return LATHE_OK;
}

static lathe_status read_record(lathe_checkpoint *checkpoint, gguf_reader *in) {
    const gguf_string name = read_name(in);
    const size_t rank = (size_t)gguf_number(in, 4);
    TRY(in->status);
    if (rank > MAX_RANK)
        return FAIL_DAMAGED(in->file, "tensor \"%.*s\" claims %zu dimensions, more than %d",
                            name.length < 200 ? (int)name.length : 200, name.bytes, rank, MAX_RANK);
    tensor *added;
    TRY(tensor_add(checkpoint, in->file, name.bytes, name.length, rank, &added));
    for (size_t axis = rank; axis--;) /* the file has the innermost first */
        added->shape[axis] = (int64_t)gguf_number(in, 8);
    const uint32_t id = (uint32_t)gguf_number(in, 4);
    added->offset = gguf_number(in, 8);
    TRY(in->status);
    const type_info *type = added->type = type_in_gguf(id);
    added->type_name =
        type->element ? type->name : arena_format(&checkpoint->memory, "type %" PRIu32, id);
    if (!added->type_name)
        return FAIL_NO_MEMORY(in->file->path);
    if (!tensor_measure(added))
        return FAIL_DAMAGED(in->file, "tensor \"%.200s\" has an impossible shape", added->name);
    const int64_t row = rank ? added->shape[rank - 1] : 1;
    if (type->block && row % type->block)
        return FAIL_DAMAGED(in->file,
                            "tensor \"%.200s\" has rows of %" PRId64 ", and %s has blocks of %u",
                            added->name, row, type->name, type->block);
    return LATHE_OK;
}

/* Turns the offsets of the tensors from `first` on into places in the file. */
static lathe_status place_tensors(lathe_checkpoint *checkpoint, const gguf_reader *in, size_t first,
                                  uint64_t alignment) {
    const mapped_file *file = in->file;
    const uint64_t aligned = (in->at + alignment - 1) / alignment * alignment;
    const uint64_t start = aligned < file->size ? aligned : file->size, room = file->size - start;
    for (size_t i = first; i < checkpoint->tensor_count; i++) {
        tensor *each = &checkpoint->tensors[i];
        if (each->offset > room || each->size > room - each->offset)
            return FAIL_DAMAGED(file,
                                "tensor \"%.200s\" needs %" PRIu64 " bytes at offset %" PRIu64
                                ", and the data has %" PRIu64 ". Was a download cut short?",
                                each->name, each->size, each->offset, room);
        if (each->offset % alignment)
            return FAIL_DAMAGED(file, "tensor \"%.200s\" is not aligned to %" PRIu64 " bytes",
                                each->name, alignment);
        each->offset += start;
    }
    const tensor **sorted;
    TRY(tensors_by_offset(checkpoint, first, &sorted));
    for (; sorted[0] && sorted[1]; sorted++)
        if (sorted[0]->offset + sorted[0]->size > sorted[1]->offset)
            return FAIL_DAMAGED(file, "tensors \"%.200s\" and \"%.200s\" overlap", sorted[0]->name,
                                sorted[1]->name);
    return LATHE_OK;
}

static lathe_status read_tensors(lathe_checkpoint *checkpoint, gguf_reader *in, uint64_t count,
                                 uint64_t alignment) {
    const size_t first = checkpoint->tensor_count;
    if (!checkpoint->gguf)
        checkpoint->gguf = in->file;
    for (; count; count--) {
        TRY(read_record(checkpoint, in));
        /* A run of zeros reads as nameless scalars, which would else all be gathered first. */
        if (!*checkpoint->tensors[checkpoint->tensor_count - 1].name)
            return FAIL_DAMAGED(in->file, "%s", "a tensor has no name");
    }
    return place_tensors(checkpoint, in, first, alignment);
}

static lathe_status read_part(lathe_checkpoint *checkpoint, const char *path, uint64_t part,
                              const layout *whole) {
    gguf_reader in = {0};
    uint64_t tensors = 0;
    layout own;
    TRY(file_map(checkpoint, path, &in.file));
    TRY(read_layout(&in, &tensors, &own));
    if (own.part != part || own.parts != whole->parts || own.all_tensors != whole->all_tensors)
        return FAIL(LATHE_ERROR_IO,
                    "%s belongs to another model or has the wrong name: it is part %" PRIu64
                    " of %" PRIu64 " with %" PRIu64 " tensors in all, not part %" PRIu64
                    " of %" PRIu64 " with %" PRIu64,
                    path, own.part + 1, own.parts, own.all_tensors, part + 1, whole->parts,
                    whole->all_tensors);
    return read_tensors(checkpoint, &in, tensors, own.alignment);
}

static lathe_status read_parts(lathe_checkpoint *checkpoint, const mapped_file *file,
                               const layout *whole) {
    part_name name;
    if (!part_name_parse(file->path, &name) || name.count != whole->parts)
        return FAIL(LATHE_ERROR_NOT_FOUND,
                    "%s is one of %" PRIu64 " parts, and the others are found by their names: "
                    "NAME-00001-of-%05" PRIu64 ".gguf and so on",
                    file->path, whole->parts, whole->parts);
    for (unsigned long part = 0; part < name.count; part++) {
        const char *path = part_path(&checkpoint->memory, file->path, &name, part + 1);
        TRY(path ? read_part(checkpoint, path, part, whole) : FAIL_NO_MEMORY(file->path));
    }
    if (whole->all_tensors && checkpoint->tensor_count != whole->all_tensors)
        return FAIL_DAMAGED(file, "its parts hold %zu tensors, and split.tensors.count is %" PRIu64,
                            checkpoint->tensor_count, whole->all_tensors);
    return LATHE_OK;
}

lathe_status gguf_read(lathe_checkpoint *checkpoint, const mapped_file *file) {
    gguf_reader in = {.file = file};
    uint64_t tensors = 0;
    layout found;
    TRY(read_layout(&in, &tensors, &found));
    return found.parts > 1 ? read_parts(checkpoint, file, &found)
                           : read_tensors(checkpoint, &in, tensors, found.alignment);
}

lathe_status gguf_read_metadata(const mapped_file *file, json_t **metadata) {
    gguf_reader in = {.file = file};
    uint64_t tensors = 0, keys = 0;
    TRY(file_check_not_shortened(file));
    TRY(read_counts(&in, &tensors, &keys));
    json_t *object = json_object();
    if (!object)
        return FAIL_NO_MEMORY(file->path);
    for (; keys && in.status == LATHE_OK; keys--) {
        json_t *key = gguf_json_string(&in, read_name(&in)), *value = gguf_value(&in);
        if (value && json_object_set_new(object, json_string_value(key), value) != 0)
            in.status = FAIL_NO_MEMORY(file->path);
        json_decref(key);
    }
    if (in.status == LATHE_OK)
        *metadata = object;
    else
        json_decref(object);
    return in.status;
}
