/* What one call costs, in microseconds and, where the card has a meter, in joules. */
#include "check.h"

#include <math.h>

enum { BYTES = 16 << 20 };

typedef struct buffers {
    lathe_buffer *from, *to;
} buffers;

/* Any work that can be repeated: launches, matmuls, or here a copy. */
static lathe_status work(void *user, uint64_t iteration, lathe_stream *stream) {
    (void)iteration;
    const buffers *pair = user;
    return lathe_buffer_copy(stream, pair->to, 0, pair->from, 0, BYTES);
}

int main(void) {
    lathe_device *device;
    lathe_stream *stream;
    check(lathe_device_open(NULL, &device));
    check(lathe_stream_create(device, NULL, &stream));

    buffers pair;
    const lathe_buffer_desc *desc = LATHE_BUFFER_DESC(.size = BYTES, .flags = LATHE_BUFFER_ZEROED);
    check(lathe_buffer_create(stream, desc, &pair.from));
    check(lathe_buffer_create(stream, desc, &pair.to));

    lathe_meter *meter; /* without one, the timing still works */
    if (lathe_meter_open(device, &meter) != LATHE_OK)
        printf("energy: not measured (%s)\n", lathe_last_error());

    lathe_measurement result = {.struct_size = sizeof result};
    check(lathe_measure(stream, LATHE_MEASURE_DESC(.seconds = 0.2, .meter = meter),
                        &(lathe_contender){work, &pair, &result}, 1));
    printf("time: %.1f us a copy, with a spread of %.1f\n", result.device_us,
           result.device_us_spread);
    if (meter && isnan(result.joules))
        printf("energy: the meter could not resolve it\n");
    else if (meter)
        printf("energy: %.3g +/- %.1g J a copy, at %.0f W (%s%s)\n", result.joules,
               result.joules_uncertainty, result.watts, lathe_energy_method_name(result.method),
               result.energy_flags & LATHE_ENERGY_BOARD_WIDE ? ", board-wide" : "");

    lathe_meter_release(meter);
    lathe_buffer_release(pair.from);
    lathe_buffer_release(pair.to);
    lathe_stream_release(stream);
    lathe_device_release(device);
    return 0;
}
