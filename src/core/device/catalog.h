/* The process's list of devices. Each backend is asked once, when it is first needed. */
#pragma once

#include "backends/backend.h"

/* NULL if there is no such backend. */
const backend *catalog_backend(lathe_backend id);

/* The device that a selector names; NULL and "" are as lathe_device_open() says. */
lathe_status catalog_select(const char *text, const backend_entry **entry);

/* The device with this CUdevice or cl_device_id. */
lathe_status catalog_find_native(lathe_backend id, const void *native, const backend_entry **entry);
