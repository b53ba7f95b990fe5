/* What the parts of tensorfile share. */
#pragma once

#include "tensorfile.h"

#include <jansson.h>
#include <stdio.h>

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#define NPY_MAGIC "\x93NUMPY"
#define SAFETENSORS_METADATA "__metadata__"

struct tensorfile {
    char *path;
    int descriptor;
    uint64_t size;
    tensor *tensors; /* each owns its name */
    size_t count;
    json_t *metadata; /* of safetensors, or NULL */
};

void tensorfile_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REFUSE(...) (tensorfile_set_error(__VA_ARGS__), false)
#define REFUSE_NO_MEMORY(path) REFUSE("%s: out of host memory", path)
#define REFUSE_DAMAGED(file, format, ...)                                                          \
    REFUSE("%s is damaged: " format, (file)->path, __VA_ARGS__)

bool tensorfile_read_at(const tensorfile *file, uint64_t offset, void *data, size_t size);
uint64_t tensorfile_little_endian(const unsigned char *bytes, size_t size);

/* Each fills the file's tensors, after checking them against its size. */
bool npy_read_header(tensorfile *file);
bool safetensors_read_header(tensorfile *file);

void npy_write_header(FILE *stream, tensor_type type, const tensor_shape *shape);
bool safetensors_write_header(FILE *stream, const char *name, tensor_type type,
                              const tensor_shape *shape, size_t bytes, json_t *metadata);

/* How each format spells a type. NumPy's spelling leaves out the byte order, and is "" for bf16. */
typedef struct tensor_type_info {
    const char *name, *npy, *safetensors;
    size_t size;
} tensor_type_info;
extern const tensor_type_info tensor_types[TENSOR_TYPE_COUNT];

/* False if a dimension is negative, or the elements could not all be addressed. */
bool tensor_shape_count(const tensor_shape *shape, size_t *count);

/* Reverses the bytes of each element. */
void tensor_swap_bytes(unsigned char *data, size_t element_size, size_t count);

/* The length of the path in "PATH.safetensors:NAME"; the whole length if it has no such form. */
size_t tensor_spec_path_length(const char *spec);

/* Writes the file's names that are nearest to `name`, an indented line each. */
void tensorfile_near_names(const tensorfile *file, const char *name, char *text, size_t size);
