/* The collectives, in which every rank takes part. */
#include "backends/cuda/objects.h"
#include "base/sized.h"
#include "base/util.h"
#include "comm/comm.h"
#include "core/memory/buffer.h"

#include <inttypes.h>

typedef struct element_type {
    lathe_comm_type type;
    int nccl;
    size_t size;
} element_type;

static const element_type element_types[] = {
    {LATHE_COMM_BYTES, NCCL_UINT8, 1}, {LATHE_COMM_F32, NCCL_FLOAT32, 4},
    {LATHE_COMM_F16, NCCL_FLOAT16, 2}, {LATHE_COMM_BF16, NCCL_BFLOAT16, 2},
    {LATHE_COMM_F64, NCCL_FLOAT64, 8}, {LATHE_COMM_I32, NCCL_INT32, 4},
    {LATHE_COMM_U32, NCCL_UINT32, 4},  {LATHE_COMM_I64, NCCL_INT64, 8},
    {LATHE_COMM_U64, NCCL_UINT64, 8},
};

typedef struct collective_kind {
    const char *name;
    comm_calls *calls;
    bool reduces, has_root;
    bool from_each, to_each; /* that side has a block for each rank */
} collective_kind;

/* One checked call, as plain bytes. */
typedef struct collective_call {
    size_t block_bytes; /* first, where a changing batch can shrink it */
    const collective_kind *kind;
    lathe_comm *comm;
    char *to;
    const char *from;
    size_t element_size;
    int type, reduction, root;
} collective_call;

_Static_assert(sizeof(collective_call) <= ENCODER_MAX_STATE, "a batch shrinks a copy of it");

static size_t count_of(const collective_call *call) {
    return call->block_bytes / call->element_size;
}

static int all_reduce(nccl_comm *handle, void *stream, const void *state) {
    const collective_call *call = state;
    return nccl.all_reduce(call->from, call->to, count_of(call), call->type, call->reduction,
                           handle, stream);
}

static int all_gather(nccl_comm *handle, void *stream, const void *state) {
    const collective_call *call = state;
    return nccl.all_gather(call->from, call->to, count_of(call), call->type, handle, stream);
}

static int reduce_scatter(nccl_comm *handle, void *stream, const void *state) {
    const collective_call *call = state;
    return nccl.reduce_scatter(call->from, call->to, count_of(call), call->type, call->reduction,
                               handle, stream);
}

static int broadcast(nccl_comm *handle, void *stream, const void *state) {
    const collective_call *call = state;
    return nccl.broadcast(call->from, call->to, count_of(call), call->type, call->root, handle,
                          stream);
}

/* NCCL has a call of its own for this only from 2.28. A group's end gives its first failure. */
static int all_to_all(nccl_comm *handle, void *stream, const void *state) {
    const collective_call *call = state;
    nccl.group_start();
    for (int rank = 0; rank < call->comm->size; rank++) {
        const size_t offset = (size_t)rank * call->block_bytes;
        nccl.send(call->from + offset, count_of(call), call->type, rank, handle, stream);
        nccl.receive(call->to + offset, count_of(call), call->type, rank, handle, stream);
    }
    return nccl.group_end();
}

static lathe_status enqueue(void *stream, const void *state) {
    const collective_call *call = state;
    return comm_enqueue(call->comm, stream, call->kind->calls, call, call->kind->name);
}

static lathe_status check_elements(const collective_kind *kind, const lathe_collective *args,
                                   const char *caller, const element_type **element) {
    *element = NULL;
    for (size_t i = 0; i < COUNT_OF(element_types); i++)
        if (element_types[i].type == args->type)
            *element = &element_types[i];
    if (!*element)
        return FAIL(LATHE_ERROR_INVALID, "%s: unknown type %d", caller, (int)args->type);
    if (kind->reduces && args->type == LATHE_COMM_BYTES)
        return FAIL(LATHE_ERROR_INVALID, "%s: bytes cannot be reduced; give the elements' type",
                    caller);
    if ((unsigned)args->reduction > LATHE_REDUCE_MEAN)
        return FAIL(LATHE_ERROR_INVALID, "%s: unknown reduction %d", caller, (int)args->reduction);
    if (!kind->reduces && args->reduction)
        return FAIL(LATHE_ERROR_INVALID, "%s: it reduces nothing, so it takes no reduction",
                    caller);
    if (!args->count)
        return FAIL(LATHE_ERROR_INVALID, "%s: count is 0; give the elements in a block", caller);
    return LATHE_OK;
}

static lathe_status check_root(const collective_kind *kind, const lathe_comm *comm, int64_t root,
                               const char *caller) {
    if (!kind->has_root && root)
        return FAIL(LATHE_ERROR_INVALID, "%s: every rank gets a result, so it takes no root",
                    caller);
    if (root < 0 || root >= comm->size)
        return FAIL(LATHE_ERROR_INVALID, "%s: the root is %" PRId64 ", and the ranks are 0 to %d",
                    caller, root, comm->size - 1);
    return LATHE_OK;
}

/* One side of a collective. */
typedef struct side {
    buffer_range range;
    size_t size;
    char *start;
    char *own_block; /* this rank's, or the only one */
} side;

static lathe_status place(const collective_call *call, lathe_buffer *buffer, size_t offset,
                          bool for_each, const char *what, const char *caller, side *placed) {
    const lathe_comm *comm = call->comm;
    placed->size = call->block_bytes * (for_each ? (size_t)comm->size : 1);
    TRY(buffer_get_range(buffer, comm->resource.device, offset, placed->size, what, caller,
                         &placed->range));
    placed->start = (char *)(uintptr_t)cuda_address(placed->range.memory);
    placed->own_block = placed->start + (for_each ? (size_t)comm->rank * call->block_bytes : 0);
    if ((uintptr_t)placed->start % call->element_size)
        return FAIL(LATHE_ERROR_INVALID, "%s: %s at offset %zu is not aligned to its %zu-byte type",
                    caller, what, offset, call->element_size);
    return LATHE_OK;
}

static lathe_status check_overlap(const collective_call *call, const side *to, const side *from,
                                  const char *caller) {
    const bool has_in_place = !call->kind->from_each || !call->kind->to_each;
    if ((has_in_place && to->own_block == from->own_block) ||
        !memory_overlaps(call->comm->resource.device, to->range.memory, to->size,
                         from->range.memory, from->size))
        return LATHE_OK;
    return FAIL(LATHE_ERROR_INVALID, "%s: `from` and `to` overlap, %s", caller,
                has_in_place ? "but not in place, where this rank's block is the same in both"
                             : "and it has no form in place");
}

static lathe_status submit(const collective_kind *kind, lathe_comm *comm, lathe_stream *stream,
                           const lathe_collective *given, const char *caller) {
    lathe_collective args;
    const element_type *element;
    TRY(comm_check_stream(comm, stream, caller));
    TRY(sized_read(&args, sizeof args, given, caller));
    TRY(check_elements(kind, &args, caller, &element));
    TRY(check_root(kind, comm, args.root, caller));
    if (args.count > SIZE_MAX / element->size / (size_t)comm->size)
        return FAIL(LATHE_ERROR_INVALID, "%s: no buffer holds a count of %zu", caller, args.count);
    collective_call call = {.kind = kind,
                            .comm = comm,
                            .element_size = element->size,
                            .block_bytes = args.count * element->size,
                            .type = element->nccl,
                            .reduction = (int)args.reduction,
                            .root = (int)args.root};

    side to, from;
    TRY(place(&call, args.to, args.to_offset, kind->to_each, "`to`", caller, &to));
    if (args.from || args.from_offset || kind->from_each) {
        TRY(place(&call, args.from, args.from_offset, kind->from_each, "`from`", caller, &from));
        TRY(check_overlap(&call, &to, &from, caller));
    } else {
        from = (side){.range = to.range, .start = to.own_block, .own_block = to.own_block};
    }
    call.to = to.start;
    call.from = from.start;

    /* A root's weights may be frozen, and broadcasting them in place leaves them alone. */
    const bool only_sends = kind->has_root && args.root == comm->rank && call.from == call.to;
    const command_use uses[] = {{&comm->resource, ACCESS_UNTIL_REVOKED},
                                {to.range.resource, only_sends ? ACCESS_ANY : ACCESS_WRITE},
                                {from.range.resource, ACCESS_ANY}};
    /* In place, this rank's block would have to move as the blocks before it shrank. */
    const bool can_shrink = kind->from_each == kind->to_each || to.own_block != from.own_block;
    const op_native native = {enqueue, &call, sizeof call, .sized = true,
                              .granule = can_shrink ? (uint32_t)element->size : 0};
    const command work = {.op = {.kind = OP_NATIVE, .native = native},
                          .name = kind->name,
                          .uses = uses,
                          .use_count = COUNT_OF(uses)};
    return stream_submit(stream, &work);
}

lathe_status lathe_comm_all_reduce(lathe_comm *comm, lathe_stream *stream,
                                   const lathe_collective *args) {
    static const collective_kind kind = {"all-reduce", all_reduce, .reduces = true};
    return submit(&kind, comm, stream, args, __func__);
}

lathe_status lathe_comm_all_gather(lathe_comm *comm, lathe_stream *stream,
                                   const lathe_collective *args) {
    static const collective_kind kind = {"all-gather", all_gather, .to_each = true};
    return submit(&kind, comm, stream, args, __func__);
}

lathe_status lathe_comm_reduce_scatter(lathe_comm *comm, lathe_stream *stream,
                                       const lathe_collective *args) {
    static const collective_kind kind = {"reduce-scatter", reduce_scatter, .reduces = true,
                                         .from_each = true};
    return submit(&kind, comm, stream, args, __func__);
}

lathe_status lathe_comm_broadcast(lathe_comm *comm, lathe_stream *stream,
                                  const lathe_collective *args) {
    static const collective_kind kind = {"broadcast", broadcast, .has_root = true};
    return submit(&kind, comm, stream, args, __func__);
}

lathe_status lathe_comm_all_to_all(lathe_comm *comm, lathe_stream *stream,
                                   const lathe_collective *args) {
    static const collective_kind kind = {"all-to-all", all_to_all, .from_each = true,
                                         .to_each = true};
    return submit(&kind, comm, stream, args, __func__);
}
