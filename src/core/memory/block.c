#include "core/memory/block.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_EMPTY_BINS = 32 };

lathe_status idle_reserve(idle_blocks *idle, size_t block_count) {
    if (block_count <= idle->room)
        return LATHE_OK;
    bin *bins = realloc(idle->bins, 2 * block_count * sizeof *bins);
    if (!bins)
        return FAIL_NO_HOST_MEMORY();
    idle->bins = bins;
    idle->room = 2 * block_count;
    return LATHE_OK;
}

/* How many bins have at least this capacity. */
static size_t count_from(const idle_blocks *idle, size_t capacity) {
    size_t low = 0, high = idle->bin_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (idle->bins[middle].capacity >= capacity)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void drop_empty_bins(idle_blocks *idle) {
    size_t kept = 0;
    for (size_t i = 0; i < idle->bin_count; i++)
        if (idle->bins[i].blocks.count)
            idle->bins[kept++] = idle->bins[i];
    idle->bin_count = kept;
    idle->empty_bins = 0;
}

static bin *bin_for(idle_blocks *idle, size_t capacity) {
    size_t at = count_from(idle, capacity);
    if (at && idle->bins[at - 1].capacity == capacity)
        return &idle->bins[at - 1];
    if (idle->bin_count == idle->room) {
        drop_empty_bins(idle);
        at = count_from(idle, capacity);
    }
    bin *added = &idle->bins[at];
    memmove(added + 1, added, (idle->bin_count++ - at) * sizeof *added);
    *added = (bin){.capacity = capacity};
    idle->empty_bins++;
    return added;
}

void idle_add(idle_blocks *idle, block *released) {
    bin *to = bin_for(idle, released->memory.capacity);
    idle->empty_bins -= !to->blocks.count;
    list_append(&to->blocks, &released->in_bin);
    list_append(&idle->by_age, &released->by_age);
    idle->bytes += to->capacity;
}

void idle_remove(idle_blocks *idle, bin *from, block *taken) {
    if (!from)
        from = bin_for(idle, taken->memory.capacity);
    list_remove(&from->blocks, &taken->in_bin);
    list_remove(&idle->by_age, &taken->by_age);
    idle->bytes -= from->capacity;
    if (!from->blocks.count && ++idle->empty_bins > MOST_EMPTY_BINS)
        drop_empty_bins(idle);
}

bin *idle_smallest_from(const idle_blocks *idle, size_t capacity) {
    for (size_t at = count_from(idle, capacity); at > 0; at--)
        if (idle->bins[at - 1].blocks.count)
            return &idle->bins[at - 1];
    return NULL;
}

bin *idle_largest_below(const idle_blocks *idle, size_t capacity) {
    for (size_t at = count_from(idle, capacity); at < idle->bin_count; at++)
        if (idle->bins[at].blocks.count)
            return &idle->bins[at];
    return NULL;
}
