/* Reading CUDA code without a driver. These take any bytes, and add the kernels that they find to
 * the image. The driver's loaders take no length, so whatever lies past the end is refused here. */
#pragma once

#include "backends/image.h"

lathe_status cubin_inspect(const void *bytes, size_t size, program_image *image);

/* Lists the kernels of the first member that is not compressed, if there is one. */
lathe_status fatbin_inspect(const void *bytes, size_t size, program_image *image);

/* For a kernel that the image already has, it adds the parameters' kinds. */
lathe_status ptx_inspect(const char *ptx, size_t size, program_image *image);

/* Whichever of them suits the image's own code. */
lathe_status cuda_inspect(program_image *image);
