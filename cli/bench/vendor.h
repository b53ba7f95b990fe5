/* A vendor's matmul library, opened and called directly: nothing of Lathe's matmul is in the path.
 */
#pragma once

#include "workload.h"

typedef struct vendor_library vendor_library;

/* A product that a library has prepared; the first member of the library's own struct. */
typedef struct vendor_product {
    vendor_library *library;
    stage step;              /* never gated */
    size_t candidates;       /* the ways that the library offers to compute it */
    lathe_buffer *workspace; /* NULL if it needs none */
} vendor_product;

/* The first member of the library's own struct. */
struct vendor_library {
    const char *name;
    char version[32]; /* empty if it does not say */
    char failure[96]; /* of its latest call, if that failed: a native command cannot tell Lathe */
    bool (*takes)(lathe_dtype dtype);
    bool (*fuses)(lathe_activation activation);
    /* On failure too, the caller releases the workspace and frees the product. */
    int (*prepare)(vendor_library *self, lathe_stream *stream, const stage *step,
                   vendor_product **product);
    lathe_status (*multiply)(const vendor_product *product, size_t candidate, const operands *these,
                             lathe_stream *stream);
    void (*close)(vendor_library *self, lathe_stream *stream);
};

/* The peer on a backend. */
const char *vendor_name(lathe_backend backend);

/* A library that comes back is to be closed, on failure too. */
int open_cublaslt(const device_context *context, vendor_library **opened);
int open_clblast(vendor_library **opened);

/* Why the latest call failed, in the library's words or else in Lathe's. */
const char *vendor_failure(const vendor_library *library);

/* Stores a function's address in `field`. */
int vendor_bind(const vendor_library *library, void *handle, const char *symbol, void *field);
