/* What a checkpoint's config says about its quantised layers. */
#pragma once

#include "checkpoint.h"

typedef enum method {
    METHOD_NONE,     /* there is no config, so the tensors alone must tell */
    METHOD_UNUSABLE, /* unknown to Lathe, or its config is damaged */
    METHOD_GPTQ,
    METHOD_GPTQ_V2,
    METHOD_AWQ,
    METHOD_OTHER, /* its tensors' names and types tell the format */
} method;

typedef enum number_kind { NUMBERS_ANY, NUMBERS_INT, NUMBERS_FLOAT } number_kind;
typedef enum symmetry { SYMMETRY_ANY, SYMMETRIC, ASYMMETRIC } symmetry;

enum { GROUP_ALL = -1 };

/* One way in which layers may be quantised. A zero field allows anything. */
typedef struct scheme {
    number_kind numbers;
    symmetry symmetry;
    int64_t bits;
    int64_t group, group_rows; /* how much of K and of N shares a scale, or GROUP_ALL */
    bool act_order;
} scheme;

typedef struct quantisation {
    method method;
    const char *name;    /* as the config has it */
    const char *problem; /* of METHOD_UNUSABLE */
    lathe_status status;
    scheme *schemes; /* a layer must fit one; there is at least one */
    size_t scheme_count;
    bool uncompressed; /* the weights are dense, though they have scales */
    bool conv1d;       /* GPT-2's dense layers, which are stored as [K,N] */
} quantisation;

/* Reads the configs in `folder`, or none for NULL. It fails only for lack of memory: a damaged
 * config spoils only the quantised layers. */
lathe_status quantisation_read(lathe_checkpoint *checkpoint, const char *folder, quantisation *out);
