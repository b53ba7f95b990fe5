/* An operation with its own copy of the arguments or the state that it points to. */
#pragma once

#include "backends/op.h"

/* All zeros is empty. It may be moved. */
typedef struct op_store {
    op op;
    void *bytes;
    size_t capacity;
} op_store;

/* Allocates only to grow. A failure changes nothing. */
lathe_status op_store_set(op_store *store, const op *op);
/* Keeps what it holds, and makes room so that setting it to `op` cannot fail. */
lathe_status op_store_reserve(op_store *store, const op *op);
void op_store_free(op_store *store);
