/* What the compilers share. */
#include "backends/cuda/compile/compile.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>

int target_number(const char *target) {
    return (int)strtol(target + strcspn(target, "0123456789"), NULL, 10);
}

/* A block's warps share four register files, and a thread's registers come in eights. */
uint32_t register_limit(const jit_options *jit) {
    enum { REGISTERS = 65536, FOUR_WARPS = 128, MOST = 255 };
    if (!jit->threads_per_block)
        return jit->max_registers;
    const uint32_t fitting = REGISTERS / ROUND_UP(jit->threads_per_block, FOUR_WARPS) / 8 * 8;
    return MIN(fitting, jit->max_registers ? jit->max_registers : MOST);
}

lathe_status tool_fetch(void *handle, tool_size_call *get_size, tool_data_call *get_data,
                        bool is_text, text *out) {
    const size_t start = out->size;
    size_t size = 0;
    int result = get_size(handle, &size);
    if (result == 0 && size) {
        char *data = text_extend(out, size);
        if (!data)
            return FAIL_NO_HOST_MEMORY();
        result = get_data(handle, data);
        text_truncate(out, start + (result ? 0 : is_text ? strnlen(data, size) : size));
    }
    return result == 0
               ? LATHE_OK
               : FAIL(LATHE_ERROR_DRIVER, "the compiler withheld its output (error %d)", result);
}

lathe_status list_to_array(const text *list, const char ***items, int *count) {
    TRY(text_status(list));
    *count = 0;
    for (const char *item = NULL; (item = text_next_item(list, item));)
        ++*count;
    *items = calloc((size_t)*count + 1, sizeof **items);
    if (!*items)
        return FAIL_NO_HOST_MEMORY();
    for (int i = 0; i < *count; i++)
        (*items)[i] = text_next_item(list, i ? (*items)[i - 1] : NULL);
    return LATHE_OK;
}
