/* Layers: the matrices that a checkpoint's tensors make up. */
#pragma once

#include "checkpoint.h"

typedef struct layer {
    lathe_layer_info info;
    lathe_status status;     /* that goes with info.problem */
    lathe_weights_desc desc; /* of the whole layer */
    const size_t *members;   /* of a bank whose experts are stored apart: each one's layer */
} layer;

/* Lists the layers, after the tensors. `folder` is where the config would be. */
lathe_status layers_find(lathe_checkpoint *checkpoint, const char *folder);

lathe_status layer_append(lathe_checkpoint *checkpoint, const layer *added);

/* Makes the table of names, after the last layer. */
lathe_status layers_index(lathe_checkpoint *checkpoint);

/* Adds a bank for each whole set of layers named PREFIX.experts.NUMBER.NAME (banks.c). */
lathe_status banks_gather(lathe_checkpoint *checkpoint);
