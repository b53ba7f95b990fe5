/* The launch that merges the parts of split tokens (attention/layout.h) into `out`. */
#pragma once

#include "ops/attention/attention.h"

size_t merge_workspace(const attention_problem *problem, int64_t tokens, int64_t parts);

lathe_status merge_source(const plan_task *task, size_t slot, source_sink *sink);

/* `parts_each` is about how many a token has, which only guides the launch's shape. */
void merge_encode(const plan_kernel *kernel, size_t slot, const attention_call *call,
                  int64_t tokens, int64_t parts_each, encoding *out);
