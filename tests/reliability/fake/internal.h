/* What the fake libraries share. */
#pragma once

#include "reliability/fake/fault.h"
#include "reliability/fake/heap.h"
#include "reliability/fake/machine.h"

extern fake_machine machine;

size_t fake_card_count(const fake_card *cards);

/* Each library's dlsym(). */
void *fake_cuda_symbol(const char *name);
void *fake_opencl_symbol(const char *name);
void *fake_nvrtc_symbol(const char *name);
void *fake_cublaslt_symbol(const char *name);

typedef struct fake_symbol {
    const char *name;
    void (*function)(void);
} fake_symbol;

void *fake_find_symbol(const fake_symbol *symbols, size_t count, const char *name);

/* Starts a fake function: takes the one lock until it returns, and declares its `injected` fault.
 */
#define FAKE_CALL()                                                                                \
    __attribute__((cleanup(fake_return))) const fault_kind injected = fake_call(__func__)
fault_kind fake_call(const char *function);
void fake_return(const fault_kind *unused);

/* Aborts, naming the function in hand, unless the rule holds. */
void fake_require(bool holds, const char *rule);

/* The start of every handle's struct. */
typedef struct fake_object {
    const char *kind;
    unsigned references;
    void (*destroy)(void *object);
    struct fake_object *older, *newer;
} fake_object;

void *fake_create(const char *kind, size_t size, void (*destroy)(void *object));

/* These abort unless the handle is alive and of that kind. */
void *fake_use(const void *handle, const char *kind);
void fake_retain(const void *handle, const char *kind);
void fake_release(const void *handle, const char *kind);

/* The newest live object; `older` leads to the rest. */
fake_object *fake_objects(void);

/* False, with nothing changed, past FAKE_MEMORY_BYTES. */
bool fake_take_memory(size_t size);
void fake_give_memory(size_t size);

/* All work is done as it is enqueued, and on a slow machine admitted to only later. */
uint64_t fake_enqueue(void);
bool fake_has_ended(uint64_t work);
void fake_wait(void);
