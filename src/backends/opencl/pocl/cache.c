/* PoCL trusts every file that it finds in its own cache, which is laid out so:
 *
 *   ROOT/AB/CDEF.../program.bc                  the program's hash, in the letters A to P
 *   ROOT/AB/CDEF.../KERNEL/VARIANT/KERNEL.so
 *
 * It has no checksums, so a file counts as whole if its own headers account for its length. PoCL
 * renames finished files into place, so one that is being written is never seen here. */
#include "backends/opencl/pocl/pocl.h"
#include "base/system/file.h"
#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HASH_LETTERS "ABCDEFGHIJKLMNOP"

enum { IN_ROOT, IN_PREFIX, IN_PROGRAM, IN_KERNEL, IN_VARIANT };
enum { PREFIX_LENGTH = 2, REST_LENGTH = 37 };

static char root[PATH_MAX];

void pocl_cache_locate(void) {
    const char *chosen = environment_value("POCL_CACHE_DIR");
    const char *caches = environment_value("XDG_CACHE_HOME"), *home = environment_value("HOME");
    if (chosen)
        path_format(root, "%s", chosen);
    else if (caches || !home)
        path_format(root, "%s/pocl/kcache", caches ? caches : "/tmp");
    else
        path_format(root, "%s/.cache/pocl/kcache", home);
}

bool pocl_is_kernel_file(const char *path) {
    const char *name = path_name(path), *folder = name;
    for (int slashes = 0; folder > path && (folder[-1] != '/' || ++slashes < 3);)
        folder--;
    const size_t length = strcspn(folder, "/");
    return folder > path && strncmp(name, folder, length) == 0 && strcmp(name + length, ".so") == 0;
}

/* The linker writes the table of sections last. */
static bool is_whole_library(int file, uint64_t size) {
    ElfW(Ehdr) header;
    ElfW(Shdr) names;
    return pread(file, &header, sizeof header, 0) == sizeof header &&
           memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_type == ET_DYN &&
           header.e_shoff <= size && header.e_shnum * sizeof names <= size - header.e_shoff &&
           pread(file, &names, sizeof names,
                 (off_t)(header.e_shoff + header.e_shstrndx * sizeof names)) == sizeof names &&
           names.sh_type == SHT_STRTAB;
}

/* LLVM bitcode is a magic word, then blocks that each give their length, and last the strings. */
static bool is_whole_bitcode(int file, uint64_t size) {
    enum { ENTER_BLOCK = 1, STRINGS_BLOCK = 23, WORD = 4 };
    char magic[WORD];
    if (pread(file, magic, WORD, 0) != WORD || memcmp(magic, "BC\xc0\xde", WORD) != 0)
        return false;
    struct {
        uint32_t kind, words;
    } block;
    for (uint64_t at = WORD; pread(file, &block, sizeof block, (off_t)at) == sizeof block &&
                             (block.kind & 3) == ENTER_BLOCK;) {
        at += sizeof block + (uint64_t)block.words * WORD;
        if ((block.kind >> 2 & 0xff) == STRINGS_BLOCK)
            return at <= size;
    }
    return false;
}

static lathe_status mend_file(const char *path, bool (*is_whole)(int file, uint64_t size)) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 && errno != EACCES)
        return LATHE_OK;
    struct stat about;
    const bool whole =
        file >= 0 && fstat(file, &about) == 0 && is_whole(file, (uint64_t)about.st_size);
    if (file >= 0)
        close(file);
    if (whole || unlink(path) == 0 || errno == ENOENT)
        return LATHE_OK;
    return FAIL(LATHE_ERROR_DRIVER,
                "%s, in PoCL's cache, is damaged and cannot be removed (%s): remove it, or set "
                "POCL_CACHE_DIR to another folder",
                path, strerror(errno));
}

static bool is_hash(const char *name, size_t length) {
    return strspn(name, HASH_LETTERS) == length && !name[length];
}

static lathe_status mend_folder(const char *folder, int depth);

static lathe_status mend_entry(const char *folder, const char *name, int depth) {
    char path[PATH_MAX];
    if (*name == '.' || (depth == IN_ROOT && !is_hash(name, PREFIX_LENGTH)) ||
        (depth == IN_PREFIX && !is_hash(name, REST_LENGTH)) ||
        !path_format(path, "%s/%s", folder, name))
        return LATHE_OK;
    if (depth == IN_PROGRAM && strcmp(name, "program.bc") == 0)
        return mend_file(path, is_whole_bitcode);
    if (depth == IN_VARIANT)
        return pocl_is_kernel_file(path) ? mend_file(path, is_whole_library) : LATHE_OK;
    return mend_folder(path, depth + 1);
}

static lathe_status mend_folder(const char *folder, int depth) {
    DIR *listing = opendir(folder);
    if (!listing)
        return LATHE_OK;
    lathe_status status = LATHE_OK;
    for (const struct dirent *entry; status == LATHE_OK && (entry = readdir(listing));)
        status = mend_entry(folder, entry->d_name, depth);
    closedir(listing);
    return status;
}

/* A binary's header names its folder, as "AB/CDEF...". */
bool pocl_cache_find_program(const text *binary, char folder[PATH_MAX]) {
    enum { HASH_AT = 36, HASH_SIZE = PREFIX_LENGTH + 1 + REST_LENGTH + 1 };
    if (!binary || binary->size < HASH_AT + HASH_SIZE || strcmp(binary->data, "poclbin") != 0)
        return false;
    const char *hash = binary->data + HASH_AT;
    return strspn(hash, HASH_LETTERS) == PREFIX_LENGTH && hash[PREFIX_LENGTH] == '/' &&
           is_hash(hash + PREFIX_LENGTH + 1, REST_LENGTH) &&
           path_format(folder, "%s/%s", root, hash);
}

bool pocl_cache_has_launch(const char *folder, const op_launch *launch) {
    const char *symbol = path_name(folder);
    const char *specialises = environment_value("POCL_WORK_GROUP_SPECIALIZATION");
    char path[PATH_MAX];
    if (specialises && strcmp(specialises, "0") == 0)
        return path_format(path, "%s/0-0-0/%s.so", folder, symbol) && is_file(path);
    const uint32_t *block = launch->block;
    bool is_wide = false;
    for (size_t i = 0; i < COUNT_OF(launch->grid); i++)
        is_wide |= (uint64_t)launch->grid[i] * block[i] >= POCL_WIDE_GRID;
    return path_format(path, "%s/%u-%u-%u-goffs0%s/%s.so", folder, block[0], block[1], block[2],
                       is_wide ? "" : "-smallgrid", symbol) &&
           is_file(path);
}

/* A source's hash is not known until PoCL has read its files, so the first build from source in a
 * process looks at all of them. */
lathe_status pocl_cache_mend(const text *binary) {
    static atomic_bool all_seen;
    char folder[PATH_MAX];
    if (pocl_cache_find_program(binary, folder))
        return mend_folder(folder, IN_PROGRAM);
    if (!all_seen)
        TRY(mend_folder(root, IN_ROOT));
    all_seen = true;
    return LATHE_OK;
}
