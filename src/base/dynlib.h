/* Vendor libraries, opened at run time and never closed.
 *
 * One list makes both a library's table of functions and its loader:
 *
 *   #define FOO_FUNCTIONS(X) X(REQUIRED, int, fooInit, "fooInit_v2", (unsigned flags))
 *   typedef struct { FOO_FUNCTIONS(DYNLIB_FIELD) } foo_api;
 *
 *   #define DYNLIB_TABLE foo_api
 *   static const dynlib_symbol symbols[] = {FOO_FUNCTIONS(DYNLIB_SYMBOL)};
 */
#pragma once

#include <lathe/status.h>

typedef struct dynlib_symbol {
    const char *name; /* exact, with its version suffix */
    size_t offset;    /* of its pointer in the table */
    enum { DYNLIB_REQUIRED, DYNLIB_OPTIONAL } need;
} dynlib_symbol;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define DYNLIB_FIELD(need, result, field, symbol, parameters) result(*field) parameters;
#define DYNLIB_SYMBOL(need, result, field, symbol, parameters)                                     \
    {symbol, offsetof(DYNLIB_TABLE, field), DYNLIB_##need},

/* By soname or path. LATHE_ERROR_NOT_FOUND carries the loader's reason. */
lathe_status dynlib_open(const char *name, void **library);

/* Optional symbols that are missing become NULL. */
lathe_status dynlib_bind(void *library, const char *name, const dynlib_symbol *symbols,
                         size_t count, void *table);
