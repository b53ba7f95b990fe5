#include "core/graph/batch_cache.h"

#include "base/error.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static lathe_status narrow(batch_cache *cache, const batch_link *link) {
    int64_t *least = &cache->least.of[link->index], *most = &cache->most.of[link->index];
    if (*most && (link->least > *most || link->most < *least))
        return FAIL(LATHE_ERROR_INVALID,
                    "it takes %" PRId64 " to %" PRId64 " as size %u of the batch, and the nodes "
                    "before it %" PRId64 " to %" PRId64 "; make the plans with min_m = 1",
                    link->least, link->most, link->index, *least, *most);
    *least = MAX(*least, link->least);
    *most = *most ? MIN(*most, link->most) : link->most;
    cache->size_count = MAX(cache->size_count, link->index + 1);
    return LATHE_OK;
}

lathe_status batch_find_range(batch_cache *cache, const recording *source, size_t *failed_node) {
    for (size_t node = 0; node < source->count; node++) {
        *failed_node = node;
        const batch_link *link;
        for (size_t i = 0; (link = node_link(&source->nodes[node], i)); i++)
            TRY(narrow(cache, link));
    }
    *failed_node = SIZE_MAX;
    return LATHE_OK;
}

/* Names the first node that does not take a size. */
static lathe_status refuse_size(const recording *source, size_t index, int64_t size) {
    for (size_t node = 0; node < source->count && size > 0; node++) {
        const batch_link *link;
        for (size_t i = 0; (link = node_link(&source->nodes[node], i)); i++)
            if (link->index == index && (size < link->least || size > link->most))
                return FAIL(LATHE_ERROR_INVALID,
                            "size %zu is %" PRId64 ", but node %zu (%s) takes %" PRId64
                            " to %" PRId64 "%s",
                            index, size, node, source->nodes[node].name, link->least, link->most,
                            size < link->least ? "; make its plan with min_m = 1" : "");
    }
    return FAIL(LATHE_ERROR_INVALID, "size %zu is %" PRId64 ", which is negative", index, size);
}

lathe_status batch_read_sizes(const batch_cache *cache, const recording *source,
                              const int64_t *given, size_t count, batch_sizes *sizes) {
    if (!cache->size_count)
        return FAIL(LATHE_ERROR_INVALID,
                    "no node follows the batch; record the plans' runs with LATHE_BATCH(0) as m");
    if (count != cache->size_count)
        return FAIL(LATHE_ERROR_INVALID, "count is %zu, but this executable's batch has %zu size%s",
                    count, cache->size_count, cache->size_count == 1 ? "" : "s");
    *sizes = (batch_sizes){0};
    for (size_t i = 0; i < count; i++) {
        if (given[i] == 0 || (given[i] > 0 && !cache->most.of[i]))
            continue;
        if (given[i] < cache->least.of[i] || given[i] > cache->most.of[i])
            return refuse_size(source, i, given[i]);
        sizes->of[i] = given[i];
    }
    return LATHE_OK;
}

static bool are_equal(const batch_sizes *a, const batch_sizes *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

static bool is_fit(const batch_slot *slot) {
    return !batch_is_empty(&slot->sizes);
}

/* Plans choose their kernels for bands of M that end at powers of two. 0 has a band to itself. */
static int band_of(int64_t size) {
    return size <= 1 ? (int)size : 65 - __builtin_clzll((unsigned long long)size - 1);
}

static bool share_bands(const batch_sizes *a, const batch_sizes *b) {
    for (size_t i = 0; i < COUNT_OF(a->of); i++)
        if (band_of(a->of[i]) != band_of(b->of[i]))
            return false;
    return true;
}

/* The slot that was used longest ago, among those in the bands of `like` if that is given. */
static batch_slot *find_oldest(batch_cache *cache, const batch_sizes *like) {
    batch_slot *oldest = NULL;
    for (batch_slot *it = cache->slots; it < cache->slots + cache->count; it++)
        if ((!like || share_bands(&it->sizes, like)) &&
            (!oldest || it->last_use < oldest->last_use))
            oldest = it;
    return oldest;
}

static void mark_unfit(batch_slot *slot) {
    *slot = (batch_slot){.lowered = slot->lowered};
}

/* Updating a backend's graph is much quicker than making one. */
static bool resize(batch_slot *slot, const recording *source, const batch_sizes *sizes) {
    slot->lowered->sizes = *sizes;
    for (size_t i = 0; i < source->count; i++) {
        if (node_link(&source->nodes[i], 0) && !lowering_refresh(slot->lowered, source, i)) {
            mark_unfit(slot);
            return false;
        }
    }
    return true;
}

static lathe_status fill_slot(batch_cache *cache, const recording *source, resource *executable,
                              const batch_sizes *sizes, batch_slot **filled) {
    batch_slot *slot = find_oldest(cache, NULL);
    if (!slot || (is_fit(slot) && cache->count < cache->capacity)) {
        slot = &cache->slots[cache->count++];
    } else if (is_fit(slot)) {
        batch_slot *alike = find_oldest(cache, sizes);
        *filled = slot = alike ? alike : slot;
        if (alike && resize(alike, source, sizes))
            return LATHE_OK;
    }
    if (slot->lowered)
        TRY(lowering_retire(slot->lowered, executable));
    *slot = (batch_slot){0};
    *filled = slot;
    size_t failed;
    const lathe_status status = lowering_create(source, sizes, &slot->lowered, &failed);
    if (failed != SIZE_MAX)
        error_set("node %zu (%s): %s", failed, source->nodes[failed].name, lathe_last_error());
    return status;
}

static lathe_status reserve_slots(batch_cache *cache, size_t step_count) {
    cache->capacity = MIN(MAX(BATCH_MAX_STEPS / step_count, BATCH_FEWEST_KEPT), BATCH_MOST_KEPT);
    cache->slots = calloc(cache->capacity, sizeof *cache->slots);
    return cache->slots ? LATHE_OK : FAIL_NO_HOST_MEMORY();
}

lathe_status batch_lower(batch_cache *cache, const recording *source, lowering *largest,
                         resource *executable, const batch_sizes *sizes, lowering **found) {
    *found = largest;
    if (are_equal(sizes, &cache->most))
        return LATHE_OK;
    if (!cache->slots)
        TRY(reserve_slots(cache, largest->steps.count));
    batch_slot *slot = cache->slots, *const end = slot + cache->count;
    while (slot < end && !are_equal(&slot->sizes, sizes))
        slot++;
    if (slot == end)
        TRY(fill_slot(cache, source, executable, sizes, &slot));
    slot->sizes = *sizes;
    slot->last_use = ++cache->uses;
    *found = slot->lowered;
    return LATHE_OK;
}

void batch_refresh(batch_cache *cache, const recording *source, size_t node) {
    for (size_t i = 0; i < cache->count; i++)
        if (is_fit(&cache->slots[i]) && !lowering_refresh(cache->slots[i].lowered, source, node))
            mark_unfit(&cache->slots[i]);
}

void batch_free(batch_cache *cache) {
    for (size_t i = 0; i < cache->count; i++)
        lowering_destroy(cache->slots[i].lowered);
    free(cache->slots);
}
