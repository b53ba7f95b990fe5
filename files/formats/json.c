#include "formats/json.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = 100000000 };

#define LARGEST_DOUBLE "1.7976931348623157e308"

static bool is_among(char letter, const char *letters) {
    return letter && strchr(letters, letter);
}

static const char *skip_space(const char *at, const char *end) {
    while (at < end && is_among(*at, " \t\r\n"))
        at++;
    return at;
}

/* A token is a string, a run of letters and digits such as a number, or one other character. */
static const char *token_end(const char *at, const char *end) {
    const char *start = at;
    if (*at == '"') {
        for (at++; at < end && *at != '"' && *at; at++)
            at += *at == '\\' && at + 1 < end;
        return at < end && *at == '"' ? at + 1 : at;
    }
    while (at < end && (isalnum((unsigned char)*at) || is_among(*at, "+.")))
        at++;
    return at > start ? at : at + 1;
}

static bool token_is(const char *token, size_t length, const char *text) {
    return length == strlen(text) && memcmp(token, text, length) == 0;
}

static bool is_key(const char *token, const char *after, const char *end) {
    const char *next = *token == '"' ? skip_space(after, end) : end;
    return next < end && *next == ':';
}

static void mend_key(const char *at, const char *end, FILE *out) {
    while (at < end) {
        const bool nul = end - at >= 6 && token_is(at, 6, "\\u0000");
        const size_t length = nul ? 6 : *at == '\\' && at + 1 < end ? 2 : 1;
        fwrite(nul ? "\\u2400" : at, 1, length, out);
        at += length;
    }
}

static bool is_past_64_bits(const char *token, size_t length) {
    static const char largest[] = "9223372036854775807";
    for (size_t i = 0; i < length; i++)
        if (!isdigit((unsigned char)token[i]))
            return false;
    return length == strlen(largest) ? memcmp(token, largest, length) > 0
                                     : length > strlen(largest);
}

/* It stops after a NUL, which is never valid: a false length over a sparse file costs no memory. */
static void mend(const char *at, const char *end, FILE *out) {
    for (const char *after; at < end; at = after) {
        after = token_end(at, end);
        const size_t length = (size_t)(after - at);
        if (is_key(at, after, end))
            mend_key(at, after, out);
        else if (token_is(at, length, "NaN"))
            fputs("null", out);
        else if (token_is(at, length, "Infinity"))
            fputs(LARGEST_DOUBLE, out);
        else
            fwrite(at, 1, length, out);
        /* A minus is a token of its own, so the digits after one may be an exponent. */
        if (is_past_64_bits(at, length) && !(at[-1] == '-' && is_among(at[-2], "eE")))
            fputs(".0", out);
        if (!*at)
            break;
    }
}

lathe_status json_parse_object(const mapped_file *file, const char *text, size_t size,
                               const char *what, json_t **object) {
    const char *first = skip_space(text, text + size);
    if (first == text + size || *first != '{')
        return FAIL_DAMAGED(file, "%s is not a JSON object", what);
    char *mended = NULL;
    size_t mended_size = 0;
    FILE *out = open_memstream(&mended, &mended_size);
    if (!out)
        return FAIL_NO_MEMORY(file->path);
    mend(text, text + size, out);
    const bool written = !ferror(out), whole = fclose(out) == 0 && written;
    json_error_t error;
    *object = whole ? json_loadb(mended, mended_size, JSON_ALLOW_NUL, &error) : NULL;
    free(mended);
    if (*object)
        return LATHE_OK;
    if (!whole || json_error_code(&error) == json_error_out_of_memory)
        return FAIL_NO_MEMORY(file->path);
    return FAIL_DAMAGED(file, "%s is not valid JSON: %s, on line %d", what, error.text, error.line);
}

lathe_status json_read_file(lathe_checkpoint *checkpoint, const char *folder, const char *name,
                            json_t **object) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    *object = NULL;
    const char *path = arena_format(&checkpoint->memory, "%s/%s", folder, name);
    if (!path)
        return FAIL_NO_MEMORY(folder);
    if (access(path, F_OK) != 0)
        return LATHE_OK;
    const mapped_file *file;
    TRY(file_map(checkpoint, path, &file));
    if (file->size > MAX_FILE_BYTES)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s has %zu bytes, more than the limit of 100 MB",
                    path, file->size);
    const char *text = (const char *)file->bytes;
    const size_t mark = file->size >= 3 && token_is(text, 3, byte_order_mark) ? 3 : 0;
    return json_parse_object(file, text + mark, file->size - mark, "its text", object);
}

const char *json_member_text(const char *text, size_t size, const char *key, size_t *length) {
    const char *end = text + size, *value = NULL;
    int depth = 0;
    for (const char *at = text, *after; at < end; at = after) {
        after = token_end(at, end);
        depth += is_among(*at, "{[") - is_among(*at, "}]");
        if (depth == 1 && value && at >= value) {
            *length = (size_t)(after - value);
            return *value == '{' ? value : NULL;
        }
        if (depth == 1 && is_key(at, after, end) && token_is(at + 1, (size_t)(after - at) - 2, key))
            value = skip_space(skip_space(after, end) + 1, end);
    }
    return NULL;
}

json_t *json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_member_string(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
