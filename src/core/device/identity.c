/* What devices are called, and when two entries are one card. */
#include "backends/backend.h"

#include <string.h>

const char *lathe_backend_name(lathe_backend id) {
    for (const backend *const *driver = backends; *driver; driver++)
        if ((*driver)->id == id)
            return (*driver)->name;
    return id == LATHE_BACKEND_ANY ? "any" : "unknown";
}

const char *lathe_vendor_name(lathe_vendor vendor) {
    switch (vendor) {
    case LATHE_VENDOR_ANY: return "any";
    case LATHE_VENDOR_NVIDIA: return "NVIDIA";
    case LATHE_VENDOR_AMD: return "AMD";
    case LATHE_VENDOR_INTEL: return "Intel";
    case LATHE_VENDOR_OTHER: return "other";
    }
    return "unknown";
}

const char *lathe_device_kind_name(lathe_device_kind kind) {
    switch (kind) {
    case LATHE_KIND_ANY: return "any";
    case LATHE_KIND_GPU: return "GPU";
    case LATHE_KIND_CPU: return "CPU";
    case LATHE_KIND_OTHER: return "other";
    }
    return "unknown";
}

/* The identity with zeros in the fields that it does not know. */
static lathe_device_id normalised(const lathe_device_id *id) {
    lathe_device_id result = *id;
    if (!(id->known & LATHE_ID_HAS_UUID))
        memset(result.uuid, 0, sizeof result.uuid);
    if (!(id->known & LATHE_ID_HAS_PCI))
        result.pci_bus = result.pci_device = result.pci_function = 0;
    if (!(id->known & LATHE_ID_HAS_PCI_DOMAIN))
        result.pci_domain = 0;
    return result;
}

bool lathe_device_id_equal(const lathe_device_id *a, const lathe_device_id *b) {
    if (!a || !b)
        return false;
    const lathe_device_id left = normalised(a), right = normalised(b);
    return !memcmp(&left, &right, sizeof left);
}

/* FNV-1a. */
uint64_t lathe_device_id_hash(const lathe_device_id *id) {
    if (!id)
        return 0;
    const lathe_device_id value = normalised(id);
    unsigned char bytes[sizeof value];
    memcpy(bytes, &value, sizeof value);
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < sizeof bytes; i++)
        hash = (hash ^ bytes[i]) * 0x100000001b3U;
    return hash;
}

bool lathe_device_id_same_card(const lathe_device_id *a, const lathe_device_id *b) {
    if (!a || !b)
        return false;
    const uint32_t both = a->known & b->known;
    if (both & LATHE_ID_HAS_PCI_DOMAIN && a->pci_domain != b->pci_domain)
        return false;
    if (both & LATHE_ID_HAS_PCI && (a->pci_bus != b->pci_bus || a->pci_device != b->pci_device ||
                                    a->pci_function != b->pci_function))
        return false;
    if (both & LATHE_ID_HAS_UUID)
        return !memcmp(a->uuid, b->uuid, sizeof a->uuid);
    /* Two entries of one backend at one address are partitions. */
    return a->backend == b->backend ? a->index == b->index : (both & LATHE_ID_HAS_PCI) != 0;
}
