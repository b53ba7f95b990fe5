#include "support/text_file.h"

#include "support/cli.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

int read_small_file(const char *path, size_t limit, char **bytes, size_t *size) {
    *bytes = NULL;
    FILE *in = strcmp(path, "-") ? fopen(path, "rbe") : stdin;
    if (!in)
        return fail("cannot open %s: %s", path, strerror(errno));
    *bytes = malloc(limit + 1);
    *size = *bytes ? fread(*bytes, 1, limit + 1, in) : 0;
    const int error = ferror(in) ? errno : 0;
    if (in != stdin)
        fclose(in);
    if (!*bytes)
        return fail_no_memory();
    if (error)
        return fail("cannot read %s: %s", path, strerror(error));
    return *size > limit ? fail("%s is over %zu MiB, the limit", path, limit >> 20) : EXIT_OK;
}

static bool convert(const char *encoding, const char *from, size_t size, char *to, size_t *length) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return false;
    char *in = (char *)from, *out = to;
    size_t room = 3 * size;
    const bool whole = iconv(converter, &in, &size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    *length = (size_t)(out - to);
    return whole;
}

static bool starts_with(const char *text, size_t length, const char *prefix) {
    return length >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static bool convert_any(const char *from, size_t size, char *to, size_t *length) {
    if (starts_with(from, size, "\xff\xfe") || (size >= 2 && from[0] && !from[1]))
        return convert("UTF-16LE", from, size, to, length);
    if (starts_with(from, size, "\xfe\xff") || (size >= 2 && !from[0] && from[1]))
        return convert("UTF-16BE", from, size, to, length);
    return convert("UTF-8", from, size, to, length) ||
           convert("WINDOWS-1252", from, size, to, length);
}

char *decode_text(const void *bytes, size_t size, size_t *length) {
    char *text = malloc(3 * size + 1);
    if (!text)
        return NULL;
    *length = 0;
    if (size && (!convert_any(bytes, size, text, length) || memchr(text, 0, *length))) {
        free(text);
        errno = EILSEQ;
        return NULL;
    }
    while (starts_with(text, *length, "\xef\xbb\xbf")) {
        *length -= 3;
        memmove(text, text + 3, *length);
    }
    if (*length && text[*length - 1] == '\x1a') /* DOS's end of file */
        --*length;
    return text;
}
