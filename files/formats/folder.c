/* A Hugging Face folder: config.json, and one safetensors file or several shards. An index, where
 * there is one, has a "weight_map" from each tensor's name to its shard. */
#include "formats/formats.h"
#include "formats/json.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool part_name_parse(const char *path, part_name *part) {
    static const char pattern[] = "-00000-of-00000";
    const char *extension = strrchr(path, '.');
    if (!extension || (size_t)(extension - path) < strlen(pattern))
        return false;
    const char *at = extension - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++)
        if (pattern[i] == '0' ? at[i] < '0' || at[i] > '9' : at[i] != pattern[i])
            return false;
    *part = (part_name){.stem_length = (int)(at - path),
                        .number = strtoul(at + 1, NULL, 10),
                        .count = strtoul(extension - 5, NULL, 10),
                        .extension = extension};
    return true;
}

const char *part_path(arena *memory, const char *path, const part_name *part,
                      unsigned long number) {
    return arena_format(memory, "%.*s-%05lu-of-%05lu%s", part->stem_length, path, number,
                        part->count, part->extension);
}

static lathe_status list_folder(lathe_checkpoint *checkpoint, const char *folder,
                                name_table *files) {
    DIR *stream = opendir(folder);
    if (!stream)
        return FAIL(LATHE_ERROR_IO, "cannot open %s: %s", folder, strerror(errno));
    arena *memory = &checkpoint->memory;
    size_t capacity = 0;
    bool whole = true;
    for (const struct dirent *entry; whole && (entry = readdir(stream));) {
        const char *name = arena_format(memory, "%s", entry->d_name);
        files->items =
            arena_extend(memory, files->items, &capacity, files->count, 1, sizeof(named));
        whole = name && files->items;
        if (whole && *name != '.') /* macOS leaves ._model.safetensors beside the file */
            files->items[files->count++].name = name;
    }
    closedir(stream);
    if (!whole)
        return FAIL_NO_MEMORY(folder);
    if (files->count)
        names_sort(files);
    return LATHE_OK;
}

/* How many files end so, with the parts of one counted once. `first` is the first of them. */
static size_t count_models(const name_table *files, const char *extension, const char **first) {
    size_t count = 0;
    part_name part, previous = {0};
    const char *previous_name = "";
    for (const named *file = files->items; file < files->items + files->count; file++) {
        if (!ends_with(file->name, extension))
            continue;
        if (!part_name_parse(file->name, &part))
            part = (part_name){0};
        const bool continues =
            part.count && part.count == previous.count &&
            strncmp(file->name, previous_name, (size_t)part.stem_length + 1) == 0;
        if (!continues && count++ == 0)
            *first = file->name;
        previous = part;
        previous_name = file->name;
    }
    return count;
}

static lathe_status read_in(lathe_checkpoint *checkpoint, const char *folder, const char *name,
                            lathe_status (*reader)(lathe_checkpoint *, const char *)) {
    const char *path = arena_format(&checkpoint->memory, "%s/%s", folder, name);
    return path ? reader(checkpoint, path) : FAIL_NO_MEMORY(folder);
}

static bool leaves_folder(const char *name) {
    return *name == '/' || starts_with(name, "../") || strstr(name, "/../");
}

/* Drops the tensors from `first` on that the index gives to another shard, and takes those that it
 * gives to this one out of `missing`. */
static void apply_index(lathe_checkpoint *checkpoint, size_t first, const char *shard,
                        const json_t *weight_map, json_t *missing) {
    size_t kept = first;
    for (size_t i = first; i < checkpoint->tensor_count; i++) {
        const tensor *each = &checkpoint->tensors[i];
        const char *owner = json_member_string(weight_map, each->name);
        if (*owner && strcmp(owner, shard) != 0)
            continue;
        json_object_del(missing, each->name);
        checkpoint->tensors[kept++] = *each;
    }
    checkpoint->tensor_count = kept;
}

static lathe_status read_mapped_shards(lathe_checkpoint *checkpoint, const char *folder,
                                       const char *index, json_t *weight_map, json_t *missing) {
    name_table shards = {
        .items = arena_allocate(&checkpoint->memory, json_object_size(weight_map), sizeof(named))};
    if (!shards.items || !missing)
        return FAIL_NO_MEMORY(folder);
    const char *name;
    json_t *value;
    json_object_foreach(weight_map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || leaves_folder(shard))
            return FAIL(LATHE_ERROR_IO,
                        "%s/%s is damaged: it does not give \"%.200s\" a file inside the folder",
                        folder, index, name);
        shards.items[shards.count++].name = shard;
    }
    names_sort(&shards);
    for (size_t i = 0; i < shards.count; i++) {
        const char *shard = shards.items[i].name;
        if (i && strcmp(shard, shards.items[i - 1].name) == 0)
            continue;
        const size_t first = checkpoint->tensor_count;
        TRY(read_in(checkpoint, folder, shard, read_shard));
        apply_index(checkpoint, first, shard, weight_map, missing);
    }
    json_object_foreach(missing, name, value) {
        return FAIL(LATHE_ERROR_IO, "%s/%s lists \"%.200s\" in %s, which does not hold it", folder,
                    index, name, json_string_value(value));
    }
    return LATHE_OK;
}

static lathe_status read_indexed(lathe_checkpoint *checkpoint, const char *folder,
                                 const char *index) {
    json_t *root;
    TRY(json_read_file(checkpoint, folder, index, &root));
    json_t *weight_map = json_member(root, "weight_map"), *missing = json_copy(weight_map);
    const lathe_status status =
        json_is_object(weight_map)
            ? read_mapped_shards(checkpoint, folder, index, weight_map, missing)
            : FAIL(LATHE_ERROR_IO, "%s/%s is damaged: it has no \"weight_map\"", folder, index);
    json_decref(missing);
    json_decref(root);
    return status;
}

/* Without an index, only their names tell that a shard is missing. Some count from 0. */
static lathe_status check_next_shard(lathe_checkpoint *checkpoint, const char *folder,
                                     const name_table *files, const char *name) {
    part_name part;
    if (!part_name_parse(name, &part))
        return LATHE_OK;
    const char *zeroth = part_path(&checkpoint->memory, name, &part, 0);
    if (!zeroth)
        return FAIL_NO_MEMORY(folder);
    const unsigned long last = part.count - (names_find(files, "", 0, zeroth) != NULL);
    const unsigned long next = part.number < last ? part.number + 1 : 1;
    const char *wanted = part_path(&checkpoint->memory, name, &part, next);
    if (!wanted)
        return FAIL_NO_MEMORY(folder);
    if (next <= last && !names_find(files, "", 0, wanted))
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s lacks the shard %s", folder, wanted);
    return LATHE_OK;
}

static lathe_status read_all_shards(lathe_checkpoint *checkpoint, const char *folder,
                                    const name_table *files) {
    for (const named *file = files->items; file < files->items + files->count; file++) {
        if (!ends_with(file->name, ".safetensors"))
            continue;
        TRY(check_next_shard(checkpoint, folder, files, file->name));
        TRY(read_in(checkpoint, folder, file->name, read_shard));
    }
    return LATHE_OK;
}

static lathe_status read_safetensors(lathe_checkpoint *checkpoint, const char *folder,
                                     const name_table *files) {
    /* In the order that transformers looks. */
    if (names_find(files, "", 0, "model.safetensors"))
        return read_in(checkpoint, folder, "model.safetensors", read_shard);
    const char *index = "model" INDEX_EXTENSION;
    if (names_find(files, "", 0, index) || count_models(files, INDEX_EXTENSION, &index) == 1)
        return read_indexed(checkpoint, folder, index);
    return read_all_shards(checkpoint, folder, files);
}

static lathe_status read_other_format(lathe_checkpoint *checkpoint, const char *folder,
                                      const name_table *files) {
    const char *name = NULL;
    const size_t count = count_models(files, ".gguf", &name);
    if (count == 1)
        return read_in(checkpoint, folder, name, read_file);
    if (count > 1)
        return FAIL(LATHE_ERROR_INVALID, "%s holds %zu GGUF models: name one, such as %s/%s",
                    folder, count, folder, name);
    const bool pickled = count_models(files, ".bin", &name) || count_models(files, ".pth", &name);
    return FAIL(LATHE_ERROR_NOT_FOUND, "%s: it is a folder with no safetensors or GGUF file%s",
                folder,
                pickled ? ". Save its PyTorch weights with safetensors.torch.save_file" : "");
}

lathe_status folder_read(lathe_checkpoint *checkpoint, const char *folder, const char *index) {
    name_table files = {0};
    const char *any = NULL;
    if (!index) {
        TRY(list_folder(checkpoint, folder, &files));
        if (!count_models(&files, ".safetensors", &any) &&
            !count_models(&files, INDEX_EXTENSION, &any))
            return read_other_format(checkpoint, folder, &files);
    }
    TRY(json_read_file(checkpoint, folder, "config.json", &checkpoint->metadata));
    return index ? read_indexed(checkpoint, folder, index)
                 : read_safetensors(checkpoint, folder, &files);
}
