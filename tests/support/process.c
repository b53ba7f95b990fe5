#include "support/process.h"

#include "support/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Strings stay reachable from here, so leak checkers have nothing to report. */
typedef struct kept_text {
    struct kept_text *next;
    char text[];
} kept_text;

static kept_text *kept;

static char *keep(size_t length) {
    kept_text *entry = calloc(1, sizeof *entry + length + 1);
    if (!entry)
        abort();
    entry->next = kept;
    kept = entry;
    return entry->text;
}

const char *format_text(const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = keep(length);
    va_start(args, format);
    vsnprintf(text, length + 1, format, args);
    va_end(args);
    return text;
}

const char *beside_tests(const char *relative_path) {
    char self[PATH_MAX] = "";
    assert_true(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    return format_text("%.*s/%s", (int)(strrchr(self, '/') - self), self, relative_path);
}

static const char *temp_root;
static pid_t temp_owner;

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

/* A test may have left a folder read-only. */
static int unlock_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)place;
    if (kind == FTW_D || kind == FTW_DNR)
        chmod(path, 0700);
    return 0;
}

static void remove_temp_root(void) {
    if (getpid() != temp_owner)
        return;
    nftw(temp_root, unlock_entry, 16, FTW_PHYS);
    nftw(temp_root, remove_entry, 16, FTW_PHYS | FTW_DEPTH);
}

static const char *make_folder(const char *parent) {
    char *path = (char *)format_text("%s/lathe-test-XXXXXX", parent);
    if (!mkdtemp(path))
        fail_msg("cannot make %s: %s", path, strerror(errno));
    return path;
}

const char *temp_folder(void) {
    if (!temp_root) {
        const char *parent = getenv("TMPDIR");
        temp_root = make_folder(parent && *parent ? parent : "/tmp");
        temp_owner = getpid();
        atexit(remove_temp_root);
    }
    return make_folder(temp_root);
}

const char *put_file(const char *folder, const char *name, const void *data, size_t size) {
    char *path = (char *)format_text("%s/%s", folder, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "wb");
    if (!file || (size && fwrite(data, size, 1, file) != 1) || fclose(file))
        fail_msg("cannot write %s: %s", path, strerror(errno));
    return path;
}

const char *put_text(const char *folder, const char *name, const char *text) {
    return put_file(folder, name, text, strlen(text));
}

static const char *read_and_close(int file, size_t *size) {
    struct stat info = {0};
    assert_int_equal(fstat(file, &info), 0);
    char *text = keep((size_t)info.st_size);
    assert_int_equal(pread(file, text, (size_t)info.st_size, 0), info.st_size);
    close(file);
    if (size)
        *size = (size_t)info.st_size;
    return text;
}

const char *get_file(const char *path, size_t *size) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        fail_msg("cannot read %s: %s", path, strerror(errno));
    return read_and_close(file, size);
}

static size_t length_of(const char *const *list) {
    size_t length = 0;
    while (list && list[length])
        length++;
    return length;
}

/* The caller frees the list, but not its strings. */
static const char **environment_with(const char *const *changes) {
    const size_t change_count = length_of(changes);
    const char **list =
        calloc(length_of((const char *const *)environ) + change_count + 1, sizeof *list);
    if (!list)
        abort();
    size_t count = 0;
    for (char **entry = environ; *entry; entry++) {
        bool changed = false;
        for (size_t i = 0; changes && changes[i]; i++) {
            const size_t length = strcspn(changes[i], "=");
            changed |= !strncmp(*entry, changes[i], length) && (*entry)[length] == '=';
        }
        if (!changed)
            list[count++] = *entry;
    }
    for (size_t i = 0; changes && changes[i]; i++)
        if (strchr(changes[i], '='))
            list[count++] = changes[i];
    return list;
}

process_result run_process(const char *const *argv, const process_options *options) {
    const process_options given = options ? *options : (process_options){0};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int files[3];
    for (int i = 0; i < 3; i++) {
        files[i] = memfd_create("lathe-test", MFD_CLOEXEC);
        assert_true(files[i] >= 0);
        posix_spawn_file_actions_adddup2(&actions, files[i], i);
    }
    if (given.input)
        assert_int_equal(pwrite(files[0], given.input, strlen(given.input), 0),
                         strlen(given.input));
    if (given.folder)
        posix_spawn_file_actions_addchdir_np(&actions, given.folder);

    const char **environment = environment_with(given.environment);
    pid_t child = 0;
    const int error = posix_spawnp(&child, argv[0], &actions, NULL, (char *const *)argv,
                                   (char *const *)environment);
    free(environment);
    posix_spawn_file_actions_destroy(&actions);
    close(files[0]);
    if (error)
        fail_msg("cannot run %s: %s", argv[0], strerror(error));
    int status = 0;
    while (waitpid(child, &status, 0) < 0)
        assert_int_equal(errno, EINTR);
    return (process_result){.status =
                                WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                            .out = read_and_close(files[1], NULL),
                            .err = read_and_close(files[2], NULL)};
}

process_result run_lathe(const char *const *args, const process_options *options) {
    const char *argv[128] = {beside_tests("../lathe")};
    const size_t count = length_of(args);
    assert_in_range(count, 0, sizeof argv / sizeof *argv - 2);
    memcpy(argv + 1, args, count * sizeof *args);
    use_test_cache();
    return run_process(argv, options);
}

/* Not print_error(), which cuts long text short. */
void expect_exit(process_result result, int status, const char *file, int line) {
    if (result.status == status)
        return;
    fprintf(stderr, "wanted exit status %d, got %d\n--- output\n%s--- errors\n%s", status,
            result.status, result.out, result.err);
    _fail(file, line);
}

void expect_contains(const char *text, const char *part, const char *file, int line) {
    if (text && strstr(text, part))
        return;
    fprintf(stderr, "wanted \"%s\" in:\n%s\n", part, text ? text : "(NULL)");
    _fail(file, line);
}
