/* Finding and loading cuBLASLt. */
#pragma once

#include "base/dynlib.h"
#include "base/hash.h"
#include "cublaslt_api.h"

typedef struct cublaslt_api {
    CUBLASLT_FUNCTIONS(DYNLIB_FIELD)
} cublaslt_api;

/* Filled by the first cublaslt_open() that succeeds. */
extern cublaslt_api cublaslt;

/* See plan_family.locate. */
lathe_status cublaslt_locate(hash128 *identity);

/* The card's handle, which any thread may use. Call it with the device's context current.
 * LATHE_ERROR_UNSUPPORTED if the library is missing or does not start. */
lathe_status cublaslt_open(const lathe_device *device, lt_handle *handle);

/* LT_NOT_SUPPORTED becomes LATHE_ERROR_UNSUPPORTED. */
lathe_status cublaslt_check(int status, const char *tried);
