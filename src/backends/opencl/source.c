#include "base/source/source.h"
#include "backends/opencl/compile.h"
#include "base/source/directive.h"
#include "base/system/file.h"

#include <string.h>

enum { LARGEST_EXPANSION = 1 << 28, DEEPEST_INCLUDE = 64 };

/* The headers that are being written out, innermost first. */
typedef struct inclusion {
    const lathe_header *header;
    const struct inclusion *outer;
    size_t depth;
} inclusion;

static bool is_stand_in(const lathe_header *header) {
    text ours = {0};
    const bool same =
        opencl_stand_in(header->name, &ours) && strcmp(text_string(&ours), header->text) == 0;
    text_free(&ours);
    return same;
}

/* NVIDIA's compiler looks among the host's headers before those that it is given. */
static bool is_shadowed(const lathe_header *header) {
    char path[PATH_MAX];
    return is_stand_in(header) ||
           (path_format(path, "/usr/include/%s", header->name) && is_file(path)) ||
           (path_format(path, "/usr/local/include/%s", header->name) && is_file(path));
}

/* A header that is to be written out. */
static const lathe_header *find_header(const compile_request *request, const char *name) {
    for (size_t i = 0; i < request->header_count; i++) {
        const lathe_header *header = &request->headers[i];
        if (strcmp(header->name, name) == 0)
            return !request->indirect_headers || is_shadowed(header) ? header : NULL;
    }
    return NULL;
}

static bool is_open(const inclusion *open, const lathe_header *header) {
    return open && (open->header == header || is_open(open->outer, header));
}

/* A copy of a file opens with a marker of two lines, which gives its true name. */
static void resume_at(text *out, const lathe_header *header, size_t line) {
    static const char opening[] = "\n#line 1 ";
    if (!starts_with(header->text, opening)) {
        source_add_line_marker(out, line, header->name);
        return;
    }
    const char *quoted = header->text + strlen(opening);
    text_format(out, "\n#line %zu %.*s\n", line - 2, (int)strcspn(quoted, "\n"), quoted);
}

/* A header that includes itself is taken to have a guard. #pragma once becomes one. */
static lathe_status expand(const compile_request *request, const inclusion *open, text *out) {
    const char *name = open->header->name, *source = open->header->text;
    const size_t size = strlen(source);
    if (out->size > LARGEST_EXPANSION || open->depth > DEEPEST_INCLUDE)
        return FAIL(LATHE_ERROR_INVALID,
                    "with its headers it passes the limit of 256 MiB or of %d levels, at %s",
                    DEEPEST_INCLUDE, name);
    source_add_line_marker(out, 1, name);
    directive found;
    size_t copied = 0, line = 1;
    for (size_t at = 0; directive_find(source, size, at, &found); at = found.end) {
        const lathe_header *header =
            found.kind == DIRECTIVE_INCLUDE ? find_header(request, found.name) : NULL;
        if (!header && !(found.kind == DIRECTIVE_PRAGMA_ONCE && open->outer))
            continue;
        text_append(out, source + copied, found.start - copied);
        line += source_count_lines(source + copied, source + found.end);
        copied = found.end;
        if (!header) {
            text_format(out, "#define LATHE_ONCE_%td", open->header - request->headers);
        } else if (!is_open(open, header)) {
            text_format(out, "#ifndef LATHE_ONCE_%td", header - request->headers);
            TRY(expand(request, &(inclusion){header, open, open->depth + 1}, out));
            text_add(out, "\n\n#endif");
        }
        resume_at(out, open->header, line);
    }
    text_append(out, source + copied, size - copied);
    return text_status(out);
}

lathe_status opencl_prepare_source(const compile_request *request, text *source) {
    /* In the text, a value needs no quoting, which drivers do not agree on. */
    for (const char *const *define = request->defines; define && *define; define++)
        source_add_define(source, *define);
    /* NVIDIA's own cache looks at this text alone, and would miss a change to a header. */
    if (request->nonce)
        text_format(source, "#define LATHE_BUILD_%s\n", request->nonce);
    const lathe_header whole = {request->name, request->source->data};
    return expand(request, &(inclusion){&whole, NULL, 0}, source);
}

lathe_status opencl_prepare_header(const compile_request *request, size_t index, text *header) {
    if (request->indirect_headers)
        return expand(request, &(inclusion){&request->headers[index], NULL, 0}, header);
    text_format(header, "%s\n", request->headers[index].text);
    return text_status(header);
}
