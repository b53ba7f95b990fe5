/* Folds every header that a source could include into its cache key. It errs on the side of too
 * many: all branches of an #if, and a name's match in every folder, not just the first. */
#pragma once

#include "base/hash.h"
#include "base/text.h"

#include <lathe/program.h>

typedef struct include_search {
    const lathe_header *headers;
    size_t header_count;
    const text *folders; /* a list */
    /* A list of the compiler's own. Their headers are hashed like any other, but their macro
     * includes, which serve host compilers, are passed over. */
    const text *system_folders;
} include_search;

typedef struct include_findings {
    bool unknowable;       /* the key does not cover all that the compiler may read */
    bool reads_files;      /* some header is on disk */
    bool indirect_headers; /* a header in memory may be reached other than by a plain #include of
                              its exact name, from text in memory */
    char reason[384];      /* why it is unknowable */
} include_findings;

/* Only host memory can fail it. */
lathe_status includes_hash(const char *source, size_t size, const include_search *search,
                           hash128 *key, include_findings *findings);

/* Adds the folders that raw compiler options name. Gives the first option that may make the
 * compiler read files in some other way, or NULL. */
const char *includes_from_options(const char *const *options, text *folders);
