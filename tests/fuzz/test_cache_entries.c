#include "cache/store.h"
#include "fuzzer.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const hash128 key = {{1, 2, 3}};
static const char payload[] = "the bytes that a driver would be given";
static const char *entry_path;
static fuzz_sample entry;

static int store_one_entry(void **state) {
    (void)state;
    const char *folder = temp_folder();
    setenv("LATHE_CACHE_DIR", folder, 1);
    unsetenv("LATHE_CACHE");
    assert_true(store_save(STORE_TUNING, key, payload, sizeof payload));
    glob_t found;
    assert_int_equal(glob(format_text("%s/*/010203*", folder), 0, NULL, &found), 0);
    entry_path = format_text("%s", found.gl_pathv[0]);
    globfree(&found);
    entry.data = get_file(entry_path, &entry.size);
    return 0;
}

static bool is_served(void) {
    text loaded = {0};
    if (!store_load(STORE_TUNING, key, &loaded))
        return false;
    assert_int_equal(loaded.size, sizeof payload);
    assert_memory_equal(loaded.data, payload, sizeof payload);
    text_free(&loaded);
    return true;
}

/* Any change at all must be a miss. */
static bool load(const char *input, size_t size, void *context) {
    (void)context;
    overwrite_file(entry_path, input, size);
    const bool intact = size == entry.size && memcmp(input, entry.data, size) == 0;
    size_t payload_size;
    assert_int_equal(store_parse_entry(input, size, key, &payload_size), intact);
    assert_int_equal(is_served(), intact);
    return intact;
}

static void cache_entries(void **state) {
    (void)state;
    fuzz(&(fuzz_target){load, NULL, (const fuzz_sample[]){entry, {0}}, NULL, 10000});
}

static void huge_claims_cost_little_memory(void **state) {
    (void)state;
    const size_t peak = peak_memory();
    char bytes[256];
    assert_true(entry.size <= sizeof bytes);
    for (size_t at = 0; at + 4 <= entry.size; at += 4) {
        memcpy(bytes, entry.data, entry.size);
        memcpy(bytes + at, &(uint32_t){INT32_MAX / 2}, 4);
        assert_false(load(bytes, entry.size, NULL));
    }
    overwrite_file(entry_path, entry.data, entry.size);
    assert_int_equal(truncate(entry_path, 1 << 30), 0);
    assert_false(is_served());
    assert_little_memory_since(peak);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(huge_claims_cost_little_memory),
                                       cmocka_unit_test(cache_entries)};
    return cmocka_run_group_tests(tests, store_one_entry, NULL);
}
