/* What the system knows about this process. */
#pragma once

#include <stdbool.h>

unsigned self_process_id(void);

/* Whether it has mapped a file whose path contains `text`. False where that cannot be told. */
bool self_has_mapped(const char *text);
