/* The public API as data. generate.py writes the table from the headers at build time, so a new C
 * function can be called from Python without any more C++. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each kind, with what it is in Python. */
typedef enum c_kind {
    C_VOID,
    C_STATUS, /* an exception, unless it is LATHE_OK */
    C_BOOL,
    C_INTEGER,
    C_FLOAT,
    C_ENUM,    /* the constant's last part in lower case */
    C_STRING,  /* a str, bytes or a path */
    C_ADDRESS, /* an int; going in, also a bytes-like object */
    C_HANDLE,  /* a Handle; going in, also an object that has one as `_handle` */
    C_STRUCT,  /* a named tuple; going in, also a dict */
    C_POINTER, /* like an address; going in, also a struct, or a list of what it points to */
} c_kind;

typedef struct c_type c_type;

/* Calls a C function with the values that `args` point to. */
typedef void c_thunk(void *result, void *const *args);

/* A field, a parameter or a constant. */
typedef struct c_member {
    const char *name;
    const c_type *type;
    int64_t value;      /* a field's offset, or a constant's value */
    size_t array_bytes; /* 0 unless the field is an array of `type` */
} c_member;

struct c_type {
    c_kind kind;
    bool is_signed;
    const char *name;
    size_t size;
    const c_type *target;
    c_thunk *retain, *release;
    const c_member *members;
    size_t count;
};

typedef struct c_function {
    const char *name;
    c_thunk *call;
    const c_type *result;
    size_t output_count; /* of the last parameters */
    const c_member *members;
    size_t count;
} c_function;

/* Each ends in zeros. */
extern const c_function c_functions[];
extern const c_type *const c_types[]; /* the structs and the handles */
extern const c_member c_constants[];

#ifdef __cplusplus
}
#endif
