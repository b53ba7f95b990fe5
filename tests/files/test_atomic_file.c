#include "atomic_file.h"
#include "samples.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *listing(const char *folder) {
    return run_process((const char *const[]){"ls", "-A", folder, NULL}, NULL).out;
}

static void replaces_only_at_the_commit(void **state) {
    (void)state;
    const char *folder = temp_folder(), *path = put_text(folder, "out", "old");
    assert_int_equal(chmod(path, 0640), 0);
    for (int commit = 0; commit < 2; commit++) {
        atomic_file file;
        assert_true(atomic_file_open(&file, path));
        fputs("new", file.stream);
        fflush(file.stream);
        assert_string_equal(get_file(path, NULL), "old");
        if (commit)
            assert_true(atomic_file_commit(&file));
        atomic_file_discard(&file);
        assert_string_equal(get_file(path, NULL), commit ? "new" : "old");
        assert_string_equal(listing(folder), "out\n");
    }
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0640);
}

static void keeps_the_old_file_when_a_write_fails(void **state) {
    (void)state;
    const char *folder = temp_folder(), *path = put_text(folder, "out", "old");
    static const char large[1 << 16];
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    const bool written = atomic_file_write(path, large, sizeof large);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_refused(written, "out: File too large");
    assert_string_equal(get_file(path, NULL), "old");
    assert_string_equal(listing(folder), "out\n");
}

static void writes_through_links_and_into_pipes(void **state) {
    (void)state;
    const char *folder = temp_folder();
    const char *link = format_text("%s/link", folder), *pipe = format_text("%s/pipe", folder);
    assert_int_equal(symlink("target", link), 0);
    assert_true(atomic_file_write(link, "one", 3));
    assert_true(atomic_file_write(link, "two", 3));
    assert_string_equal(get_file(format_text("%s/target", folder), NULL), "two");

    assert_int_equal(mkfifo(pipe, 0600), 0);
    const int reader = open(pipe, O_RDONLY | O_NONBLOCK);
    char got[8] = "";
    assert_true(atomic_file_write(pipe, "three", 5));
    assert_int_equal(read(reader, got, 7), 5);
    assert_string_equal(got, "three");
    close(reader);
}

static void says_why_it_cannot_write(void **state) {
    (void)state;
    const char *folder = temp_folder(), *loop = format_text("%s/loop", folder);
    assert_refused(atomic_file_check(folder), "Is a directory");
    assert_refused(atomic_file_check(format_text("%s/absent/out", folder)), "absent/out: No such");
    assert_true(atomic_file_check(format_text("%s/out", folder)));
    assert_string_equal(listing(folder), "");
    assert_int_equal(symlink("loop", loop), 0);
    assert_refused(atomic_file_check(loop), "levels of symbolic links");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replaces_only_at_the_commit),
        cmocka_unit_test(keeps_the_old_file_when_a_write_fails),
        cmocka_unit_test(writes_through_links_and_into_pipes),
        cmocka_unit_test(says_why_it_cannot_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
