/* A checkpoint's life, and what the public functions share. */
#include "formats/formats.h"
#include "layers/layers.h"

#include <stdlib.h>
#include <string.h>

static lathe_status load(lathe_checkpoint *checkpoint, const char *path) {
    checkpoint->path = arena_format(&checkpoint->memory, "%s", path);
    checkpoint->texts = json_object();
    if (!checkpoint->path || !checkpoint->texts)
        return FAIL_NO_MEMORY(path);
    const char *folder = NULL;
    TRY(read_path(checkpoint, &folder));
    TRY(tensors_index(checkpoint));
    return layers_find(checkpoint, folder);
}

lathe_status lathe_checkpoint_open(const char *path, lathe_checkpoint **checkpoint) {
    REQUIRE(checkpoint);
    *checkpoint = NULL;
    REQUIRE(path);
    lathe_checkpoint *opened = malloc(sizeof *opened);
    if (!opened)
        return FAIL_NO_MEMORY(path);
    *opened = (lathe_checkpoint){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    const lathe_status status = load(opened, path);
    if (status == LATHE_OK)
        *checkpoint = opened;
    else
        lathe_checkpoint_release(opened);
    return status;
}

lathe_checkpoint *lathe_checkpoint_retain(lathe_checkpoint *checkpoint) {
    if (checkpoint)
        atomic_fetch_add(&checkpoint->references, 1);
    return checkpoint;
}

void lathe_checkpoint_release(lathe_checkpoint *checkpoint) {
    if (!checkpoint || atomic_fetch_sub(&checkpoint->references, 1) != 1)
        return;
    files_unmap(checkpoint);
    json_decref(checkpoint->metadata);
    json_decref(checkpoint->texts);
    arena_free(&checkpoint->memory);
    pthread_mutex_destroy(&checkpoint->lock);
    free(checkpoint);
}

lathe_status check_index(const char *caller, const char *kind, size_t index, size_t count) {
    if (index < count)
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID, "%s: there is no %s %zu; the checkpoint has %zu", caller, kind,
                index, count);
}

lathe_status fill_struct(const char *caller, void *theirs, const void *ours, size_t our_size) {
    enum { LARGEST_STRUCT = 4096 }; /* anything larger is an uninitialised field */
    const size_t size = *(const size_t *)theirs;
    if (size == 0 || size > LARGEST_STRUCT || size % sizeof size)
        return FAIL(LATHE_ERROR_INVALID, "%s: struct_size is %zu; set it to the struct's sizeof",
                    caller, size);
    memcpy(memset(theirs, 0, size), ours, size < our_size ? size : our_size);
    *(size_t *)theirs = size;
    return LATHE_OK;
}

lathe_status fail_not_named(const lathe_checkpoint *checkpoint, const char *kind,
                            const name_table *names, const char *name) {
    const char *path = checkpoint->path;
    char near[NEAR_NAMES_TEXT];
    if (names->count == 0)
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s holds no %ss", path, kind);
    if (names->count == 1 && !*names->items->name)
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s holds one %s, without a name, and no \"%s\"", path,
                    kind, name);
    if (!*name)
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s holds %zu %ss: choose one. Among them are:%s", path,
                    names->count, kind, names_near(names, name, near));
    return FAIL(LATHE_ERROR_NOT_FOUND, "%s has no %s \"%s\". The nearest names are:%s", path, kind,
                name, names_near(names, name, near));
}
