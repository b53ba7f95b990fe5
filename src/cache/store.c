#include "cache/store.h"

#include "base/bytes.h"
#include "cache/layout.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const char magic[8] = "LATHE-CE";
enum { VERSION = 1, SIZE_AT = 12, KEY_AT = 20, HEADER_SIZE = 52, LARGEST_ENTRY = INT32_MAX };

static void write_header(text *header, hash128 key, const void *payload, size_t size) {
    const hash128 checksum = hash_bytes(payload, size);
    text_append(header, magic, sizeof magic);
    write_u32(header, VERSION);
    write_number(header, size, sizeof(uint64_t));
    text_append(header, key.bytes, sizeof key.bytes);
    text_append(header, checksum.bytes, sizeof checksum.bytes);
}

bool store_parse_entry(const void *bytes, size_t size, hash128 key, size_t *payload_size) {
    byte_reader in = {bytes, size, false};
    const void *its_magic = read_bytes(&in, sizeof magic);
    const uint32_t version = read_u32(&in);
    const uint64_t its_size = read_number(&in, sizeof(uint64_t));
    const void *its_key = read_bytes(&in, sizeof key.bytes);
    const void *checksum = read_bytes(&in, sizeof key.bytes);
    *payload_size = in.size;
    return its_magic && its_key && checksum && memcmp(its_magic, magic, sizeof magic) == 0 &&
           version == VERSION && its_size == in.size &&
           memcmp(its_key, key.bytes, sizeof key.bytes) == 0 &&
           memcmp(checksum, hash_bytes(in.data, in.size).bytes, sizeof key.bytes) == 0;
}

static void entry_name(hash128 key, char name[ENTRY_NAME_SIZE]) {
    hash_to_hex(key, name);
    memcpy(name + HASH_HEX_SIZE - 1, ENTRY_SUFFIX, sizeof ENTRY_SUFFIX);
}

static int open_for(store_section section, bool create, cache_settings *settings) {
    cache_read_settings(settings);
    return settings->problem ? -1 : section_open(settings, section, create);
}

/* An entry's modification time is its last use. The kernel's own stamps are too coarse. */
static void mark_used(int file) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    futimens(file, (const struct timespec[]){now, now});
}

bool store_enabled(void) {
    cache_settings settings;
    cache_read_settings(&settings);
    return !settings.problem;
}

static bool read_entry(int folder, const char *name, bool use, text *payload) {
    const int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    /* The header first, so that a file of the wrong size or name is never read whole. */
    unsigned char header[HEADER_SIZE] = {0};
    bool hit = pread(file, header, sizeof header, 0) == sizeof header;
    byte_reader size_field = {header + SIZE_AT, sizeof(uint64_t), false};
    const uint64_t claimed = read_number(&size_field, sizeof(uint64_t));
    hash128 key;
    char its_name[ENTRY_NAME_SIZE];
    memcpy(key.bytes, header + KEY_AT, sizeof key.bytes);
    entry_name(key, its_name);
    size_t size = 0;
    hit = hit && claimed <= LARGEST_ENTRY && strcmp(name, its_name) == 0 &&
          file_read_open(file, HEADER_SIZE + claimed, payload) == 0 &&
          store_parse_entry(payload->data, payload->size, key, &size);
    if (hit) {
        if (use)
            mark_used(file);
        memmove(payload->data, payload->data + HEADER_SIZE, size);
        text_truncate(payload, size);
    } else {
        text_free(payload);
    }
    close(file);
    return hit;
}

bool entry_peek(int folder, const char *name, text *payload) {
    return read_entry(folder, name, false, payload);
}

bool store_load(store_section section, hash128 key, text *payload) {
    cache_settings settings;
    const int folder = open_for(section, false, &settings);
    if (folder < 0)
        return false;
    char name[ENTRY_NAME_SIZE];
    entry_name(key, name);
    const bool hit = read_entry(folder, name, true, payload);
    close(folder);
    return hit;
}

/* There is no fsync: what a crash tears fails its checksum. */
static bool write_entry(int folder, hash128 key, const void *payload, size_t size) {
    static atomic_uint serial;
    char hex[HASH_HEX_SIZE], name[ENTRY_NAME_SIZE], temporary[ENTRY_NAME_SIZE];
    struct timespec now; /* containers that share a folder repeat process ids */
    clock_gettime(CLOCK_REALTIME, &now);
    hash_to_hex(key, hex);
    entry_name(key, name);
    snprintf(temporary, sizeof temporary, "%s.%x-%x-%x" TEMPORARY_SUFFIX, hex, (unsigned)getpid(),
             atomic_fetch_add(&serial, 1), (unsigned)now.tv_nsec);
    const int file =
        openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return false;
    text header = {0};
    write_header(&header, key, payload, size);
    bool written = !header.failed && file_write_all(file, header.data, header.size) == 0 &&
                   file_write_all(file, payload, size) == 0;
    text_free(&header);
    mark_used(file);
    written = close(file) == 0 && written && renameat(folder, temporary, folder, name) == 0;
    if (!written)
        unlinkat(folder, temporary, 0);
    return written;
}

bool store_save(store_section section, hash128 key, const void *payload, size_t size) {
    if (size > LARGEST_ENTRY || !file_size_is_allowed(HEADER_SIZE + size))
        return false;
    cache_settings settings;
    const int folder = open_for(section, true, &settings);
    if (folder < 0)
        return false;
    const bool capped = section == STORE_PROGRAMS;
    const bool saved = (!capped || HEADER_SIZE + size <= settings.max_bytes) &&
                       write_entry(folder, key, payload, size);
    if (saved && capped)
        ledger_add(folder, HEADER_SIZE + size, settings.max_bytes);
    close(folder);
    return saved;
}
