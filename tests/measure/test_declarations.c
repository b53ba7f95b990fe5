/* Our NVML declarations against NVIDIA's header, where a toolkit has it. */
#include "measure/nvml_api.h"
#include "support/harness.h"

#if __has_include(<nvml.h>)
#include <nvml.h>
#endif

#ifdef NVML_API_VERSION
#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    assert_int_equal(offsetof(ours, our_field), offsetof(theirs, their_field));                    \
    assert_int_equal(sizeof(ours), sizeof(theirs))

static void declarations_agree(void **state) {
    (void)state;
    SAME_FIELD(nvml_pci, domain, nvmlPciInfo_t, domain);
    SAME_FIELD(nvml_pci, bus, nvmlPciInfo_t, bus);
    SAME_FIELD(nvml_pci, device, nvmlPciInfo_t, device);
    SAME_FIELD(nvml_field, id, nvmlFieldValue_t, fieldId);
    SAME_FIELD(nvml_field, scope, nvmlFieldValue_t, scopeId);
    SAME_FIELD(nvml_field, type, nvmlFieldValue_t, valueType);
    SAME_FIELD(nvml_field, result, nvmlFieldValue_t, nvmlReturn);
    SAME_FIELD(nvml_field, value, nvmlFieldValue_t, value);
    assert_int_equal(offsetof(nvml_process, pid), offsetof(nvmlProcessInfo_t, pid));
    assert_true(2 * sizeof(nvml_process) >= sizeof(nvmlProcessInfo_t)); /* the room for one */
    const long long pairs[][2] = {
        {NVML_OK, NVML_SUCCESS},
        {NVML_NOT_SUPPORTED, NVML_ERROR_NOT_SUPPORTED},
        {NVML_NO_PERMISSION, NVML_ERROR_NO_PERMISSION},
        {NVML_INSUFFICIENT_SIZE, NVML_ERROR_INSUFFICIENT_SIZE},
        {NVML_DRIVER_NOT_LOADED, NVML_ERROR_DRIVER_NOT_LOADED},
        {NVML_GPU_IS_LOST, NVML_ERROR_GPU_IS_LOST},
        {NVML_OUT_OF_MEMORY, NVML_ERROR_MEMORY},
        {NVML_TEXT_SIZE, NVML_DEVICE_UUID_V2_BUFFER_SIZE},
        {NVML_CORE_CLOCK, NVML_CLOCK_SM},
        {NVML_MEMORY_CLOCK, NVML_CLOCK_MEM},
#ifdef NVML_POWER_SCOPE_MODULE /* not in CUDA 12.0 */
        {NVML_FIELD_INSTANT_POWER, NVML_FI_DEV_POWER_INSTANT},
        {NVML_SCOPE_GPU, NVML_POWER_SCOPE_GPU},
        {NVML_SCOPE_MODULE, NVML_POWER_SCOPE_MODULE},
#endif
        {NVML_TYPE_UNSIGNED, NVML_VALUE_TYPE_UNSIGNED_INT},
        {NVML_REASON_CLOCK_SETTING, nvmlClocksThrottleReasonApplicationsClocksSetting},
        {NVML_REASON_POWER_CAP, nvmlClocksThrottleReasonSwPowerCap},
        {NVML_REASON_HARDWARE, nvmlClocksThrottleReasonHwSlowdown},
        {NVML_REASON_THERMAL, nvmlClocksThrottleReasonSwThermalSlowdown},
        {NVML_REASON_HARDWARE_THERMAL, nvmlClocksThrottleReasonHwThermalSlowdown},
        {NVML_REASON_POWER_BRAKE, nvmlClocksThrottleReasonHwPowerBrakeSlowdown},
    };
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        assert_int_equal(pairs[i][0], pairs[i][1]);
}
#else
static void declarations_agree(void **state) {
    (void)state;
    skip_because("nvml.h was not found when the tests were built");
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(declarations_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
