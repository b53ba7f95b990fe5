/* Keeps other libraries' arrays alive for direct launches. A buffer for each, released at once,
 * would ask the driver about the stream at every launch, and double its cost. So one buffer stands
 * for a run of launches on a stream: each of them uses it, and its release drops all their arrays.
 */
#include "native.h"

#include <memory>
#include <utility>

namespace {

/* What a run may keep from their libraries, beyond the arrays of its last launch. */
constexpr size_t MOST_ARRAYS = 64, MOST_BYTES = size_t{16} << 20;

struct Hold {
    nb::object stream, buffer;
    nb::list arrays;
    size_t bytes = 0;
};

Hold *open_hold; /* no smart pointer, which exit() would destroy without the GIL */

/* Holds of MOST_BYTES or more that the device still uses. Until they have gone, each launch ends
 * its own hold, which looks for them. */
size_t large_holds;

/* Any memory of the device will do for the buffer, so it has the first array's. */
std::unique_ptr<Hold> begin_hold(nb::handle stream, const foreign_array &first) {
    static const c_type &buffer_type = find_type("Buffer");
    auto hold = std::make_unique<Hold>();
    auto *queue = static_cast<lathe_stream *>(handle_of(stream, "Stream", "stream"));
    const lathe_wrap_desc desc = {sizeof desc, first.address, first.bytes, drop_later,
                                  hold->arrays.ptr()};
    lathe_buffer *buffer = nullptr;
    check(lathe_buffer_wrap(lathe_stream_device(queue), &desc, &buffer));
    hold->arrays.inc_ref();
    hold->buffer = from_c(buffer_type, &buffer, true);
    hold->stream = nb::borrow(stream);
    return hold;
}

} // namespace

/* Dropping a hold gives up the GIL, so another thread may replace the open one meanwhile. */
nb::object hold_arrays(nb::handle stream, const foreign_array *arrays, size_t count) {
    std::unique_ptr<Hold> hold(std::exchange(open_hold, nullptr));
    if (!hold || !hold->stream.is(stream))
        hold = begin_hold(stream, arrays[0]);
    for (size_t i = 0; i < count; i++) {
        hold->arrays.append(nb::handle(arrays[i].object));
        hold->bytes += arrays[i].kept_bytes;
    }
    nb::object buffer = hold->buffer;
    if (hold->bytes >= MOST_BYTES) {
        hold->arrays.append(nb::capsule(&large_holds, [](void *) noexcept { large_holds--; }));
        large_holds++;
    }
    if (!open_hold && !large_holds && hold->arrays.size() < MOST_ARRAYS)
        open_hold = hold.release();
    return buffer;
}

void end_hold() {
    delete std::exchange(open_hold, nullptr);
}
