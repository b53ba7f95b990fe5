/* The files under kernels/, compiled into the library. */
#pragma once

#include <stddef.h>

typedef struct embedded_file {
    const char *path; /* under kernels/, such as "cuda/matmul/epilogue.cuh" */
    const char *text;
} embedded_file;

/* Ends with a NULL path. */
extern const embedded_file embedded_files[];

/* NULL if there is none. */
const char *embedded_text(const char *path);
