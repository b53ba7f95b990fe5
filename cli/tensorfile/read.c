/* Opening a tensor by the name that a user gives it, and reading it. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

size_t tensor_spec_path_length(const char *spec) {
    const char *extension = strcasestr(spec, ".safetensors:");
    return extension ? (size_t)(strchr(extension, ':') - spec) : strlen(spec);
}

/* Paths and names may both hold colons, so what exists decides. Cuts `path` there. */
static void cut_to_existing(char *path, const char *spec) {
    struct stat status;
    for (char *colon; stat(path, &status) != 0; *colon = '\0') {
        colon = strrchr(path, ':');
        if (!colon) {
            const char *gguf = strcasestr(spec, ".gguf:");
            const size_t length =
                gguf ? (size_t)(strchr(gguf, ':') - spec) : tensor_spec_path_length(spec);
            *(char *)mempcpy(path, spec, length) = '\0';
            return;
        }
    }
}

lathe_checkpoint *checkpoint_open_spec(const char *spec, const char **name) {
    lathe_checkpoint *checkpoint = NULL;
    char *path = strdup(spec);
    if (path || REFUSE_NO_MEMORY(spec)) {
        cut_to_existing(path, spec);
        const char *rest = spec + strlen(path);
        *name = *rest ? rest + 1 : rest;
        lathe_checkpoint_open(path, &checkpoint);
    }
    free(path);
    return checkpoint;
}

bool tensor_find(const lathe_checkpoint *checkpoint, const char *name, size_t *index) {
    *index = 0;
    return (!*name && lathe_checkpoint_tensor_count(checkpoint) == 1) ||
           lathe_checkpoint_find_tensor(checkpoint, name, index) == LATHE_OK;
}

static bool describe(tensor *opened) {
    lathe_tensor_info info = {.struct_size = sizeof info};
    if (lathe_checkpoint_get_tensor(opened->checkpoint, opened->index, &info) != LATHE_OK)
        return false;
    if (info.rank > TENSOR_MAX_RANK)
        return REFUSE("tensor \"%.200s\" has %zu dimensions, and the command takes up to %d",
                      info.name, info.rank, TENSOR_MAX_RANK);
    opened->name = info.name;
    opened->type = tensor_type_stored_as(info.type);
    opened->stored_type = info.type;
    opened->shape.rank = (int)info.rank;
    memcpy(opened->shape.dims, info.shape, info.rank * sizeof *info.shape);
    opened->count = (size_t)info.count;
    opened->size = info.size;
    return true;
}

tensor *tensor_at(lathe_checkpoint *checkpoint, size_t index) {
    tensor *opened = malloc(sizeof *opened);
    if (opened)
        *opened = (tensor){.checkpoint = checkpoint, .index = index};
    if (opened ? describe(opened) : REFUSE_NO_MEMORY("opening a tensor"))
        return opened;
    free(opened);
    lathe_checkpoint_release(checkpoint);
    return NULL;
}

const tensor *tensor_open(const char *spec) {
    const char *name = "";
    size_t index;
    lathe_checkpoint *checkpoint = checkpoint_open_spec(spec, &name);
    if (checkpoint && tensor_find(checkpoint, name, &index))
        return tensor_at(checkpoint, index);
    lathe_checkpoint_release(checkpoint);
    return NULL;
}

void tensor_close(const tensor *opened) {
    if (opened)
        lathe_checkpoint_release(opened->checkpoint);
    free((tensor *)opened);
}

static bool read_elements(const tensor *source, tensor_type as, size_t count, void *data) {
    if (as != source->type && !tensor_type_dtype(as))
        return REFUSE("cannot convert %s to %s", source->stored_type, tensor_type_name(as));
    return lathe_checkpoint_read_tensor(source->checkpoint, source->index, source->first, count,
                                        tensor_type_dtype(as), data) == LATHE_OK;
}

bool tensor_check_readable(const tensor *source) {
    return read_elements(source, TENSOR_F32, 0, NULL);
}

bool tensor_read(const tensor *source, tensor_type as, void *data) {
    return read_elements(source, as, source->count, data);
}

void *tensor_load(const tensor *source, tensor_type as) {
    if (!read_elements(source, as, 0, NULL))
        return NULL;
    const size_t size = as == source->type ? source->size : tensor_bytes(as, source->count);
    void *data = malloc(size ? size : 1);
    if (data ? tensor_read(source, as, data) : REFUSE_NO_MEMORY(source->name))
        return data;
    free(data);
    return NULL;
}
