#include "core/device/selector.h"

#include "backends/backend.h"
#include "base/error.h"

#include <string.h>
#include <strings.h>

static bool take_prefix(const char **text, const char *prefix) {
    const size_t length = strlen(prefix);
    if (strncasecmp(*text, prefix, length) != 0)
        return false;
    *text += length;
    return true;
}

/* 16 for anything but a hexadecimal digit. */
static uint32_t digit_value(char c) {
    if (c >= '0' && c <= '9')
        return (uint32_t)(c - '0');
    const int lower = c | 0x20;
    return lower >= 'a' && lower <= 'f' ? (uint32_t)(lower - 'a' + 10) : 16;
}

static bool take_number(const char **text, uint32_t base, uint32_t *number) {
    const char *start = *text;
    uint64_t value = 0;
    for (; digit_value(**text) < base && value <= UINT32_MAX; ++*text)
        value = value * base + digit_value(**text);
    *number = (uint32_t)value;
    return *text != start && value <= UINT32_MAX;
}

static bool parse_index(const char *text, lathe_device_id *id) {
    return id->backend && take_number(&text, 10, &id->index) && !*text;
}

static bool parse_uuid(const char *text, lathe_device_id *id) {
    if (!take_prefix(&text, "GPU-"))
        take_prefix(&text, "MIG-");
    size_t digits = 0;
    for (; *text; text++) {
        if (*text == '-')
            continue;
        if (digit_value(*text) > 15 || digits == 2 * sizeof id->uuid)
            return false;
        uint8_t *byte = &id->uuid[digits++ / 2];
        *byte = (uint8_t)((uint32_t)*byte << 4 | digit_value(*text));
    }
    return digits == 2 * sizeof id->uuid;
}

static bool parse_bus(const char *text, lathe_device_id *id) {
    take_prefix(&text, "bus:");
    const uint32_t base = take_prefix(&text, "0x") ? 16 : 10;
    return take_number(&text, base, &id->pci_bus) && !*text && id->pci_bus <= 0xff;
}

static bool parse_address(const char *text, lathe_device_id *id) {
    if (!take_number(&text, 16, &id->pci_bus) || !take_prefix(&text, ":") ||
        !take_number(&text, 16, &id->pci_device))
        return false;
    if (take_prefix(&text, ":")) {
        id->known = LATHE_ID_HAS_PCI_DOMAIN;
        id->pci_domain = id->pci_bus;
        id->pci_bus = id->pci_device;
        if (!take_number(&text, 16, &id->pci_device))
            return false;
    }
    return take_prefix(&text, ".") && take_number(&text, 16, &id->pci_function) && !*text &&
           id->pci_bus <= 0xff && id->pci_device <= 0x1f && id->pci_function <= 7;
}

lathe_status selector_parse(const char *text, selector *result) {
    *result = (selector){.text = text, .by = SELECT_BEST};
    const char *rest = text;
    for (const backend *const *driver = backends; *driver && rest == text; driver++) {
        const char *after = text;
        if (take_prefix(&after, (*driver)->name) &&
            (!*after || (take_prefix(&after, ":") && *after))) {
            result->id.backend = (*driver)->id;
            rest = after;
        }
    }
    if (!*rest)
        return LATHE_OK;
    if (parse_uuid(rest, &result->id))
        result->by = SELECT_UUID;
    else if (parse_index(rest, &result->id))
        result->by = SELECT_INDEX;
    else if (parse_bus(rest, &result->id))
        result->by = SELECT_BUS;
    else if (parse_address(rest, &result->id))
        result->by = SELECT_ADDRESS;
    else
        return FAIL(LATHE_ERROR_INVALID,
                    "\"%.100s\" is not a device selector; write cuda:0, opencl:1, a PCI address "
                    "(0000:3b:00.0), a bus number (bus:59) or a UUID",
                    text);
    return LATHE_OK;
}

static bool fits(const selector *wanted, const lathe_device_id *id) {
    const lathe_device_id *given = &wanted->id;
    if (given->backend && given->backend != id->backend)
        return false;
    const bool on_bus = id->known & LATHE_ID_HAS_PCI && id->pci_bus == given->pci_bus;
    switch (wanted->by) {
    case SELECT_BEST: return true;
    case SELECT_INDEX: return id->index == given->index;
    case SELECT_BUS: return on_bus;
    case SELECT_ADDRESS:
        return on_bus && id->pci_device == given->pci_device &&
               id->pci_function == given->pci_function &&
               (!(id->known & given->known & LATHE_ID_HAS_PCI_DOMAIN) ||
                id->pci_domain == given->pci_domain);
    case SELECT_UUID:
        return id->known & LATHE_ID_HAS_UUID && !memcmp(id->uuid, given->uuid, sizeof id->uuid);
    }
    return false;
}

/* Lower is better. A GPU of another vendor is usually the one built into the processor. */
static int rank(const lathe_device_info *device) {
    if (device->kind != LATHE_KIND_GPU)
        return device->kind == LATHE_KIND_CPU ? 2 : 3;
    return device->vendor == LATHE_VENDOR_NVIDIA || device->vendor == LATHE_VENDOR_AMD ? 0 : 1;
}

/* Adds a line to the error for each device that fits, or for all if `wanted` is NULL. */
static void list_devices(const selector *wanted, const lathe_device_info *const *devices,
                         size_t count) {
    for (size_t i = 0; i < count; i++) {
        const lathe_device_info *device = devices[i];
        if (!wanted || fits(wanted, &device->id))
            error_set("%s\n  %s  %s%s%s%s%s", lathe_last_error(), device->selector, device->name,
                      *device->pci_address ? "  " : "", device->pci_address,
                      *device->uuid ? "  " : "", device->uuid);
    }
}

lathe_status selector_choose(const selector *wanted, const lathe_device_info *const *devices,
                             size_t count, size_t *index) {
    size_t best = count;
    for (size_t i = 0; i < count; i++)
        if (fits(wanted, &devices[i]->id) &&
            (best == count || rank(devices[i]) < rank(devices[best])))
            best = i;
    if (best == count) {
        if (*wanted->text)
            error_set("no device fits \"%.100s\"%s", wanted->text, count ? "; there are:" : "");
        else
            error_set("no device was found");
        list_devices(NULL, devices, count);
        return LATHE_ERROR_NOT_FOUND;
    }
    for (size_t i = 0; i < count && wanted->by != SELECT_BEST; i++) {
        if (fits(wanted, &devices[i]->id) &&
            !lathe_device_id_same_card(&devices[i]->id, &devices[best]->id)) {
            error_set("\"%.100s\" fits more than one card; name one of:", wanted->text);
            list_devices(wanted, devices, count);
            return LATHE_ERROR_INVALID;
        }
    }
    *index = best;
    return LATHE_OK;
}

size_t filter_devices(const lathe_device_filter *filter, const lathe_device_info **devices,
                      size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const lathe_device_info *device = devices[i];
        bool passes = (!filter->backend || filter->backend == device->backend) &&
                      (!filter->vendor || filter->vendor == device->vendor) &&
                      (!filter->kind || filter->kind == device->kind);
        for (size_t j = 0; j < kept && filter->flags & LATHE_FILTER_ONE_PER_CARD; j++)
            passes = passes && !lathe_device_id_same_card(&devices[j]->id, &device->id);
        if (passes)
            devices[kept++] = device;
    }
    return kept;
}
