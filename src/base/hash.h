/* XXH3-128, for cache keys and checksums. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In xxHash's canonical byte order, so the same on every machine. */
typedef struct hash128 {
    uint8_t bytes[16];
} hash128;

hash128 hash_bytes(const void *data, size_t size);

/* Folds one more field into a key that starts as {0}. Fields cannot run into each other: "a", "bc"
 * and "ab", "c" differ, and a NULL string differs from "". */
void hash_add(hash128 *key, const void *data, size_t size);
void hash_add_string(hash128 *key, const char *string);
void hash_add_number(hash128 *key, uint64_t number);

bool hash_equal(hash128 a, hash128 b);

enum { HASH_HEX_SIZE = 33 }; /* with the NUL */
void hash_to_hex(hash128 hash, char hex[HASH_HEX_SIZE]);
