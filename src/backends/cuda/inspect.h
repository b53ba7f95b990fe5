/* Reading CUDA code without a driver. These take any bytes, and add the kernels that they find to
 * the image. The driver's loaders take no length, so whatever lies past the end is refused here. */
#pragma once

#include "backends/image.h"

lathe_status cubin_inspect(const void *bytes, size_t size, program_image *image);

/* Adds to two lists the symbols that a whole cubin defines for others, and the functions that
 * it needs. Weak ones, such as templates', go in the first with a "?" before them. */
void cubin_list_symbols(const text *code, text *defined, text *needed);

/* Lists the kernels of the first member that is not compressed, if there is one. */
lathe_status fatbin_inspect(const void *bytes, size_t size, program_image *image);

/* A host object file, or an archive of them. It lists no kernels. */
lathe_status library_inspect(const void *bytes, size_t size);

/* For a kernel that the image already has, it adds the parameters' kinds. */
lathe_status ptx_inspect(const char *ptx, size_t size, program_image *image);

/* Whichever of them suits the image's own code. */
lathe_status cuda_inspect(program_image *image);

/* Appends a warning for each kernel that waits for the one ahead, and also has loads that the
 * compiler is free to move above the wait. */
void ptx_warn_of_early_loads(const char *ptx, size_t size, text *log);
