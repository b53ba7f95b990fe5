/* JSON as checkpoints hold it. Their writers go past what Jansson reads, so the text is first
 * mended:
 * - \u0000 in a key becomes U+2400, the symbol for NUL;
 * - an integer past 64 bits becomes a real number;
 * - Python's NaN becomes null, and its Infinity the largest double. */
#pragma once

#include "checkpoint.h"

/* Of two equal keys the last counts. `what` names the text in a message: "its header". */
lathe_status json_parse_object(const mapped_file *file, const char *text, size_t size,
                               const char *what, json_t **object);

/* FOLDER/NAME. If there is no such file, *object is NULL and that is no failure. */
lathe_status json_read_file(lathe_checkpoint *checkpoint, const char *folder, const char *name,
                            json_t **object);

/* Where the text of an object has the object `key`, exactly as it was written, or NULL. The text
 * must have been parsed. */
const char *json_member_text(const char *text, size_t size, const char *key, size_t *length);

/* A member, where null counts as absent. */
json_t *json_member(const json_t *object, const char *key);
const char *json_member_string(const json_t *object, const char *key); /* "" if it is none */
