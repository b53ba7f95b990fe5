/* A program as data: the driver's bytes, and what is known of its kernels. The cache and exported
 * binaries hold all of it, so a program is checked alike however it was come by. */
#pragma once

#include "base/text.h"

#include <lathe/program.h>

enum { LARGEST_PROGRAM = 1 << 30, PARAM_LABEL_SIZE = 56, TARGET_SIZE = 16 };

/* These numbers are stored. */
typedef enum param_kind {
    PARAM_ANY = 0, /* only its size is known */
    PARAM_INTEGER = 1,
    PARAM_FLOAT = 2,
    PARAM_VALUE = 3,   /* OpenCL: passed by value, of a type that is not a plain number */
    PARAM_POINTER = 4, /* OpenCL: to global or constant memory */
    PARAM_LOCAL = 5,   /* OpenCL */
    PARAM_OPAQUE = 6,  /* OpenCL: an image, a sampler or a pipe */
    PARAM_WORD = 7,    /* CUDA: an integer, a pointer, a texture, or a local buffer's offset */
    PARAM_KIND_COUNT,
} param_kind;

typedef struct param {
    param_kind kind;
    uint32_t size;                /* 0 where unknown */
    char label[PARAM_LABEL_SIZE]; /* "float* x", or "" */
} param;

/* 0 where unknown. */
typedef struct kernel_limits {
    uint32_t registers, shared_bytes, private_bytes, max_block_size;
    uint32_t required_block[3];
    bool cannot_wait; /* compiled for a target without dependent launch; not stored */
} kernel_limits;

typedef struct kernel_record {
    text symbol, name; /* the name is set by image_name_kernels() */
    bool has_signature;
    uint32_t param_count;
    param *params;
    kernel_limits limits;
} kernel_record;

/* As in lathe_program_desc. */
typedef struct jit_options {
    char target[TARGET_SIZE]; /* "" for the device's own */
    uint32_t max_registers, threads_per_block;
    int32_t optimization;
    lathe_fallback fallback;
    uint32_t flags;
} jit_options;

/* Starts as {0}. */
typedef struct program_image {
    lathe_format format; /* of the code: neither source nor exported */
    text code;
    jit_options jit;  /* for code that the driver compiles when loading it */
    text built_for;   /* for messages */
    text instances;   /* a list: each template instance, followed by its symbol */
    bool listed;      /* whether all the kernels are known */
    bool relocatable; /* it must be linked before it is loaded; not stored */
    kernel_record *kernels;
    size_t kernel_count, kernel_capacity;
} program_image;

void image_free(program_image *image);

/* The record moves when the next is added. */
lathe_status image_add_kernel(program_image *image, const char *symbol, size_t length,
                              kernel_record **record);
kernel_record *image_find_kernel(const program_image *image, const char *symbol, size_t length);
void image_drop_kernels(program_image *image);

/* Gives the kernel `count` parameters about which nothing is known yet. */
lathe_status record_set_signature(kernel_record *record, size_t count);
void record_free(kernel_record *record);
