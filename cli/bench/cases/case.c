#include "case.h"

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
