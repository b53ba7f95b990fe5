/* Exported binaries (docs/formats.md), and telling formats apart. */
#pragma once

#include "backends/image.h"

/* From the contents, else the extension of `name`, else source. */
lathe_format format_detect(const void *bytes, size_t size, const char *name);

lathe_status binary_write(const program_image *image, text *out);

/* Fills an empty image, which the caller frees after a failure too. */
lathe_status binary_parse(const void *bytes, size_t size, program_image *image);
