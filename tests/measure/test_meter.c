/* Opening meters, and their direct readings, against the fake NVML. */
#include "fake_meter.h"
#include "measure/meter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Runs first: a library that has loaded stays loaded. */
static void failures_to_load_give_their_reason(void **state) {
    (void)state;
    size_t count;
    setenv("LATHE_NVML", "/nonexistent/libnvidia-ml.so.1", 1);
    assert_fails(lathe_meter_count(&count), LATHE_ERROR_UNSUPPORTED, "/nonexistent/libnvidia-ml");
    setenv("LATHE_NVML", "libc.so.6", 1);
    assert_fails(lathe_meter_count(&count), LATHE_ERROR_UNSUPPORTED, "has no nvmlInit_v2");
    fake_install();
    fake_set("fail:init=9");
    assert_fails(lathe_meter_count(&count), LATHE_ERROR_UNSUPPORTED, "Driver Not Loaded");
    fake_set("reset cards=3");
    assert_ok(lathe_meter_count(&count));
    assert_int_equal(count, 3);
}

static uint32_t index_for(lathe_device_id id) {
    lathe_meter *meter;
    lathe_meter_info info = {.struct_size = sizeof info};
    assert_ok(meter_open_id(&id, &meter));
    assert_ok(lathe_meter_get_info(meter, &info));
    lathe_meter_release(meter);
    return info.index;
}

static void cards_are_matched_by_identity_and_not_by_order(void **state) {
    (void)state;
    enum { FULL_PCI = LATHE_ID_HAS_PCI | LATHE_ID_HAS_PCI_DOMAIN };
    fake_set("reset cards=3");
    lathe_device_id id = {.known = LATHE_ID_HAS_UUID | FULL_PCI, .pci_bus = 0x90};
    memset(id.uuid, 0xa2, sizeof id.uuid);
    assert_int_equal(index_for(id), 2); /* the UUID outranks the address */
    memset(id.uuid, 0x77, sizeof id.uuid);
    id.pci_bus = 0x8f;
    assert_int_equal(index_for(id), 1); /* as for a MIG slice */
    fake_set("forbidden=0");
    assert_int_equal(index_for(id), 1);

    lathe_meter *meter;
    id.pci_bus = 0x90;
    assert_fails(meter_open_id(&id, &meter), LATHE_ERROR_UNSUPPORTED, "Insufficient Permissions");
    fake_set("reset cards=3 same_bus=1");
    id.pci_domain = 2;
    assert_int_equal(index_for(id), 2);
    id.known = LATHE_ID_HAS_PCI;
    assert_fails(meter_open_id(&id, &meter), LATHE_ERROR_INVALID, "3 cards are on PCI bus 90");
    id.pci_bus = 1;
    assert_fails(meter_open_id(&id, &meter), LATHE_ERROR_NOT_FOUND, "none of NVML's 3 cards");
}

static void a_meter_describes_and_reads_its_card(void **state) {
    (void)state;
    fake_set("reset cards=2 watts=150");
    lathe_meter *meter;
    lathe_meter_info info = {.struct_size = sizeof info};
    assert_fails(lathe_meter_open_index(2, &meter), LATHE_ERROR_NOT_FOUND, "NVML has 2");
    assert_null(meter);
    assert_ok(lathe_meter_open_index(1, &meter));
    assert_ok(lathe_meter_get_info(meter, &info));
    assert_string_equal(info.name, "Fake \"1\"");
    assert_string_equal(info.uuid, "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1");
    assert_string_equal(info.pci_address, "0000:8f:00.0");
    assert_true(info.has_counter);

    double watts;
    uint64_t before, after;
    assert_ok(lathe_meter_watts(meter, &watts));
    assert_near(watts, 300, 0);
    assert_ok(lathe_meter_millijoules(meter, &before));
    usleep(50000);
    assert_ok(lathe_meter_millijoules(meter, &after));
    assert_true(before > 1000000000 && after >= before + 6000);

    fake_set("watts=0");
    assert_fails(lathe_meter_watts(meter, &watts), LATHE_ERROR_DRIVER, "reads 0 W");
    fake_set("fail:counter=15 fail:fields=999");
    assert_fails(lathe_meter_millijoules(meter, &after), LATHE_ERROR_DEVICE_LOST, "GPU is lost");
    assert_fails(lathe_meter_watts(meter, &watts), LATHE_ERROR_DRIVER, "error 999");
    assert_true(isnan(watts));
    lathe_meter_release(meter);
}

static void each_failure_costs_only_its_own_part(void **state) {
    (void)state;
    const char *const harmless[] = {"name",  "uuid",    "pci", "power",     "fields",
                                    "clock", "reasons", "mig", "processes", "counter"};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++) {
        lathe_meter *meter = fake_meter(format_text("fail:%s=999", harmless[i]));
        lathe_region *region;
        lathe_energy energy = {.struct_size = sizeof energy};
        assert_ok(lathe_region_begin(meter, &region));
        assert_ok(lathe_region_end(region, &energy));
        assert_near(energy.peak_watts, 200, 0);
        assert_false(energy.flags & LATHE_ENERGY_BOARD_WIDE);
        lathe_meter_release(meter);
    }
    lathe_meter *meter;
    fake_set("reset fail:count=999");
    assert_fails(lathe_meter_open_index(0, &meter), LATHE_ERROR_DRIVER, "count the cards");
    fake_set("reset fail:card=15");
    assert_fails(lathe_meter_open_index(0, &meter), LATHE_ERROR_DEVICE_LOST, "GPU is lost");
    fake_set("reset fail:counter=3 fail:fields=3 fail:power=3");
    assert_fails(lathe_meter_open_index(0, &meter), LATHE_ERROR_UNSUPPORTED, "energy or power");

    uint64_t total;
    meter = fake_meter("fail:counter=3");
    assert_fails(lathe_meter_millijoules(meter, &total), LATHE_ERROR_UNSUPPORTED,
                 "no energy counter");
    lathe_meter_release(meter);
}

static uint32_t sharing(const char *words, bool for_a_device) {
    lathe_meter *meter = fake_meter(words);
    if (for_a_device) {
        lathe_meter_release(meter);
        assert_ok(
            meter_open_id(&(lathe_device_id){.known = LATHE_ID_HAS_PCI, .pci_bus = 0x90}, &meter));
    }
    lathe_region *region;
    lathe_energy energy = {.struct_size = sizeof energy};
    assert_ok(lathe_region_begin(meter, &region));
    assert_ok(lathe_region_end(region, &energy));
    lathe_meter_release(meter);
    return energy.flags & LATHE_ENERGY_BOARD_WIDE;
}

static void slices_and_other_processes_are_board_wide(void **state) {
    (void)state;
    assert_int_equal(sharing("", false), 0);
    assert_int_equal(sharing("lists_us=1", false), 0);
    assert_int_equal(sharing("mig=1", true), LATHE_ENERGY_MIG);
    assert_int_equal(sharing("strangers=1", false), LATHE_ENERGY_SHARED);
    assert_int_equal(sharing("lists_us=1 strangers=1", true), LATHE_ENERGY_SHARED);
    assert_int_equal(sharing("strangers=500", true), LATHE_ENERGY_SHARED);
    /* In a container, we are the stranger. */
    assert_int_equal(sharing("strangers=1", true), 0);
    assert_int_equal(sharing("strangers=2", true), LATHE_ENERGY_SHARED);
}

static void a_forked_child_is_refused(void **state) {
    (void)state;
    lathe_meter *meter = fake_meter("");
    const pid_t pid = fork();
    if (pid == 0) {
        lathe_region *region;
        _exit((int)lathe_region_begin(meter, &region));
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(WEXITSTATUS(status), LATHE_ERROR_FORKED);
    lathe_meter_release(meter);
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    lathe_meter *meter = fake_meter("");
    lathe_region *region;
    lathe_energy energy = {0};
    assert_fails(lathe_meter_idle(meter, 1, &energy), LATHE_ERROR_INVALID, "struct_size");
    assert_fails(lathe_meter_idle(meter, NAN, &energy), LATHE_ERROR_INVALID, "seconds is nan");
    assert_fails(lathe_meter_idle(meter, 1e9, &energy), LATHE_ERROR_INVALID, "at most 3600");
    assert_fails(lathe_region_begin(NULL, &region), LATHE_ERROR_INVALID, "meter is NULL");
    assert_fails(lathe_region_end(NULL, &energy), LATHE_ERROR_INVALID, "region is NULL");
    assert_ok(lathe_region_end(NULL, NULL));
    assert_ok(lathe_region_begin(meter, &region));
    assert_fails(lathe_region_end(region, &energy), LATHE_ERROR_INVALID, "struct_size");
    assert_null(meter->regions);
    lathe_meter_release(meter);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failures_to_load_give_their_reason),
        cmocka_unit_test(cards_are_matched_by_identity_and_not_by_order),
        cmocka_unit_test(a_meter_describes_and_reads_its_card),
        cmocka_unit_test(each_failure_costs_only_its_own_part),
        cmocka_unit_test(slices_and_other_processes_are_board_wide),
        cmocka_unit_test(a_forked_child_is_refused),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
