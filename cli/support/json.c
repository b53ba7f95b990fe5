/* The pieces that JSON reports share. */
#include "support/cli.h"
#include "utf8.h"

#include <stdlib.h>
#include <string.h>

json_t *json_text(const char *text) {
    if (!text)
        return json_null();
    char *valid = malloc(strlen(text) * strlen(UTF8_REPLACEMENT) + 1), *end = valid;
    if (!valid)
        return NULL;
    while (*text) {
        const size_t length = utf8_length(text);
        end = length ? mempcpy(end, text, length) : stpcpy(end, UTF8_REPLACEMENT);
        text += length ? length : 1;
    }
    json_t *string = json_stringn(valid, (size_t)(end - valid));
    free(valid);
    return string;
}

static json_t *text_if_known(const char *text) {
    return json_text(*text ? text : NULL);
}

json_t *json_device(const lathe_device_info *info) {
    char capability[24] = "";
    if (info->compute_capability)
        snprintf(capability, sizeof capability, "%u.%u", info->compute_capability / 10,
                 info->compute_capability % 10);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"name", json_text(info->name)},
        {"backend", json_text(lathe_backend_name(info->backend))},
        {"selector", json_text(info->selector)},
        {"vendor", json_text(lathe_vendor_name(info->vendor))},
        {"kind", json_text(lathe_device_kind_name(info->kind))},
        {"platform", text_if_known(info->platform)},
        {"driver", text_if_known(info->driver)},
        {"memory_bytes", json_integer((json_int_t)info->memory_bytes)},
        {"cache_bytes", json_integer((json_int_t)info->cache_bytes)},
        {"compute_units", json_integer(info->compute_units)},
        {"compute_capability", text_if_known(capability)},
        {"byte_order", json_text(info->big_endian ? "big" : "little")},
        {"pci_address", text_if_known(info->pci_address)},
        {"uuid", text_if_known(info->uuid)},
    };
    json_t *device = json_object();
    bool complete = true;
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        complete &= json_object_set_new(device, fields[i].key, fields[i].value) == 0;
    if (complete)
        return device;
    json_decref(device);
    return NULL;
}

int print_json(FILE *stream, json_t *value) {
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    json_decref(value);
    if (!text)
        return fail_no_memory();
    fprintf(stream, "%s\n", text);
    free(text);
    return EXIT_OK;
}
