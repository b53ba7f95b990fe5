/* The size cap. The ledger's length is the section's size in blocks: a writer appends a byte for
 * each, which needs no lock. Only when the cap is passed is the folder listed, and then enough is
 * dropped that the listing's cost is spread over a quarter of the cap. */
#include "base/util.h"
#include "cache/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { BLOCK = 4096 };

typedef struct aged_entry {
    struct timespec used;
    uint64_t blocks;
    char name[ENTRY_NAME_SIZE];
} aged_entry;

static int collect(void *user, int folder, const char *name, const struct stat *status) {
    (void)folder;
    text *entries = user;
    aged_entry entry = {status->st_mtim, CEIL_DIV((uint64_t)status->st_size, BLOCK), ""};
    memcpy(entry.name, name, strlen(name));
    text_append(entries, &entry, sizeof entry);
    return entries->failed ? ENOMEM : 0;
}

static int oldest_first(const void *a, const void *b) {
    const struct timespec *x = &((const aged_entry *)a)->used, *y = &((const aged_entry *)b)->used;
    if (x->tv_sec != y->tv_sec)
        return x->tv_sec < y->tv_sec ? -1 : 1;
    return (x->tv_nsec > y->tv_nsec) - (x->tv_nsec < y->tv_nsec);
}

static uint64_t length_of(int ledger) {
    struct stat status;
    return fstat(ledger, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* Returns the blocks that remain. What killed writers left ages like any entry. */
static uint64_t drop_oldest(int folder, aged_entry *entries, size_t count, uint64_t max_blocks) {
    uint64_t blocks = 0;
    for (size_t i = 0; i < count; i++)
        blocks += entries[i].blocks;
    if (count)
        qsort(entries, count, sizeof *entries, oldest_first);
    for (size_t i = 0; i < count; i++) {
        const uint64_t goal = i + 1 < count ? max_blocks - max_blocks / 4 : max_blocks;
        if (blocks > goal && (unlinkat(folder, entries[i].name, 0) == 0 || errno == ENOENT))
            blocks -= entries[i].blocks;
    }
    return blocks;
}

static bool sweep(int folder, int ledger, uint64_t max_blocks) {
    const uint64_t before = length_of(ledger);
    text entries = {0};
    bool swept = section_visit(folder, collect, &entries) == 0;
    if (swept) {
        const uint64_t left = drop_oldest(folder, (aged_entry *)(void *)entries.data,
                                          entries.size / sizeof(aged_entry), max_blocks);
        const uint64_t after = length_of(ledger);
        const uint64_t length = left + (after > before ? after - before : 0);
        swept = file_size_is_allowed(length) && ftruncate(ledger, (off_t)length) == 0;
    }
    text_free(&entries);
    return swept;
}

void ledger_add(int folder, uint64_t size, uint64_t max_bytes) {
    static const char marks[BLOCK];
    const int ledger = openat(folder, LEDGER_NAME,
                              O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                              S_IRUSR | S_IWUSR);
    if (ledger < 0)
        return;
    const uint64_t length = length_of(ledger);
    bool trusted = length > 0 && file_size_is_allowed(length + CEIL_DIV(size, BLOCK));
    for (uint64_t left = CEIL_DIV(size, BLOCK); left && trusted; left -= MIN(left, sizeof marks))
        trusted = file_write_all(ledger, marks, MIN(left, sizeof marks)) == 0;
    /* Whoever holds the lock looks again afterwards, for the writers that found it taken. */
    const uint64_t max_blocks = max_bytes / BLOCK;
    for (int round = 0; round < 4 && (!trusted || length_of(ledger) > max_blocks); round++) {
        if (flock(ledger, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
            break;
        trusted = sweep(folder, ledger, max_blocks);
        flock(ledger, LOCK_UN);
    }
    close(ledger);
}
