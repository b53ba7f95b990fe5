/* The real NVML, where there is one. Other tests may be using the card, so only what holds under
 * any load is checked. */
#include "base/system/clock.h"
#include "fake_meter.h"

static void an_nvidia_card_has_a_meter_and_others_say_why_not(void **state) {
    const fixture *on = *state;
    lathe_meter *meter;
    size_t cards;
    if (on->info.vendor != LATHE_VENDOR_NVIDIA) {
        assert_fails(lathe_meter_open(on->device, &meter), LATHE_ERROR_UNSUPPORTED, "NVIDIA cards");
        assert_null(meter);
        return;
    }
    if (lathe_meter_count(&cards) != LATHE_OK)
        skip_because("%s", lathe_last_error());
    lathe_meter_info info = {.struct_size = sizeof info};
    assert_ok(lathe_meter_open(on->device, &meter));
    assert_ok(lathe_meter_get_info(meter, &info));
    print_message("%s at %s is card %u: %s, %s at %s\n", on->info.uuid, on->info.pci_address,
                  info.index, info.name, info.uuid, info.pci_address);

    lathe_region *region;
    lathe_energy energy = {.struct_size = sizeof energy};
    assert_ok(lathe_region_begin(meter, &region));
    clock_sleep(info.has_counter ? 0.5 : 2);
    assert_ok(lathe_region_end(region, &energy));
    print_message("%.1f +/- %.1f J in %.3f s, peak %.1f W, by %s, flags 0x%x\n", energy.joules,
                  energy.joules_uncertainty, energy.seconds, energy.peak_watts,
                  lathe_energy_method_name(energy.method), energy.flags);
    assert_int_equal(energy.flags & ~(uint32_t)LATHE_ENERGY_BOARD_WIDE, 0);
    assert_true(energy.watts > 0.5 && energy.watts < 3000);
    assert_true(energy.peak_watts > 0.5 && energy.peak_watts < 3000);
    lathe_meter_release(meter);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_nvidia_card_has_a_meter_and_others_say_why_not),
    };
    return RUN_ON_EVERY_DEVICE(tests);
}
