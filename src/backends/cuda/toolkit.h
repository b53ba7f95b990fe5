/* Finding the CUDA toolkit's libraries, wherever they were installed. */
#pragma once

#include <lathe/status.h>

#include <limits.h>

typedef struct toolkit_query {
    const char *library;  /* "nvrtc", for libnvrtc.so.N */
    const char *variable; /* "LATHE_NVRTC": a file or a folder; if set, nowhere else is tried */
    const char *package;  /* pip's folder under nvidia/ for CUDA 12, such as "cuda_nvrtc" */
    int driver_version;   /* 13000 for 13.0: later major versions are passed over. 0 takes any. */
} toolkit_query;

typedef struct toolkit_library {
    char path[PATH_MAX]; /* absolute, with links resolved: for dynlib_open() */
    int major;           /* 0 if the file's name does not say */
} toolkit_library;

/* Looks in the variable, CUDA_HOME, conda, the system and pip, and loads nothing.
 * LATHE_ERROR_UNSUPPORTED lists where it looked and what it passed over. */
lathe_status toolkit_find(const toolkit_query *query, toolkit_library *found);

/* The same for one major version of a library that is not numbered as CUDA is. */
lathe_status toolkit_find_major(const toolkit_query *query, int major, toolkit_library *found);

/* Looks only in the installation of another library, for the same major version. It finds nothing
 * if the query's variable is set. */
bool toolkit_find_beside(const toolkit_query *query, const char *neighbour, toolkit_library *found);
