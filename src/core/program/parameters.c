#include "base/sized.h"
#include "core/program/objects.h"

#include <lathe/launch.h>

static lathe_arg_kind suitable_kind(param_kind kind) {
    switch (kind) {
    case PARAM_INTEGER:
    case PARAM_WORD: return LATHE_ARG_INTEGER;
    case PARAM_FLOAT: return LATHE_ARG_FLOAT;
    case PARAM_POINTER: return LATHE_ARG_BUFFER;
    case PARAM_LOCAL: return LATHE_ARG_LOCAL;
    case PARAM_OPAQUE: return LATHE_ARG_TEXTURE;
    default: return LATHE_ARG_BYTES;
    }
}

lathe_status lathe_kernel_get_parameter(const lathe_kernel *kernel, size_t index,
                                        lathe_parameter_info *info) {
    REQUIRE(kernel);
    static const param unknown = {PARAM_ANY, 0, ""};
    const kernel_record *record = kernel->record;
    if (record->has_signature && index >= record->param_count)
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s: index is %zu, and kernel '%s' has %u parameters",
                    __func__, index, kernel_name(kernel), record->param_count);
    const param *found = record->has_signature ? &record->params[index] : &unknown;
    const lathe_parameter_info ours = {
        .declaration = found->label, .kind = suitable_kind(found->kind), .size = found->size};
    return SIZED_WRITE(info, &ours);
}
