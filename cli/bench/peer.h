/* A workload as a user of the vendor's library would run it, at its best. */
#pragma once

#include "helpers.h"
#include "vendor.h"

/* What can be done in several ways: each stage's product, and how the activation is launched. */
enum { CHOICE_DEPENDENT = MAX_STAGES, CHOICE_COUNT };

typedef struct peer {
    contestant base;
    vendor_product *products[MAX_STAGES];
    helper activation;  /* for the first stage, if the library cannot fuse it */
    lathe_buffer *sums; /* a gated stage's two products, side by side */
    size_t choices[CHOICE_COUNT];
} peer;

/* Destroy it on failure too. */
int peer_create(const device_context *context, vendor_library *library, const workload *work,
                peer *self);
void peer_destroy(peer *self);

/* Times the whole workload with each way of making each choice, and keeps the fastest. */
int peer_choose(peer *self, const device_context *context, double seconds);
