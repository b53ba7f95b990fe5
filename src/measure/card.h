/* One card's sensors, read through NVML. A `card` never changes, so any thread may read it. */
#pragma once

#include "measure/nvml_api.h"

#include <lathe/device.h>

typedef struct card {
    nvml_card *handle;
    unsigned index;
    char name[NVML_TEXT_SIZE], uuid[NVML_TEXT_SIZE], pci_address[32];
    unsigned power_scope; /* NVML_SCOPE_* */
    double limit_watts;
    bool counts_more_than_power; /* the counter covers parts that the power readings leave out */
    bool has_counter, has_instant_power, is_mig;
    bool is_ours; /* this process is known to be among its users */
} card;

typedef struct card_clocks {
    uint32_t core_mhz, memory_mhz; /* 0 where unknown */
    uint32_t throttling;           /* LATHE_THROTTLE_* */
} card_clocks;

/* These load NVML. */
lathe_status card_count(size_t *count);
lathe_status card_open(size_t index, card *self);
lathe_status card_find(const lathe_device_id *id, size_t *index);

lathe_status card_millijoules(const card *self, uint64_t *millijoules);
lathe_status card_watts(const card *self, double *watts);

/* How far, in seconds, a power reading may trail the truth. */
double card_power_lag(const card *self);

/* What a counter is held against. */
typedef struct power_range {
    double lowest, peak;  /* watts; NaN without readings */
    double blind_seconds; /* in which the counter may have counted what no reading shows */
} power_range;

/* Whether no load within the range could have used `joules` in `seconds`. */
bool card_counter_disagrees(const card *self, double joules, double seconds, power_range readings);

/* Replaces the clocks, and adds to the causes of throttling. */
void card_read_clocks(const card *self, card_clocks *clocks);

/* The LATHE_ENERGY_BOARD_WIDE flags that hold now. */
uint32_t card_sharing(const card *self);
