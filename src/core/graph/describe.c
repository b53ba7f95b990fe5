#include "core/graph/describe.h"

#include <stdio.h>
#include <string.h>

static void add_extent(work_label *label, const char *what, const uint32_t extent[3]) {
    const int rank = extent[2] > 1 ? 3 : extent[1] > 1 ? 2 : 1;
    for (int axis = 0; axis < rank; axis++) {
        const size_t length = strlen(label->shape);
        snprintf(label->shape + length, sizeof label->shape - length, "%s%u", axis ? "x" : what,
                 extent[axis]);
    }
}

static void set_size(work_label *label, size_t size, bool to_host, bool from_host) {
    snprintf(label->shape, sizeof label->shape, "%zu bytes%s", size,
             to_host     ? " to the host"
             : from_host ? " from the host"
                         : "");
    label->bytes = size;
}

/* Only the device's side of a copy counts. */
static void set_copy(work_label *label, size_t size, bool to_host, bool from_host) {
    set_size(label, size, to_host, from_host);
    label->bytes *= to_host || from_host ? 1 : 2;
}

void op_describe(const op *work, work_label *label) {
    label->shape[0] = '\0';
    label->bytes = 0;
    switch (work->kind) {
    case OP_LAUNCH:
        add_extent(label, "grid ", work->launch.grid);
        add_extent(label, ", block ", work->launch.block);
        if (work->launch.cluster[0])
            add_extent(label, ", cluster ", work->launch.cluster);
        break;
    case OP_COPY: set_copy(label, work->copy.size, work->copy.to_host, work->copy.from_host); break;
    case OP_STRIDED:
        set_copy(label, op_strided_size(work->strided), work->strided->to.host,
                 work->strided->from.host);
        break;
    case OP_FILL: set_size(label, work->fill.size, false, false); break;
    case OP_NATIVE:
        if (work->native.sized)
            set_size(label, op_native_size(&work->native), false, false);
        break;
    case OP_EVENT:
    case OP_HOST: break;
    }
}
