/* A graph as Graphviz DOT. */
#include "core/device/device.h"
#include "core/graph/batch_link.h"
#include "core/graph/describe.h"
#include "utf8.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* `length` counts on past the end of the text. */
typedef struct writer {
    char *text;
    size_t capacity, length;
} writer;

PRINTF_LIKE(2) static void put(writer *out, const char *format, ...) {
    const size_t room = out->length < out->capacity ? out->capacity - out->length : 0;
    va_list arguments;
    va_start(arguments, format);
    out->length +=
        (size_t)vsnprintf(room ? out->text + out->length : NULL, room, format, arguments);
    va_end(arguments);
}

/* Inside a label, Graphviz also reads backslash escapes and HTML entities. */
static void put_escaped(writer *out, const char *name) {
    for (size_t length; *name; name += length ? length : 1) {
        length = utf8_length(name);
        if (!length)
            put(out, UTF8_REPLACEMENT);
        else if (*name == '"' || *name == '\\')
            put(out, "\\%c", *name);
        else if (*name == '&')
            put(out, "&amp;");
        else
            put(out, "%.*s", (int)length, (unsigned char)*name < ' ' ? " " : name);
    }
}

static void put_details(writer *out, const op *op) {
    work_label label;
    op_describe(op, &label);
    if (*label.shape)
        put(out, "\\n%s", label.shape);
    if (op->kind == OP_LAUNCH && op->launch.flags & LATHE_LAUNCH_DEPENDENT)
        put(out, "\\ndependent launch");
}

static void put_ranges(writer *out, const graph_node *node) {
    const named_range *range = node->range;
    for (size_t i = 0; i < node->range_levels; i++, range = range->outer) {
        put(out, i ? " in " : "\\nin ");
        put_escaped(out, range->name);
    }
}

/* Work with scratch has no operations until an executable gives it some. */
static void put_encoded(writer *out, const encoder *linked) {
    encoder work = *linked;
    memset(work.links, 0, sizeof work.links);
    if (work.describe) {
        work_label label;
        work.describe(&work, &label);
        put(out, "\\n%s ", label.operation);
        put_escaped(out, label.shape);
    }
    encoding encoded;
    error_mute();
    if (work.scratch_size)
        put(out, "\\n%zu bytes of workspace", work.scratch_size);
    else if (encoder_run(&work, (op_memory){0}, &encoded) == LATHE_OK)
        for (size_t i = 0; i < encoded.op_count; i++)
            put_details(out, &encoded.ops[i]);
    error_unmute();
}

static void put_links(writer *out, const graph_node *node) {
    const batch_link *link;
    for (size_t i = 0; (link = node_link(node, i)); i++)
        put(out, "\\nfollows size %u of the batch, %" PRId64 " to %" PRId64, link->index,
            link->least, link->most);
}

lathe_status lathe_graph_to_dot(lathe_graph *graph, char *text, size_t capacity, size_t *length) {
    REQUIRE(graph);
    if (capacity)
        REQUIRE(text);
    TRY(fork_check(__func__));

    writer out = {.text = text, .capacity = capacity};
    put(&out, "digraph lathe {\n  node [shape=box];\n");
    pthread_mutex_lock(&graph->lock);
    for (size_t i = 0; i < graph->count; i++) {
        const graph_node *node = &graph->nodes[i];
        put(&out, "  n%zu [label=\"%zu: ", i, i);
        put_escaped(&out, node->name);
        if (node->owner)
            put_encoded(&out, &node->encoder);
        else
            put_details(&out, &node->stored.op);
        put_links(&out, node);
        put_ranges(&out, node);
        put(&out, "\"];\n");
        for (size_t edge = 0; edge < node->after_count; edge++)
            put(&out, "  n%u -> n%zu;\n", node->after[edge], i);
    }
    pthread_mutex_unlock(&graph->lock);
    put(&out, "}\n");
    if (length)
        *length = out.length;
    return LATHE_OK;
}
