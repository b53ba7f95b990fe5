/* The disk store: verified bytes under a hash. It never fails and leaves the error message alone;
 * whatever goes wrong is a miss. Any thread or process may call. A payload's own layout is its
 * owner's to version, best by hashing a version into the key. */
#pragma once

#include "base/hash.h"
#include "base/text.h"

typedef enum store_section {
    STORE_PROGRAMS, /* under the size cap; the least recently used go first */
    STORE_TUNING,   /* kept until the user clears them */
} store_section;

/* Whether there is a folder to use, so that making a key is worth the trouble. */
bool store_enabled(void);

/* Fills an empty text, which the caller frees after a hit. */
bool store_load(store_section section, hash128 key, text *payload);

/* Replaces the entry atomically. False if it was not stored. */
bool store_save(store_section section, hash128 key, const void *payload, size_t size);

/* Verifies the bytes of an entry's file. The payload is their last `payload_size`. */
bool store_parse_entry(const void *bytes, size_t size, hash128 key, size_t *payload_size);
