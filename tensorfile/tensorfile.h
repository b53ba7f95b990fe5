/* Tensors in .npy and safetensors files, for the command and the examples.
 *
 * Opening a file reads only its header, and reading a tensor touches only that tensor's bytes. A
 * call that fails returns false or NULL, and tensorfile_error() then names the file and the cause.
 */
#pragma once

#include <lathe/dtype.h>

enum {
    TENSOR_MAX_RANK = 32,
    TENSOR_SHAPE_TEXT = TENSOR_MAX_RANK * 21 + 3,
};

/* The first three have lathe_dtype's values. */
typedef enum tensor_type {
    TENSOR_UNSUPPORTED = 0, /* listed, but not readable: complex, f8 and so on */
    TENSOR_F32 = LATHE_F32,
    TENSOR_F16 = LATHE_F16,
    TENSOR_BF16 = LATHE_BF16,
    TENSOR_F64,
    TENSOR_I8,
    TENSOR_I16,
    TENSOR_I32,
    TENSOR_I64,
    TENSOR_U8,
    TENSOR_U16,
    TENSOR_U32,
    TENSOR_U64,
    TENSOR_BOOL,
    TENSOR_TYPE_COUNT,
} tensor_type;

size_t tensor_type_size(tensor_type type);
const char *tensor_type_name(tensor_type type);  /* "f32", "i8", "bool" */
tensor_type tensor_type_named(const char *name); /* TENSOR_UNSUPPORTED if there is none */
lathe_dtype tensor_type_dtype(tensor_type type); /* LATHE_DTYPE_DEFAULT unless f32, f16 or bf16 */

typedef struct tensor_shape {
    int rank;
    int64_t dims[TENSOR_MAX_RANK];
} tensor_shape;

/* Writes "[16, 4096]" into `text`, and returns it. */
const char *tensor_shape_text(const tensor_shape *shape, char text[TENSOR_SHAPE_TEXT]);

typedef struct tensorfile tensorfile;

/* Lives as long as its file. */
typedef struct tensor {
    tensorfile *file;
    const char *name; /* "" in a .npy file */
    tensor_type type;
    tensor_shape shape;
    size_t count; /* of elements; the file is known to hold them all */

    /* How it is stored. */
    uint64_t offset;
    bool big_endian, column_major;
    char stored_type[16]; /* as the file spells it */
} tensor;

const char *tensorfile_error(void);

/* The format is told from the contents. */
tensorfile *tensorfile_open(const char *path);
void tensorfile_close(tensorfile *file); /* takes NULL */
const char *tensorfile_path(const tensorfile *file);

/* In the order of the header. */
size_t tensorfile_count(const tensorfile *file);
const tensor *tensorfile_at(const tensorfile *file, size_t index);

/* A miss lists the nearest names. */
const tensor *tensorfile_find(const tensorfile *file, const char *name);

/* Opens "x.npy" or "model.safetensors:NAME"; a file with one tensor needs no name. */
const tensor *tensor_open(const char *spec);
void tensor_close(const tensor *opened); /* closes its file; takes NULL */

/* Whether its type is one that tensor_read() takes. */
bool tensor_check_readable(const tensor *source);

/* Reads the elements in row-major order and the host's byte order. `as` is the tensor's own type,
 * or f32, f16 or bf16 to convert (rounding to nearest even). */
bool tensor_read(const tensor *source, tensor_type as, void *data);

/* The same, into memory that the caller frees. */
void *tensor_load(const tensor *source, tensor_type as);

/* Writes row-major data atomically to "x.npy", "x.safetensors:NAME" or "x.safetensors" (under
 * `default_name`). bf16 goes to .npy as f32. A safetensors file that holds other tensors is never
 * replaced. */
bool tensor_write(const char *spec, const char *default_name, tensor_type type,
                  const tensor_shape *shape, const void *data);

/* Whether it ends as one of the two formats does. This looks at no file. */
bool tensor_destination_has_format(const char *spec);

/* Whether the two would be written to one file. */
bool tensor_destinations_clash(const char *first, const char *second);

/* Whether tensor_write() would accept the destination: for refusing it before the work is done. */
bool tensor_check_destination(const char *spec, const char *default_name);
