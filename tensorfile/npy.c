/* NumPy's format, versions 1 to 3: a magic string, a version, a length, a Python dictionary such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }, and then the elements. */
#include "formats.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_OFFSET = 8, MAX_HEADER_BYTES = 1 << 20, DATA_ALIGNMENT = 64 };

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

static const char *parse_type(const char **at, tensor *array) {
    if (!accept_string(at, array->stored_type, sizeof array->stored_type))
        return "'descr' is not a type's name";
    const char *code = array->stored_type;
    array->big_endian = *code == '>' || (*code != '<' && HOST_IS_BIG_ENDIAN);
    if (*code && strchr("<>=|", *code))
        code++;
    array->type = TENSOR_UNSUPPORTED;
    for (tensor_type type = TENSOR_F32; type < TENSOR_TYPE_COUNT; type++)
        if (*code && strcmp(code, tensor_types[type].npy) == 0)
            array->type = type;
    return NULL;
}

static const char *parse_order(const char **at, tensor *array) {
    array->column_major = accept(at, "True");
    return array->column_major || accept(at, "False") ? NULL
                                                      : "'fortran_order' is not True or False";
}

static const char *parse_shape(const char **at, tensor *array) {
    static const char malformed[] = "'shape' is not a tuple of sizes";
    tensor_shape *shape = &array->shape;
    shape->rank = 0;
    if (!accept(at, "("))
        return malformed;
    for (bool separated = true; !accept(at, ")"); separated = accept(at, ",")) {
        if (!separated || !isdigit((unsigned char)**at))
            return malformed;
        if (shape->rank == TENSOR_MAX_RANK)
            return "'shape' has more than 32 dimensions";
        char *end;
        shape->dims[shape->rank++] = strtoll(*at, &end, 10);
        *at = end + (*end == 'L'); /* Python 2's long */
    }
    return tensor_shape_count(shape, &array->count) ? NULL : "'shape' is impossibly large";
}

static const char *parse_dictionary(const char *at, const char *end, tensor *array) {
    static const char malformed[] = "it is not a dictionary of descr, fortran_order and shape";
    static const struct {
        const char *key;
        const char *(*parse)(const char **at, tensor *array);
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

static bool parse_header(const tensorfile *file, const char *text, size_t length, tensor *array) {
    if (strstr(text, "'descr': ["))
        return REFUSE("%s holds a structured array, not plain numbers: save one field of it",
                      file->path);
    const char *problem = parse_dictionary(text, text + length, array);
    if (problem)
        return REFUSE_DAMAGED(file, "in its header, %s", problem);
    const uint64_t needed = array->count * tensor_type_size(array->type);
    char shape[TENSOR_SHAPE_TEXT];
    if (needed > file->size - array->offset)
        return REFUSE_DAMAGED(file, "%s %s needs %" PRIu64 " bytes, and only %" PRIu64 " are there",
                              tensor_type_name(array->type),
                              tensor_shape_text(&array->shape, shape), needed,
                              file->size - array->offset);
    return true;
}

bool npy_read_header(tensorfile *file) {
    unsigned char start[LENGTH_OFFSET + 4];
    if (!tensorfile_read_at(file, 0, start, sizeof start))
        return false;
    const unsigned major = start[6], minor = start[7];
    if (major < 1 || major > 3 || minor != 0)
        return REFUSE("%s has .npy version %u.%u; versions 1.0, 2.0 and 3.0 are known", file->path,
                      major, minor);
    const size_t length_size = major == 1 ? 2 : 4, text_offset = LENGTH_OFFSET + length_size;
    const size_t length = (size_t)tensorfile_little_endian(start + LENGTH_OFFSET, length_size);
    if (length > MAX_HEADER_BYTES || text_offset + length > file->size)
        return REFUSE_DAMAGED(file, "its header claims %zu bytes, more than %s", length,
                              length > MAX_HEADER_BYTES ? "the limit of 1 MiB" : "the file has");

    file->tensors = malloc(sizeof *file->tensors);
    if (!file->tensors)
        return REFUSE_NO_MEMORY(file->path);
    *file->tensors = (tensor){.file = file, .name = strdup(""), .offset = text_offset + length};
    file->count = 1;
    char *text = calloc(length + 1, 1);
    const bool parsed = text && file->tensors->name
                            ? tensorfile_read_at(file, text_offset, text, length) &&
                                  parse_header(file, text, length, file->tensors)
                            : REFUSE_NO_MEMORY(file->path);
    free(text);
    return parsed;
}

void npy_write_header(FILE *stream, tensor_type type, const tensor_shape *shape) {
    char dims[TENSOR_SHAPE_TEXT], text[TENSOR_SHAPE_TEXT + 64];
    tensor_shape_text(shape, dims);
    const int used = snprintf(text, sizeof text,
                              "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                              tensor_type_size(type) == 1 ? '|' : '<', tensor_types[type].npy,
                              (int)strlen(dims) - 2, dims + 1, shape->rank == 1 ? "," : "");
    const int text_offset = LENGTH_OFFSET + 2;
    const int length = ((text_offset + used) / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT - text_offset;
    fprintf(stream, NPY_MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xff, length >> 8, length - 1, text);
}
