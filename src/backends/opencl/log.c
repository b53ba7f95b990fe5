/* NVIDIA's compiler obeys #line, yet its messages count the lines of the text that it was given. */
#include "backends/opencl/compile.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char whole_text[] = "<kernel>", included_from[] = "In file included from ";
static const char marker[] = "#line ";

typedef struct origin {
    const char *name; /* as in the marker: escaped, and up to a quote */
    size_t line;
} origin;

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

/* Without a name if the line is before every marker, or past the end. */
static origin find_origin(const char *source, size_t line) {
    origin found = {0};
    for (; line > 1; line--, source = next_line(source)) {
        if (!*source)
            return (origin){0};
        found.line++;
        if (!starts_with(source, marker) || !isdigit((unsigned char)source[strlen(marker)]))
            continue;
        char *rest;
        found.line = strtoul(source + strlen(marker), &rest, 10);
        if (starts_with(rest, " \""))
            found.name = rest + 2;
    }
    return found;
}

static void add_name(text *out, const char *name) {
    for (; !strchr("\"\n", *name); name++) {
        char c = *name;
        if (c == '\\' && strspn(name + 1, "01234567") >= 3) {
            c = (char)((name[1] - '0') << 6 | (name[2] - '0') << 3 | (name[3] - '0'));
            name += 3;
        } else if (c == '\\' && name[1]) {
            c = *++name;
        }
        text_append(out, &c, 1);
    }
}

static bool is_position_in(const char *at, const char *name) {
    const size_t length = strlen(name);
    return starts_with(at, name) && at[length] == ':' && isdigit((unsigned char)at[length + 1]);
}

lathe_status opencl_restore_positions(const char *source, const lathe_header *headers, size_t count,
                                      text *log) {
    const char *copied = text_string(log);
    text out = {0};
    for (const char *line = copied; *line; line = next_line(line)) {
        const char *at = line + (starts_with(line, included_from) ? strlen(included_from) : 0);
        lathe_header in = {whole_text, source};
        for (size_t i = 0; i < count && !is_position_in(at, in.name); i++)
            in = headers[i];
        if (!is_position_in(at, in.name))
            continue;
        char *rest;
        const origin found = find_origin(in.text, strtoul(at + strlen(in.name) + 1, &rest, 10));
        if (!found.name)
            continue;
        text_append(&out, copied, (size_t)(at - copied));
        add_name(&out, found.name);
        text_format(&out, ":%zu", found.line);
        copied = rest;
    }
    text_add(&out, copied);
    const lathe_status status = text_status(&out);
    text_free(status == LATHE_OK ? log : &out);
    if (status == LATHE_OK)
        *log = out;
    return status;
}
