#include "backends/op_store.h"

#include "base/error.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

static size_t padded(size_t size) {
    return ROUND_UP(size, _Alignof(max_align_t));
}

static size_t borrowed_size(const op *op) {
    if (op->kind == OP_NATIVE)
        return op->native.state_size;
    if (op->kind == OP_STRIDED)
        return sizeof *op->strided;
    if (op->kind != OP_LAUNCH)
        return 0;
    size_t size = padded(op->launch.arg_count * sizeof(op_arg));
    for (uint32_t i = 0; i < op->launch.arg_count; i++)
        if (op->launch.args[i].kind == OP_ARG_VALUE)
            size += padded(op->launch.args[i].size);
    return size;
}

static const op_arg *copy_args(void *bytes, const op_launch *launch) {
    op_arg *args = bytes;
    char *value = (char *)bytes + padded(launch->arg_count * sizeof *args);
    for (uint32_t i = 0; i < launch->arg_count; i++) {
        args[i] = launch->args[i];
        if (args[i].kind == OP_ARG_VALUE) {
            args[i].value = memcpy(value, args[i].value, args[i].size);
            value += padded(args[i].size);
        }
    }
    return args;
}

static void copy_op(op_store *store, const op *op, size_t size) {
    store->op = *op;
    if (op->kind == OP_LAUNCH)
        store->op.launch.args = size ? copy_args(store->bytes, &op->launch) : NULL;
    else if (op->kind == OP_STRIDED)
        store->op.strided = memcpy(store->bytes, op->strided, size);
    else if (op->kind == OP_NATIVE)
        store->op.native.state = size ? memcpy(store->bytes, op->native.state, size) : NULL;
}

lathe_status op_store_set(op_store *store, const op *op) {
    const size_t size = borrowed_size(op);
    if (size > store->capacity) {
        void *bytes = malloc(size);
        if (!bytes)
            return FAIL_NO_HOST_MEMORY();
        free(store->bytes);
        store->bytes = bytes;
        store->capacity = size;
    }
    copy_op(store, op, size);
    return LATHE_OK;
}

lathe_status op_store_reserve(op_store *store, const op *op) {
    const size_t size = borrowed_size(op);
    if (size <= store->capacity)
        return LATHE_OK;
    op_store grown = {.bytes = malloc(size), .capacity = size};
    if (!grown.bytes)
        return FAIL_NO_HOST_MEMORY();
    copy_op(&grown, &store->op, borrowed_size(&store->op));
    free(store->bytes);
    *store = grown;
    return LATHE_OK;
}

void op_store_free(op_store *store) {
    free(store->bytes);
    *store = (op_store){0};
}
