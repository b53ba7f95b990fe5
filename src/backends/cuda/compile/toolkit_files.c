/* The headers and the device runtime that go with an NVRTC. */
#include "backends/cuda/compile/compile.h"
#include "base/system/file.h"
#include "base/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_WITH_ONE_WHEEL_FOLDER = 13 };

/* The major version of the headers in a folder; 0 if they do not say. */
static int headers_major(const char *folder) {
    static const char definition[] = "#define CUDART_VERSION";
    char path[PATH_MAX], start[16384] = "";
    const int file = path_format(path, "%s/cuda_runtime_api.h", folder)
                         ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
                         : -1;
    if (file < 0)
        return 0;
    const char *found = read(file, start, sizeof start - 1) > 0 ? strstr(start, definition) : NULL;
    close(file);
    return found ? (int)(strtol(found + strlen(definition), NULL, 10) / 1000) : 0;
}

static bool add_folder(compiler_info *found, const char *root, const char *relative,
                       const char *sign) {
    char path[PATH_MAX], real[PATH_MAX];
    if (!path_format(path, "%s/%s/%s", root, relative, sign) || access(path, F_OK) != 0 ||
        !path_format(path, "%s/%s", root, relative) || !realpath(path, real))
        return false;
    text_add_item(&found->system_folders, "%s", real);
    return true;
}

/* Headers that do not give their version are trusted only in the library's own installation. */
static bool has_version(const char *root, const char *relative, int major, bool own) {
    char folder[PATH_MAX];
    const int its_major = path_format(folder, "%s/%s", root, relative) ? headers_major(folder) : 0;
    return !major || its_major == major || (own && !its_major);
}

static bool add_toolkit(compiler_info *found, const char *root, int major, bool own) {
    if (!root || !has_version(root, "include", major, own))
        return false;
    const bool complete = add_folder(found, root, "include", "cuda_fp16.h");
    if (complete || own)
        add_folder(found, root, "include/cccl", "cuda");
    return complete;
}

/* Up to CUDA 12 each of pip's wheels has its own folder. Its name is the same for CUDA 11, so only
 * pip's record of the installation tells them apart. */
static bool add_wheel(compiler_info *found, const char *root, const char *package, const char *sign,
                      int major) {
    char path[PATH_MAX], record[PATH_MAX];
    if (!path_format(path, "%s/../%s/include", root, package) || !is_folder(path) ||
        !path_format(path, "%s/../..", root) || !path_format(record, "nvidia_%s_cu", package))
        return false;
    DIR *packages = opendir(path);
    bool foreign = false;
    for (const struct dirent *entry; packages && major && (entry = readdir(packages));) {
        if (!starts_with(entry->d_name, record))
            continue;
        foreign = strtol(entry->d_name + strlen(record), NULL, 10) != major;
        if (!foreign)
            break;
    }
    if (packages)
        closedir(packages);
    return !foreign && path_format(path, "../%s/include", package) &&
           add_folder(found, root, path, sign);
}

static bool add_wheels(compiler_info *found, const char *root, int major) {
    if (major >= FIRST_WITH_ONE_WHEEL_FOLDER || strcmp(path_name(root), "cuda_nvrtc") != 0)
        return false;
    const bool complete = has_version(root, "../cuda_runtime/include", major, true) &&
                          add_wheel(found, root, "cuda_runtime", "cuda_fp16.h", major);
    add_wheel(found, root, "cuda_cccl", "cuda", major);
    add_wheel(found, root, "cuda_nvcc", "crt", major);
    add_wheel(found, root, "curand", "curand_kernel.h", major);
    return complete;
}

void toolkit_find_headers(int major, compiler_info *found) {
    char folder[PATH_MAX], root[PATH_MAX];
    if (!path_folder(folder, found->path) || !path_folder(root, folder) ||
        add_toolkit(found, root, major, true) || add_wheels(found, root, major))
        return;
    const char *const others[] = {environment_value("CUDA_HOME"), environment_value("CUDA_PATH"),
                                  starts_with(root, "/usr/lib") ? "/usr" : NULL, "/usr/local/cuda"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (add_toolkit(found, others[i], major, false))
            return;
}

/* NULL if the header is not the toolkit's. */
static const char *wheel_of(const char *header, int major) {
    static const char *const wheels[][2] = {
        {"cuda/", "cuda-cccl"},
        {"cub/", "cuda-cccl"},
        {"thrust/", "cuda-cccl"},
        {"nv/", "cuda-cccl"},
        {"curand", "curand"},
        {"cuda_", "cuda-runtime"},
        {"cuda.h", "cuda-runtime"},
        {"cuComplex.h", "cuda-runtime"},
        {"mma.h", "cuda-runtime"},
        {"cooperative_groups", "cuda-runtime"},
        {"vector_types.h", "cuda-runtime"},
        {"vector_functions.h", "cuda-runtime"},
        {"math_constants.h", "cuda-runtime"},
        {"device_launch_parameters.h", "cuda-runtime"},
        {"device_functions.h", "cuda-runtime"},
        {"builtin_types.h", "cuda-runtime"},
        {"driver_types.h", "cuda-runtime"},
        {"library_types.h", "cuda-runtime"},
    };
    if (starts_with(header, "crt/"))
        return major >= FIRST_WITH_ONE_WHEEL_FOLDER ? "cuda-crt" : "cuda-nvcc";
    for (size_t i = 0; i < COUNT_OF(wheels); i++)
        if (starts_with(header, wheels[i][0]))
            return wheels[i][1];
    return NULL;
}

void toolkit_explain_missing_header(int major, const compiler_info *compiler, text *log) {
    static const char before[] = "open source file \"";
    const char *found = strstr(text_string(log), before);
    char header[PATH_MAX];
    if (!found)
        return;
    found += strlen(before);
    const char *wheel = path_format(header, "%.*s", (int)strcspn(found, "\""), found)
                            ? wheel_of(header, major)
                            : NULL;
    if (!wheel)
        return;
    text_format(log, "note: no CUDA %d header %s was found for %s; with pip, it is in nvidia-%s",
                major, header, compiler->path, wheel);
    if (major < FIRST_WITH_ONE_WHEEL_FOLDER)
        text_format(log, "-cu%d", major);
    text_format(log, ". Or set CUDA_HOME to a CUDA %d toolkit\n", major);
}

static bool has_device_runtime(const char *folder, const char *relative, char path[PATH_MAX]) {
    return path_format(path, "%s/%s/libcudadevrt.a", folder, relative) && is_file(path);
}

/* Beside the compiler, or in the installation that its headers came from. */
bool toolkit_find_device_runtime(const compiler_info *compiler, char path[PATH_MAX]) {
    char folder[PATH_MAX];
    if (*compiler->path && path_folder(folder, compiler->path) &&
        has_device_runtime(folder, ".", path))
        return true;
    for (const char *headers = NULL;
         (headers = text_next_item(&compiler->system_folders, headers));)
        if (has_device_runtime(headers, "../lib64", path) ||
            has_device_runtime(headers, "../lib", path))
            return true;
    return false;
}
