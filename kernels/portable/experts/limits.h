// What the host and the routing kernels agree on.
#pragma once

#define FUSED_TOKENS 16 // the most that route_few.cu takes
