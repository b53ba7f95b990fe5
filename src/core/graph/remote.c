#include "core/graph/remote.h"

#include "core/stream/deputy.h"

/* The other device's freezing moves no epoch of this one's, so it is checked each time. */
lathe_status remote_nodes_begin(const recording *recorded, lathe_stream *stream,
                                const char *caller) {
    TRY(stream_check_not_capturing(stream, caller));
    for (size_t i = 0; i < recorded->count; i++) {
        const graph_node *node = &recorded->nodes[i];
        for (const command_use *use = node->uses; use < node->uses + node->use_count; use++) {
            if (!is_remote(use))
                continue;
            const command alone = {.name = node->name, .uses = use, .use_count = 1};
            const lathe_status status = command_check_uses(&alone, recorded->device);
            if (status != LATHE_OK)
                return FAIL(status, "%s: node %zu: %s", caller, i, lathe_last_error());
            TRY(remote_use_begin(stream, use->resource, caller));
        }
    }
    return LATHE_OK;
}

void remote_nodes_end(const recording *recorded, lathe_stream *stream) {
    lathe_stream *follower = NULL;
    for (size_t i = 0; i < recorded->count; i++) {
        const graph_node *node = &recorded->nodes[i];
        for (const command_use *use = node->uses; use < node->uses + node->use_count; use++)
            if (is_remote(use))
                remote_use_end(stream, use->resource, &follower);
    }
}
