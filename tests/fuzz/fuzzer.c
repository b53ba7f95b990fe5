#include "fuzzer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct mutant {
    char bytes[FUZZ_CAPACITY];
    size_t size;
} mutant;

static const char *const edge_texts[] = {
    "0",
    "-1",
    "2147483647",
    "2147483648",
    "4294967296",
    "9223372036854775807",
    "18446744073709551616",
    "1e999",
    "\r\n",
    "\n",
    "\"",
    "\\",
    "%n%s",
    "\xef\xbb\xbf",
    "\xff\xfe",
};
static const uint64_t edge_numbers[] = {
    0, 1, 255, INT32_MAX, UINT32_MAX, 1ULL << 40, INT64_MAX, UINT64_MAX, UINT64_MAX - 15};

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static void replace(mutant *input, size_t at, size_t removed, const void *added, size_t size) {
    removed = least(removed, input->size - at);
    if (input->size - removed + size > sizeof input->bytes)
        return;
    memmove(input->bytes + at + size, input->bytes + at + removed, input->size - at - removed);
    memcpy(input->bytes + at, added, size);
    input->size += size - removed;
}

static const char *pick_word(const fuzz_target *target, uint64_t *seed) {
    size_t count = 0;
    while (target->words && target->words[count])
        count++;
    return count && random_below(seed, 3) ? target->words[random_below(seed, count)]
                                          : edge_texts[random_below(seed, COUNT(edge_texts))];
}

static void mutate(mutant *input, const fuzz_target *target, const fuzz_sample *other,
                   uint64_t *seed) {
    /* Headers come first, and matter most. */
    const size_t at =
        random_below(seed, least(input->size, random_below(seed, 2) ? 256 : SIZE_MAX) + 1);
    const size_t span = 1 + random_below(seed, 8), from = random_below(seed, other->size);
    const uint64_t noise = random_next(seed);
    const char *word = pick_word(target, seed);
    switch (random_below(seed, 10)) {
    case 0:
        if (at < input->size)
            input->bytes[at] = (char)(input->bytes[at] ^ 1 << noise % 8);
        break;
    case 1: replace(input, at, 1, &noise, 1); break;
    case 2: replace(input, at, 1, &"0123456789"[noise % 10], 1); break;
    case 3: replace(input, at, span, "", 0); break;
    case 4: replace(input, at, noise % 4, word, strlen(word)); break;
    case 5: replace(input, at, strlen(word), word, strlen(word)); break;
    case 6:
        replace(input, at & ~(size_t)3, 4 + span % 2 * 4,
                &edge_numbers[noise % COUNT(edge_numbers)], 4 + span % 2 * 4);
        break;
    case 7:
        replace(input, at, 0, (const char *)other->data + from,
                least(noise % 64, other->size - from));
        break;
    case 8:
        for (size_t copies = noise % 300; copies; copies--)
            replace(input, at, 0, word, strlen(word));
        break;
    default: input->size = at; break;
    }
}

static bool try_input(const fuzz_target *target, const void *data, size_t size) {
    char *exact = size <= FUZZ_CAPACITY ? malloc(size + 1) : NULL;
    if (!exact)
        abort();
    memcpy(exact, data, size);
    exact[size] = '\0';
    const bool accepted = target->parse(exact, size, target->context);
    free(exact);
    return accepted;
}

static uint64_t setting(const char *name) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 10) : 1;
}

void fuzz(const fuzz_target *target) {
    size_t samples = 0, accepted = 0;
    for (; target->samples[samples].data; samples++) {
        assert_in_range(target->samples[samples].size, 1, FUZZ_CAPACITY);
        if (!try_input(target, target->samples[samples].data, target->samples[samples].size))
            fail_msg("sample %zu was refused", samples);
    }
    uint64_t seed = setting("LATHE_FUZZ_SEED");
    const size_t rounds = target->rounds * setting("LATHE_FUZZ_ROUNDS");
    static mutant input;
    for (size_t round = 0; round < rounds; round++) {
        const fuzz_sample *start = &target->samples[random_below(&seed, samples)];
        input.size = 0;
        replace(&input, 0, 0, start->data, start->size);
        do
            mutate(&input, target, &target->samples[random_below(&seed, samples)], &seed);
        while (random_below(&seed, 2));
        accepted += try_input(target, input.bytes, input.size);
    }
    print_message("%zu mutants, %zu accepted\n", rounds, accepted);
    assert_true(accepted < rounds);
}

/* Not O_TRUNC, after which some file systems wait for the disk. */
void overwrite_file(const char *path, const void *data, size_t size) {
    const int descriptor = open(path, O_WRONLY | O_CREAT, 0600);
    assert_int_equal(write(descriptor, data, size), size);
    assert_int_equal(ftruncate(descriptor, (off_t)size), 0);
    close(descriptor);
}

const char *fuzz_file(const char *input, size_t size) {
    static const char *path;
    if (!path)
        path = format_text("%s/input", temp_folder());
    overwrite_file(path, input, size);
    return path;
}

size_t peak_memory(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss * 1024;
}
