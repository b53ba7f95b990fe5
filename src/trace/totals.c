#include "trace/totals.h"

#include "base/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static total *add(totals *all, const total *blank, total **bucket) {
    if (all->count == all->capacity) {
        const size_t capacity = 2 * all->capacity + 64;
        total **entries = realloc(all->entries, capacity * sizeof(total *));
        if (!entries)
            return NULL;
        all->entries = entries;
        all->capacity = capacity;
    }
    total *added = malloc(sizeof *added);
    if (!added)
        return NULL;
    *added = *blank;
    if (added->kind == LATHE_PROFILE_DEVICE && !(added->busy = calloc(1, sizeof *added->busy))) {
        free(added);
        return NULL;
    }
    added->next = *bucket;
    return *bucket = all->entries[all->count++] = added;
}

static total *find(totals *all, lathe_profile_kind kind, const lathe_device_info *device,
                   const label *name, bool may_add) {
    uint32_t hash;
    memcpy(&hash, name->key.bytes, sizeof hash);
    total **bucket = &all->buckets[hash % COUNT_OF(all->buckets)];
    for (total *it = *bucket; it; it = it->next)
        if (it->kind == kind && it->device == device && hash_equal(it->label.key, name->key))
            return it;
    return may_add ? add(all, &(total){.kind = kind, .device = device, .label = *name}, bucket)
                   : NULL;
}

total *totals_find(totals *all, lathe_profile_kind kind, const lathe_device_info *device,
                   const label *name) {
    const bool has_room = all->count < TOTALS_MAX_ENTRIES || kind == LATHE_PROFILE_DEVICE;
    total *found = find(all, kind, device, name, has_room);
    if (found || has_room)
        return found;
    label others = {0};
    label_set(&others, "others", "", "past the limit of entries");
    return find(all, kind, device, &others, true);
}

static int compare(const void *left, const void *right) {
    const total *a = *(total *const *)left, *b = *(total *const *)right;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a->claimed < b->claimed) - (a->claimed > b->claimed);
}

void totals_sort(totals *all) {
    if (all->count)
        qsort(all->entries, all->count, sizeof(total *), compare);
}

static double microseconds(int64_t nanoseconds) {
    return (double)nanoseconds / 1e3;
}

lathe_profile_entry total_as_entry(const total *sums) {
    const int64_t elapsed = sums->busy ? busy_elapsed(sums->busy) : sums->elapsed;
    return (lathe_profile_entry){
        .struct_size = sizeof(lathe_profile_entry),
        .device = sums->device->selector,
        .name = sums->label.name,
        .kernel = sums->label.kernel,
        .shape = sums->label.shape,
        .calls = sums->calls,
        .bytes = sums->bytes,
        .device_us = microseconds(sums->claimed),
        .elapsed_us = microseconds(elapsed),
        .idle_us = microseconds(sums->busy ? elapsed - sums->claimed : sums->idle),
        .slowdown = sums->whole ? (double)sums->before_whole / (double)sums->whole - 1 : NAN,
        .longest_idle_us = sums->busy ? microseconds(busy_longest_gap(sums->busy)) : 0,
        .host_us = microseconds(sums->host),
        .missed = sums->missed,
        .kind = sums->kind,
    };
}

void totals_free(totals *all) {
    for (size_t i = 0; i < all->count; i++) {
        free(all->entries[i]->busy);
        free(all->entries[i]);
    }
    free(all->entries);
}
