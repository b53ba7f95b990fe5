/* The cache as a whole. */
#pragma once

#include <lathe/cache.h>

/* All of lathe_cache_get_info(), given the layer that can read a tuning result's text. */
lathe_status cache_get_info(bool (*is_stale)(const char *result), lathe_cache_info *info);
