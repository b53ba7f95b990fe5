/* The names by which people know C++ kernels. */
#pragma once

#include "backends/image.h"

/* Appends "ns::scale<float>" for its mangled symbol. False, with nothing added, for a symbol that
 * is not mangled or that needs more of the mangling rules than kernels usually do. */
bool demangle_name(const char *symbol, text *name);

/* Equal but for spaces and a leading `&`. */
bool names_match(const char *a, const char *b);

/* The symbol of one of the image's instances; NULL if it has no such instance. */
const char *image_instance_symbol(const program_image *image, const char *name);

/* Fills an empty text with the symbol of a variable such as "ns::table". */
lathe_status image_global_symbol(const program_image *image, const char *name, text *symbol);

/* Gives each kernel its plain name, or its symbol where two would share one, and sorts them. See
 * program_backend for the prefix. */
lathe_status image_name_kernels(program_image *image, const char *clash_prefix);
