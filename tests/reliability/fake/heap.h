/* The linker sends the library's allocations here, to be counted and made to fail. Those of the C
 * library and of real drivers are not seen. */
#pragma once

#include <stddef.h>

/* Declares real_NAME and watched_NAME under the symbols that the linker's --wrap gives them. */
#define WRAPPED(name)                                                                              \
    __typeof__(name) real_##name __asm__("__real_" #name), watched_##name __asm__("__wrap_" #name)

typedef struct heap_use {
    size_t blocks, bytes; /* now */
    size_t allocations;   /* ever */
} heap_use;

/* Starts the counting, whose lock would hide races from ThreadSanitizer. Call it first. */
void heap_watch(void);
heap_use heap_now(void);

/* Zeroed, and never NULL. */
void *unwatched_allocate(size_t size);
void unwatched_free(void *block);
