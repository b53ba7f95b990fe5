/* Choosing devices from a list. Nothing here touches a driver. */
#pragma once

#include <lathe/device.h>

typedef struct selector {
    const char *text; /* borrowed */
    enum { SELECT_BEST, SELECT_INDEX, SELECT_BUS, SELECT_ADDRESS, SELECT_UUID } by;
    lathe_device_id id; /* the fields that the text gives */
} selector;

lathe_status selector_parse(const char *text, selector *result);

/* Lists are in the backends' order of preference. Of none, the error says only that. */
lathe_status selector_choose(const selector *wanted, const lathe_device_info *const *devices,
                             size_t count, size_t *index);

/* Keeps the devices that pass, in order, and returns how many. */
size_t filter_devices(const lathe_device_filter *filter, const lathe_device_info **devices,
                      size_t count);
