/* A plan's work as a short list of operations, which run one after another. They are written only
 * once the scratch is known, since a kernel's arguments may hold its address in any form. */
#pragma once

#include "backends/op.h"

enum {
    ENCODING_MAX_OPS = 8,
    ENCODING_MAX_ARGS = OP_MAX_ARGS, /* of all the launches together */
    ENCODING_MAX_BYTES = 16 << 10,   /* of all their values together */
    ENCODING_MAX_VALUE = 4096,       /* of one, which is all that CUDA gives a kernel */
};

/* Room for the operations and all that they point to. It is large, but only what is used is
 * touched: put it on the stack, uninitialised. */
typedef struct encoding {
    /* Narrow, so that the compiler knows that writing a value leaves them alone. */
    uint16_t op_count, arg_count, bytes_used;
    bool loads_early; /* set it if the weights are read ahead of the stream's order */
    bool overflowed;  /* then writes land on earlier ones, and encoder_run() fails */
    op ops[ENCODING_MAX_OPS];
    op_arg args[ENCODING_MAX_ARGS];
    _Alignas(64) unsigned char bytes[ENCODING_MAX_BYTES];
} encoding;

/* A count that follows one of the sizes of an executable's batch. */
typedef struct batch_link {
    int64_t least, most; /* `most` is 0 if there is no link */
    uint32_t index;      /* of the size */
    uint32_t at;         /* where an encoder's state has the count, as an int64_t */
} batch_link;

enum { ENCODER_MAX_LINKS = 2, ENCODER_MAX_STATE = 2048 /* bytes, if it has any */ };

/* What profiles and drawings say of some work. */
typedef struct work_label {
    const char *operation, *kernel; /* "matmul", and "hopper-wgmma:128,256,4" */
    char shape[160];
    uint64_t bytes; /* the least that it must read and write; 0 if that is not known */
} work_label;

typedef struct encoder {
    /* Appends at least one operation. It allocates nothing, takes no lock of the core's, and may be
     * called any number of times, on any thread. */
    lathe_status (*encode)(const struct encoder *self, op_memory scratch, encoding *out);
    const void *context; /* kept alive by the command's uses */
    const void *state;   /* plain bytes: copying them copies the work */
    size_t state_size;
    /* Device memory that no other work uses meanwhile. It starts with whatever was left in it. */
    size_t scratch_size;
    /* The state has each link's `most`, and the scratch is enough for every count. */
    batch_link links[ENCODER_MAX_LINKS];
    void (*describe)(const struct encoder *self, work_label *label); /* may be NULL */
} encoder;

/* Fills `out` afresh, counts each launch's arguments, and refuses work that does not fit in it, or
 * that still has links. */
lathe_status encoder_run(const encoder *work, op_memory scratch, encoding *out);

/* Appends an operation, for the caller to fill. */
static inline op *encode_op(encoding *out) {
    if (out->op_count == ENCODING_MAX_OPS) {
        out->overflowed = true;
        out->op_count = 0;
    }
    return &out->ops[out->op_count++];
}

/* Room that lasts as long as the operations. `size` is up to ENCODING_MAX_VALUE, and `alignment` a
 * power of two up to 64. */
static inline void *encode_bytes(encoding *out, size_t size, size_t alignment) {
    size_t start = ((size_t)out->bytes_used + alignment - 1) & ~(alignment - 1);
    if (size > ENCODING_MAX_VALUE || start + size > ENCODING_MAX_BYTES) {
        out->overflowed = true;
        start = 0;
    }
    out->bytes_used = (uint16_t)(start + size);
    return out->bytes + start;
}

/* Appends a launch of `x` by `y` blocks of `threads`, which gets the arguments that follow. The
 * caller may then set its other fields: shared_bytes, cluster, flags. */
static inline op_launch *encode_launch(encoding *out, backend_kernel *kernel, uint32_t x,
                                       uint32_t y, uint32_t threads) {
    op *added = encode_op(out);
    added->kind = OP_LAUNCH;
    added->launch = (op_launch){.kernel = kernel,
                                .grid = {x, y, 1},
                                .block = {threads, 1, 1},
                                .args = out->args + out->arg_count};
    return &added->launch;
}

/* Callers set its other fields in place. Copying a whole op_arg that was just built stalls the
 * CPU's store forwarding, which would double the cost of a run. */
static inline op_arg *encode_arg(encoding *out, size_t size) {
    if (out->arg_count == ENCODING_MAX_ARGS) {
        out->overflowed = true;
        out->arg_count = 0;
    }
    op_arg *added = &out->args[out->arg_count++];
    *added = (op_arg){.size = (uint32_t)size};
    return added;
}

static inline void encode_memory(encoding *out, op_memory memory) {
    op_arg *added = encode_arg(out, sizeof(void *));
    added->kind = OP_ARG_MEMORY;
    added->memory.handle = memory.handle;
    added->memory.offset = memory.offset;
}

/* Appends an argument of `size` bytes, and returns where to write it. */
static inline void *encode_room(encoding *out, size_t size, size_t alignment) {
    void *value = encode_bytes(out, size, alignment);
    op_arg *added = encode_arg(out, size);
    added->kind = OP_ARG_VALUE;
    added->value = value;
    return value;
}

/* Appends an argument of that type: ENCODE(out, int32_t, rows). */
#define ENCODE(out, type, value) (*(type *)encode_room(out, sizeof(type), _Alignof(type)) = (value))

/* Appends an allocation and then an offset in bytes, as a kernel for every backend takes memory. */
static inline void encode_place(encoding *out, op_memory memory) {
    encode_memory(out, (op_memory){.handle = memory.handle});
    ENCODE(out, uint64_t, memory.offset);
}

/* Appends an operation that zeroes `size` bytes, at least 1. No launch overlaps it. */
static inline void encode_zeroing(encoding *out, op_memory to, size_t size) {
    *encode_op(out) = (op){.kind = OP_FILL, .fill = {.to = to, .size = size, .pattern_size = 1}};
}
