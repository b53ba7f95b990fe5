/* A pretend machine, whose vendor libraries answer the library's dlopen(). They move bytes, run no
 * kernel, count their objects, and abort on any call that breaks a real driver's rules. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum fake_pci_query {
    FAKE_PCI_NONE,
    FAKE_PCI_KHR,
    FAKE_PCI_NVIDIA,
    FAKE_PCI_AMD,
} fake_pci_query;

typedef struct fake_card {
    const char *name; /* NULL ends a list */
    uint32_t domain, bus, device;
    uint8_t uuid;        /* every byte of it; 0 for none */
    uint32_t capability; /* 0 for a card that is not NVIDIA's */
    /* OpenCL only: */
    fake_pci_query pci_query;
    const char *version; /* default "OpenCL 3.0" */
    bool cpu;
    uint32_t vendor;  /* default NVIDIA's with a capability, else AMD's */
    bool hides_cache; /* reports 0, and not its L1 */
} fake_card;

enum { FAKE_MAX_CARDS = 6, FAKE_MEMORY_BYTES = 1 << 30 };

typedef struct fake_machine {
    int cuda_version; /* 12040 for 12.4; 0 for no driver */
    int cuda_init_result;
    fake_card cuda[FAKE_MAX_CARDS];
    bool has_opencl_loader;
    fake_card opencl[FAKE_MAX_CARDS];
    int nvrtc_major; /* 0 for none */
    bool has_cublaslt;
    bool slow; /* work ends only when it is waited for, or asked after many times */
} fake_machine;

/* Call it once, before the library loads a driver. The real ones are out of sight from then on. */
void fake_install(const fake_machine *wanted);

/* One H100 with everything installed, on both backends. */
fake_machine fake_workstation(void);

/* While a slow machine is stalled, no number of questions ends its work. */
void fake_stall(bool stall);

/* Driver objects that exist, and the kind of one of them. */
size_t fake_live_objects(const char **example);
size_t fake_device_bytes(void);
size_t fake_call_count(void);

/* Whether the thread's CUDA context and capture mode are as a new thread's. It then makes them so.
 */
bool fake_cuda_thread_was_restored(void);

/* A capture of the caller's own, whose graph is destroyed as it ends. These cannot fail. */
void fake_cuda_begin_capture(void *handle);
void fake_cuda_discard_capture(void *handle);
