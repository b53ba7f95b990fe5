/* Sends and receives, grouped into one command. */
#include "backends/cuda/objects.h"
#include "comm/comm.h"
#include "core/memory/buffer.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_MESSAGES = 512 };

typedef struct message {
    char *start;
    size_t size;
    int rank;
    unsigned index; /* in the caller's list */
} message;

/* One checked call, as plain bytes. It is copied only as far as its last message. */
typedef struct exchange_call {
    lathe_comm *comm;
    size_t send_count, count;
    message messages[MAX_MESSAGES]; /* the sends, then the receives */
} exchange_call;

/* A group's end gives its first failure. */
static int exchange(nccl_comm *handle, void *stream, const void *state) {
    const exchange_call *call = state;
    nccl.group_start();
    for (size_t i = 0; i < call->count; i++) {
        const message *it = &call->messages[i];
        if (i < call->send_count)
            nccl.send(it->start, it->size, NCCL_UINT8, it->rank, handle, stream);
        else
            nccl.receive(it->start, it->size, NCCL_UINT8, it->rank, handle, stream);
    }
    return nccl.group_end();
}

static lathe_status enqueue(void *stream, const void *state) {
    const exchange_call *call = state;
    return comm_enqueue(call->comm, stream, exchange, call, "exchange");
}

static lathe_status add(exchange_call *call, command_use *uses, const lathe_message *given,
                        unsigned index, access_kind access, const char *caller) {
    const lathe_comm *comm = call->comm;
    if (given->rank < 0 || given->rank >= comm->size)
        return FAIL(LATHE_ERROR_INVALID, "%s: its rank is %" PRId64 ", and the ranks are 0 to %d",
                    caller, given->rank, comm->size - 1);
    if (!given->size)
        return LATHE_OK;
    buffer_range range;
    TRY(buffer_get_range(given->buffer, comm->resource.device, given->offset, given->size,
                         "its buffer", caller, &range));
    uses[call->count] = (command_use){range.resource, access};
    call->messages[call->count++] = (message){(char *)(uintptr_t)cuda_address(range.memory),
                                              given->size, (int)given->rank, index};
    return LATHE_OK;
}

static lathe_status add_all(exchange_call *call, command_use *uses, const lathe_message *given,
                            size_t count, access_kind access, const char *caller) {
    const char *noun = access == ACCESS_WRITE ? "receive" : "send";
    if (count && !given)
        return FAIL(LATHE_ERROR_INVALID, "%s: %ss is NULL", caller, noun);
    for (unsigned i = 0; i < count; i++) {
        const lathe_status status = add(call, uses, &given[i], i, access, caller);
        if (status != LATHE_OK)
            return FAIL(status, "%s (%s %u)", lathe_last_error(), noun, i);
    }
    return LATHE_OK;
}

static lathe_status check_overlaps(const exchange_call *call, const char *caller) {
    for (size_t i = call->send_count; i < call->count; i++)
        for (size_t earlier = 0; earlier < i; earlier++) {
            const message *a = &call->messages[i], *b = &call->messages[earlier];
            if (a->start < b->start + b->size && b->start < a->start + a->size)
                return FAIL(LATHE_ERROR_INVALID, "%s: receive %u overlaps %s %u", caller, a->index,
                            earlier < call->send_count ? "send" : "receive", b->index);
        }
    return LATHE_OK;
}

/* The size of the next message for this rank itself before `end`, or 0. */
static size_t next_own(const exchange_call *call, size_t *at, size_t end) {
    while (*at < end) {
        const message *it = &call->messages[(*at)++];
        if (it->rank == call->comm->rank)
            return it->size;
    }
    return 0;
}

/* NCCL would notice too, but by failing the communicator. */
static lathe_status check_own_messages(const exchange_call *call, const char *caller) {
    for (size_t send = 0, receive = call->send_count;;) {
        const size_t sent = next_own(call, &send, call->send_count);
        const size_t received = next_own(call, &receive, call->count);
        if (sent != received)
            return FAIL(LATHE_ERROR_INVALID,
                        "%s: rank %d sends itself %zu bytes where it receives %zu", caller,
                        call->comm->rank, sent, received);
        if (!sent)
            return LATHE_OK;
    }
}

lathe_status lathe_comm_exchange(lathe_comm *comm, lathe_stream *stream, const lathe_message *sends,
                                 size_t send_count, const lathe_message *receives,
                                 size_t receive_count) {
    TRY(comm_check_stream(comm, stream, __func__));
    if (send_count > MAX_MESSAGES || receive_count > MAX_MESSAGES - send_count)
        return FAIL(LATHE_ERROR_INVALID, "%s: %zu sends and %zu receives; the limit is %d in all",
                    __func__, send_count, receive_count, MAX_MESSAGES);
    exchange_call call;
    command_use uses[MAX_MESSAGES + 1];
    call.comm = comm;
    call.count = 0;
    TRY(add_all(&call, uses, sends, send_count, ACCESS_ANY, __func__));
    call.send_count = call.count;
    TRY(add_all(&call, uses, receives, receive_count, ACCESS_WRITE, __func__));
    TRY(check_overlaps(&call, __func__));
    TRY(check_own_messages(&call, __func__));

    uses[call.count] = (command_use){&comm->resource, ACCESS_UNTIL_REVOKED};
    const size_t state_size = offsetof(exchange_call, messages) + call.count * sizeof(message);
    const command work = {
        .op = {.kind = OP_NATIVE,
               .native = {.enqueue = enqueue, .state = &call, .state_size = state_size}},
        .name = "exchange",
        .uses = uses,
        .use_count = call.count + 1};
    return stream_submit(stream, &work);
}
