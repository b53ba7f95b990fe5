/* What the process may do with its own memory. */
#pragma once

#include <lathe/status.h>

/* Refuses a range that cannot all be read, and tells whether any of it cannot be written. */
lathe_status mapping_check(const void *start, size_t size, bool *read_only);
