/* Looking up a checkpoint's metadata. */
#include "formats/formats.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static json_t *child(json_t *parent, const char *name) {
    if (!json_is_array(parent))
        return json_object_get(parent, name);
    char *end;
    const unsigned long long index = strtoull(name, &end, 10);
    return isdigit((unsigned char)*name) && !*end ? json_array_get(parent, (size_t)index) : NULL;
}

/* GGUF's keys have dots of their own, so the longest name that is there wins. Writes into `key`. */
static json_t *follow(json_t *parent, char *key) {
    json_t *found = child(parent, key);
    for (char *dot = key + strlen(key); !found && dot-- > key;) {
        if (*dot != '.')
            continue;
        *dot = '\0';
        json_t *inner = child(parent, key);
        *dot = '.';
        found = inner ? follow(inner, dot + 1) : NULL;
    }
    return found;
}

static lathe_status look_up(lathe_checkpoint *checkpoint, const char *key, json_t **value) {
    if (!checkpoint->metadata && checkpoint->gguf)
        TRY(gguf_read_metadata(checkpoint->gguf, &checkpoint->metadata));
    if (!json_is_object(checkpoint->metadata))
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s has no metadata", checkpoint->path);
    *value = checkpoint->metadata;
    if (!key)
        return LATHE_OK;
    char *path = strdup(key);
    if (!path)
        return FAIL_NO_MEMORY(checkpoint->path);
    *value = follow(checkpoint->metadata, path);
    free(path);
    if (!*value || json_is_null(*value))
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s has no \"%s\" in its metadata", checkpoint->path,
                    key);
    return LATHE_OK;
}

lathe_status lathe_checkpoint_get_number(lathe_checkpoint *checkpoint, const char *key,
                                         double *number) {
    REQUIRE(checkpoint);
    REQUIRE(key);
    REQUIRE(number);
    json_t *value = NULL;
    pthread_mutex_lock(&checkpoint->lock);
    const lathe_status status = look_up(checkpoint, key, &value);
    pthread_mutex_unlock(&checkpoint->lock);
    TRY(status);
    if (!json_is_number(value) && !json_is_boolean(value))
        return FAIL(LATHE_ERROR_INVALID, "%s: \"%s\" is not a number", checkpoint->path, key);
    *number = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    return LATHE_OK;
}

/* Each text is made once, and kept. */
static lathe_status get_text(lathe_checkpoint *checkpoint, const char *key, const char **text) {
    json_t *value = NULL;
    TRY(look_up(checkpoint, key, &value));
    *text = key ? json_string_value(value) : checkpoint->metadata_text;
    if (!*text && key)
        *text = json_string_value(json_object_get(checkpoint->texts, key));
    if (*text)
        return LATHE_OK;
    char *dumped = json_dumps(value, JSON_ENCODE_ANY);
    if (dumped && key) {
        json_object_set_new_nocheck(checkpoint->texts, key, json_string_nocheck(dumped));
        *text = json_string_value(json_object_get(checkpoint->texts, key));
    } else if (dumped) {
        *text = checkpoint->metadata_text = arena_format(&checkpoint->memory, "%s", dumped);
    }
    free(dumped);
    return *text ? LATHE_OK : FAIL_NO_MEMORY(checkpoint->path);
}

lathe_status lathe_checkpoint_get_text(lathe_checkpoint *checkpoint, const char *key,
                                       const char **text) {
    REQUIRE(text);
    *text = NULL;
    REQUIRE(checkpoint);
    pthread_mutex_lock(&checkpoint->lock);
    const lathe_status status = get_text(checkpoint, key, text);
    pthread_mutex_unlock(&checkpoint->lock);
    return status;
}
