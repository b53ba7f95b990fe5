#include "measure/meter.h"

#include "base/sized.h"
#include "base/system/fork_guard.h"
#include "measure/window.h"

#include <math.h>
#include <stdlib.h>

const char *lathe_energy_method_name(lathe_energy_method method) {
    switch (method) {
    case LATHE_METHOD_NONE: return "none";
    case LATHE_METHOD_COUNTER_STEPS: return "counter-steps";
    case LATHE_METHOD_COUNTER: return "counter";
    case LATHE_METHOD_POWER: return "integrated-power";
    }
    return "unknown";
}

lathe_status lathe_meter_count(size_t *count) {
    REQUIRE(count);
    *count = 0;
    TRY(fork_check(__func__));
    return card_count(count);
}

lathe_status lathe_meter_open_index(size_t index, lathe_meter **meter) {
    REQUIRE_OUTPUT(meter);
    TRY(fork_check(__func__));
    card sensors;
    TRY(card_open(index, &sensors));
    lathe_meter *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_NO_HOST_MEMORY();
    refcount_init(&self->references);
    self->sensors = sensors;
    atomic_init(&self->idle_watts, NAN);
    pthread_mutex_init(&self->sampler_lock, NULL);
    pthread_mutex_init(&self->lock, NULL);
    *meter = self;
    return LATHE_OK;
}

lathe_status meter_open_id(const lathe_device_id *id, lathe_meter **meter) {
    size_t index = 0;
    TRY(card_find(id, &index));
    TRY(lathe_meter_open_index(index, meter));
    (*meter)->sensors.is_ours = true;
    return LATHE_OK;
}

lathe_status lathe_meter_open(const lathe_device *device, lathe_meter **meter) {
    REQUIRE_OUTPUT(meter);
    REQUIRE(device);
    TRY(fork_check(__func__));
    lathe_device_info info = {.struct_size = sizeof info};
    TRY(lathe_device_get_info(device, &info));
    if (info.vendor != LATHE_VENDOR_NVIDIA)
        return FAIL(
            LATHE_ERROR_UNSUPPORTED,
            "%s (%s) has no energy meter: energy is read through NVML, on NVIDIA cards only",
            info.selector, info.name);
    const lathe_status status = meter_open_id(&info.id, meter);
    if (status != LATHE_OK)
        error_set("%s (%s) has no energy meter: %s", info.selector, info.name, lathe_last_error());
    return status;
}

lathe_meter *lathe_meter_retain(lathe_meter *meter) {
    if (meter)
        refcount_retain(&meter->references);
    return meter;
}

void lathe_meter_release(lathe_meter *meter) {
    if (!meter || is_forked_child() || !refcount_release(&meter->references))
        return;
    pthread_mutex_destroy(&meter->sampler_lock);
    pthread_mutex_destroy(&meter->lock);
    free(meter);
}

lathe_status lathe_meter_get_info(const lathe_meter *meter, lathe_meter_info *info) {
    REQUIRE(meter);
    const card *sensors = &meter->sensors;
    const lathe_meter_info ours = {.name = sensors->name,
                                   .uuid = sensors->uuid,
                                   .pci_address = sensors->pci_address,
                                   .index = sensors->index,
                                   .has_counter = sensors->has_counter};
    return SIZED_WRITE(info, &ours);
}

lathe_status lathe_meter_millijoules(lathe_meter *meter, uint64_t *millijoules) {
    REQUIRE(meter);
    REQUIRE(millijoules);
    TRY(fork_check(__func__));
    return card_millijoules(&meter->sensors, millijoules);
}

lathe_status lathe_meter_watts(lathe_meter *meter, double *watts) {
    REQUIRE(meter);
    REQUIRE(watts);
    *watts = NAN;
    TRY(fork_check(__func__));
    return card_watts(&meter->sensors, watts);
}

lathe_status lathe_meter_idle(lathe_meter *meter, double seconds, lathe_energy *energy) {
    REQUIRE(meter);
    TRY(fork_check(__func__));
    if (!(seconds > 0 && seconds <= LONGEST_MEASUREMENT_SECONDS))
        return FAIL(LATHE_ERROR_INVALID, "%s: seconds is %g; it must be above 0 and at most %g",
                    __func__, seconds, LONGEST_MEASUREMENT_SECONDS);
    lathe_energy ours = {.joules = NAN, .joules_uncertainty = NAN, .watts = NAN, .peak_watts = NAN};
    TRY(SIZED_WRITE(energy, &ours));
    window idle;
    TRY(window_measure(&meter->sensors, seconds, NULL, &idle));
    atomic_store(&meter->idle_watts, idle.watts);
    ours.seconds = idle.end - idle.start;
    ours.joules = idle.watts * ours.seconds;
    ours.joules_uncertainty = idle.watts_uncertainty * ours.seconds;
    ours.watts = idle.watts;
    ours.peak_watts = idle.peak_watts < idle.watts ? idle.watts : idle.peak_watts;
    ours.method = idle.method;
    ours.flags = idle.flags;
    return SIZED_WRITE(energy, &ours);
}

lathe_status meter_idle_watts(lathe_meter *meter, double *watts) {
    lathe_energy idle = {.struct_size = sizeof idle};
    if (isnan(atomic_load(&meter->idle_watts)))
        TRY(lathe_meter_idle(meter, 1, &idle));
    *watts = atomic_load(&meter->idle_watts);
    return LATHE_OK;
}
