/* Programs and kernels, for the rest of the library. */
#pragma once

#include "backends/op.h"
#include "core/stream/resource.h"

#include <lathe/program.h>

/* For op_launch.kernel. It lives as long as the program, and may be given all the dynamic shared
 * memory that the device allows. */
backend_kernel *kernel_backend(const lathe_kernel *kernel);

/* Borrowed from the program. */
const char *kernel_name(const lathe_kernel *kernel);

/* Builds one of the library's own kernels, quietly unless there is a `log`. desc->path names an
 * embedded file, such as "cuda/matmul/ampere_mma.cu", which includes others by their paths under
 * "cuda/" or "portable/". `source` and `headers` are left unset. Without a device it compiles for
 * desc->target. The caller releases `program`, which owns `kernel`. */
lathe_status program_build_embedded(lathe_device *device, const lathe_program_desc *desc,
                                    const char *name, lathe_program **program,
                                    lathe_kernel **kernel, lathe_build_log **log);
