#include "case.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool case_list_add(case_list *list, const bench_case *item) {
    /* The room doubles, so it is full whenever the count is a power of two. */
    if ((list->count & (list->count - 1)) == 0) {
        bench_case *items = realloc(list->items, (2 * list->count + 1) * sizeof *items);
        if (!items)
            return false;
        list->items = items;
    }
    list->items[list->count++] = *item;
    return true;
}

/* The length of the character at `text`, or 0 if it is not UTF-8 that JSON and XML allow. */
static size_t character_length(const unsigned char *text, size_t left) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return 1;
    const size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] > 0xf4 || length > left)
        return 0;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool banned = code < 0xa0 || (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe ||
                        code == 0xffff || code > 0x10ffff;
    return code < least[length] || banned ? 0 : length;
}

void case_set_name(bench_case *item, const char *text, size_t length) {
    size_t used = 0;
    while (used < length) {
        const unsigned char *from = (const unsigned char *)text + used;
        const size_t size = character_length(from, length - used);
        if (used + (size ? size : 1) >= sizeof item->name)
            break;
        if (size == 0 || *from < ' ' || *from == 0x7f) {
            item->name[used++] = size ? ' ' : '?';
        } else {
            memcpy(item->name + used, from, size);
            used += size;
        }
    }
    item->name[used] = '\0';
}

bool case_same_work(const bench_case *a, const bench_case *b) {
    return a->m == b->m && a->n == b->n && a->k == b->k && a->dtype == b->dtype &&
           a->activation == b->activation && a->gated == b->gated && a->mlp == b->mlp;
}

shape_text case_shape(const bench_case *item) {
    shape_text shape;
    snprintf(shape.text, sizeof shape.text, "%" PRId64 "x%" PRId64 "x%" PRId64, item->m,
             item->mlp ? item->k : item->n, item->mlp ? item->n : item->k);
    return shape;
}

static double weight_count(const bench_case *item) {
    return (double)item->n * (double)item->k * (1 + item->gated + item->mlp);
}

double case_flops(const bench_case *item) {
    return 2 * (double)item->m * weight_count(item);
}

double case_bytes(const bench_case *item) {
    const double row = (double)(item->k + (item->mlp ? item->k : item->n));
    return (weight_count(item) + (double)item->m * row) * (double)lathe_dtype_size(item->dtype);
}
