/* Strided copies as commands. */
#pragma once

#include "core/memory/buffer.h"

/* A strided copy with room for what it borrows. It points into itself, so it must not be moved. */
typedef struct strided_transfer {
    command command;
    op_strided copy;
    command_use uses[2];
} strided_transfer;

/* Checks all that lathe_buffer_copy_strided() does, but for freezing. */
lathe_status transfer_strided(lathe_device *device, const lathe_strided_desc *desc,
                              const char *caller, strided_transfer *transfer);

/* Makes the command, once `copy` is filled in. */
void strided_finish(strided_transfer *transfer, resource *to, resource *from, const char *name);

/* A buffer from `offset` on, as host memory if it is pinned. */
static inline op_side side_in(const lathe_buffer *buffer, size_t offset) {
    char *host = lathe_buffer_host(buffer);
    return host ? (op_side){.host = host + offset}
                : (op_side){.memory = {buffer->allocation->handle, buffer->offset + offset}};
}
