#include "conformance/scale.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

test_scale scale_of(const fixture *f) {
    static const char *const names[] = {"tiny", "small", "large"};
    const char *name = getenv("LATHE_TEST_SCALE");
    if (!name)
        return f->info.kind == LATHE_KIND_CPU ? SCALE_SMALL : SCALE_LARGE;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            return (test_scale)i;
    fail_msg("LATHE_TEST_SCALE is \"%s\", but must be tiny, small or large", name);
    return SCALE_TINY;
}

uint64_t test_seed(void) {
    const char *seed = getenv("LATHE_TEST_SEED");
    return seed ? strtoull(seed, NULL, 0) : 1;
}

bool only_paths(void) {
    return getenv("LATHE_TEST_PATHS") != NULL;
}

int64_t random_magnitude(uint64_t *seed, uint64_t most_bits) {
    return 1 + (int64_t)random_below(seed, UINT64_C(2) << random_below(seed, most_bits));
}

bool in_shard(size_t turn) {
    const char *shard = getenv("LATHE_TEST_SHARD");
    if (!shard)
        return true;
    char *slash;
    const size_t mine = strtoul(shard, &slash, 10);
    const size_t count = *slash == '/' ? strtoul(slash + 1, NULL, 10) : 0;
    if (mine >= 1 && mine <= count)
        return turn % count == mine - 1;
    fail_msg("LATHE_TEST_SHARD is \"%s\", but must be like 1/4", shard);
    return false;
}

int64_t random_between(uint64_t *seed, int64_t least, int64_t most) {
    return least + (int64_t)random_below(seed, (uint64_t)(most - least + 1));
}

float *random_elements(uint64_t *seed, int64_t count, lathe_dtype dtype) {
    float *values = malloc((size_t)count * sizeof *values);
    void *rounded = malloc((size_t)count * lathe_dtype_size(dtype));
    assert_true(values && rounded);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = random_signed_unit(seed);
    assert_ok(lathe_dtype_convert(rounded, dtype, values, LATHE_F32, (size_t)count));
    assert_ok(lathe_dtype_convert(values, LATHE_F32, rounded, dtype, (size_t)count));
    free(rounded);
    return values;
}

const char *only_kernel(void) {
    const char *kernel = getenv("LATHE_TEST_KERNEL");
    return kernel && *kernel ? kernel : NULL;
}

/* Otherwise a misspelt name would skip every problem, and pass. */
__attribute__((constructor)) static void require_kernel(void) {
    lathe_setting_info first = {.struct_size = sizeof first};
    if (only_kernel() && lathe_setting_get_info(only_kernel(), 0, &first) != LATHE_OK) {
        print_error("LATHE_TEST_KERNEL: %s\n", lathe_last_error());
        exit(EXIT_FAILURE);
    }
}
