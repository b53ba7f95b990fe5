#include "core/program/input.h"

#include "base/source/source.h"
#include "base/system/file.h"
#include "core/program/binary.h"

#include <errno.h>
#include <string.h>

lathe_status input_read(const lathe_input *given, lathe_format format, program_input *input) {
    text *contents = &input->contents;
    input->name = given->path ? given->path : "program";
    input->from_file = !given->source;
    int error = 0;
    if (given->source) {
        const size_t size = given->source_size ? given->source_size : strlen(given->source);
        if (size > LARGEST_PROGRAM)
            error = EFBIG;
        else
            text_append(contents, given->source, size);
    } else {
        error = file_read(given->path, LARGEST_PROGRAM, contents);
    }
    TRY(text_status(contents));
    if (error == EFBIG)
        return FAIL(LATHE_ERROR_INVALID, "it is larger than the limit of 1 GiB");
    if (error)
        return FAIL(error == ENOENT ? LATHE_ERROR_NOT_FOUND : LATHE_ERROR_IO, "%s",
                    strerror(error));
    if (!contents->size)
        return FAIL(LATHE_ERROR_INVALID, "it is empty");
    input->format = format ? format : format_detect(contents->data, contents->size, input->name);
    return LATHE_OK;
}

lathe_status input_clean_text(program_input *input) {
    text *contents = &input->contents;
    const char *data = contents->data;
    if (source_is_wide(data, contents->size))
        return FAIL(LATHE_ERROR_INVALID, "it is UTF-16 or UTF-32 text; save it as UTF-8");
    size_t size = contents->size;
    while (size && (data[size - 1] == '\0' || data[size - 1] == '\x1a'))
        size--;
    if (!size || strlen(data) < size)
        return FAIL(LATHE_ERROR_INVALID,
                    "it has a NUL at byte %zu, so it is not UTF-8 text, and it is no binary that "
                    "Lathe recognises",
                    strlen(data));
    text_truncate(contents, size);
    if (!source_is_clean(data, size))
        source_clean(contents);
    return LATHE_OK;
}
