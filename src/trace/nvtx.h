/* NVTX has no library. A tool such as Nsight Systems names its own in the environment, and that
 * fills in a table of functions, which the program then calls. */
#pragma once

/* These do nothing without a tool. */
void nvtx_push(const char *name);
void nvtx_pop(void);
