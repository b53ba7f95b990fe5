#include "samples.h"

#include <stdio.h>
#include <string.h>

static const char *put_parts(const char *name, const char *magic, size_t magic_size,
                             int length_size, const char *header, const void *data, size_t size) {
    const char *path = format_text("%s/%s", temp_folder(), name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fwrite(magic, 1, magic_size, file);
    for (int byte = 0; byte < length_size; byte++)
        fputc((int)((uint64_t)strlen(header) >> 8 * byte & 0xff), file);
    fputs(header, file);
    fwrite(data, 1, size, file);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *put_npy(int version, const char *header, const void *data, size_t size) {
    return put_parts("x.npy", format_text("\x93NUMPY%c", version), 8, version == 1 ? 2 : 4, header,
                     data, size);
}

const char *put_safetensors(const char *header, const void *data, size_t size) {
    return put_parts("x.safetensors", "", 0, 8, header, data, size);
}

lathe_checkpoint *open_checkpoint(const char *path) {
    lathe_checkpoint *checkpoint;
    assert_ok(lathe_checkpoint_open(path, &checkpoint));
    return checkpoint;
}

void expect_no_checkpoint(const char *path, lathe_status status, const char *text) {
    lathe_checkpoint *checkpoint;
    assert_fails(lathe_checkpoint_open(path, &checkpoint), status, text);
    assert_null(checkpoint);
}

lathe_tensor_info tensor_named(const lathe_checkpoint *checkpoint, const char *name) {
    size_t index = 0;
    lathe_tensor_info info = {.struct_size = sizeof info};
    assert_ok(lathe_checkpoint_find_tensor(checkpoint, name, &index));
    assert_ok(lathe_checkpoint_get_tensor(checkpoint, index, &info));
    return info;
}

size_t layer_index(const lathe_checkpoint *checkpoint, const char *name) {
    size_t index = 0;
    assert_ok(lathe_checkpoint_find_layer(checkpoint, name, &index));
    return index;
}

const char *text_of(lathe_checkpoint *checkpoint, const char *key) {
    const char *text;
    assert_ok(lathe_checkpoint_get_text(checkpoint, key, &text));
    return text;
}

double number_of(lathe_checkpoint *checkpoint, const char *key) {
    double number = 0;
    assert_ok(lathe_checkpoint_get_number(checkpoint, key, &number));
    return number;
}
