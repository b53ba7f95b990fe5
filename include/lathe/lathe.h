/* Lathe: a GPU compute runtime for CUDA and OpenCL devices. Start with status.h, which holds the
 * conventions that every other header follows. */
#ifndef LATHE_LATHE_H
#define LATHE_LATHE_H

#include <lathe/attention.h>
#include <lathe/buffer.h>
#include <lathe/cache.h>
#include <lathe/comm.h>
#include <lathe/device.h>
#include <lathe/dtype.h>
#include <lathe/energy.h>
#include <lathe/experts.h>
#include <lathe/graph.h>
#include <lathe/image.h>
#include <lathe/interop.h>
#include <lathe/launch.h>
#include <lathe/matmul.h>
#include <lathe/measure.h>
#include <lathe/plan.h>
#include <lathe/profile.h>
#include <lathe/program.h>
#include <lathe/rows.h>
#include <lathe/status.h>
#include <lathe/stream.h>
#include <lathe/tensor_map.h>
#include <lathe/weights.h>

#endif
