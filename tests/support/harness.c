#include "support/harness.h"

#include <string.h>

void expect_status(lathe_status got, lathe_status wanted, const char *text, const char *file,
                   int line) {
    if (got == wanted && strstr(lathe_last_error(), text))
        return;
    print_error("wanted \"%s\" %s, got \"%s\": %s\n", lathe_status_name(wanted), text,
                lathe_status_name(got), got == LATHE_OK ? "" : lathe_last_error());
    _fail(file, line);
}

uint64_t random_next(uint64_t *seed) {
    uint64_t bits = *seed += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

uint64_t random_below(uint64_t *seed, uint64_t bound) {
    return random_next(seed) % bound;
}

float random_signed_unit(uint64_t *seed) {
    return (float)(random_next(seed) >> 40) * 0x1p-23F - 1;
}
