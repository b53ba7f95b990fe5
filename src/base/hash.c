#include "base/hash.h"

#include <endian.h>
#include <string.h>

#ifndef __clang_analyzer__ /* which would report on xxHash's own code */
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

hash128 hash_bytes(const void *data, size_t size) {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(data, size));
    hash128 hash;
    memcpy(hash.bytes, canonical.digest, sizeof hash.bytes);
    return hash;
}

void hash_add(hash128 *key, const void *data, size_t size) {
    const hash128 pair[] = {*key, hash_bytes(data, size)};
    *key = hash_bytes(pair, sizeof pair);
}

void hash_add_string(hash128 *key, const char *string) {
    hash_add(key, string, string ? strlen(string) + 1 : 0);
}

void hash_add_number(hash128 *key, uint64_t number) {
    const uint64_t little = htole64(number);
    hash_add(key, &little, sizeof little);
}

bool hash_equal(hash128 a, hash128 b) {
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

void hash_to_hex(hash128 hash, char hex[HASH_HEX_SIZE]) {
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < sizeof hash.bytes; i++) {
        hex[2 * i] = digits[hash.bytes[i] >> 4];
        hex[2 * i + 1] = digits[hash.bytes[i] & 15];
    }
    hex[HASH_HEX_SIZE - 1] = '\0';
}
