/* Settles which header each #include means, by one rule for every compiler (docs/kernels.md).
 *
 * Compilers differ in when they look in the working folder, and in the text that they can read. So
 * an #include that one might get wrong is rewritten to name its file in full. A file that has to
 * change, for that or for its encoding, is handed over as a copy in memory, and so are the files
 * that include it. All other files are left for the compiler to read. */
#pragma once

#include "backends/program.h"

/* What a request borrows once its headers are settled. Starts as {0}. */
typedef struct header_set {
    text files;         /* an array, private to headers.c */
    text headers;       /* an array of lathe_header */
    text library_names; /* see compile_request */
    bool has_copies;
    bool has_probes; /* __has_include and its kin, which a compiler answers by its own rule */
} header_set;

/* `folders` is the list to search. Sets the request's source, headers, library_names and may_wait,
 * and adds to `added_folders` those that the compiler must also be told. */
lathe_status headers_settle(const program_backend *programs, const compiler_info *compiler,
                            const text *folders, compile_request *request, header_set *set,
                            text *added_folders);
void headers_free(header_set *set);
