#include "measure/card.h"

#include "base/system/fork_guard.h"
#include "base/system/self.h"
#include "base/util.h"

#include <lathe/measure.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* How far two sound sensors may differ, as a factor. */
#define SENSOR_SLACK 1.25

/* For a card that does not tell its limit: an H100's. */
#define USUAL_LIMIT_WATTS 700.0

static nvml_api nvml;

static lathe_status check(int result, const char *tried) {
    if (result == NVML_OK)
        return LATHE_OK;
    error_set("NVML cannot %s: %s (error %d)", tried, nvml.error_text(result), result);
    switch (result) {
    case NVML_NOT_SUPPORTED:
    case NVML_NO_PERMISSION:
    case NVML_DRIVER_NOT_LOADED: return LATHE_ERROR_UNSUPPORTED;
    case NVML_GPU_IS_LOST: return LATHE_ERROR_DEVICE_LOST;
    case NVML_OUT_OF_MEMORY: return LATHE_ERROR_OUT_OF_MEMORY;
    default: return LATHE_ERROR_DRIVER;
    }
}

static lathe_status open_library(void) {
#define DYNLIB_TABLE nvml_api
    static const dynlib_symbol symbols[] = {NVML_FUNCTIONS(DYNLIB_SYMBOL)};
    const char *name = secure_getenv("LATHE_NVML");
    if (!name || !*name)
        name = "libnvidia-ml.so.1";
    TRY(fork_guard_arm());
    void *library;
    if (dynlib_open(name, &library) != LATHE_OK)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "energy is read through NVML, which comes with NVIDIA's driver, and it cannot "
                    "be loaded: %s",
                    lathe_last_error());
    TRY(dynlib_bind(library, name, symbols, COUNT_OF(symbols), &nvml));
    return check(nvml.init(), "start");
}

static lathe_status load(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    pthread_mutex_lock(&lock);
    const lathe_status status = loaded ? LATHE_OK : open_library();
    loaded = status == LATHE_OK;
    pthread_mutex_unlock(&lock);
    return status;
}

lathe_status card_count(size_t *count) {
    TRY(load());
    unsigned cards = 0;
    TRY(check(nvml.count(&cards), "count the cards"));
    *count = cards;
    return LATHE_OK;
}

static bool has_uuid(nvml_card *handle, const lathe_device_id *id) {
    char text[NVML_TEXT_SIZE], wanted[NVML_TEXT_SIZE] = "GPU";
    if (!(id->known & LATHE_ID_HAS_UUID) || nvml.uuid(handle, text, sizeof text) != NVML_OK)
        return false;
    for (size_t i = 0, length = strlen(wanted); i < sizeof id->uuid; i++) {
        const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        length += (size_t)snprintf(wanted + length, sizeof wanted - length, "%s%02x",
                                   starts_group ? "-" : "", id->uuid[i]);
    }
    return !strcasecmp(text, wanted);
}

static bool has_address(nvml_card *handle, const lathe_device_id *id) {
    nvml_pci pci;
    return (id->known & LATHE_ID_HAS_PCI) && nvml.pci(handle, &pci) == NVML_OK &&
           pci.bus == id->pci_bus && pci.device == id->pci_device &&
           (!(id->known & LATHE_ID_HAS_PCI_DOMAIN) || pci.domain == id->pci_domain);
}

/* A MIG slice has a UUID of its own, so only its address leads to the board. */
lathe_status card_find(const lathe_device_id *id, size_t *index) {
    size_t count, at_address = 0;
    TRY(card_count(&count));
    lathe_status unreachable = LATHE_OK;
    for (unsigned i = 0; i < count; i++) {
        nvml_card *handle;
        const lathe_status status = check(nvml.card(i, &handle), "open a card");
        if (status != LATHE_OK) {
            unreachable = status; /* someone else's, unless ours is never found */
        } else if (has_uuid(handle, id)) {
            *index = i;
            return LATHE_OK;
        } else if (has_address(handle, id)) {
            *index = i;
            at_address++;
        }
    }
    if (at_address == 1)
        return LATHE_OK;
    if (at_address > 1)
        return FAIL(LATHE_ERROR_INVALID,
                    "%zu cards are on PCI bus %02x, in different domains; open the meter by index",
                    at_address, id->pci_bus);
    TRY(unreachable);
    return FAIL(LATHE_ERROR_NOT_FOUND, "none of NVML's %zu cards has its UUID or PCI address",
                count);
}

static int read_instant_power(const card *self, unsigned *milliwatts) {
    nvml_field field = {.id = NVML_FIELD_INSTANT_POWER, .scope = self->power_scope};
    const int result = nvml.fields ? nvml.fields(self->handle, 1, &field) : NVML_NOT_SUPPORTED;
    if (result != NVML_OK || field.result != NVML_OK)
        return result != NVML_OK ? result : field.result;
    *milliwatts = field.value.as_unsigned;
    return field.type == NVML_TYPE_UNSIGNED ? NVML_OK : NVML_NOT_SUPPORTED;
}

static void read_names(card *self) {
    if (nvml.name(self->handle, self->name, sizeof self->name) != NVML_OK)
        self->name[0] = '\0';
    if (nvml.uuid(self->handle, self->uuid, sizeof self->uuid) != NVML_OK)
        self->uuid[0] = '\0';
    nvml_pci pci;
    if (nvml.pci(self->handle, &pci) == NVML_OK)
        snprintf(self->pci_address, sizeof self->pci_address, "%04x:%02x:%02x.0", pci.domain,
                 pci.bus, pci.device);
}

/* A GH200's counter covers its whole module, with the Grace CPU, so its power has to as well. */
static void choose_power_scope(card *self) {
    unsigned milliwatts;
    if (!strstr(self->name, "GH200"))
        return;
    self->power_scope = NVML_SCOPE_MODULE;
    if (read_instant_power(self, &milliwatts) == NVML_OK && milliwatts)
        return;
    self->power_scope = NVML_SCOPE_GPU;
    self->counts_more_than_power = true;
}

static double read_limit(const card *self) {
    unsigned milliwatts;
    const bool known =
        nvml.power_limit && nvml.power_limit(self->handle, &milliwatts) == NVML_OK && milliwatts;
    return known ? milliwatts * 1e-3 : USUAL_LIMIT_WATTS;
}

lathe_status card_open(size_t index, card *self) {
    size_t count;
    TRY(card_count(&count));
    if (index >= count)
        return FAIL(LATHE_ERROR_NOT_FOUND, "there is no card %zu: NVML has %zu", index, count);
    *self = (card){.index = (unsigned)index};
    TRY(check(nvml.card(self->index, &self->handle), "open the card"));
    read_names(self);
    choose_power_scope(self);
    self->limit_watts = read_limit(self);

    unsigned mode, pending, milliwatts;
    unsigned long long millijoules;
    self->is_mig = nvml.mig_mode && nvml.mig_mode(self->handle, &mode, &pending) == NVML_OK && mode;
    self->has_instant_power = read_instant_power(self, &milliwatts) == NVML_OK;
    self->has_counter = nvml.millijoules && nvml.millijoules(self->handle, &millijoules) == NVML_OK;
    if (self->has_counter || self->has_instant_power)
        return LATHE_OK;
    return check(nvml.milliwatts(self->handle, &milliwatts), "read the card's energy or power");
}

lathe_status card_millijoules(const card *self, uint64_t *millijoules) {
    if (!self->has_counter)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "card %u (%s) has no energy counter, which needs Volta or newer; a region "
                    "integrates power instead",
                    self->index, self->name);
    unsigned long long total = 0;
    TRY(check(nvml.millijoules(self->handle, &total), "read the energy counter"));
    *millijoules = total;
    return LATHE_OK;
}

lathe_status card_watts(const card *self, double *watts) {
    unsigned milliwatts = 0;
    TRY(check(self->has_instant_power ? read_instant_power(self, &milliwatts)
                                      : nvml.milliwatts(self->handle, &milliwatts),
              "read the power"));
    if (!milliwatts)
        return FAIL(LATHE_ERROR_DRIVER, "the power sensor of card %u reads 0 W", self->index);
    *watts = milliwatts * 1e-3;
    return LATHE_OK;
}

double card_power_lag(const card *self) {
    return self->has_instant_power ? 0.1 : 1;
}

/* The readings are samples, and their mean can be far off for a load that comes in bursts. So only
 * their extremes count, and what they did not see may have been anything up to the card's limit. */
bool card_counter_disagrees(const card *self, double joules, double seconds, power_range readings) {
    const double most = readings.peak * seconds + self->limit_watts * readings.blind_seconds;
    const double least = readings.lowest * (seconds - readings.blind_seconds);
    return (joules > most * SENSOR_SLACK && !self->counts_more_than_power) ||
           joules < least / SENSOR_SLACK;
}

static uint32_t read_clock(const card *self, int which) {
    unsigned mhz;
    return nvml.clock(self->handle, which, &mhz) == NVML_OK ? mhz : 0;
}

void card_read_clocks(const card *self, card_clocks *clocks) {
    unsigned long long reasons;
    int (*read_reasons)(nvml_card *, unsigned long long *) =
        nvml.reasons ? nvml.reasons : nvml.old_reasons;
    if (!read_reasons || read_reasons(self->handle, &reasons) != NVML_OK)
        reasons = 0;
    if (reasons & NVML_REASON_POWER_CAP)
        clocks->throttling |= LATHE_THROTTLE_POWER;
    if (reasons & (NVML_REASON_THERMAL | NVML_REASON_HARDWARE_THERMAL))
        clocks->throttling |= LATHE_THROTTLE_THERMAL;
    if (reasons & (NVML_REASON_HARDWARE | NVML_REASON_POWER_BRAKE))
        clocks->throttling |= LATHE_THROTTLE_HARDWARE;
    if (reasons & NVML_REASON_CLOCK_SETTING)
        clocks->throttling |= LATHE_THROTTLE_SETTING;
    clocks->core_mhz = read_clock(self, NVML_CORE_CLOCK);
    clocks->memory_mhz = read_clock(self, NVML_MEMORY_CLOCK);
}

/* In a container NVML gives the host's process ids, so ours may be listed under another number.
 * A process that uses the card therefore takes a lone entry for its own. */
static bool has_other_users(const card *self) {
    int (*const lists[])(nvml_card *, unsigned *, nvml_process *) = {nvml.compute_processes,
                                                                     nvml.graphics_processes};
    bool listed = false;
    unsigned first = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        /* Drivers differ in the size of a record, so only the first is read, with room to spare. */
        nvml_process processes[2];
        unsigned count = 1;
        const int result =
            lists[i] ? lists[i](self->handle, &count, processes) : NVML_NOT_SUPPORTED;
        if (result == NVML_INSUFFICIENT_SIZE)
            return true;
        if (result != NVML_OK || !count)
            continue;
        if (listed && processes[0].pid != first)
            return true;
        first = processes[0].pid;
        listed = true;
    }
    return listed && first != self_process_id() && !self->is_ours &&
           !self_has_mapped("/dev/nvidia-uvm");
}

uint32_t card_sharing(const card *self) {
    return (self->is_mig ? LATHE_ENERGY_MIG : 0u) |
           (has_other_users(self) ? LATHE_ENERGY_SHARED : 0u);
}
