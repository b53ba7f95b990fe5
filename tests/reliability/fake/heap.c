#include "reliability/fake/heap.h"

#include "reliability/fake/fault.h"
#include "reliability/fake/pointer_set.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(aligned_alloc);
WRAPPED(strdup);
WRAPPED(strndup);
WRAPPED(free);

static bool watching;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pointer_set blocks;
static heap_use use;

void heap_watch(void) {
    watching = true;
}

heap_use heap_now(void) {
    pthread_mutex_lock(&lock);
    heap_use now = use;
    now.blocks = blocks.count;
    pthread_mutex_unlock(&lock);
    return now;
}

void *unwatched_allocate(size_t size) {
    void *block = real_calloc(1, size ? size : 1);
    if (!block)
        abort();
    return block;
}

void unwatched_free(void *block) {
    real_free(block);
}

static bool refused(const char *function) {
    if (fault_strikes(SITE_HEAP, function) == FAULT_NONE)
        return false;
    errno = ENOMEM;
    return true;
}

static void *note(void *block) {
    if (!watching || !block)
        return block;
    pthread_mutex_lock(&lock);
    pointer_set_add(&blocks, block);
    use.bytes += malloc_usable_size(block);
    use.allocations++;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(void *block) {
    if (!watching || !block)
        return;
    pthread_mutex_lock(&lock);
    if (pointer_set_remove(&blocks, block))
        use.bytes -= malloc_usable_size(block);
    pthread_mutex_unlock(&lock);
}

void *watched_malloc(size_t size) {
    return refused("malloc") ? NULL : note(real_malloc(size));
}

void *watched_calloc(size_t count, size_t size) {
    return refused("calloc") ? NULL : note(real_calloc(count, size));
}

void *watched_realloc(void *block, size_t size) {
    if (refused("realloc"))
        return NULL;
    forget(block);
    return note(real_realloc(block, size));
}

void *watched_aligned_alloc(size_t alignment, size_t size) {
    return refused("aligned_alloc") ? NULL : note(real_aligned_alloc(alignment, size));
}

char *watched_strdup(const char *text) {
    return refused("strdup") ? NULL : note(real_strdup(text));
}

char *watched_strndup(const char *text, size_t length) {
    return refused("strndup") ? NULL : note(real_strndup(text, length));
}

void watched_free(void *block) {
    forget(block);
    real_free(block);
}
