/* Short names for the tables of styles. */
#pragma once

#include "base/util.h"
#include "conformance.h"

enum {
    CAUSAL = LATHE_ATTENTION_CAUSAL,
    RAGGED = LATHE_ATTENTION_RAGGED,
    APPEND = LATHE_ATTENTION_APPEND,
    NORM = LATHE_ATTENTION_QK_NORM,
    SINKS = LATHE_ATTENTION_SINKS,
    FP8 = LATHE_ATTENTION_FP8_CACHE,
};

#define TOKENS(least, most) .min_m = (least), .m = (most)
#define HEADS(all, of_cache, size, type)                                                           \
    .heads = (all), .kv_heads = (of_cache), .head_size = (size), .dtype = LATHE_##type
#define PAGED(most, size) .context = (most), .page_size = (size)
#define HALVES .rotary = LATHE_ROTARY_HALVES
#define ADJACENT .rotary = LATHE_ROTARY_ADJACENT
