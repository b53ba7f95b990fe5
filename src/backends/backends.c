#include "backends/backend.h"

extern const backend cuda_backend, opencl_backend;

const backend *const backends[] = {&cuda_backend, &opencl_backend, NULL};
