/* Banks of experts that a checkpoint stores apart. */
#include "layers/layers.h"

#include <stdlib.h>
#include <string.h>

/* Finds ".experts.NUMBER." in a name. Returns where the number starts, or NULL. */
static const char *expert_number(const char *name, size_t *digits) {
    static const char marker[] = "experts.";
    for (const char *at = name; (at = strstr(at, marker));) {
        at += strlen(marker);
        *digits = strspn(at, "0123456789");
        if (*digits && at[*digits] == '.')
            return at;
    }
    return NULL;
}

static bool are_alike(const lathe_layer_info *a, const lathe_layer_info *b) {
    return !a->problem && !b->problem && !a->experts && a->n == b->n && a->k == b->k &&
           a->layout == b->layout && strcmp(a->format, b->format) == 0;
}

/* `experts` are the layers that would make up one bank. Unless they are alike and numbered from 0
 * without a gap, as they may not be in one shard, they stay layers of their own. */
static lathe_status add_bank(lathe_checkpoint *checkpoint, const named *experts, size_t count) {
    size_t *members = arena_allocate(&checkpoint->memory, count, sizeof *members);
    if (!members)
        return FAIL_NO_MEMORY(checkpoint->path);
    memset(members, 0xff, count * sizeof *members);
    layer *layers = checkpoint->layers;
    for (size_t i = 0; i < count; i++) {
        const lathe_layer_info *info = &layers[experts[i].index].info;
        size_t digits;
        const unsigned long long number = strtoull(expert_number(info->name, &digits), NULL, 10);
        if (number >= count || members[number] != SIZE_MAX ||
            !are_alike(info, &layers[experts->index].info))
            return LATHE_OK;
        members[number] = experts[i].index;
    }
    layer bank = {.info = layers[members[0]].info, .members = members};
    bank.info.name = experts->name;
    bank.info.experts = (int64_t)count;
    bank.info.size = 0;
    for (size_t number = 0; number < count; number++) {
        lathe_layer_info *info = &layers[members[number]].info;
        info->bank = experts->name;
        info->expert = (int64_t)number;
        bank.info.size += info->size;
    }
    return layer_append(checkpoint, &bank);
}

lathe_status banks_gather(lathe_checkpoint *checkpoint) {
    arena *memory = &checkpoint->memory;
    name_table banks = {.items = arena_allocate(memory, checkpoint->layer_count, sizeof(named))};
    if (!banks.items)
        return FAIL_NO_MEMORY(checkpoint->path);
    for (size_t i = 0; i < checkpoint->layer_count; i++) {
        size_t digits;
        const char *name = checkpoint->layers[i].info.name, *number = expert_number(name, &digits);
        if (!number)
            continue;
        const char *bank =
            arena_format(memory, "%.*s%s", (int)(number - name), name, number + digits + 1);
        if (!bank)
            return FAIL_NO_MEMORY(checkpoint->path);
        banks.items[banks.count++] = (named){bank, i};
    }
    names_sort(&banks);
    for (size_t first = 0, end = 0; first < banks.count; first = end) {
        while (end < banks.count && strcmp(banks.items[end].name, banks.items[first].name) == 0)
            end++;
        TRY(add_bank(checkpoint, &banks.items[first], end - first));
    }
    return LATHE_OK;
}
