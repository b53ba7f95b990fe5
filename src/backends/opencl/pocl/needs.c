/* What PoCL's CPU device needs from the process: address space, and a linker that it can run. */
#include "backends/opencl/pocl/pocl.h"
#include "base/system/file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* In MiB: a little more than PoCL 3.1 to 7.1 take. */
enum { START_ROOM = 320, START_ROOM_PER_CORE = 32, COMPILE_ROOM = 640, LAUNCH_ROOM = 64 };

static bool is_limited(void) {
    struct rlimit space, data;
    return getrlimit(RLIMIT_AS, &space) == 0 && getrlimit(RLIMIT_DATA, &data) == 0 &&
           (space.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY);
}

static bool has_room(size_t bytes) {
    if (!is_limited())
        return true;
    void *probe = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (probe == MAP_FAILED)
        return false;
    munmap(probe, bytes);
    return true;
}

static lathe_status check_room(size_t mebibytes, const char *purpose) {
    if (has_room(mebibytes << 20))
        return LATHE_OK;
    return FAIL(LATHE_ERROR_OUT_OF_MEMORY,
                "%s needs %zu MiB, and the process's limit (ulimit -v or -d) leaves less", purpose,
                mebibytes);
}

lathe_status pocl_check_start(void) {
    const size_t cores = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    return check_room(START_ROOM + START_ROOM_PER_CORE * cores, "starting OpenCL's drivers");
}

lathe_status pocl_check_allocation(const backend_device *device, size_t size) {
    if (!is_pocl_cpu(device))
        return LATHE_OK;
    return check_room((size >> 20) + LAUNCH_ROOM, "the buffer, with room for PoCL to launch,");
}

static bool has_linker_in(const char *variable) {
    for (const char *list = environment_value(variable); list && *list;) {
        char path[PATH_MAX];
        const size_t length = strcspn(list, ":");
        if (length && path_format(path, "%.*s/ld", (int)length, list) && is_file(path) &&
            access(path, X_OK) == 0)
            return true;
        list += length + (list[length] == ':');
    }
    return false;
}

/* Even a binary is linked again, at a kernel's first launch with each block size. */
static lathe_status check_linker(const backend_device *device) {
    const char *selector = device->entry->info.selector;
    if (!has_linker_in("PATH") && !has_linker_in("COMPILER_PATH"))
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "PoCL links the kernels of %s with ld, which is not on the PATH: install "
                    "binutils, or add its folder",
                    selector);
    struct sigaction child;
    if (sigaction(SIGCHLD, NULL, &child) == 0 &&
        (child.sa_handler == SIG_IGN || child.sa_flags & SA_NOCLDWAIT))
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "PoCL links the kernels of %s with ld, and cannot wait for it while the "
                    "process ignores SIGCHLD: give that signal its default action",
                    selector);
    return LATHE_OK;
}

lathe_status pocl_check_compile(const backend_device *device) {
    if (!is_pocl_cpu(device))
        return LATHE_OK;
    TRY(check_linker(device));
    TRY(check_room(COMPILE_ROOM, "PoCL's compiler"));
    return pocl_cache_mend(NULL);
}

lathe_status pocl_check_load(const backend_device *device, const text *binary, text *folder) {
    if (!is_pocl_cpu(device))
        return LATHE_OK;
    error_mute();
    const bool can_link = check_linker(device) == LATHE_OK;
    error_unmute();
    char path[PATH_MAX];
    if (!can_link && pocl_cache_find_program(binary, path))
        text_add(folder, path);
    else if (!can_link)
        TRY(check_linker(device));
    TRY(text_status(folder));
    TRY(check_room(LAUNCH_ROOM, "PoCL's compiler"));
    return pocl_cache_mend(binary);
}

lathe_status pocl_check_launch(const backend_device *device, const op_launch *launch) {
    return pocl_cache_has_launch(launch->kernel->pocl_folder, launch) ? LATHE_OK
                                                                      : check_linker(device);
}
