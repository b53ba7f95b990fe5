#include "base/source/source.h"

#include <string.h>

static const char byte_order_mark[] = "\xef\xbb\xbf";
enum { CTRL_Z = 0x1a };

bool source_is_wide(const char *source, size_t size) {
    return bytes_start_with(source, size, "\xff\xfe") || bytes_start_with(source, size, "\xfe\xff");
}

/* The offset of the next CR that no LF follows, or `size`. */
static size_t find_lone_return(const char *source, size_t size, size_t at) {
    for (const char *found; at < size && (found = memchr(source + at, '\r', size - at)); at++) {
        at = (size_t)(found - source);
        if (at + 1 == size || found[1] != '\n')
            return at;
    }
    return size;
}

bool source_is_clean(const char *source, size_t size) {
    return !bytes_start_with(source, size, byte_order_mark) &&
           (!size || source[size - 1] != CTRL_Z) && find_lone_return(source, size, 0) == size;
}

void source_clean(text *source) {
    char *data = source->data;
    size_t start = 0, kept = 0, size = source->size;
    while (bytes_start_with(text_string(source) + start, size - start, byte_order_mark))
        start += strlen(byte_order_mark);
    while (size > start && data[size - 1] == CTRL_Z)
        size--;
    for (size_t at = start; at < size; at++) {
        /* Converting CRLF a second time leaves CR CR LF, which is still one line end. */
        if (bytes_start_with(data + at, size - at, "\r\r\n"))
            continue;
        const bool lone = data[at] == '\r' && (at + 1 == size || data[at + 1] != '\n');
        data[kept++] = (char)(lone ? '\n' : data[at]);
    }
    text_truncate(source, kept);
}

size_t source_count_lines(const char *start, const char *end) {
    size_t count = 0;
    for (; start < end; start++)
        count += *start == '\n';
    return count;
}

/* The empty line keeps a closing backslash from joining the next one. */
void source_add_define(text *out, const char *define) {
    const size_t length = strcspn(define, "=");
    text_format(out, "#define %.*s %s\n\n", (int)length, define,
                define[length] ? define + length + 1 : "1");
}

void source_add_line_marker(text *out, size_t line, const char *name) {
    text_format(out, "\n#line %zu \"", line);
    for (; *name; name++) {
        const unsigned char c = (unsigned char)*name;
        text_format(out, c < ' ' || strchr("\"\\?", c) ? "\\%03o" : "%c", c);
    }
    text_add(out, "\"\n");
}
