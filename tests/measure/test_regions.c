/* Regions and idle windows on a fake card of known power. A result must lie within the uncertainty
 * that it claims, give or take what a busy host adds. */
#include "base/system/clock.h"
#include "fake_meter.h"

#include <math.h>
#include <pthread.h>

static lathe_region *begin(lathe_meter *meter) {
    lathe_region *region;
    assert_ok(lathe_region_begin(meter, &region));
    return region;
}

static lathe_energy end(lathe_region *region) {
    lathe_energy energy = {.struct_size = sizeof energy};
    assert_ok(lathe_region_end(region, &energy));
    return energy;
}

static void expect_steady(lathe_energy energy, double watts, lathe_energy_method method,
                          uint32_t flags) {
    assert_int_equal(energy.method, method);
    assert_int_equal(energy.flags, flags);
    assert_near(energy.joules, watts * energy.seconds,
                energy.joules_uncertainty + 0.01 * energy.joules);
    assert_near(energy.watts, energy.joules / energy.seconds, 1e-6);
    assert_true(energy.joules_uncertainty > 0 && energy.joules_uncertainty < 0.6 * energy.joules);
}

static void regions_overlap_and_outlive_their_meter(void **state) {
    (void)state;
    lathe_meter *meter = fake_meter("watts=100");
    lathe_region *first = begin(meter);
    clock_sleep(0.2);
    lathe_region *second = begin(meter);
    lathe_meter_release(meter);
    clock_sleep(0.2);
    const lathe_energy early = end(first);
    expect_steady(early, 100, LATHE_METHOD_COUNTER, 0);
    assert_true(early.seconds >= 0.4);
    assert_near(early.peak_watts, 100, 0);

    lathe_energy so_far = {.struct_size = sizeof so_far};
    assert_ok(lathe_region_read(second, &so_far));
    expect_steady(so_far, 100, LATHE_METHOD_COUNTER, 0);
    fake_set("watts=500");
    clock_sleep(0.2);
    const lathe_energy late = end(second);
    assert_near(late.peak_watts, 500, 0);
    assert_true(late.joules - so_far.joules > 500 * 0.17);
}

static void a_region_within_one_step_is_unresolved(void **state) {
    (void)state;
    lathe_meter *meter = fake_meter("step=100000");
    const lathe_energy energy = end(begin(meter));
    assert_int_equal(energy.flags, LATHE_ENERGY_UNRESOLVED);
    assert_true(isnan(energy.joules) && isnan(energy.watts) && isnan(energy.joules_uncertainty));
    lathe_meter_release(meter);
}

static lathe_energy region_with(const char *before, const char *during, double seconds) {
    lathe_meter *meter = fake_meter(before);
    lathe_region *region = begin(meter);
    lathe_meter_release(meter);
    fake_set(during);
    clock_sleep(seconds);
    return end(region);
}

static void power_stands_in_for_a_missing_or_faulty_counter(void **state) {
    (void)state;
    expect_steady(region_with("fail:counter=3", "", 0.25), 200, LATHE_METHOD_POWER, 0);
    expect_steady(region_with("", "lost_mj=1e8", 0.25), 200, LATHE_METHOD_POWER,
                  LATHE_ENERGY_COUNTER_BACKWARDS);
    expect_steady(region_with("", "fail:counter=999", 0.25), 200, LATHE_METHOD_POWER,
                  LATHE_ENERGY_COUNTER_FAILED);
    expect_steady(region_with("stalled=1", "", 1.05), 200, LATHE_METHOD_POWER,
                  LATHE_ENERGY_COUNTER_STALLED);

    const lathe_energy lost = region_with("", "fail:counter=15 fail:fields=15", 0.25);
    assert_int_equal(lost.flags, LATHE_ENERGY_COUNTER_FAILED | LATHE_ENERGY_UNRESOLVED);
    assert_true(isnan(lost.joules));
}

static lathe_energy idle_with(const char *before, const char *during) {
    lathe_meter *meter = fake_meter(before);
    fake_set(during);
    lathe_energy energy = {.struct_size = sizeof energy};
    assert_ok(lathe_meter_idle(meter, 0.4, &energy));
    lathe_meter_release(meter);
    assert_true(energy.seconds >= 0.38);
    return energy;
}

static void idle_power_leaves_out_the_tail_of_earlier_work(void **state) {
    (void)state;
    const lathe_energy energy =
        idle_with("step=0.1 latency=0.004 watts=600", "delay=0.62 watts=77");
    expect_steady(energy, 77, LATHE_METHOD_COUNTER_STEPS, 0);
}

static void a_window_falls_back_on_power_too(void **state) {
    (void)state;
    expect_steady(idle_with("fail:counter=3", ""), 200, LATHE_METHOD_POWER, 0);
    expect_steady(idle_with("stalled=1", ""), 200, LATHE_METHOD_POWER,
                  LATHE_ENERGY_COUNTER_STALLED);
    expect_steady(idle_with("", "leak_mj=1000"), 200, LATHE_METHOD_POWER,
                  LATHE_ENERGY_COUNTER_BACKWARDS);
    expect_steady(idle_with("", "fail:counter=999"), 200, LATHE_METHOD_POWER,
                  LATHE_ENERGY_COUNTER_FAILED);

    lathe_meter *meter = fake_meter("");
    fake_set("fail:counter=15 fail:fields=15");
    lathe_energy energy = {.struct_size = sizeof energy};
    assert_fails(lathe_meter_idle(meter, 0.1, &energy), LATHE_ERROR_DEVICE_LOST, "GPU is lost");
    assert_true(isnan(energy.watts));
    lathe_meter_release(meter);
}

static void a_counter_that_disagrees_with_power_is_set_aside(void **state) {
    (void)state;
    const uint32_t flag = LATHE_ENERGY_COUNTER_DISAGREES;
    expect_steady(region_with("gain=5", "", 0.6), 200, LATHE_METHOD_POWER, flag);
    expect_steady(region_with("gain=0.1", "", 0.6), 200, LATHE_METHOD_POWER, flag);
    expect_steady(region_with("", "lost_mj=-1e7", 0.25), 200, LATHE_METHOD_POWER, flag);
    expect_steady(idle_with("gain=1.5", ""), 200, LATHE_METHOD_POWER, flag);
    expect_steady(idle_with("gain=0.6", ""), 200, LATHE_METHOD_POWER, flag);
}

/* An H100 goes between 77 and 700 W, and its two sensors see that at different moments. */
static void late_sensors_do_not_disagree(void **state) {
    (void)state;
    static const char *const loads[][2] = {
        {"step=0.1 trail=0.1 watts=77", "delay=0.16 watts=700"},
        {"step=0.1 trail=0.1 watts=700", "delay=0.16 watts=77"},
        {"step=0.1 trail=1 fail:fields=3 watts=77", "watts=700"},
        {"step=0.1 gain=1.1", ""},
    };
    for (size_t i = 0; i < sizeof loads / sizeof *loads; i++) {
        lathe_meter *meter = fake_meter(loads[i][0]);
        clock_sleep(0.1);
        lathe_region *region = begin(meter);
        fake_set(loads[i][1]);
        for (int reads = 0; reads < 40; reads++) {
            lathe_energy energy = {.struct_size = sizeof energy};
            clock_sleep(0.01);
            assert_ok(lathe_region_read(region, &energy));
            assert_int_equal(energy.flags & ~(uint32_t)LATHE_ENERGY_UNRESOLVED, 0);
        }
        end(region);
        lathe_meter_release(meter);
    }
    assert_int_equal(idle_with("trail=1 fail:fields=3 watts=77", "watts=700").flags, 0);
}

static void a_gh200_is_metered_as_a_whole_module(void **state) {
    (void)state;
    const lathe_energy module = idle_with("watts=300 cpu_watts=200", "");
    expect_steady(module, 300, LATHE_METHOD_COUNTER_STEPS, 0);
    assert_near(region_with("watts=300 cpu_watts=200", "", 0).peak_watts, 300, 0);
    expect_steady(idle_with("watts=300 cpu_watts=200 has_scopes=0", ""), 300,
                  LATHE_METHOD_COUNTER_STEPS, 0);
}

static void longer_process_records_are_read_too(void **state) {
    (void)state;
    assert_false(region_with("record=32 lists_us=1", "", 0).flags & LATHE_ENERGY_SHARED);
    assert_true(region_with("record=32 lists_us=1 strangers=1", "", 0).flags & LATHE_ENERGY_SHARED);
    assert_true(region_with("record=32 strangers=60", "", 0).flags & LATHE_ENERGY_SHARED);
}

static void *open_and_close_regions(void *meter) {
    for (int i = 0; i < 50; i++) {
        lathe_region *region;
        lathe_energy energy = {.struct_size = sizeof energy};
        if (lathe_region_begin(meter, &region) || lathe_region_end(region, &energy) ||
            energy.peak_watts != 200)
            return meter;
    }
    return NULL;
}

static void threads_share_a_meter(void **state) {
    (void)state;
    lathe_meter *meter = fake_meter("");
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, open_and_close_regions, meter), 0);
    for (int i = 0; i < 4; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    lathe_meter_release(meter);
}

int main(void) {
    fake_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(regions_overlap_and_outlive_their_meter),
        cmocka_unit_test(a_region_within_one_step_is_unresolved),
        cmocka_unit_test(power_stands_in_for_a_missing_or_faulty_counter),
        cmocka_unit_test(idle_power_leaves_out_the_tail_of_earlier_work),
        cmocka_unit_test(a_window_falls_back_on_power_too),
        cmocka_unit_test(a_counter_that_disagrees_with_power_is_set_aside),
        cmocka_unit_test(late_sensors_do_not_disagree),
        cmocka_unit_test(a_gh200_is_metered_as_a_whole_module),
        cmocka_unit_test(longer_process_records_are_read_too),
        cmocka_unit_test(threads_share_a_meter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
