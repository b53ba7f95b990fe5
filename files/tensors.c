/* The list of tensors. */
#include "checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Writes a name as a C string, with U+2400, the symbol for NUL, in place of any. */
static const char *keep_name(arena *memory, const char *name, size_t length) {
    static const char symbol[] = "\xe2\x90\x80";
    const size_t widest = memchr(name, 0, length) ? strlen(symbol) : 1;
    char *kept = arena_allocate(memory, length + 1, widest), *end = kept;
    for (size_t i = 0; kept && i < length; i++)
        end = name[i] ? mempcpy(end, &name[i], 1) : stpcpy(end, symbol);
    return kept;
}

lathe_status tensor_add(lathe_checkpoint *checkpoint, const mapped_file *file, const char *name,
                        size_t name_length, size_t rank, tensor **added) {
    arena *memory = &checkpoint->memory;
    checkpoint->tensors = arena_extend(memory, checkpoint->tensors, &checkpoint->tensor_capacity,
                                       checkpoint->tensor_count, 1, sizeof(tensor));
    const tensor fresh = {.name = keep_name(memory, name, name_length),
                          .file = file,
                          .shape = arena_allocate(memory, rank, sizeof(int64_t)),
                          .rank = rank};
    if (!checkpoint->tensors || !fresh.name || !fresh.shape)
        return FAIL_NO_MEMORY(file->path);
    *added = &checkpoint->tensors[checkpoint->tensor_count++];
    **added = fresh;
    return LATHE_OK;
}

bool tensor_measure(tensor *measured) {
    const uint64_t limit = PTRDIFF_MAX / sizeof(uint64_t);
    uint64_t count = 1;
    for (size_t axis = 0; axis < measured->rank; axis++) {
        if (measured->shape[axis] < 0)
            return false;
        /* Past the limit only a zero can still bring it back. */
        if (__builtin_mul_overflow(count, (uint64_t)measured->shape[axis], &count) || count > limit)
            count = limit + 1;
    }
    const type_info *type = measured->type;
    measured->count = count;
    measured->size = type->block ? count / type->block * type->block_bytes : 0;
    return count <= limit;
}

static int compare_places(const void *left, const void *right) {
    const tensor *a = *(const tensor *const *)left, *b = *(const tensor *const *)right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

lathe_status tensors_by_offset(lathe_checkpoint *checkpoint, size_t first, const tensor ***sorted) {
    const size_t count = checkpoint->tensor_count - first;
    *sorted = arena_allocate(&checkpoint->memory, count + 1, sizeof **sorted);
    if (!*sorted)
        return FAIL_NO_MEMORY(checkpoint->path);
    for (size_t i = 0; i < count; i++)
        (*sorted)[i] = &checkpoint->tensors[first + i];
    qsort(*sorted, count, sizeof **sorted, compare_places);
    return LATHE_OK;
}

lathe_status tensors_index(lathe_checkpoint *checkpoint) {
    name_table *names = &checkpoint->tensor_names;
    names->items = arena_allocate(&checkpoint->memory, checkpoint->tensor_count, sizeof(named));
    if (!names->items)
        return FAIL_NO_MEMORY(checkpoint->path);
    for (; names->count < checkpoint->tensor_count; names->count++)
        names->items[names->count] = (named){checkpoint->tensors[names->count].name, names->count};
    const char *twice = names_sort(names);
    if (!twice)
        return LATHE_OK;
    const named *first = names_find(names, "", 0, twice);
    const mapped_file *one = checkpoint->tensors[first[0].index].file;
    const mapped_file *other = checkpoint->tensors[first[1].index].file;
    if (one == other)
        return FAIL_DAMAGED(one, "it has two tensors named \"%.200s\"", twice);
    return FAIL(LATHE_ERROR_IO, "tensor \"%.200s\" is in both %s and %s, and no index chooses one",
                twice, one->path, other->path);
}

const tensor *tensor_named(const lathe_checkpoint *checkpoint, const char *start,
                           size_t start_length, const char *end) {
    const named *found = names_find(&checkpoint->tensor_names, start, start_length, end);
    return found ? &checkpoint->tensors[found->index] : NULL;
}

const unsigned char *tensor_data(const tensor *stored) {
    const bool sized = stored->type->element != TYPE_UNKNOWN || stored->size;
    const bool in_order = !stored->big_endian && !stored->column_major;
    return sized && in_order ? stored->file->bytes + stored->offset : NULL;
}

const char *shape_text(const int64_t *shape, size_t rank, char text[SHAPE_TEXT]) {
    enum { ROOM_FOR_ONE_MORE = 32 };
    char *end = stpcpy(text, "[");
    size_t axis = 0;
    for (; axis < rank && end - text < SHAPE_TEXT - ROOM_FOR_ONE_MORE; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    stpcpy(end, axis < rank ? ", ...]" : "]");
    return text;
}

size_t lathe_checkpoint_tensor_count(const lathe_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->tensor_count : 0;
}

lathe_status lathe_checkpoint_find_tensor(const lathe_checkpoint *checkpoint, const char *name,
                                          size_t *tensor) {
    REQUIRE(checkpoint);
    REQUIRE(name);
    REQUIRE(tensor);
    const named *found = names_find(&checkpoint->tensor_names, "", 0, name);
    if (!found)
        return fail_not_named(checkpoint, "tensor", &checkpoint->tensor_names, name);
    *tensor = found->index;
    return LATHE_OK;
}

lathe_status lathe_checkpoint_get_tensor(const lathe_checkpoint *checkpoint, size_t tensor,
                                         lathe_tensor_info *info) {
    REQUIRE(checkpoint);
    REQUIRE(info);
    TRY(check_index(__func__, "tensor", tensor, checkpoint->tensor_count));
    const struct tensor *stored = &checkpoint->tensors[tensor];
    const lathe_tensor_info ours = {.name = stored->name,
                                    .type = stored->type_name,
                                    .shape = stored->shape,
                                    .rank = stored->rank,
                                    .count = stored->count,
                                    .data = tensor_data(stored),
                                    .size = (size_t)stored->size,
                                    .dtype = type_dtype(stored->type)};
    return fill_struct(__func__, info, &ours, sizeof ours);
}
