/* Device memory, pinned host memory, and the pools that buffers come from. Offsets and sizes are in
 * bytes, need no alignment, and are checked against the buffer. */
#ifndef LATHE_BUFFER_H
#define LATHE_BUFFER_H

#include <lathe/status.h>

enum {
    LATHE_BUFFER_ZEROED = 1 << 0,
    /* Page-locked host memory, reached through lathe_buffer_host(). lathe_buffer_copy() moves it to
     * and from device buffers at full speed, in graphs too. On a device with
     * LATHE_FEATURE_HOST_ACCESS it can also be used wherever a device buffer can, with no copy.
     * lathe_buffer_register() in interop.h makes such a buffer of the caller's own memory. */
    LATHE_BUFFER_PINNED = 1 << 1,
};

typedef struct lathe_buffer_desc {
    size_t struct_size;
    size_t size;
    const void *data; /* `size` bytes to start with, consumed before the call returns */
    lathe_pool *pool; /* default: the device's */
    uint64_t flags;   /* LATHE_BUFFER_* */
    /* If not 0, lathe_buffer_grow() can take it up to this size. The device needs
     * LATHE_FEATURE_GROWING_BUFFERS, and the memory comes from no pool. */
    size_t max_size;
} lathe_buffer_desc;
#define LATHE_BUFFER_DESC(...) LATHE_DESC(lathe_buffer_desc, __VA_ARGS__)

/* Allocates in the order of `stream`, so memory that was released after use on that stream is
 * reused at once. Any stream of the device may use the buffer: Lathe orders it after the creation.
 * Out of memory is reported here, never at first use, and only after a trim and a retry.
 * During a capture it is an ordinary allocation, whose contents are set once, at the call. */
LATHE_API lathe_status lathe_buffer_create(lathe_stream *stream, const lathe_buffer_desc *desc,
                                           lathe_buffer **buffer);

/* The largest buffer that fits, up to desc->size: a multiple of `multiple` bytes (0 means 1) that
 * leaves `headroom` bytes of the device free. */
LATHE_API lathe_status lathe_buffer_create_largest(lathe_stream *stream,
                                                   const lathe_buffer_desc *desc, size_t multiple,
                                                   size_t headroom, lathe_buffer **buffer);

/* Makes a buffer with a max_size at least `size` bytes large. Its address and contents stay, so
 * running work, views and graphs stay valid. If it was made zeroed, so is the new part. It does not
 * wait for any stream of the caller's, and a failure changes nothing. */
LATHE_API lathe_status lathe_buffer_grow(lathe_buffer *buffer, size_t size);

/* Part of a buffer, as a buffer that keeps the whole alive. */
LATHE_API lathe_status lathe_buffer_view(lathe_buffer *buffer, size_t offset, size_t size,
                                         lathe_buffer **view);
LATHE_API lathe_buffer *lathe_buffer_retain(lathe_buffer *buffer);

/* Does not wait. The memory is reused only behind every command that named it. */
LATHE_API void lathe_buffer_release(lathe_buffer *buffer);

LATHE_API size_t lathe_buffer_size(const lathe_buffer *buffer);
LATHE_API lathe_device *lathe_buffer_device(const lathe_buffer *buffer);

/* A pinned buffer's memory; NULL for a device buffer. */
LATHE_API void *lathe_buffer_host(const lathe_buffer *buffer);

/* These wait for the stream, and for the transfer. */
LATHE_API lathe_status lathe_buffer_write(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                          const void *data, size_t size);
LATHE_API lathe_status lathe_buffer_read(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                         void *data, size_t size);

/* These borrow `data` until the stream has passed them. A driver may block unless it is pinned.
 * They cannot be captured: use lathe_buffer_copy() with a pinned buffer there. */
LATHE_API lathe_status lathe_buffer_write_async(lathe_stream *stream, lathe_buffer *buffer,
                                                size_t offset, const void *data, size_t size);
LATHE_API lathe_status lathe_buffer_read_async(lathe_stream *stream, lathe_buffer *buffer,
                                               size_t offset, void *data, size_t size);

/* Asynchronous. The ranges must not overlap. Within one device, both may be pinned only with
 * LATHE_FEATURE_HOST_ACCESS.
 *
 * Here and in a strided copy, either buffer may be any device's. The copy goes through pinned
 * memory unless there is peer access (device.h), and a graph takes it only if it does not. It is
 * ordered by `stream` alone, so wait there for an event behind the other device's work on the
 * buffer. */
LATHE_API lathe_status lathe_buffer_copy(lathe_stream *stream, lathe_buffer *to, size_t to_offset,
                                         lathe_buffer *from, size_t from_offset, size_t size);

/* One side of a strided copy. Its size never changes. */
typedef struct lathe_strided_side {
    lathe_buffer *buffer;
    size_t offset;
    size_t row_stride;   /* from one row's start to the next; default: row_bytes */
    size_t slice_stride; /* default: rows * row_stride. It may be the shorter of the two. */
} lathe_strided_side;

typedef struct lathe_strided_desc {
    size_t struct_size;
    lathe_strided_side to, from;
    size_t row_bytes, rows;
    size_t slices; /* default: 1 */
} lathe_strided_desc;
#define LATHE_STRIDED_DESC(...) LATHE_DESC(lathe_strided_desc, __VA_ARGS__)

/* Asynchronous. The sides may interleave, but no two rows may share a byte. On each side, the
 * longer stride must clear all that the shorter one steps over. */
LATHE_API lathe_status lathe_buffer_copy_strided(lathe_stream *stream,
                                                 const lathe_strided_desc *desc);

/* Asynchronous. Repeats a pattern of 1, 2, 4 or 8 bytes from `offset` on; `size` is a multiple of
 * the pattern's. */
LATHE_API lathe_status lathe_buffer_fill(lathe_stream *stream, lathe_buffer *buffer, size_t offset,
                                         size_t size, const void *pattern, size_t pattern_size);

/* Declares the whole allocation read-only, every view of it too, after waiting for its outstanding
 * work. A matmul may then load it while the kernel before is still running. Lathe refuses to write
 * it, and a write by a user's kernel or through a native handle is undefined.
 *
 * Thawing allows writes again; an executable that loads the buffer early will not launch until it
 * is frozen again. Neither call is allowed during a capture that uses the buffer. */
LATHE_API lathe_status lathe_buffer_freeze(lathe_buffer *buffer);
LATHE_API lathe_status lathe_buffer_thaw(lathe_buffer *buffer);
LATHE_API bool lathe_buffer_is_frozen(const lathe_buffer *buffer);

/* Freezes it at once, with no wait. Later commands that name it, on any stream, run behind Lathe's
 * outstanding work on it and all that `stream` holds now, another library's work included. No other
 * thread may use the buffer during the call, and the stream must not be capturing. */
LATHE_API lathe_status lathe_buffer_freeze_async(lathe_stream *stream, lathe_buffer *buffer);

/* A pool keeps released memory for reuse. What it holds idle beyond its release threshold goes back
 * to the driver when a stream is synchronised or the pool has to grow. Whatever the threshold, it
 * frees idle memory that the device has finished with rather than grow past four times its peak
 * use plus 32 MiB. */
typedef struct lathe_pool_stats {
    size_t struct_size;
    uint64_t used_bytes; /* in live buffers */
    uint64_t peak_used_bytes;
    uint64_t reserved_bytes; /* taken from the driver */
    uint64_t peak_reserved_bytes;
    uint64_t release_threshold;
    uint64_t allocations;
    uint64_t driver_allocations; /* those that reuse could not serve */
} lathe_pool_stats;

/* The default pool, borrowed from the device. Its threshold starts at 256 MiB. Unless you set it,
 * it rises by what the pool gives back and then has to fetch again, until the pool is trimmed. */
LATHE_API lathe_pool *lathe_device_pool(lathe_device *device);

LATHE_API lathe_status lathe_pool_create(lathe_device *device, uint64_t release_threshold,
                                         lathe_pool **pool);
LATHE_API lathe_pool *lathe_pool_retain(lathe_pool *pool);

/* Its buffers stay valid. From here on its threshold is 0; trim it first to free memory at once. */
LATHE_API void lathe_pool_release(lathe_pool *pool);
LATHE_API lathe_device *lathe_pool_device(const lathe_pool *pool);
LATHE_API lathe_status lathe_pool_set_release_threshold(lathe_pool *pool, uint64_t bytes);

/* Gives idle memory back to the driver until at most `keep_bytes` of it remain. Released
 * memory that a stream is still using stays: synchronise first to include it. Refused while a
 * stream of the device is in the caller's own CUDA capture, which freeing memory could end. */
LATHE_API lathe_status lathe_pool_trim(lathe_pool *pool, uint64_t keep_bytes);
LATHE_API lathe_status lathe_pool_get_stats(lathe_pool *pool, lathe_pool_stats *stats);

#endif
