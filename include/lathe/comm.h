/* Collectives among CUDA devices, on one machine or many, through NCCL 2.18 or later.
 *
 * A communicator is one device's place, its rank, in a group. Each call that takes a stream is a
 * command on it, and can be captured. All ranks must make the same calls in the same order, each on
 * a thread or in a process of its own: a call, or the instantiation of a graph that holds one, may
 * wait for the other ranks to make theirs.
 *
 * When a rank dies, or a collective outlasts the timeout, the communicator fails for good. Its
 * collectives then end with their outputs undefined, and later ones are refused. The next wait or
 * query on each of the device's streams gives the error too, and the device stays usable. */
#ifndef LATHE_COMM_H
#define LATHE_COMM_H

#include <lathe/interop.h>

typedef struct lathe_comm lathe_comm;

/* Plain bytes, the same as an ncclUniqueId. One process makes it, and the caller gives it to the
 * others by any means. It serves once, and its maker must live until all have joined. */
typedef struct lathe_comm_id {
    uint8_t bytes[128];
} lathe_comm_id;

LATHE_API lathe_status lathe_comm_id_create(lathe_comm_id *id);

typedef struct lathe_comm_desc {
    size_t struct_size;
    const lathe_comm_id *id; /* NULL if all the ranks are in this call */
    int32_t rank;            /* from 0 */
    int32_t size;            /* how many ranks there are; needed with an id */
    /* For the others to join, and for each collective once its stream has reached it. The default
     * is 300, and INFINITY waits for ever. */
    double timeout_seconds;
} lathe_comm_desc;
#define LATHE_COMM_DESC(...) LATHE_DESC(lathe_comm_desc, __VA_ARGS__)

/* Waits until all ranks have joined. */
LATHE_API lathe_status lathe_comm_create(lathe_device *device, const lathe_comm_desc *desc,
                                         lathe_comm **comm);

/* The same for several devices of this process, which take the ranks from desc->rank on. With a
 * NULL desc they are the whole group. */
LATHE_API lathe_status lathe_comm_create_all(lathe_device *const *devices, size_t count,
                                             const lathe_comm_desc *desc, lathe_comm **comms);

/* The caller's own ncclComm_t, from the same NCCL library. Lathe neither destroys nor aborts it, so
 * it has no timeout but its owner's. */
LATHE_API lathe_status lathe_comm_wrap(lathe_device *device, const lathe_wrap_desc *desc,
                                       lathe_comm **comm);

/* The ncclComm_t, until the communicator fails. One that Lathe made is non-blocking. */
LATHE_API lathe_status lathe_comm_native(lathe_comm *comm, void **handle);

LATHE_API lathe_comm *lathe_comm_retain(lathe_comm *comm);
LATHE_API void lathe_comm_release(lathe_comm *comm);
LATHE_API lathe_device *lathe_comm_device(const lathe_comm *comm);
LATHE_API int32_t lathe_comm_rank(const lathe_comm *comm);
LATHE_API int32_t lathe_comm_size(const lathe_comm *comm);

/* LATHE_OK unless the communicator has failed. It does not wait. */
LATHE_API lathe_status lathe_comm_check(lathe_comm *comm);

/* F32, F16 and BF16 have lathe_dtype's values. */
typedef enum lathe_comm_type {
    LATHE_COMM_BYTES = 0, /* cannot be reduced */
    LATHE_COMM_F32 = 1,
    LATHE_COMM_F16 = 2,
    LATHE_COMM_BF16 = 3,
    LATHE_COMM_F64 = 16,
    LATHE_COMM_I32 = 17,
    LATHE_COMM_U32 = 18,
    LATHE_COMM_I64 = 19,
    LATHE_COMM_U64 = 20,
} lathe_comm_type;

typedef enum lathe_reduction {
    LATHE_REDUCE_SUM = 0,
    LATHE_REDUCE_PRODUCT = 1,
    LATHE_REDUCE_MAX = 2,
    LATHE_REDUCE_MIN = 3,
    LATHE_REDUCE_MEAN = 4,
} lathe_reduction;

/* A block is `count` elements. Offsets are in bytes, and multiples of the element's size.
 *
 *                    `from` has           `to` gets
 *   all-reduce       a block              all ranks' blocks, reduced
 *   all-gather       a block              each rank's block, in order of rank
 *   reduce-scatter   a block for each     the blocks for this rank, reduced
 *   broadcast        a block, at `root`   the root's block
 *   all-to-all       a block for each     each rank's block for this one
 *
 * The two must not overlap, except in place: where both are the same block, or one is this rank's
 * block of the other. All-to-all has no form in place.
 *
 * In a graph, `count` can follow a changing batch (graph.h), and the shorter blocks are then
 * packed. An all-gather or a reduce-scatter in place cannot. */
typedef struct lathe_collective {
    size_t struct_size;
    lathe_buffer *to;
    lathe_buffer *from; /* default: in place, in `to`, for all-reduce, all-gather and broadcast */
    size_t to_offset, from_offset;
    size_t count;
    lathe_comm_type type;
    lathe_reduction reduction;
    int64_t root;
} lathe_collective;
#define LATHE_COLLECTIVE(...) LATHE_DESC(lathe_collective, __VA_ARGS__)

LATHE_API lathe_status lathe_comm_all_reduce(lathe_comm *comm, lathe_stream *stream,
                                             const lathe_collective *args);
LATHE_API lathe_status lathe_comm_all_gather(lathe_comm *comm, lathe_stream *stream,
                                             const lathe_collective *args);
LATHE_API lathe_status lathe_comm_reduce_scatter(lathe_comm *comm, lathe_stream *stream,
                                                 const lathe_collective *args);
LATHE_API lathe_status lathe_comm_broadcast(lathe_comm *comm, lathe_stream *stream,
                                            const lathe_collective *args);
LATHE_API lathe_status lathe_comm_all_to_all(lathe_comm *comm, lathe_stream *stream,
                                             const lathe_collective *args);

/* Bytes that go to one rank or come from it. A plain value whose size never changes. */
typedef struct lathe_message {
    int64_t rank;
    lathe_buffer *buffer;
    size_t offset, size;
} lathe_message;

/* Up to 512 sends and receives as one command, in which all go on at once. Only the ranks that it
 * names take part. Between two ranks, sends meet receives in order, and must have the same sizes;
 * a message of 0 bytes is left out. What is received must overlap no other message. */
LATHE_API lathe_status lathe_comm_exchange(lathe_comm *comm, lathe_stream *stream,
                                           const lathe_message *sends, size_t send_count,
                                           const lathe_message *receives, size_t receive_count);

#endif
