/* NumPy's format, versions 1 to 3: a magic string, a version, a length, a Python dictionary such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }, and then the elements. */
#include "formats/formats.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define IMPOSSIBLY_LARGE "'shape' is impossibly large"

enum { LENGTH_OFFSET = 8, MAX_HEADER_BYTES = 1 << 20, MAX_RANK = 64 /* NumPy's own limit */ };

typedef struct header {
    char type[16];
    bool fortran_order;
    int64_t shape[MAX_RANK];
    size_t rank;
} header;

static bool accept(const char **at, const char *token) {
    *at += strspn(*at, " \t\n");
    const bool found = strncmp(*at, token, strlen(token)) == 0;
    if (found)
        *at += strlen(token);
    return found;
}

static bool accept_string(const char **at, char *text, size_t size) {
    if (!accept(at, "'") && !accept(at, "\""))
        return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end || (size_t)(end - *at) >= size)
        return false;
    snprintf(text, size, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

/* These return NULL, or what is wrong. */

static const char *parse_type(const char **at, header *array) {
    return accept_string(at, array->type, sizeof array->type) ? NULL
                                                              : "'descr' is not a type's name";
}

static const char *parse_order(const char **at, header *array) {
    array->fortran_order = accept(at, "True");
    return array->fortran_order || accept(at, "False") ? NULL
                                                       : "'fortran_order' is not True or False";
}

static const char *parse_shape(const char **at, header *array) {
    static const char malformed[] = "'shape' is not a tuple of sizes";
    array->rank = 0;
    if (!accept(at, "("))
        return malformed;
    for (bool separated = true; !accept(at, ")"); separated = accept(at, ",")) {
        if (!separated || !isdigit((unsigned char)**at))
            return malformed;
        if (array->rank == MAX_RANK)
            return "'shape' has more than 64 dimensions";
        char *end;
        errno = 0;
        array->shape[array->rank++] = strtoll(*at, &end, 10);
        if (errno == ERANGE)
            return IMPOSSIBLY_LARGE;
        *at = end + (*end == 'L'); /* Python 2's long */
    }
    return NULL;
}

static const char *parse_dictionary(const char *at, const char *end, header *array) {
    static const char malformed[] = "it is not a dictionary of descr, fortran_order and shape";
    static const struct {
        const char *key;
        const char *(*parse)(const char **at, header *array);
    } fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    enum { FIELDS = sizeof fields / sizeof *fields };

    unsigned seen = 0;
    if (!accept(&at, "{"))
        return malformed;
    for (bool separated = true; !accept(&at, "}"); separated = accept(&at, ",")) {
        char key[16];
        if (!separated || !accept_string(&at, key, sizeof key) || !accept(&at, ":"))
            return malformed;
        size_t field = 0;
        while (field < FIELDS && strcmp(key, fields[field].key) != 0)
            field++;
        const char *problem = field < FIELDS ? fields[field].parse(&at, array) : malformed;
        if (problem)
            return problem;
        seen |= 1U << field;
    }
    at += strspn(at, " \n");
    if (*at == '\r')
        return "its line ending was changed, as by a transfer in text mode";
    return at == end && seen == (1U << FIELDS) - 1 ? NULL : malformed;
}

static lathe_status add_array(lathe_checkpoint *checkpoint, const mapped_file *file,
                              const header *parsed, size_t offset) {
    tensor *array;
    TRY(tensor_add(checkpoint, file, "", 0, parsed->rank, &array));
    memcpy(array->shape, parsed->shape, parsed->rank * sizeof *parsed->shape);
    const char order = parsed->type[0];
    const type_info *type = array->type =
        type_in_npy(parsed->type + (order && strchr("<>=|", order)));
    array->type_name =
        type->element ? type->name : arena_format(&checkpoint->memory, "%s", parsed->type);
    if (!array->type_name)
        return FAIL_NO_MEMORY(file->path);
    array->big_endian =
        type->block_bytes > 1 && (order == '>' || (order != '<' && HOST_IS_BIG_ENDIAN));
    array->column_major = parsed->fortran_order && parsed->rank > 1;
    array->offset = offset;
    if (!tensor_measure(array))
        return FAIL_DAMAGED(file, "in its header, %s", IMPOSSIBLY_LARGE);
    char shape[SHAPE_TEXT];
    if (array->size > file->size - offset)
        return FAIL_DAMAGED(file, "%s %s needs %" PRIu64 " bytes, and only %zu are there",
                            type->name, shape_text(array->shape, array->rank, shape), array->size,
                            file->size - offset);
    return LATHE_OK;
}

lathe_status npy_read(lathe_checkpoint *checkpoint, const mapped_file *file) {
    if (file->size < LENGTH_OFFSET + 4)
        return FAIL_DAMAGED(file, "%s", "it ends too early");
    const unsigned major = file->bytes[6], minor = file->bytes[7];
    if (major < 1 || major > 3 || minor != 0)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s has .npy version %u.%u; versions 1.0, 2.0 and 3.0 are known", file->path,
                    major, minor);
    const size_t length_size = major == 1 ? 2 : 4, text_offset = LENGTH_OFFSET + length_size;
    const size_t length = (size_t)little_endian(file->bytes + LENGTH_OFFSET, length_size);
    if (length > MAX_HEADER_BYTES || text_offset + length > file->size)
        return FAIL_DAMAGED(file, "its header claims %zu bytes, more than %s", length,
                            length > MAX_HEADER_BYTES ? "the limit of 1 MiB" : "the file has");

    char *text = arena_allocate(&checkpoint->memory, length + 1, 1);
    if (!text)
        return FAIL_NO_MEMORY(file->path);
    memcpy(text, file->bytes + text_offset, length);
    if (strstr(text, "'descr': ["))
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "%s holds a structured array, not plain numbers: save one field of it",
                    file->path);
    header parsed = {0};
    const char *problem = parse_dictionary(text, text + length, &parsed);
    if (problem)
        return FAIL_DAMAGED(file, "in its header, %s", problem);
    return add_array(checkpoint, file, &parsed, text_offset + length);
}
