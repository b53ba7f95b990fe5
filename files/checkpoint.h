/* What an open checkpoint holds, and how the formats' readers fill it. */
#pragma once

#include "arena.h"
#include "names.h"
#include "types.h"

#include <jansson.h>
#include <lathe/files.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

typedef struct mapped_file {
    struct mapped_file *next;
    const char *path;
    const unsigned char *bytes;
    size_t size;
    dev_t device;
    ino_t inode;
} mapped_file;

typedef struct tensor {
    const char *name;
    const mapped_file *file;
    const type_info *type;
    const char *type_name; /* the type's, or else as the file spells it */
    int64_t *shape;
    size_t rank;
    uint64_t count;
    uint64_t offset, size; /* known to lie in the file */
    bool big_endian, column_major;
} tensor;

struct lathe_checkpoint {
    atomic_size_t references;
    arena memory;
    const char *path;
    mapped_file *files;

    tensor *tensors;
    size_t tensor_count, tensor_capacity;
    name_table tensor_names;

    struct layer *layers;
    size_t layer_count, layer_capacity;
    name_table layer_names;

    pthread_mutex_t lock;      /* guards `memory` and what follows, once it is open */
    const mapped_file *gguf;   /* its keys become `metadata` when they are first asked for */
    json_t *metadata;          /* or NULL */
    const char *metadata_text; /* as the file has it, where that is JSON */
    json_t *texts;             /* those that have been given out, by key */
    const struct model *model; /* once it has been read */
};

/* Files (mapping.c) */

lathe_status file_map(lathe_checkpoint *checkpoint, const char *path, const mapped_file **file);
void files_unmap(lathe_checkpoint *checkpoint);

/* Touching a mapping past the end of its file would kill the process. */
lathe_status file_check_not_shortened(const mapped_file *file);

uint64_t little_endian(const unsigned char *bytes, size_t size);

/* Tensors (tensors.c) */

/* Appends a tensor with room for its shape. The pointer lasts until the next is added. */
lathe_status tensor_add(lathe_checkpoint *checkpoint, const mapped_file *file, const char *name,
                        size_t name_length, size_t rank, tensor **added);

/* Sets `count` and `size` from the shape and type. False if a dimension is negative, or the
 * elements could not all be addressed. */
bool tensor_measure(tensor *measured);

/* The tensors from number `first` on, in the order of their data. The list ends with NULL. */
lathe_status tensors_by_offset(lathe_checkpoint *checkpoint, size_t first, const tensor ***sorted);

/* Makes the table of names, after the last tensor. */
lathe_status tensors_index(lathe_checkpoint *checkpoint);

/* NULL if there is no tensor whose name is `start` and `end` joined. */
const tensor *tensor_named(const lathe_checkpoint *checkpoint, const char *start,
                           size_t start_length, const char *end);

/* NULL unless it is row-major, little-endian and of a known size. */
const unsigned char *tensor_data(const tensor *stored);

/* Writes "[16, 4096]", cut short if it does not fit, and returns `text`. */
enum { SHAPE_TEXT = 128 };
const char *shape_text(const int64_t *shape, size_t rank, char text[SHAPE_TEXT]);

/* For the public functions (checkpoint.c) */

lathe_status check_index(const char *caller, const char *kind, size_t index, size_t count);

/* Fills as much of the caller's struct as it has, and zeroes what this release does not know. */
lathe_status fill_struct(const char *caller, void *theirs, const void *ours, size_t our_size);

/* Explains that `names` lacks one, with the nearest. `kind` is "tensor" or "layer". */
lathe_status fail_not_named(const lathe_checkpoint *checkpoint, const char *kind,
                            const name_table *names, const char *name);
