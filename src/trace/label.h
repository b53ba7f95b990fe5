/* What a profile calls each part of a command or of an executable's launch. */
#pragma once

#include "base/hash.h"
#include "base/range.h"
#include "core/graph/executable.h"

typedef struct label {
    hash128 key; /* of the three texts, before any was cut short */
    char name[RANGE_MAX_NAME + 1], kernel[128], shape[160];
    uint64_t bytes;
    /* For a node: the ranges that were pushed while its graph was recorded. */
    named_range *range;
    size_t range_levels;
    const uint32_t *after; /* the parts that it waits for */
    size_t after_count;
} label;

/* It never changes, so an executable's launches share one until an update. */
typedef struct label_list {
    refcount references;
    label whole; /* an executable's */
    size_t count;
    label parts[]; /* a node that is left out has no name */
} label_list;

/* These give NULL if the host is out of memory. */
label_list *labels_of_command(const command *work);
label_list *labels_of_launch(const lathe_executable *executable, const lowering *lowered);

label_list *labels_retain(label_list *labels);
void labels_release(label_list *labels); /* takes NULL */

void label_set(label *out, const char *name, const char *kernel, const char *shape);
