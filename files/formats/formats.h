/* The readers. Each adds a file's tensors to the checkpoint, after checking them against its size.
 */
#pragma once

#include "checkpoint.h"

#define NPY_MAGIC "\x93NUMPY"
#define GGUF_MAGIC "GGUF"
#define INDEX_EXTENSION ".safetensors.index.json"

/* Reads whatever checkpoint->path is (detect.c). `folder` is where its config would be. */
lathe_status read_path(lathe_checkpoint *checkpoint, const char **folder);

/* Read a file of any format, and one that must be safetensors (detect.c). */
lathe_status read_file(lathe_checkpoint *checkpoint, const char *path);
lathe_status read_shard(lathe_checkpoint *checkpoint, const char *path);

lathe_status npy_read(lathe_checkpoint *checkpoint, const mapped_file *file);

/* The first file that has metadata gives the checkpoint its own. */
lathe_status safetensors_read(lathe_checkpoint *checkpoint, const mapped_file *file);

/* One part of a split file brings the others. */
lathe_status gguf_read(lathe_checkpoint *checkpoint, const mapped_file *file);
lathe_status gguf_read_metadata(const mapped_file *file, json_t **metadata);

/* `index` is the file that lists the shards, or NULL to look for it. */
lathe_status folder_read(lathe_checkpoint *checkpoint, const char *folder, const char *index);

/* A part of a split file or a shard, which is named STEM-00002-of-00005.EXTENSION (folder.c). */
typedef struct part_name {
    int stem_length;
    unsigned long number, count; /* from 1 */
    const char *extension;       /* with its dot */
} part_name;
bool part_name_parse(const char *path, part_name *part);
const char *part_path(arena *memory, const char *path, const part_name *part, unsigned long number);
