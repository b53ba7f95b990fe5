/* A tour of the whole API, in chapters that stop at the first failure. */
#pragma once

#include <lathe/lathe.h>

/* All that a chapter makes goes here, so that it can be released from wherever the chapter ends. */
typedef struct world {
    const char *selector;
    lathe_backend backend;
    const char *folder; /* has the files from chapters_prepare() */
    lathe_device *devices[2];
    lathe_stream *streams[5];
    lathe_event *events[2];
    lathe_pool *pool;
    lathe_buffer *buffers[6];
    lathe_program *programs[3];
    lathe_build_log *log;
    lathe_texture *texture;
    lathe_image *image;
    lathe_tensor_map *tensor_map;
    lathe_graph *graph;
    lathe_executable *executables[2];
    lathe_matmul *plan;
    lathe_weights *weights;
    lathe_meter *meter;
    lathe_region *region;
    void *captured_stream; /* a CUstream that the caller is capturing */
    int wrapped;           /* handles whose release callback is still due */
} world;

typedef struct chapter {
    const char *name;
    lathe_status (*play)(world *w);
    lathe_backend only;
    bool needs_new_driver; /* the fake of CUDA 12.0 has no optional function */
} chapter;

/* Ends with a NULL name. */
extern const chapter chapters[];

void chapters_prepare(const char *folder);

/* Opens the device and a stream, and plays the chapter. */
lathe_status world_play(world *w, const chapter *part);
void world_release(world *w);

/* For the chapters themselves. */
#define DEVICE w->devices[0]
#define STREAM w->streams[0]
#define WRAP(...) LATHE_WRAP_DESC(__VA_ARGS__, .release = world_count_release, .user = w)
void world_count_release(void *user);

/* A failure that was swallowed shows as wrong bytes. */
lathe_status world_expect_bytes(world *w, lathe_buffer *buffer, size_t offset, const char *text);

/* memory_chapters.c */
lathe_status registered_memory(world *w);
lathe_status strided_copies(world *w);
lathe_status growing_buffers(world *w);
lathe_status images(world *w);
