/* The part of NVML that Lathe uses. */
#pragma once

#include "base/dynlib.h"

typedef struct nvml_card nvml_card;

enum {
    NVML_OK = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_GPU_IS_LOST = 15,
    NVML_OUT_OF_MEMORY = 20,
};

enum { NVML_TEXT_SIZE = 96, NVML_CORE_CLOCK = 1, NVML_MEMORY_CLOCK = 2 };
enum { NVML_FIELD_INSTANT_POWER = 186, NVML_TYPE_UNSIGNED = 1 };
enum { NVML_SCOPE_GPU = 0, NVML_SCOPE_MODULE = 1 };

enum {
    NVML_REASON_CLOCK_SETTING = 0x02,
    NVML_REASON_POWER_CAP = 0x04,
    NVML_REASON_HARDWARE = 0x08,
    NVML_REASON_THERMAL = 0x20,
    NVML_REASON_HARDWARE_THERMAL = 0x40,
    NVML_REASON_POWER_BRAKE = 0x80,
};

typedef struct nvml_pci {
    char short_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} nvml_pci;

typedef struct nvml_field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, result;
    union {
        unsigned as_unsigned;
        unsigned long long widest;
    } value;
} nvml_field;

/* Drivers 535.43 to 535.86 write 8 bytes more for each, under the same function names. */
typedef struct nvml_process {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
} nvml_process;

#define NVML_FUNCTIONS(X)                                                                          \
    X(REQUIRED, int, init, "nvmlInit_v2", (void))                                                  \
    X(REQUIRED, const char *, error_text, "nvmlErrorString", (int))                                \
    X(REQUIRED, int, count, "nvmlDeviceGetCount_v2", (unsigned *))                                 \
    X(REQUIRED, int, card, "nvmlDeviceGetHandleByIndex_v2", (unsigned, nvml_card **))              \
    X(REQUIRED, int, name, "nvmlDeviceGetName", (nvml_card *, char *, unsigned))                   \
    X(REQUIRED, int, uuid, "nvmlDeviceGetUUID", (nvml_card *, char *, unsigned))                   \
    X(REQUIRED, int, pci, "nvmlDeviceGetPciInfo_v3", (nvml_card *, nvml_pci *))                    \
    X(REQUIRED, int, milliwatts, "nvmlDeviceGetPowerUsage", (nvml_card *, unsigned *))             \
    X(REQUIRED, int, clock, "nvmlDeviceGetClockInfo", (nvml_card *, int, unsigned *))              \
    X(OPTIONAL, int, millijoules, "nvmlDeviceGetTotalEnergyConsumption",                           \
      (nvml_card *, unsigned long long *))                                                         \
    X(OPTIONAL, int, power_limit, "nvmlDeviceGetEnforcedPowerLimit", (nvml_card *, unsigned *))    \
    X(OPTIONAL, int, fields, "nvmlDeviceGetFieldValues", (nvml_card *, int, nvml_field *))         \
    X(OPTIONAL, int, mig_mode, "nvmlDeviceGetMigMode", (nvml_card *, unsigned *, unsigned *))      \
    X(OPTIONAL, int, reasons, "nvmlDeviceGetCurrentClocksEventReasons",                            \
      (nvml_card *, unsigned long long *))                                                         \
    X(OPTIONAL, int, old_reasons, "nvmlDeviceGetCurrentClocksThrottleReasons",                     \
      (nvml_card *, unsigned long long *))                                                         \
    X(OPTIONAL, int, compute_processes, "nvmlDeviceGetComputeRunningProcesses_v3",                 \
      (nvml_card *, unsigned *, nvml_process *))                                                   \
    X(OPTIONAL, int, graphics_processes, "nvmlDeviceGetGraphicsRunningProcesses_v3",               \
      (nvml_card *, unsigned *, nvml_process *))

typedef struct nvml_api {
    NVML_FUNCTIONS(DYNLIB_FIELD)
} nvml_api;
