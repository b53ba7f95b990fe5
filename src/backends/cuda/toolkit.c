#include "backends/cuda/toolkit.h"

#include "base/system/file.h"
#include "base/util.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 20, LARGEST_LOADER_CACHE = 1 << 26 };

typedef struct search {
    const toolkit_query *query;
    toolkit_library *found;
    int newest; /* the latest major version that will do */
    text looked, passed_over;
    int only; /* if not 0, the one major version to look for */
} search;

static bool try_file(search *state, const char *path, int major) {
    if (!is_file(path))
        return false;
    if (major > state->newest) {
        if (!state->passed_over.size)
            text_format(&state->passed_over, " (%s is too new: it needs CUDA %d)", path, major);
        return false;
    }
    state->found->major = major;
    return realpath(path, state->found->path);
}

static bool try_folder(search *state, const char *folder) {
    if (!is_folder(folder))
        return false;
    char path[PATH_MAX];
    if (state->only)
        return path_format(path, "%s/lib%s.so.%d", folder, state->query->library, state->only) &&
               try_file(state, path, state->only);
    /* Downwards from the newest that will do; then the newer ones, only to report them. */
    for (int step = 0; step <= NEWEST_MAJOR - OLDEST_MAJOR; step++) {
        const int older = state->newest - step;
        const int major = older >= OLDEST_MAJOR ? older : OLDEST_MAJOR + step;
        if (path_format(path, "%s/lib%s.so.%d", folder, state->query->library, major) &&
            try_file(state, path, major))
            return true;
    }
    return false;
}

/* `root` is taken literally, and `pattern` may have wildcards. The latest version goes first. */
static bool try_pattern(search *state, const char *root, const char *pattern) {
    text whole = {0};
    for (const char *c = root; *c; c++)
        text_format(&whole, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    text_add(&whole, pattern);
    glob_t matches = {0};
    const int result = whole.failed ? GLOB_NOSPACE : glob(whole.data, 0, NULL, &matches);
    state->looked.failed |= result == GLOB_NOSPACE;
    bool found = false;
    for (size_t i = result == 0 ? matches.gl_pathc : 0; i > 0 && !found; i--)
        found = try_folder(state, matches.gl_pathv[i - 1]);
    globfree(&matches);
    text_free(&whole);
    return found;
}

static bool try_toolkit(search *state, const char *root) {
    char folder[PATH_MAX];
    return (path_format(folder, "%s/lib64", root) && try_folder(state, folder)) ||
           (path_format(folder, "%s/lib", root) && try_folder(state, folder)) ||
           try_pattern(state, root, "/targets/*/lib");
}

/* `packages` leads from the root to a site-packages folder. */
static bool try_wheels(search *state, const char *root, const char *packages) {
    char pattern[PATH_MAX];
    return (path_format(pattern, "%s/nvidia/cu[0-9]*/lib", packages) &&
            try_pattern(state, root, pattern)) ||
           (path_format(pattern, "%s/nvidia/%s/lib", packages, state->query->package) &&
            try_pattern(state, root, pattern));
}

static bool try_packages(search *state, const char *folder) {
    return try_wheels(state, folder, "");
}

static bool try_python(search *state, const char *prefix) {
    return try_wheels(state, prefix, "/lib/python3*/*-packages");
}

static bool try_home(search *state, const char *home) {
    return try_wheels(state, home, "/.local/lib/python3*/site-packages");
}

static bool try_beside_programs(search *state, const char *bin) {
    char folder[PATH_MAX];
    return (path_format(folder, "%s/../lib", bin) && try_folder(state, folder)) ||
           try_wheels(state, bin, "/../lib/python3*/*-packages");
}

/* A variable that holds folders between colons. */
static bool try_variable(search *state, const char *name, bool (*try)(search *, const char *)) {
    const char *list = environment_value(name);
    text_format(&state->looked, list ? "$%s (%.120s), " : "$%s (not set), ", name, list);
    while (list && *list) {
        char folder[PATH_MAX];
        const size_t length = strcspn(list, ":");
        if (length && path_format(folder, "%.*s", (int)length, list) && try(state, folder))
            return true;
        list += length + (list[length] == ':');
    }
    return false;
}

/* The paths in the dynamic loader's cache are plain strings, whatever its version. */
static bool try_loader_cache(search *state) {
    text_add(&state->looked, "the system's libraries, ");
    char name[PATH_MAX], folder[PATH_MAX];
    text cache = {0};
    const int error = file_read("/etc/ld.so.cache", LARGEST_LOADER_CACHE, &cache);
    state->looked.failed |= error == ENOMEM;
    bool found = false;
    if (!error && path_format(name, "/lib%s.so.", state->query->library))
        for (const char *item = NULL; !found && (item = text_next_item(&cache, item));)
            found = *item == '/' && strstr(item, name) && path_folder(folder, item) &&
                    try_folder(state, folder);
    text_free(&cache);
    return found;
}

static bool try_usual_folders(search *state) {
    text_add(&state->looked, "/usr/local/cuda*, /opt/cuda, ");
    return try_toolkit(state, "/usr/local/cuda") ||
           try_pattern(state, "", "/usr/local/cuda-*/lib64") || try_toolkit(state, "/opt/cuda");
}

/* A Python program that loads Lathe has its packages beside its interpreter. */
static bool try_running_program(search *state) {
    char program[PATH_MAX], folder[PATH_MAX];
    text_add(&state->looked, "and beside this program");
    return realpath("/proc/self/exe", program) && path_folder(folder, program) &&
           try_beside_programs(state, folder);
}

/* pip installs the library in site-packages/lathe/lib. The interpreter would not lead there, since
 * that of a virtual environment is a link to the system's. */
static bool try_own_package(search *state) {
    static const char inside_the_library = 0;
    Dl_info library;
    char folder[PATH_MAX];
    return dladdr(&inside_the_library, &library) && path_folder(folder, library.dli_fname) &&
           try_wheels(state, folder, "/../..");
}

static bool try_everywhere(search *state) {
    if (try_variable(state, "CUDA_HOME", try_toolkit) ||
        try_variable(state, "CUDA_PATH", try_toolkit) ||
        try_variable(state, "CONDA_PREFIX", try_toolkit) ||
        try_variable(state, "LD_LIBRARY_PATH", try_folder))
        return true;
    if (try_loader_cache(state) || try_usual_folders(state))
        return true;
    text_add(&state->looked, "then for pip's packages beside Lathe's, under ");
    return try_own_package(state) || try_variable(state, "VIRTUAL_ENV", try_python) ||
           try_variable(state, "CONDA_PREFIX", try_python) ||
           try_variable(state, "PYTHONPATH", try_packages) ||
           try_variable(state, "HOME", try_home) ||
           try_variable(state, "PATH", try_beside_programs) || try_running_program(state);
}

/* 12 for libnvrtc.so.12.8; 0 if the name does not say. */
static int library_major(const char *path) {
    const char *version = strstr(path_name(path), ".so.");
    const long major = version ? strtol(version + strlen(".so."), NULL, 10) : 0;
    return (int)MIN(major, NEWEST_MAJOR);
}

static bool try_chosen(search *state, const char *chosen) {
    char real[PATH_MAX];
    text_format(&state->looked, "%s only, as $%s says", chosen, state->query->variable);
    if (is_folder(chosen))
        return try_folder(state, chosen) || try_toolkit(state, chosen);
    const int major = realpath(chosen, real) ? library_major(real) : 0;
    return try_file(state, chosen, major);
}

lathe_status toolkit_find_major(const toolkit_query *query, int major, toolkit_library *found) {
    const int driver_major = query->driver_version / 1000;
    search state = {query, found, driver_major ? MIN(driver_major, NEWEST_MAJOR) : NEWEST_MAJOR,
                    .only = major};
    const char *chosen = environment_value(query->variable);
    const bool present = chosen ? try_chosen(&state, chosen) : try_everywhere(&state);
    lathe_status status = text_status(&state.looked);
    if (!present && status == LATHE_OK && major)
        status = FAIL(LATHE_ERROR_UNSUPPORTED,
                      "no lib%s.so.%d was found. Looked in %s. Install it, or set %s to its path",
                      query->library, major, text_string(&state.looked), query->variable);
    if (!present && status == LATHE_OK)
        status = FAIL(LATHE_ERROR_UNSUPPORTED,
                      "no usable lib%s was found%s. Looked in %s. Install a CUDA toolkit of "
                      "version %d or later that is no newer than the driver, or set %s to the "
                      "library's path",
                      query->library, text_string(&state.passed_over), text_string(&state.looked),
                      OLDEST_MAJOR, query->variable);
    text_free(&state.looked);
    text_free(&state.passed_over);
    return status;
}

lathe_status toolkit_find(const toolkit_query *query, toolkit_library *found) {
    return toolkit_find_major(query, 0, found);
}

bool toolkit_find_beside(const toolkit_query *query, const char *neighbour,
                         toolkit_library *found) {
    char folder[PATH_MAX], wheel[PATH_MAX];
    const int major = library_major(neighbour);
    search state = {query, found, major, .looked = {0}};
    const bool present = major && !environment_value(query->variable) &&
                         path_folder(folder, neighbour) &&
                         (try_folder(&state, folder) ||
                          (path_format(wheel, "%s/../../%s/lib", folder, query->package) &&
                           try_folder(&state, wheel)));
    text_free(&state.passed_over);
    return present && found->major == major;
}
