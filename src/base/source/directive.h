/* Finds what C or C++ text depends on beyond itself, without preprocessing it: both sides of every
 * #if are seen, while comments and string literals are not. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum directive_kind {
    DIRECTIVE_INCLUDE,     /* of a name in quotes or angle brackets */
    DIRECTIVE_PROBE,       /* __has_include, #include_next, #import or #embed, of such a name */
    DIRECTIVE_NAME_MACRO,  /* #define of a macro as such a name, which may or may not be a file's */
    DIRECTIVE_PRAGMA_ONCE, /* has no name */
    DIRECTIVE_UNKNOWABLE,  /* #include MACRO, __DATE__, a trigraph and the like */
} directive_kind;

typedef struct directive {
    directive_kind kind;
    size_t start, end; /* from the `#` to the end of the name */
    char name[PATH_MAX];
} directive;

/* The first one at or after `position`, which is 0 or the end of the one before. */
bool directive_find(const char *source, size_t size, size_t position, directive *found);

/* Several times faster, for text that spells its directives plainly: it finds only those that
 * start with a `#`, in comments and literals too. */
bool directive_find_coarse(const char *source, size_t size, size_t position, directive *found);
