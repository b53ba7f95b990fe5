/* Anything that a command can use: an allocation, a program, an executable, a vendor library's
 * state. Each use stamps it with its stream's sequence number, and after the last release it is
 * destroyed only when those streams have passed their stamps. */
#pragma once

#include "base/refcount.h"

#include <lathe/status.h>

typedef struct resource resource;

struct resource {
    refcount references;
    lathe_device *device; /* kept alive until `destroy` has returned */
    void (*destroy)(resource *resource);
};

/* Starts with one reference. */
void resource_init(resource *resource, lathe_device *device, void (*destroy)(struct resource *));
void resource_retain(resource *resource);

/* Never waits and never fails. Takes NULL. */
void resource_release(resource *resource);
