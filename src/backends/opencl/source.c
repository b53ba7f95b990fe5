#include "backends/opencl/compile.h"
#include "base/directive.h"
#include "base/file.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_EXPANSION = 1 << 28, DEEPEST_INCLUDE = 64 };

/* The headers that are being written out, innermost first. */
typedef struct inclusion {
    const lathe_header *header;
    const struct inclusion *outer;
    size_t depth;
} inclusion;

static void add_line_marker(text *out, size_t line, const char *name) {
    text_format(out, "\n#line %zu \"", line);
    for (; *name; name++) {
        const unsigned char c = (unsigned char)*name;
        text_format(out, c < ' ' || strchr("\"\\?", c) ? "\\%03o" : "%c", c);
    }
    text_add(out, "\"\n");
}

static size_t count_lines(const char *start, const char *end) {
    size_t count = 0;
    for (; start < end; start++)
        count += *start == '\n';
    return count;
}

static const lathe_header *find_header(const compile_request *request, const char *name) {
    for (size_t i = 0; i < request->header_count; i++)
        if (strcmp(request->headers[i].name, name) == 0)
            return &request->headers[i];
    return NULL;
}

static bool is_open(const inclusion *open, const lathe_header *header) {
    return open && (open->header == header || is_open(open->outer, header));
}

/* PoCL looks in the working folder first. True if a file there would hide the one at `path`. */
static bool find_hidden_file(const compile_request *request, const char *name,
                             char path[PATH_MAX]) {
    char near[PATH_MAX], candidate[PATH_MAX];
    if (*name == '/' || find_header(request, name) || !is_file(name) || !realpath(name, near))
        return false;
    for (const char *folder = NULL; (folder = text_next_item(request->folders, folder));)
        if (path_format(candidate, "%s/%s", folder, name) && is_file(candidate))
            return realpath(candidate, path) && strcmp(path, near) != 0 && !strpbrk(path, "\"\n\r");
    return false;
}

/* A header that includes itself is taken to have a guard. #pragma once becomes one. */
static lathe_status expand(const compile_request *request, const inclusion *open, text *out) {
    const char *name = open->header->name, *source = open->header->text;
    const size_t size = strlen(source);
    if (out->size > LARGEST_EXPANSION || open->depth > DEEPEST_INCLUDE)
        return FAIL(LATHE_ERROR_INVALID,
                    "with its headers it passes the limit of 256 MiB or of %d levels, at %s",
                    DEEPEST_INCLUDE, name);
    add_line_marker(out, 1, name);
    directive found;
    size_t copied = 0, line = 1;
    for (size_t at = 0; directive_find(source, size, at, &found); at = found.end) {
        const lathe_header *header = found.kind == DIRECTIVE_INCLUDE && !request->indirect_headers
                                         ? find_header(request, found.name)
                                         : NULL;
        char path[PATH_MAX];
        const bool hidden =
            found.kind == DIRECTIVE_INCLUDE && find_hidden_file(request, found.name, path);
        if (!header && !hidden && !(found.kind == DIRECTIVE_PRAGMA_ONCE && open->outer))
            continue;
        text_append(out, source + copied, found.start - copied);
        line += count_lines(source + copied, source + found.end);
        copied = found.end;
        if (hidden) {
            text_format(out, "#include \"%s\"", path);
        } else if (!header) {
            text_format(out, "#define LATHE_ONCE_%td", open->header - request->headers);
        } else if (!is_open(open, header)) {
            text_format(out, "#ifndef LATHE_ONCE_%td", header - request->headers);
            TRY(expand(request, &(inclusion){header, open, open->depth + 1}, out));
            text_add(out, "\n\n#endif");
        }
        add_line_marker(out, line, name);
    }
    text_append(out, source + copied, size - copied);
    return text_status(out);
}

lathe_status opencl_prepare_source(const compile_request *request, text *source) {
    /* In the text, a value needs no quoting, which drivers do not agree on. */
    for (const char *const *define = request->defines; define && *define; define++) {
        const size_t length = strcspn(*define, "=");
        text_format(source, "#define %.*s %s\n\n", (int)length, *define,
                    (*define)[length] ? *define + length + 1 : "1");
    }
    /* NVIDIA's own cache looks at this text alone, and would miss a change to a header. */
    if (request->nonce)
        text_format(source, "#define LATHE_BUILD_%s\n", request->nonce);
    const lathe_header whole = {request->name, request->source->data};
    return expand(request, &(inclusion){&whole, NULL, 0}, source);
}
