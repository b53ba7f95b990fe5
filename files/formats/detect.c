/* Telling what a path is: a folder by its kind, and a file by its first bytes. */
#include "formats/formats.h"

#include <string.h>
#include <sys/stat.h>

/* What people mistake for a tensor file. */
static const struct {
    const char *start, *explanation;
} lookalikes[] = {
    {"PK\x03\x04", "it is a zip archive. Unzip an .npz to get its .npy files; save a PyTorch "
                   "checkpoint with safetensors.torch.save_file"},
    {"version https://git-lfs", "it is a Git LFS pointer. Fetch the data with `git lfs pull`"},
    {"\x89HDF", "it is an HDF5 file. Save the array with numpy.save"},
    {"\x1f\x8b", "it is compressed. Unpack it with gunzip"},
    {"\x80\x02", "it is a pickle. Save the array with numpy.save"},
    {"\x80\x04", "it is a pickle. Save the array with numpy.save"},
    {"tjgg", "it is in GGML's format from before GGUF. Convert it with llama.cpp"},
    {"{", "it looks like JSON. For a Hugging Face checkpoint, name its folder"},
};

static bool file_starts_with(const mapped_file *file, const char *start) {
    return file->size >= strlen(start) && memcmp(file->bytes, start, strlen(start)) == 0;
}

/* safetensors has no magic number: it starts with a 64-bit length, and then a JSON object. */
static lathe_status read_without_magic(lathe_checkpoint *checkpoint, const mapped_file *file,
                                       const char *expected) {
    const unsigned char *bytes = file->bytes;
    const bool has_json = file->size > 8 && bytes[8] && strchr("{ \t\r\n", bytes[8]);
    if (has_json && little_endian(bytes, 8) <= UINT32_MAX)
        return safetensors_read(checkpoint, file);
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++)
        if (file_starts_with(file, lookalikes[i].start))
            return FAIL(LATHE_ERROR_UNSUPPORTED, "%s is not a %s file: %s", file->path, expected,
                        lookalikes[i].explanation);
    if (has_json && bytes[8] == '{')
        return safetensors_read(checkpoint, file);
    return FAIL(LATHE_ERROR_IO, "%s is damaged, or is not a %s file: %s", file->path, expected,
                file->size ? "it does not start as one does" : "it is empty");
}

lathe_status read_shard(lathe_checkpoint *checkpoint, const char *path) {
    const mapped_file *file;
    TRY(file_map(checkpoint, path, &file));
    return read_without_magic(checkpoint, file, "safetensors");
}

lathe_status read_file(lathe_checkpoint *checkpoint, const char *path) {
    const mapped_file *file;
    TRY(file_map(checkpoint, path, &file));
    if (file_starts_with(file, NPY_MAGIC))
        return npy_read(checkpoint, file);
    if (file_starts_with(file, GGUF_MAGIC))
        return gguf_read(checkpoint, file);
    return read_without_magic(checkpoint, file, ".npy, safetensors or GGUF");
}

lathe_status read_path(lathe_checkpoint *checkpoint, const char **folder) {
    const char *path = checkpoint->path, *slash = strrchr(path, '/');
    struct stat status;
    const bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        return folder_read(checkpoint, *folder = path, NULL);
    *folder = slash ? arena_format(&checkpoint->memory, "%.*s", (int)(slash - path), path) : ".";
    if (!*folder)
        return FAIL_NO_MEMORY(path);
    if (exists && ends_with(path, INDEX_EXTENSION))
        return folder_read(checkpoint, *folder, slash ? slash + 1 : path);
    return read_file(checkpoint, path);
}
