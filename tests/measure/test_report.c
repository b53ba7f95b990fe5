#include "fake_meter.h"
#include "support/report.h"

#include <math.h>
#include <stdlib.h>

static void expect_json(const lathe_measurement *measurement, const char *wanted) {
    json_t *object = json_object();
    assert_true(report_add_timing(object, measurement) && report_add_energy(object, measurement));
    char *text = json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(9));
    for (char *at = text; *at; at++)
        if (*at == '"')
            *at = '\'';
    assert_string_equal(text, wanted);
    free(text);
    json_decref(object);
}

static void a_metered_result_fills_every_key(void **state) {
    (void)state;
    const lathe_measurement metered = {.device_us = 10.123456789,
                                       .device_us_spread = 0.25,
                                       .enqueue_us = 3.5,
                                       .calls = 400,
                                       .joules = 0.004,
                                       .joules_above_idle = 0.003,
                                       .joules_uncertainty = 0.0001,
                                       .watts = 400,
                                       .idle_watts = 77,
                                       .metered_us = 12,
                                       .method = LATHE_METHOD_COUNTER_STEPS,
                                       .energy_flags = LATHE_ENERGY_SHARED,
                                       .throttling = LATHE_THROTTLE_POWER,
                                       .core_clock_mhz = 1980,
                                       .memory_clock_mhz = 2619};
    expect_json(&metered,
                "{'enqueue_us':3.5,'device_us':10.1235,'device_us_spread':0.25,'calls':400,"
                "'timing':'replay','clocks':{'core_mhz':1980,'memory_mhz':2619},"
                "'throttling':['power'],'joules':0.004,'joules_above_idle':0.003,"
                "'joules_uncertainty':0.0001,'watts':400.0,'idle_watts':77.0,"
                "'method':'counter-steps','board_wide':true,'energy_flags':['shared']}");
    assert_string_equal(report_caveats(&metered).text,
                        "throttled by the power limit; board-wide: another process is using the "
                        "card; calls ran over 10% slower while energy was measured");
}

static void what_was_not_measured_is_null(void **state) {
    (void)state;
    const lathe_measurement timed = {.device_us = 2,
                                     .enqueue_us = 1,
                                     .calls = 3,
                                     .joules = NAN,
                                     .joules_above_idle = NAN,
                                     .joules_uncertainty = NAN,
                                     .watts = NAN,
                                     .idle_watts = NAN,
                                     .metered_us = NAN};
    expect_json(&timed, "{'enqueue_us':1.0,'device_us':2.0,'device_us_spread':0.0,'calls':3,"
                        "'timing':'replay','clocks':null,'throttling':null,'joules':null,"
                        "'joules_above_idle':null,'joules_uncertainty':null,'watts':null,"
                        "'idle_watts':null,'method':null,'board_wide':null,'energy_flags':[]}");
    assert_string_equal(report_caveats(&timed).text, "");
}

static void quantities_keep_four_digits(void **state) {
    (void)state;
    assert_string_equal(report_quantity(0.004512, "J").text, "4.512 mJ");
    assert_string_equal(report_quantity(10.374e-6, "s").text, "10.37 us");
    assert_string_equal(report_quantity(999.99, "W").text, "1.000 kW");
    assert_string_equal(report_quantity(0.99999, "s").text, "1.000 s");
    assert_string_equal(report_quantity(7200, "s").text, "7200.0 s");
    assert_string_equal(report_quantity(-0.25, "J").text, "-250.0 mJ");
    assert_string_equal(report_quantity(0, "J").text, "0.000 J");
    assert_string_equal(report_quantity(NAN, "J").text, "-");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_metered_result_fills_every_key),
        cmocka_unit_test(what_was_not_measured_is_null),
        cmocka_unit_test(quantities_keep_four_digits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
