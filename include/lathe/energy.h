/* Energy meters, for NVIDIA cards through NVML, which is loaded when first needed ($LATHE_NVML
 * names another file). A meter sees a whole board, whatever runs on it. A figure that is not known
 * is NaN, never 0. */
#ifndef LATHE_ENERGY_H
#define LATHE_ENERGY_H

#include <lathe/status.h>

typedef struct lathe_meter lathe_meter;
typedef struct lathe_region lathe_region;

typedef enum lathe_energy_method {
    LATHE_METHOD_NONE = 0,
    LATHE_METHOD_COUNTER_STEPS = 1, /* the board's counter, from one of its steps to another */
    LATHE_METHOD_COUNTER = 2,       /* the counter at two given moments: uncertain by a step */
    LATHE_METHOD_POWER = 3,         /* power readings, integrated: where no counter works */
} lathe_energy_method;

/* "none", "counter-steps", "counter" or "integrated-power". */
LATHE_API const char *lathe_energy_method_name(lathe_energy_method method);

enum {
    LATHE_ENERGY_UNRESOLVED = 1 << 0, /* too short for the meter, or nothing to fall back on */
    LATHE_ENERGY_MIG = 1 << 1,        /* the board is split into slices */
    LATHE_ENERGY_SHARED = 1 << 2,     /* another process was using the card */
    LATHE_ENERGY_BOARD_WIDE = LATHE_ENERGY_MIG | LATHE_ENERGY_SHARED, /* so not only your work */
    /* What went wrong with the counter. Power was integrated in its place. */
    LATHE_ENERGY_COUNTER_STALLED = 1 << 3,
    LATHE_ENERGY_COUNTER_BACKWARDS = 1 << 4,
    LATHE_ENERGY_COUNTER_FAILED = 1 << 5,
    LATHE_ENERGY_COUNTER_DISAGREES = 1 << 6, /* with every power reading, by far */
};

typedef struct lathe_energy {
    size_t struct_size;
    double seconds;
    double joules;
    double joules_uncertainty; /* plus or minus; the sensor's own calibration is left out */
    double watts;              /* the mean */
    double peak_watts;         /* the highest reading */
    lathe_energy_method method;
    uint32_t flags; /* LATHE_ENERGY_* */
} lathe_energy;

/* Strings are never NULL, are "" where unknown, and live as long as the meter. */
typedef struct lathe_meter_info {
    size_t struct_size;
    const char *name;
    const char *uuid;
    const char *pci_address;
    uint32_t index; /* NVML's, which need not be CUDA's */
    uint32_t has_counter;
} lathe_meter_info;

/* The meter of a device's card, on either backend. Where there is none, the error says why. */
LATHE_API lathe_status lathe_meter_open(const lathe_device *device, lathe_meter **meter);

/* Cards in NVML's order. Neither call loads CUDA or OpenCL. */
LATHE_API lathe_status lathe_meter_count(size_t *count);
LATHE_API lathe_status lathe_meter_open_index(size_t index, lathe_meter **meter);

LATHE_API lathe_meter *lathe_meter_retain(lathe_meter *meter);
LATHE_API void lathe_meter_release(lathe_meter *meter);
LATHE_API lathe_status lathe_meter_get_info(const lathe_meter *meter, lathe_meter_info *info);

/* The board's total since the driver was loaded. It moves in steps, of about 100 ms.
 * LATHE_ERROR_UNSUPPORTED without a counter. */
LATHE_API lathe_status lathe_meter_millijoules(lathe_meter *meter, uint64_t *millijoules);

/* Power now or, on drivers that have nothing better, over the last second. */
LATHE_API lathe_status lathe_meter_watts(lathe_meter *meter, double *watts);

/* Waits for the tail of earlier work to fade, then measures for about `seconds`. Keep the card idle
 * meanwhile. The meter remembers the result, and lathe_measure() subtracts it. */
LATHE_API lathe_status lathe_meter_idle(lathe_meter *meter, double seconds, lathe_energy *energy);

/* A region is a stretch of the host's time, so synchronise before both of its ends. Regions may
 * overlap. While any is open, a thread watches the counter and samples power. */
LATHE_API lathe_status lathe_region_begin(lathe_meter *meter, lathe_region **region);

/* The figures so far. Other processes are looked for only at a region's two ends. */
LATHE_API lathe_status lathe_region_read(lathe_region *region, lathe_energy *energy);

/* Frees the region, on failure too. `energy` may be NULL, and then so may `region`. */
LATHE_API lathe_status lathe_region_end(lathe_region *region, lathe_energy *energy);

#endif
