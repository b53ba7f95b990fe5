/* Finding and opening devices. Drivers are loaded when first needed, and the list of devices is
 * fixed from then on. */
#ifndef LATHE_DEVICE_H
#define LATHE_DEVICE_H

#include <lathe/status.h>

typedef enum lathe_backend {
    LATHE_BACKEND_ANY = 0,
    LATHE_BACKEND_CUDA = 1,
    LATHE_BACKEND_OPENCL = 2,
} lathe_backend;

typedef enum lathe_vendor {
    LATHE_VENDOR_ANY = 0,
    LATHE_VENDOR_NVIDIA = 1,
    LATHE_VENDOR_AMD = 2,
    LATHE_VENDOR_INTEL = 3,
    LATHE_VENDOR_OTHER = 4,
} lathe_vendor;

typedef enum lathe_device_kind {
    LATHE_KIND_ANY = 0,
    LATHE_KIND_GPU = 1,
    LATHE_KIND_CPU = 2,
    LATHE_KIND_OTHER = 3,
} lathe_device_kind;

/* "cuda" or "opencl"; "NVIDIA", "AMD", "Intel" or "other"; "GPU", "CPU" or "other". */
LATHE_API const char *lathe_backend_name(lathe_backend backend);
LATHE_API const char *lathe_vendor_name(lathe_vendor vendor);
LATHE_API const char *lathe_device_kind_name(lathe_device_kind kind);

/* LATHE_OK if the backend has a device. Otherwise the error says why not, and what to install. */
LATHE_API lathe_status lathe_backend_check(lathe_backend backend);

enum {
    LATHE_ID_HAS_UUID = 1 << 0,
    LATHE_ID_HAS_PCI = 1 << 1,        /* bus, device and function */
    LATHE_ID_HAS_PCI_DOMAIN = 1 << 2, /* some OpenCL drivers leave the domain out */
};

/* One device as one backend shows it. A plain value whose size never changes. */
typedef struct lathe_device_id {
    lathe_backend backend;
    uint32_t index; /* within the backend */
    uint32_t known; /* LATHE_ID_HAS_* */
    uint32_t pci_domain, pci_bus, pci_device, pci_function;
    uint8_t uuid[16];
} lathe_device_id;

LATHE_API bool lathe_device_id_equal(const lathe_device_id *a, const lathe_device_id *b);
LATHE_API uint64_t lathe_device_id_hash(const lathe_device_id *id);

/* Whether both show the same card (or the same slice of one), through any backend. */
LATHE_API bool lathe_device_id_same_card(const lathe_device_id *a, const lathe_device_id *b);

enum {
    LATHE_FEATURE_FP64 = 1 << 0, /* kernels can compute with doubles */
    LATHE_FEATURE_FP16 = 1 << 1, /* and with halves; every device can load and store them */
    LATHE_FEATURE_IMAGES = 1 << 2,
    LATHE_FEATURE_HOST_ACCESS = 1 << 3, /* kernels can read and write pinned buffers in place */
    LATHE_FEATURE_GROWING_BUFFERS = 1 << 4,
    LATHE_FEATURE_TENSOR_MAPS = 1 << 5,
};

/* Strings are never NULL, are "" where unknown, and live as long as the process. */
typedef struct lathe_device_info {
    size_t struct_size;
    const char *selector; /* "cuda:0" */
    const char *name;
    const char *platform;
    const char *driver;      /* its version */
    const char *pci_address; /* "0000:3b:00.0" */
    const char *uuid;
    lathe_device_id id;
    lathe_backend backend;
    lathe_vendor vendor;
    lathe_device_kind kind;
    uint32_t compute_units;
    uint32_t compute_capability; /* 90 for 9.0; 0 where there is none */
    uint32_t big_endian;
    uint32_t max_block_size;   /* threads */
    uint32_t buffer_alignment; /* what a kernel argument's offset must be a multiple of, in bytes */
    uint32_t float_lanes;      /* floats in a native vector */
    uint64_t memory_bytes;
    uint64_t max_buffer_bytes;
    uint64_t cache_bytes;      /* the last-level cache */
    uint64_t max_shared_bytes; /* shared or local memory that one block may have */
    const char *extensions;    /* OpenCL's, with one space between them */
    uint32_t subgroup_size;    /* threads of a warp or wavefront; 0 where the driver does not say */
    uint32_t features;         /* LATHE_FEATURE_* */
} lathe_device_info;

enum { LATHE_FILTER_ONE_PER_CARD = 1 << 0 }; /* CUDA's entry, where a card has two */

typedef struct lathe_device_filter {
    size_t struct_size;
    lathe_backend backend;
    lathe_vendor vendor;
    lathe_device_kind kind;
    uint32_t flags; /* LATHE_FILTER_* */
} lathe_device_filter;
#define LATHE_DEVICE_FILTER(...) LATHE_DESC(lathe_device_filter, __VA_ARGS__)

/* The devices that pass the filter. None is not an error. */
LATHE_API lathe_status lathe_device_count(const lathe_device_filter *filter, size_t *count);
LATHE_API lathe_status lathe_device_describe(const lathe_device_filter *filter, size_t index,
                                             lathe_device_info *info);

/* Opens a device by selector:
 *
 *   NULL or ""       what $LATHE_DEVICE names, else the best: CUDA, then other GPUs, then CPUs
 *   cuda, opencl     that backend's best
 *   cuda:0           an index within a backend
 *   0000:3b:00.0     a PCI address; the domain may be left out
 *   bus:59           a PCI bus number, decimal or 0x3b; the prefix may be left out
 *   GPU-5d1e...      a UUID, with or without its prefix and dashes
 *
 * CUDA is preferred where one card has both backends; "opencl:" before an address or UUID asks for
 * the other. A selector that fits two cards is an error that lists them.
 *
 * Each open is a separate device. Copies and waits for events work between any two; any other call
 * that mixes the objects of two is refused. */
LATHE_API lathe_status lathe_device_open(const char *selector, lathe_device **device);
LATHE_API lathe_device *lathe_device_retain(lathe_device *device);

/* Once a device and all its streams have been released, whichever release came last waits for the
 * outstanding work. No other release waits, unless other devices have copied its memory since. */
LATHE_API void lathe_device_release(lathe_device *device);

LATHE_API lathe_status lathe_device_get_info(const lathe_device *device, lathe_device_info *info);

/* What the driver has not handed out. LATHE_ERROR_UNSUPPORTED where it does not say. */
LATHE_API lathe_status lathe_device_free_memory(lathe_device *device, uint64_t *bytes);

/* Whether a copy on a stream of `device` reaches the memory of `peer` directly, and not through the
 * host's: between CUDA cards with peer access, and within one CUDA card or one OpenCL context. */
LATHE_API lathe_status lathe_device_peer_access(lathe_device *device, lathe_device *peer,
                                                bool *direct);

/* Waits for every stream of this device. Refused while the caller's own CUDA capture has one. */
LATHE_API lathe_status lathe_device_synchronize(lathe_device *device);

#endif
