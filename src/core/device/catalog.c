#include "core/device/catalog.h"

#include "base/error.h"
#include "base/sized.h"
#include "base/system/fork_guard.h"
#include "base/system/host_state.h"
#include "base/util.h"
#include "core/device/selector.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_BACKENDS = 4, MAX_DEVICES = 128 /* of one backend */ };

/* A backend's answer, which never changes once it is known. */
typedef struct listing {
    bool known;
    lathe_status status;
    char reason[1024];
    backend_entry *entries;
    size_t count;
    struct device_names {
        char selector[24], pci_address[24], uuid[48];
    } names[MAX_DEVICES];
} listing;

static listing listings[MAX_BACKENDS];
static pthread_mutex_t listings_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct device_list {
    const lathe_device_info *devices[MAX_BACKENDS * MAX_DEVICES];
    size_t count;
} device_list;

const backend *catalog_backend(lathe_backend id) {
    for (const backend *const *driver = backends; *driver; driver++)
        if ((*driver)->id == id)
            return *driver;
    return NULL;
}

static void name_device(lathe_device_info *info, const backend *driver, uint32_t index,
                        struct device_names *names) {
    lathe_device_id *id = &info->id;
    info->struct_size = sizeof *info;
    info->backend = id->backend = driver->id;
    id->index = index;
    info->selector = names->selector;
    info->pci_address = names->pci_address;
    info->uuid = names->uuid;

    snprintf(names->selector, sizeof names->selector, "%s:%u", driver->name, index);
    if (id->known & LATHE_ID_HAS_PCI) {
        char *end = names->pci_address;
        if (id->known & LATHE_ID_HAS_PCI_DOMAIN)
            end += sprintf(end, "%04x:", id->pci_domain);
        sprintf(end, "%02x:%02x.%x", id->pci_bus & 0xff, id->pci_device & 0xff,
                id->pci_function & 0xf);
    }
    if (id->known & LATHE_ID_HAS_UUID) {
        char *end = names->uuid;
        if (info->vendor == LATHE_VENDOR_NVIDIA) /* as nvidia-smi prints it */
            end += sprintf(end, "GPU-");
        for (size_t i = 0; i < sizeof id->uuid; i++)
            end += sprintf(end, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", id->uuid[i]);
    }
}

/* Fails only if the answer is still unknown: a backend without devices is an answer. */
static lathe_status ask_backend(size_t position, const listing **result) {
    listing *list = &listings[position];
    *result = list;
    TRY(fork_guard_arm());
    pthread_mutex_lock(&listings_lock);
    if (!list->known) {
        host_state host;
        host_state_save(&host, HOST_STARTS_DRIVER);
        list->status = backends[position]->enumerate(&list->entries, &list->count);
        host_state_restore(&host);
        list->known = list->status != LATHE_ERROR_OUT_OF_MEMORY;
        list->count = list->status == LATHE_OK ? MIN(list->count, MAX_DEVICES) : 0;
        if (list->status != LATHE_OK)
            snprintf(list->reason, sizeof list->reason, "%s", lathe_last_error());
        for (uint32_t i = 0; i < list->count; i++)
            name_device(&list->entries[i].info, backends[position], i, &list->names[i]);
    }
    const bool known = list->known;
    pthread_mutex_unlock(&listings_lock);
    return known ? LATHE_OK : LATHE_ERROR_OUT_OF_MEMORY;
}

static bool is_wanted(size_t position, lathe_backend id) {
    return !id || backends[position]->id == id;
}

/* With `until_gpu`, later backends' drivers are not even loaded once there is a GPU. */
static lathe_status gather(lathe_backend id, bool until_gpu, device_list *all) {
    all->count = 0;
    bool has_gpu = false;
    for (size_t i = 0; i < MAX_BACKENDS && backends[i] && !(until_gpu && has_gpu); i++) {
        if (!is_wanted(i, id))
            continue;
        const listing *list;
        TRY(ask_backend(i, &list));
        for (size_t j = 0; j < list->count; j++) {
            all->devices[all->count++] = &list->entries[j].info;
            has_gpu |= list->entries[j].info.kind == LATHE_KIND_GPU;
        }
    }
    return LATHE_OK;
}

/* Adds to the error why each of the backends that gather() asked has no device. */
static void explain_absences(lathe_backend id) {
    for (size_t i = 0; i < MAX_BACKENDS && backends[i]; i++)
        if (is_wanted(i, id) && listings[i].status != LATHE_OK)
            error_set("%s\n  %s: %s", lathe_last_error(), backends[i]->name, listings[i].reason);
}

static lathe_status select_by_text(const char *text, const backend_entry **entry) {
    selector wanted;
    TRY(selector_parse(text, &wanted));
    device_list all;
    TRY(gather(wanted.id.backend, wanted.by == SELECT_BEST, &all));
    size_t index;
    const lathe_status status = selector_choose(&wanted, all.devices, all.count, &index);
    if (status == LATHE_ERROR_NOT_FOUND)
        explain_absences(wanted.id.backend);
    if (status == LATHE_OK)
        *entry = CONTAINER_OF(all.devices[index], const backend_entry, info);
    return status;
}

lathe_status catalog_select(const char *text, const backend_entry **entry) {
    if (text && *text)
        return select_by_text(text, entry);
    text = getenv("LATHE_DEVICE");
    const lathe_status status = select_by_text(text ? text : "", entry);
    if (status != LATHE_OK && text && *text)
        return FAIL(status, "LATHE_DEVICE: %s", lathe_last_error());
    return status;
}

lathe_status catalog_find_native(lathe_backend id, const void *native,
                                 const backend_entry **entry) {
    device_list all;
    TRY(gather(id, false, &all));
    for (size_t i = 0; i < all.count; i++) {
        *entry = CONTAINER_OF(all.devices[i], const backend_entry, info);
        if ((*entry)->native == native)
            return LATHE_OK;
    }
    return FAIL(LATHE_ERROR_NOT_FOUND,
                "%p is not one of the %zu %s devices that Lathe lists; sub-devices are not "
                "supported",
                native, all.count, lathe_backend_name(id));
}

static lathe_status check_backend_id(lathe_backend id, const char *caller) {
    if (id && !catalog_backend(id))
        return FAIL(LATHE_ERROR_INVALID, "%s: %d is not a backend", caller, (int)id);
    return fork_check(caller);
}

lathe_status lathe_backend_check(lathe_backend id) {
    TRY(check_backend_id(id, __func__));
    device_list all;
    TRY(gather(id, false, &all));
    if (all.count)
        return LATHE_OK;
    for (size_t i = 0; i < MAX_BACKENDS && backends[i]; i++)
        if (backends[i]->id == id && listings[i].status != LATHE_OK)
            return FAIL(listings[i].status, "%s", listings[i].reason);
    error_set("no device was found");
    explain_absences(id);
    return LATHE_ERROR_NOT_FOUND;
}

static lathe_status gather_filtered(const lathe_device_filter *given, const char *caller,
                                    device_list *all) {
    lathe_device_filter filter;
    TRY(sized_read(&filter, sizeof filter, given, caller));
    TRY(check_backend_id(filter.backend, caller));
    if ((unsigned)filter.vendor > LATHE_VENDOR_OTHER || (unsigned)filter.kind > LATHE_KIND_OTHER ||
        filter.flags & ~(uint32_t)LATHE_FILTER_ONE_PER_CARD)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: the filter's vendor (%d), kind (%d) or flags (%#x) are unknown", caller,
                    (int)filter.vendor, (int)filter.kind, filter.flags);
    TRY(gather(filter.backend, false, all));
    all->count = filter_devices(&filter, all->devices, all->count);
    return LATHE_OK;
}

lathe_status lathe_device_count(const lathe_device_filter *filter, size_t *count) {
    REQUIRE(count);
    *count = 0;
    device_list all;
    TRY(gather_filtered(filter, __func__, &all));
    *count = all.count;
    return LATHE_OK;
}

lathe_status lathe_device_describe(const lathe_device_filter *filter, size_t index,
                                   lathe_device_info *info) {
    device_list all;
    TRY(gather_filtered(filter, __func__, &all));
    if (index >= all.count)
        return FAIL(LATHE_ERROR_NOT_FOUND,
                    "%s: index %zu is past the %zu devices that pass the filter", __func__, index,
                    all.count);
    return SIZED_WRITE(info, all.devices[index]);
}
