#include "core/stream/foreign_capture.h"

#include "backends/graph.h"
#include "base/error.h"

#include <stdlib.h>

typedef struct pin {
    struct pin *next;
    size_t count;
    resource *resources[];
} pin;

static _Atomic(pin *) finished_pins;

/* Runs on a thread of the driver's, which must not call the driver: so it releases nothing. */
static void finish(void *user) {
    pin *finished = user;
    finished->next = atomic_load_explicit(&finished_pins, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&finished_pins, &finished->next, finished))
        continue;
}

lathe_status foreign_capture_pin(const backend *backend, backend_stream *stream,
                                 const command *command, resource *scratch) {
    pin *held = malloc(sizeof *held + (command->use_count + 1) * sizeof *held->resources);
    if (!held)
        return FAIL_NO_HOST_MEMORY();
    for (held->count = 0; held->count < command->use_count; held->count++)
        held->resources[held->count] = command->uses[held->count].resource;
    if (scratch)
        held->resources[held->count++] = scratch;
    for (size_t i = 0; i < held->count; i++)
        resource_retain(held->resources[i]);
    return backend->graphs->watch_capture(stream, finish, held);
}

void foreign_capture_collect(void) {
    if (!atomic_load_explicit(&finished_pins, memory_order_relaxed))
        return;
    for (pin *held = atomic_exchange(&finished_pins, NULL), *next; held; held = next) {
        next = held->next;
        for (size_t i = 0; i < held->count; i++)
            resource_release(held->resources[i]);
        free(held);
    }
}
