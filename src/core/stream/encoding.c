#include "core/stream/encoding.h"

#include "base/error.h"

lathe_status encoder_run(const encoder *work, op_memory scratch, encoding *out) {
    if (work->links[0].most)
        return FAIL(LATHE_ERROR_INVALID,
                    "LATHE_BATCH() is for the nodes of Lathe's graphs, and this run is not being "
                    "recorded in one; give it a number");
    out->op_count = out->arg_count = out->bytes_used = 0;
    out->loads_early = out->overflowed = false;
    TRY(work->encode(work, scratch, out));
    if (out->overflowed || out->op_count == 0)
        return FAIL(LATHE_ERROR_UNSUPPORTED,
                    "a command holds 1 to %d operations, with %d arguments of %d bytes in all and "
                    "%d in each, and this one does not fit",
                    ENCODING_MAX_OPS, ENCODING_MAX_ARGS, ENCODING_MAX_BYTES, ENCODING_MAX_VALUE);
    const op_arg *end = out->args + out->arg_count;
    for (size_t i = out->op_count; i-- > 0;) {
        if (out->ops[i].kind != OP_LAUNCH)
            continue;
        op_launch *launch = &out->ops[i].launch;
        launch->arg_count = (uint32_t)(end - launch->args);
        end = launch->args;
    }
    return LATHE_OK;
}
