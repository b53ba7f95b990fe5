/* What the parts of tensorfile share. */
#pragma once

#include "tensorfile.h"

/* Sets lathe_last_error(). */
void tensorfile_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REFUSE(...) (tensorfile_set_error(__VA_ARGS__), false)
#define REFUSE_NO_MEMORY(path) REFUSE("%s: out of host memory", path)

/* TENSOR_UNSUPPORTED if there is none. */
tensor_type tensor_type_stored_as(const char *name);

/* False if a dimension is negative, or the elements could not all be addressed. */
bool tensor_shape_count(const tensor_shape *shape, size_t *count);

size_t tensor_bytes(tensor_type type, size_t count);

/* The length of the path in "PATH.safetensors:NAME"; the whole length if it has no such form. */
size_t tensor_spec_path_length(const char *spec);

/* Takes over the reference to `checkpoint`, also when it fails. */
tensor *tensor_at(lathe_checkpoint *checkpoint, size_t index);

/* A checkpoint with one tensor needs no name. */
bool tensor_find(const lathe_checkpoint *checkpoint, const char *name, size_t *index);
