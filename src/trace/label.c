#include "trace/label.h"

#include "core/graph/describe.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void label_set(label *out, const char *name, const char *kernel, const char *shape) {
    out->key = (hash128){0};
    hash_add_string(&out->key, name);
    hash_add_string(&out->key, kernel);
    hash_add_string(&out->key, shape);
    snprintf(out->name, sizeof out->name, "%s", name);
    snprintf(out->kernel, sizeof out->kernel, "%s", kernel);
    snprintf(out->shape, sizeof out->shape, "%s", shape);
}

/* It has an encoder or an operation. */
static void label_work(label *out, const char *name, const encoder *encoded, const op *plain) {
    work_label work = {.operation = name, .kernel = ""};
    if (!encoded)
        op_describe(plain, &work);
    else if (encoded->describe)
        encoded->describe(encoded, &work);
    label_set(out, work.operation, work.kernel, work.shape);
    out->bytes = work.bytes;
}

static label_list *allocate(size_t count, size_t edge_count) {
    label_list *labels =
        calloc(1, sizeof *labels + count * sizeof *labels->parts + edge_count * sizeof(uint32_t));
    if (labels) {
        refcount_init(&labels->references);
        labels->count = count;
    }
    return labels;
}

label_list *labels_of_command(const command *work) {
    label_list *labels = allocate(1, 0);
    if (labels)
        label_work(labels->parts, work->name, work->owner ? &work->encoder : NULL, &work->op);
    return labels;
}

static void label_whole(label *out, const lathe_executable *executable, const lowering *lowered) {
    char name[32], shape[sizeof out->shape];
    snprintf(name, sizeof name, "executable %u", executable->serial);
    const size_t nodes = executable->recorded.count;
    int length = snprintf(shape, sizeof shape, "%zu node%s", nodes, nodes == 1 ? "" : "s");
    for (size_t i = 0; i < executable->batches.size_count; i++)
        length += snprintf(shape + length, sizeof shape - (size_t)length, "%s%" PRId64,
                           i ? ", " : ", batch ", lowered->sizes.of[i]);
    label_set(out, name, "", shape);
}

label_list *labels_of_launch(const lathe_executable *executable, const lowering *lowered) {
    const recording *recorded = &executable->recorded;
    size_t edge_count = 0;
    for (size_t i = 0; i < recorded->count; i++)
        edge_count += recorded->nodes[i].after_count;
    label_list *labels = allocate(recorded->count, edge_count);
    if (!labels)
        return NULL;
    label_whole(&labels->whole, executable, lowered);
    uint32_t *edges = (uint32_t *)(labels->parts + labels->count);
    for (size_t i = 0; i < labels->count; i++) {
        const graph_node *node = &recorded->nodes[i];
        label *part = &labels->parts[i];
        part->after = memcpy(edges, node->after, node->after_count * sizeof *edges);
        part->after_count = node->after_count;
        edges += node->after_count;
        sized_work work;
        node_at_sizes(node, &lowered->sizes, &work);
        if (work.empty || node_is_event(node))
            continue;
        label_work(part, node->name, node->owner ? &work.encoder : NULL, &work.op);
        part->range = range_retain(node->range);
        part->range_levels = node->range_levels;
    }
    return labels;
}

label_list *labels_retain(label_list *labels) {
    refcount_retain(&labels->references);
    return labels;
}

void labels_release(label_list *labels) {
    if (!labels || !refcount_release(&labels->references))
        return;
    for (size_t i = 0; i < labels->count; i++)
        range_release(labels->parts[i].range);
    free(labels);
}
