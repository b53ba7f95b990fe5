/* Opening a file, telling its format, and finding a tensor in it. */
#include "formats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool tensorfile_read_at(const tensorfile *file, uint64_t offset, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t got =
            pread(file->descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return REFUSE_DAMAGED(file, "%s", "it ends too early");
        else if (errno != EINTR)
            return REFUSE("cannot read %s: %s", file->path, strerror(errno));
    }
    return true;
}

uint64_t tensorfile_little_endian(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;
    while (size--)
        value = value << 8 | bytes[size];
    return value;
}

/* What people mistake for a tensor file. */
static const struct {
    const char *start, *explanation;
} lookalikes[] = {
    {"PK\x03\x04", "it is a zip archive. Unzip an .npz to get its .npy files; save a PyTorch "
                   "checkpoint with safetensors.torch.save_file"},
    {"version https://git-lfs", "it is a Git LFS pointer. Fetch the data with `git lfs pull`"},
    {"GGUF", "it is a GGUF file. Use the model's safetensors release"},
    {"\x89HDF", "it is an HDF5 file. Save the array with numpy.save"},
    {"\x1f\x8b", "it is compressed. Unpack it with gunzip"},
    {"\x80\x02", "it is a pickle. Save the array with numpy.save"},
    {"\x80\x04", "it is a pickle. Save the array with numpy.save"},
    {"{", "it looks like JSON. For a sharded checkpoint, name the shard that holds the tensor"},
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool read_header(tensorfile *file) {
    char start[32] = {0};
    if (!tensorfile_read_at(file, 0, start, file->size < 31 ? (size_t)file->size : 31))
        return false;
    if (starts_with(start, NPY_MAGIC))
        return npy_read_header(file);
    /* safetensors has no magic number: it starts with a 64-bit length, and then a JSON object. */
    const bool small_length = tensorfile_little_endian((unsigned char *)start, 8) <= UINT32_MAX;
    if (start[8] == '{' && small_length)
        return safetensors_read_header(file);
    for (size_t i = 0; i < sizeof lookalikes / sizeof *lookalikes; i++)
        if (starts_with(start, lookalikes[i].start))
            return REFUSE("%s is not a .npy or safetensors file: %s", file->path,
                          lookalikes[i].explanation);
    if (start[8] == '{')
        return safetensors_read_header(file);
    return REFUSE("%s is damaged, or is not a .npy or safetensors file: %s", file->path,
                  file->size ? "it starts as neither does" : "it is empty");
}

static bool open_descriptor(tensorfile *file) {
    struct stat status;
    /* O_NONBLOCK: a named pipe is refused, not waited for. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return REFUSE("cannot open %s: %s", file->path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return REFUSE("cannot read %s: it is a %s, not a file", file->path,
                      S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
    file->size = (uint64_t)status.st_size;
    return true;
}

static tensorfile *open_prefix(const char *path, size_t length) {
    tensorfile *file = malloc(sizeof *file);
    if (file)
        *file = (tensorfile){.path = strndup(path, length), .descriptor = -1};
    if (file && file->path ? open_descriptor(file) && read_header(file) : REFUSE_NO_MEMORY(path))
        return file;
    tensorfile_close(file);
    return NULL;
}

tensorfile *tensorfile_open(const char *path) {
    return open_prefix(path, strlen(path));
}

void tensorfile_close(tensorfile *file) {
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    for (size_t i = 0; i < file->count; i++)
        free((char *)file->tensors[i].name);
    json_decref(file->metadata);
    free(file->tensors);
    free(file->path);
    free(file);
}

const char *tensorfile_path(const tensorfile *file) {
    return file->path;
}

size_t tensorfile_count(const tensorfile *file) {
    return file->count;
}

const tensor *tensorfile_at(const tensorfile *file, size_t index) {
    return &file->tensors[index];
}

const tensor *tensorfile_find(const tensorfile *file, const char *name) {
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    char near[2048];
    tensorfile_near_names(file, name, near, sizeof near);
    if (file->count == 0)
        tensorfile_set_error("%s holds no tensors", file->path);
    else if (!*name)
        tensorfile_set_error("%s holds %zu tensors: choose one, as in %s:NAME. Among them are:%s",
                             file->path, file->count, file->path, near);
    else if (file->count == 1 && !*file->tensors[0].name)
        tensorfile_set_error("%s holds one tensor, without a name: leave out \":%s\"", file->path,
                             name);
    else
        tensorfile_set_error("%s has no tensor \"%s\". The nearest names are:%s", file->path, name,
                             near);
    return NULL;
}

size_t tensor_spec_path_length(const char *spec) {
    const char *extension = strcasestr(spec, ".safetensors:");
    return extension ? (size_t)(strchr(extension, ':') - spec) : strlen(spec);
}

/* Paths and names may both hold colons, so the files that exist decide. */
static size_t existing_path_length(const char *spec) {
    size_t length = strlen(spec);
    char *path = strdup(spec);
    struct stat status;
    while (path && (stat(path, &status) != 0 || !S_ISREG(status.st_mode))) {
        char *colon = strrchr(path, ':');
        length = colon ? (size_t)(colon - path) : tensor_spec_path_length(spec);
        if (!colon)
            break;
        *colon = '\0';
    }
    free(path);
    return length;
}

const tensor *tensor_open(const char *spec) {
    const size_t length = existing_path_length(spec);
    const char *name = spec[length] ? spec + length + 1 : "";
    tensorfile *file = open_prefix(spec, length);
    if (!file)
        return NULL;
    const tensor *found = !*name && file->count == 1 ? file->tensors : tensorfile_find(file, name);
    if (!found)
        tensorfile_close(file);
    return found;
}

void tensor_close(const tensor *opened) {
    if (opened)
        tensorfile_close(opened->file);
}
