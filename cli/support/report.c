#include "support/report.h"

#include "support/cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct flag_words {
    uint32_t flag;
    const char *name, *caveat;
} flag_words;

static const flag_words energy_words[] = {
    {LATHE_ENERGY_UNRESOLVED, "unresolved", "unresolved: too short for the meter, or no readings"},
    {LATHE_ENERGY_MIG, "mig", "board-wide: the card is split into MIG slices"},
    {LATHE_ENERGY_SHARED, "shared", "board-wide: another process is using the card"},
    {LATHE_ENERGY_COUNTER_STALLED, "counter-stalled", "the energy counter stalled"},
    {LATHE_ENERGY_COUNTER_BACKWARDS, "counter-backwards", "the energy counter went backwards"},
    {LATHE_ENERGY_COUNTER_FAILED, "counter-failed", "the energy counter could not be read"},
    {LATHE_ENERGY_COUNTER_DISAGREES, "counter-disagrees",
     "the energy counter disagrees with the power readings"},
    {0},
};

static const flag_words throttle_words[] = {
    {LATHE_THROTTLE_POWER, "power", "throttled by the power limit"},
    {LATHE_THROTTLE_THERMAL, "thermal", "throttled by heat"},
    {LATHE_THROTTLE_HARDWARE, "hardware", "throttled by the board's brake"},
    {LATHE_THROTTLE_SETTING, "setting", "clocks held by a setting"},
    {0},
};

static bool add_settings(json_t *object, const char *kernel, const char *prefix) {
    lathe_setting_info info = {.struct_size = sizeof info};
    bool added = true;
    for (size_t i = 0; added && lathe_setting_get_info(kernel, i, &info) == LATHE_OK; i++) {
        char key[128];
        snprintf(key, sizeof key, "%s%s", prefix, info.name);
        added = json_object_set_new(object, key, json_integer(info.value)) == 0;
    }
    return added;
}

json_t *report_settings(const char *kernels) {
    json_t *object = json_object();
    const bool several = strchr(kernels, '+');
    for (int place = 1; *kernels; place++, kernels += strspn(kernels, " +")) {
        char kernel[512], prefix[16];
        const size_t length = strcspn(kernels, " ");
        snprintf(kernel, sizeof kernel, "%.*s", (int)length, kernels);
        snprintf(prefix, sizeof prefix, "%d.", place);
        if (!add_settings(object, kernel, several ? prefix : "")) {
            json_decref(object);
            return NULL;
        }
        kernels += length;
    }
    return object;
}

json_t *report_number(double value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", value);
    return isfinite(value) ? json_real(strtod(digits, NULL)) : json_null();
}

static bool put(json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0;
}

static json_t *flag_names(const flag_words *words, uint32_t flags) {
    json_t *names = json_array();
    for (; names && words->name; words++)
        if ((flags & words->flag) && json_array_append_new(names, json_string(words->name))) {
            json_decref(names);
            return NULL;
        }
    return names;
}

bool report_add_timing(json_t *object, const lathe_measurement *measurement) {
    const bool has_clocks = measurement->core_clock_mhz || measurement->throttling;
    return put(object, "enqueue_us", report_number(measurement->enqueue_us)) &&
           put(object, "device_us", report_number(measurement->device_us)) &&
           put(object, "device_us_spread", report_number(measurement->device_us_spread)) &&
           put(object, "calls", json_integer((json_int_t)measurement->calls)) &&
           put(object, "timing", json_string(lathe_timing_name(measurement->timing))) &&
           put(object, "clocks",
               has_clocks ? json_pack("{sisi}", "core_mhz", (int)measurement->core_clock_mhz,
                                      "memory_mhz", (int)measurement->memory_clock_mhz)
                          : json_null()) &&
           put(object, "throttling",
               has_clocks ? flag_names(throttle_words, measurement->throttling) : json_null());
}

static bool add_provenance(json_t *object, lathe_energy_method method, uint32_t flags) {
    const bool metered = method != LATHE_METHOD_NONE;
    return put(object, "method",
               metered ? json_string(lathe_energy_method_name(method)) : json_null()) &&
           put(object, "board_wide",
               metered ? json_boolean(flags & LATHE_ENERGY_BOARD_WIDE) : json_null()) &&
           put(object, "energy_flags", flag_names(energy_words, flags));
}

bool report_add_energy(json_t *object, const lathe_measurement *measurement) {
    return put(object, "joules", report_number(measurement->joules)) &&
           put(object, "joules_above_idle", report_number(measurement->joules_above_idle)) &&
           put(object, "joules_uncertainty", report_number(measurement->joules_uncertainty)) &&
           put(object, "watts", report_number(measurement->watts)) &&
           put(object, "idle_watts", report_number(measurement->idle_watts)) &&
           add_provenance(object, measurement->method, measurement->energy_flags);
}

bool report_add_region(json_t *object, const lathe_energy *energy) {
    return put(object, "seconds", report_number(energy->seconds)) &&
           put(object, "joules", report_number(energy->joules)) &&
           put(object, "joules_above_idle", json_null()) &&
           put(object, "joules_uncertainty", report_number(energy->joules_uncertainty)) &&
           put(object, "watts", report_number(energy->watts)) &&
           put(object, "peak_watts", report_number(energy->peak_watts)) &&
           add_provenance(object, energy->method, energy->flags);
}

report_text report_quantity(double value, const char *unit) {
    static const char *const prefixes[] = {"n", "u", "m", "", "k", "M", "G"};
    const size_t plain = 3, largest = strcmp(unit, "s") ? 6 : plain;
    report_text result = {"-"};
    if (!isfinite(value))
        return result;
    size_t prefix = plain;
    for (; value != 0 && fabs(value) < 0.99995 && prefix > 0; prefix--)
        value *= 1000;
    for (; fabs(value) >= 999.95 && prefix < largest; prefix++)
        value /= 1000;
    const int decimals = fabs(value) < 9.9995 ? 3 : fabs(value) < 99.995 ? 2 : 1;
    snprintf(result.text, sizeof result.text, "%.*f %s%s", decimals, value, prefixes[prefix], unit);
    return result;
}

static void add_clause(report_text *list, const char *clause) {
    const size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? "; " : "", clause);
}

static void add_flag_clauses(report_text *list, const flag_words *words, uint32_t flags) {
    for (; words->name; words++)
        if (flags & words->flag)
            add_clause(list, words->caveat);
}

report_text report_energy_caveats(uint32_t energy_flags) {
    report_text list = {""};
    add_flag_clauses(&list, energy_words, energy_flags);
    return list;
}

report_text report_caveats(const lathe_measurement *measurement) {
    report_text list = {""};
    if (measurement->timing == LATHE_TIMING_PLAIN_CALLS)
        add_clause(&list, "timed by plain calls, so host gaps may count");
    if (measurement->timing == LATHE_TIMING_REPLAY_WITH_GAPS)
        add_clause(&list, "enqueuing blocks, so host gaps may count");
    add_flag_clauses(&list, throttle_words, measurement->throttling);
    add_flag_clauses(&list, energy_words, measurement->energy_flags);
    if (measurement->method == LATHE_METHOD_POWER)
        add_clause(&list, "energy is integrated from power readings");
    if (measurement->metered_us > 1.1 * measurement->device_us)
        add_clause(&list, "calls ran over 10% slower while energy was measured");
    return list;
}

void report_print(FILE *out, const lathe_measurement *measurement) {
    fprintf(out, "device   %s a call, spread %s, over %llu calls\n",
            report_quantity(measurement->device_us * 1e-6, "s").text,
            report_quantity(measurement->device_us_spread * 1e-6, "s").text,
            (unsigned long long)measurement->calls);
    fprintf(out, "enqueue  %s a call\n", report_quantity(measurement->enqueue_us * 1e-6, "s").text);
    if (measurement->method != LATHE_METHOD_NONE) {
        fprintf(out, "energy   %s +/- %s a call, %s above idle (%s)\n",
                report_quantity(measurement->joules, "J").text,
                report_quantity(measurement->joules_uncertainty, "J").text,
                report_quantity(measurement->joules_above_idle, "J").text,
                lathe_energy_method_name(measurement->method));
        fprintf(out, "power    %s, %s when idle\n", report_quantity(measurement->watts, "W").text,
                report_quantity(measurement->idle_watts, "W").text);
    }
    if (measurement->core_clock_mhz)
        fprintf(out, "clocks   core %u MHz, memory %u MHz\n", measurement->core_clock_mhz,
                measurement->memory_clock_mhz);
    const report_text caveats = report_caveats(measurement);
    if (caveats.text[0])
        fprintf(out, "note     %s\n", caveats.text);
}

lathe_meter *report_open_meter(const lathe_device *device) {
    lathe_meter *meter;
    if (lathe_meter_open(device, &meter) != LATHE_OK)
        notice("%s", lathe_last_error());
    return meter;
}
