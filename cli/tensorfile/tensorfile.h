/* Tensors as the command and the examples name them, "x.npy" or "model.safetensors:NAME", read
 * through the files library; and the writing of them, which that library leaves out.
 *
 * A call that fails returns false or NULL, and lathe_last_error() then names the cause. */
#pragma once

#include <lathe/files.h>

enum {
    TENSOR_MAX_RANK = 64,
    TENSOR_SHAPE_TEXT = TENSOR_MAX_RANK * 21 + 3,
};

/* The first three have lathe_dtype's values. */
typedef enum tensor_type {
    TENSOR_UNSUPPORTED = 0, /* GGUF's blocks, and types that Lathe does not know */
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
    /* The rest come only from files. */
    TENSOR_F8_E4M3,
    TENSOR_F8_E5M2,
    TENSOR_F8_E4M3FNUZ,
    TENSOR_F8_E5M2FNUZ,
    TENSOR_F8_E8M0,
    TENSOR_F6_E2M3,
    TENSOR_F6_E3M2,
    TENSOR_F4,
    TENSOR_C64,
    TENSOR_TYPE_COUNT,
} tensor_type;

size_t tensor_type_size(tensor_type type);       /* 0 if it is less than a byte */
const char *tensor_type_name(tensor_type type);  /* "f32", "i8", "bool" */
tensor_type tensor_type_named(const char *name); /* up to bool; else TENSOR_UNSUPPORTED */
lathe_dtype tensor_type_dtype(tensor_type type); /* LATHE_DTYPE_DEFAULT unless f32, f16 or bf16 */

typedef struct tensor_shape {
    int rank;
    int64_t dims[TENSOR_MAX_RANK];
} tensor_shape;

/* Writes "[16, 4096]" into `text`, and returns it. */
const char *tensor_shape_text(const tensor_shape *shape, char text[TENSOR_SHAPE_TEXT]);

typedef struct tensor {
    const char *name; /* "" in a .npy file */
    tensor_type type;
    const char *stored_type; /* its name, also where `type` is TENSOR_UNSUPPORTED */
    tensor_shape shape;
    size_t count, size; /* in elements, and in bytes of its own type */
    bool transposed;    /* a layer that is stored as [K, N] */
    /* A quantised layer's tensors, in the file's order of rows; else its format is dense. Such a
     * layer has the shape [N, K], and no elements to read. */
    lathe_weights_desc weights;

    lathe_checkpoint *checkpoint;
    size_t index;
    uint64_t first; /* its first element, if it is a slice of the checkpoint's tensor */
} tensor;

/* Replaces control characters, so that text from a file cannot drive the terminal. Returns it. */
char *make_printable(char *text);

/* Opens the file or folder in "PATH" or "PATH:NAME". `name` points into `spec`, and may be "". */
lathe_checkpoint *checkpoint_open_spec(const char *spec, const char **name);

/* Opens "x.npy" or "PATH:TENSOR"; a file with one tensor needs no name. */
const tensor *tensor_open(const char *spec);
void tensor_close(const tensor *opened); /* takes NULL */

/* The same, but it also takes "PATH:LAYER", and picks an expert from a bank. The codes of a
 * quantised layer give that layer. */
enum { NO_EXPERT = -1 };
tensor *tensor_open_layer(const char *spec, int64_t expert);

/* Drops the first dimension, by taking that index in it. */
void tensor_keep_slice(tensor *whole, int64_t index);

lathe_layer_info layer_at(const lathe_checkpoint *checkpoint, size_t index);

/* `spec` is for the message. */
bool layer_check_usable(const char *spec, const lathe_layer_info *layer);

/* A quantised layer, or that expert of it if it is a bank, with its rows in the file's order. */
bool layer_describe(const lathe_checkpoint *checkpoint, const lathe_layer_info *layer,
                    int64_t expert, lathe_weights_desc *desc);

bool check_expert(const char *spec, int64_t expert, int64_t experts);

/* Whether tensor_read() can convert it. */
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
