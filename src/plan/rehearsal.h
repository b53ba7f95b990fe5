/* Some drivers finish compiling a kernel only when it is launched. Running a plan must not compile,
 * so making one launches its kernels without operands, where the backend asks for that. */
#pragma once

#include "plan/kernel.h"

lathe_status kernel_rehearse(const plan_kernel *kernel);
