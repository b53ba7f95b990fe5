/* Checkpoints: .npy, safetensors and GGUF files, and Hugging Face folders. These functions are in a
 * library of their own: link lathe::files in CMake, or lathe-files with pkg-config.
 *
 * A checkpoint gives its tensors as they are stored, its metadata, and its layers. A layer is a
 * weight matrix, or a bank of experts' matrices, which a quantised file keeps in several tensors.
 * Tensors and layers are each numbered from 0, in the order of the files.
 *
 * The files are mapped, so they must not be shortened or written to while they are open. Every
 * pointer that a checkpoint gives lives as long as the checkpoint. */
#ifndef LATHE_FILES_H
#define LATHE_FILES_H

#include <lathe/attention.h>
#include <lathe/matmul.h>
#include <lathe/weights.h>

typedef struct lathe_checkpoint lathe_checkpoint;

/* Opens a file, whose format is told from its contents, or a folder. One part of a split GGUF file
 * brings the others. A damaged file is LATHE_ERROR_IO. A layer that cannot be used is no failure
 * here. */
LATHE_API lathe_status lathe_checkpoint_open(const char *path, lathe_checkpoint **checkpoint);
LATHE_API lathe_checkpoint *lathe_checkpoint_retain(lathe_checkpoint *checkpoint);
LATHE_API void lathe_checkpoint_release(lathe_checkpoint *checkpoint);

/* Metadata: a folder's config.json, a GGUF file's keys, or a safetensors file's "__metadata__".
 * Dots lead into objects and arrays: "rope_scaling.factor", "architectures.0". A key that is
 * missing or null is LATHE_ERROR_NOT_FOUND, and leaves *number as it was. */

/* True and false are 1 and 0. */
LATHE_API lathe_status lathe_checkpoint_get_number(lathe_checkpoint *checkpoint, const char *key,
                                                   double *number);

/* A string as it is, and any other value as JSON. A NULL key gives all of the metadata. */
LATHE_API lathe_status lathe_checkpoint_get_text(lathe_checkpoint *checkpoint, const char *key,
                                                 const char **text);

/* Tensors */

typedef struct lathe_tensor_info {
    size_t struct_size;
    const char *name; /* "" in a .npy file */
    /* "f32", "i8", "bool", "f8_e4m3", "q4_k": the name in safetensors or GGUF, in lower case. A
     * type that Lathe does not know is spelled as in the file. */
    const char *type;
    const int64_t *shape; /* in elements, outermost first, also in GGUF */
    size_t rank;
    uint64_t count; /* of elements */
    /* Row-major, little-endian and at any alignment. NULL if the file has another order, as a .npy
     * file may, or if the size of the type is unknown. */
    const void *data;
    size_t size;       /* in bytes */
    lathe_dtype dtype; /* LATHE_DTYPE_DEFAULT unless the type is f32, f16 or bf16 */
    uint32_t reserved;
} lathe_tensor_info;

LATHE_API size_t lathe_checkpoint_tensor_count(const lathe_checkpoint *checkpoint);

/* After a miss, the message lists the nearest names. */
LATHE_API lathe_status lathe_checkpoint_find_tensor(const lathe_checkpoint *checkpoint,
                                                    const char *name, size_t *tensor);

LATHE_API lathe_status lathe_checkpoint_get_tensor(const lathe_checkpoint *checkpoint,
                                                   size_t tensor, lathe_tensor_info *info);

/* Copies `count` elements from number `first` on, in row-major order and the host's byte order.
 * They are rounded to the nearest even of `dtype`; LATHE_DTYPE_DEFAULT keeps their own type.
 * Complex, 6-bit and GGUF block types are only read as they are. */
LATHE_API lathe_status lathe_checkpoint_read_tensor(const lathe_checkpoint *checkpoint,
                                                    size_t tensor, uint64_t first, uint64_t count,
                                                    lathe_dtype dtype, void *data);

/* Layers */

typedef struct lathe_layer_info {
    size_t struct_size;
    const char *name;    /* "model.layers.0.mlp.down_proj", "blk.0.ffn_down" */
    const char *format;  /* a dense layer's type, or the quantised format: "bf16", "gptq", "q4_k" */
    const char *problem; /* why the layer cannot be used, or NULL */
    int64_t n, k;        /* the true shape; 0 where a problem hides it */
    int64_t experts;     /* how many matrices a bank has; 0 for one matrix */
    /* Experts that are stored apart are layers themselves, and their bank is one more. This is the
     * bank's name and the layer's number in it; NULL and 0 for any other layer. */
    const char *bank;
    int64_t expert;
    uint64_t size;          /* of its tensors, in bytes; a bias is not one of them */
    double bits_per_weight; /* with scales and zero points; 0 if the shape is hidden */
    size_t tensor;          /* the one that holds its values, or its first expert's */
    lathe_layout layout;    /* LATHE_LAYOUT_KN for a dense layer that is stored transposed */
    bool quantised;
    uint8_t reserved[3];
} lathe_layer_info;

LATHE_API size_t lathe_checkpoint_layer_count(const lathe_checkpoint *checkpoint);

/* The name may end in ".weight". After a miss, the message lists the nearest names. */
LATHE_API lathe_status lathe_checkpoint_find_layer(const lathe_checkpoint *checkpoint,
                                                   const char *name, size_t *layer);

LATHE_API lathe_status lathe_checkpoint_get_layer(const lathe_checkpoint *checkpoint, size_t layer,
                                                  lathe_layer_info *info);

enum { LATHE_WHOLE_LAYER = -1 };

/* Fills what weights are made from, with pointers into the files; set desc->struct_size first.
 * `expert` picks one matrix of a bank, or is LATHE_WHOLE_LAYER.
 *
 * LATHE_ERROR_INVALID: the layer's tensors disagree with each other or with the config.
 * LATHE_ERROR_UNSUPPORTED: weights lack its format or its layout, or it is a whole bank of experts
 * that are stored apart. */
LATHE_API lathe_status lathe_checkpoint_describe_weights(const lathe_checkpoint *checkpoint,
                                                         size_t layer, int64_t expert,
                                                         lathe_weights_desc *desc);

/* Models. These read a decoder of the Llama, Qwen2, Qwen3 or Qwen3-MoE architecture in the same
 * way from a Hugging Face folder and from GGUF, which name their settings and tensors differently.
 * A setting that would change the result, and that no field or part here reports, is refused as
 * LATHE_ERROR_UNSUPPORTED. A later release will refuse it too, unless struct_size has room for it.
 */

typedef struct lathe_model_info {
    size_t struct_size;
    const char *architecture; /* as config.json has it: "llama", "qwen2", "qwen3", "qwen3_moe" */
    int64_t blocks;           /* each is attention and then a gated SiLU MLP, behind RMS norms */
    int64_t width, inner;     /* of the hidden state, and inside an MLP or one expert */
    int64_t heads, kv_heads, head_size;
    int64_t vocabulary;
    int64_t context;          /* the most tokens that it was made for */
    int64_t experts, chosen;  /* of a block, and for a token; 0 without experts */
    double epsilon;           /* of every norm */
    const float *frequencies; /* of the rotary embedding, already scaled: head_size / 2 */
    lathe_rotary rotary;      /* the pairing that goes with the file's order of Q and K */
    lathe_dtype dtype;        /* of the embedding table, or bf16 if that is quantised */
    bool tied;                /* the output layer is the embedding table */
    bool renormalised;        /* the chosen experts' softmax weights are divided by their sum */
    uint8_t reserved[6];
} lathe_model_info;

LATHE_API lathe_status lathe_checkpoint_get_model(lathe_checkpoint *checkpoint,
                                                  lathe_model_info *info);

/* Several parts, joined with |, are stacked in this order. */
enum {
    LATHE_PART_EMBEDDING = 1 << 0, /* these three are in no block */
    LATHE_PART_OUTPUT_NORM = 1 << 1,
    LATHE_PART_OUTPUT = 1 << 2,
    LATHE_PART_ATTENTION_NORM = 1 << 3,
    LATHE_PART_Q = 1 << 4,
    LATHE_PART_K = 1 << 5,
    LATHE_PART_V = 1 << 6,
    LATHE_PART_Q_NORM = 1 << 7,
    LATHE_PART_K_NORM = 1 << 8,
    LATHE_PART_ATTENTION_OUTPUT = 1 << 9,
    LATHE_PART_MLP_NORM = 1 << 10,
    LATHE_PART_ROUTER = 1 << 11,
    LATHE_PART_GATE = 1 << 12, /* with experts, these three are banks */
    LATHE_PART_UP = 1 << 13,
    LATHE_PART_DOWN = 1 << 14,
};

/* Makes weights of a block's matrices, whose shapes must be those that the settings give. Dense
 * ones are rounded to `dtype`, unless that is LATHE_DTYPE_DEFAULT. Parts that cannot share a stack,
 * as Q and V often cannot in GGUF, are LATHE_ERROR_UNSUPPORTED: load them apart. */
LATHE_API lathe_status lathe_checkpoint_load_weights(lathe_checkpoint *checkpoint,
                                                     lathe_stream *stream, int64_t block,
                                                     uint64_t parts, lathe_dtype dtype,
                                                     lathe_weights **weights);

/* Makes a frozen buffer with norms' weights, or with matrices' biases. Its default `dtype` is the
 * model's. Where the model has none, it succeeds and gives NULL. */
LATHE_API lathe_status lathe_checkpoint_load_vector(lathe_checkpoint *checkpoint,
                                                    lathe_stream *stream, int64_t block,
                                                    uint64_t parts, lathe_dtype dtype,
                                                    lathe_buffer **vector);

#endif
