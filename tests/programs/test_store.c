#include "base/system/clock.h"
#include "base/system/file.h"
#include "base/util.h"
#include "cache/store.h"
#include "helpers.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ONE_BLOCK = 4000, LARGE = 200000 };

static hash128 key_of(uint64_t number) {
    return hash_bytes(&number, sizeof number);
}

static bool save(store_section section, uint64_t number, size_t size) {
    static unsigned char payload[LARGE];
    memset(payload, (int)(number % 251), size);
    return store_save(section, key_of(number), payload, size);
}

/* 1 for a hit, 0 for a miss, and -1 for wrong bytes. */
static int load(store_section section, uint64_t number, size_t size) {
    text payload = {0};
    if (!store_load(section, key_of(number), &payload))
        return 0;
    bool right = payload.size == size;
    for (size_t i = 0; right && i < size; i++)
        right = (unsigned char)payload.data[i] == number % 251;
    text_free(&payload);
    return right ? 1 : -1;
}

static lathe_cache_info cache_info(void) {
    lathe_cache_info info = {.struct_size = sizeof info};
    assert_ok(lathe_cache_get_info(&info));
    return info;
}

static mode_t permissions(const char *path) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_mode & 0777;
}

static void entries_are_private(void **state) {
    (void)state;
    const char *cache = use_fresh_cache();
    assert_true(save(STORE_PROGRAMS, 1, 100));
    assert_int_equal(load(STORE_PROGRAMS, 1, 100), 1);
    assert_int_equal(load(STORE_TUNING, 1, 100), 0);
    assert_int_equal(permissions(cache), 0700);
    assert_int_equal(permissions(some_cache_entry(cache)), 0600);

    assert_int_equal(chmod(format_text("%s/programs", cache), 0777), 0);
    assert_int_equal(load(STORE_PROGRAMS, 1, 100), 0);
    assert_false(save(STORE_PROGRAMS, 2, 100));
    assert_contains(cache_info().problem, "others may write");
}

static void any_damage_is_a_miss(void **state) {
    (void)state;
    const char *cache = use_fresh_cache(), *folder = format_text("%s/programs", cache);
    assert_true(save(STORE_PROGRAMS, 1, 20));
    size_t size;
    const char *path = some_cache_entry(cache), *whole = get_file(path, &size);
    char bytes[128] = {0};
    for (size_t i = 0; i < size; i++) {
        memcpy(bytes, whole, size);
        put_file(folder, path_name(path), bytes, i);
        assert_int_equal(load(STORE_PROGRAMS, 1, 20), 0);
        bytes[i] ^= 0x10;
        put_file(folder, path_name(path), bytes, size);
        assert_int_equal(load(STORE_PROGRAMS, 1, 20), 0);
    }
    put_file(folder, path_name(path), whole, size + 1);
    assert_int_equal(load(STORE_PROGRAMS, 1, 20), 0);
    char other[HASH_HEX_SIZE];
    hash_to_hex(key_of(252), other);
    put_file(folder, format_text("%s.lathe", other), whole, size);
    assert_int_equal(load(STORE_PROGRAMS, 252, 20), 0);
    assert_true(save(STORE_PROGRAMS, 1, 20));
    assert_int_equal(load(STORE_PROGRAMS, 1, 20), 1);
}

static void writers_may_race_and_be_killed(void **state) {
    (void)state;
    enum { WRITERS = 6, KEYS = 16, CAP = 2 << 20 };
    use_fresh_cache();
    setenv("LATHE_CACHE_SIZE", "2M", 1);
    for (uint64_t round = 0; round < 8; round++) {
        pid_t writers[WRITERS];
        for (uint64_t i = 0; i < WRITERS; i++) {
            writers[i] = fork();
            assert_true(writers[i] >= 0);
            for (uint64_t seed = round * WRITERS + i; writers[i] == 0;) {
                alarm(10);
                save(STORE_PROGRAMS, random_below(&seed, KEYS), LARGE);
                if (load(STORE_PROGRAMS, random_below(&seed, KEYS), LARGE) < 0 || getppid() == 1)
                    _exit(1);
            }
        }
        clock_sleep(0.03);
        int killed = 0;
        for (size_t i = 0; i < WRITERS; i++) {
            int status;
            kill(writers[i], SIGKILL);
            killed += waitpid(writers[i], &status, 0) == writers[i] && WIFSIGNALED(status) &&
                      WTERMSIG(status) == SIGKILL;
        }
        assert_int_equal(killed, WRITERS);
        for (uint64_t number = 0; number < KEYS; number++)
            assert_true(load(STORE_PROGRAMS, number, LARGE) >= 0);
    }
    for (uint64_t number = 0; number < KEYS; number++) {
        assert_true(save(STORE_PROGRAMS, number, LARGE));
        assert_int_equal(load(STORE_PROGRAMS, number, LARGE), 1);
    }
    assert_in_range(cache_info().program_bytes, LARGE, CAP);
}

static void the_cap_drops_the_least_recently_used(void **state) {
    (void)state;
    enum { ROOM = 100, SAVES = 500 };
    use_fresh_cache();
    setenv("LATHE_CACHE_SIZE", "400K", 1);
    assert_true(save(STORE_TUNING, 0, ONE_BLOCK));
    uint64_t sweeps = 0, before = 0;
    for (uint64_t number = 0; number < SAVES; number++) {
        assert_true(save(STORE_PROGRAMS, number, ONE_BLOCK));
        assert_int_equal(load(STORE_PROGRAMS, 0, ONE_BLOCK), 1);
        const uint64_t count = cached_program_count();
        assert_true(count <= ROOM);
        sweeps += count <= before;
        before = count;
    }
    assert_in_range(sweeps, 1, SAVES / (ROOM / 4));
    assert_int_equal(load(STORE_PROGRAMS, 1, ONE_BLOCK), 0);
    assert_int_equal(load(STORE_PROGRAMS, SAVES - ROOM / 2, ONE_BLOCK), 1);
    assert_int_equal(load(STORE_TUNING, 0, ONE_BLOCK), 1);
    setenv("LATHE_CACHE_SIZE", "100 KB", 1);
    assert_false(save(STORE_PROGRAMS, SAVES, LARGE));
}

static void a_save_below_the_cap_lists_nothing(void **state) {
    (void)state;
    const char *cache = use_fresh_cache();
    setenv("LATHE_CACHE_SIZE", "64K", 1);
    assert_true(save(STORE_PROGRAMS, 0, ONE_BLOCK));
    /* Only a listing could notice this, which is past the cap on its own. */
    const char *litter =
        put_text(cache, "programs/0123456789abcdef0123456789abcdef.1-2-3.lathe-part", "");
    assert_int_equal(truncate(litter, LARGE), 0);
    for (uint64_t number = 1; number < 10; number++)
        assert_true(save(STORE_PROGRAMS, number, ONE_BLOCK));
    assert_true(is_file(litter));
    assert_int_equal(unlink(format_text("%s/programs/ledger.lathe", cache)), 0);
    assert_true(save(STORE_PROGRAMS, 10, ONE_BLOCK));
    assert_false(is_file(litter));
}

static void the_environment_chooses_the_folder(void **state) {
    (void)state;
    const char *home = temp_folder();
    use_fresh_cache();
    setenv("HOME", home, 1);
    setenv("XDG_CACHE_HOME", format_text("%s/xdg", home), 1);
    setenv("LATHE_CACHE_DIR", "", 1);
    assert_string_equal(cache_info().path, format_text("%s/xdg/lathe", home));
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_string_equal(cache_info().path, format_text("%s/.cache/lathe", home));
    assert_string_equal(cache_info().problem, "");
    assert_false(is_folder(cache_info().path));

    const char *const refusals[][3] = {
        {"HOME", format_text("%s/missing", home), "no home folder"},
        {"HOME", "", "no home folder"},
        {"LATHE_CACHE_DIR", format_text("%s/x", put_text(home, "file", "")), "Not a directory"},
        {"LATHE_CACHE_SIZE", "lots", "LATHE_CACHE_SIZE"},
        {"LATHE_CACHE", "off", "switches it off"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (i > 1)
            use_fresh_cache();
        setenv(refusals[i][0], refusals[i][1], 1);
        assert_false(save(STORE_PROGRAMS, 1, 10));
        assert_contains(cache_info().problem, refusals[i][2]);
    }
}

static void a_file_size_limit_costs_only_the_entry(void **state) {
    (void)state;
    use_fresh_cache();
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ONE_BLOCK, usual.rlim_max}), 0);
    const bool saved = save(STORE_PROGRAMS, 1, LARGE);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_false(saved);
    assert_int_equal(cache_info().program_bytes, 0);
}

static void clearing_spares_other_files(void **state) {
    (void)state;
    const char *cache = use_fresh_cache();
    assert_ok(lathe_cache_clear(LATHE_CACHE_PROGRAMS));
    assert_true(save(STORE_PROGRAMS, 1, 10) && save(STORE_TUNING, 2, 10));
    const char *const others[] = {
        put_text(cache, "notes.txt", "x"), put_text(cache, "programs/mine.lathe", "x"),
        put_text(cache, "tuning/0123456789abcdef0123456789abcdef.txt", "x")};
    assert_ok(lathe_cache_clear(LATHE_CACHE_PROGRAMS));
    assert_int_equal(cache_info().program_count, 0);
    assert_int_equal(cache_info().tuning_count, 1);
    assert_ok(lathe_cache_clear(LATHE_CACHE_TUNING));
    assert_int_equal(cache_info().tuning_count, 0);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_true(is_file(others[i]));
    assert_fails(lathe_cache_clear(0), LATHE_ERROR_INVALID, "parts");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_are_private),
        cmocka_unit_test(any_damage_is_a_miss),
        cmocka_unit_test(writers_may_race_and_be_killed),
        cmocka_unit_test(the_cap_drops_the_least_recently_used),
        cmocka_unit_test(a_save_below_the_cap_lists_nothing),
        cmocka_unit_test(the_environment_chooses_the_folder),
        cmocka_unit_test(a_file_size_limit_costs_only_the_entry),
        cmocka_unit_test(clearing_spares_other_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
