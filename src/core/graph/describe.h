/* One operation in words, for drawings and profiles. */
#pragma once

#include "core/stream/encoding.h"

/* Sets the label's shape, which may be empty, and its bytes. */
void op_describe(const op *work, work_label *label);
