/* A decoder's settings, whichever kind of file they come from. */
#pragma once

#include "checkpoint.h"
#include "error.h"

enum { MAX_HEAD_SIZE = 1024 };

typedef struct model {
    lathe_model_info info;
    bool gguf;
    uint64_t vectors; /* the parts that must have a norm's weight or a bias */
    float frequencies[MAX_HEAD_SIZE / 2];
} model;

/* It lives as long as the checkpoint. */
lathe_status model_get(lathe_checkpoint *checkpoint, const model **found);
