#include "ops/matmul/choice.h"

#include "base/util.h"
#include "core/device/device.h"
#include "ops/matmul/jit.h"

#include <stdio.h>
#include <string.h>

matmul_choice choice_default(const matmul_family *family, const lathe_device_info *device,
                             const matmul_problem *problem, matmul_band band) {
    matmul_settings proposals[MATMUL_MAX_PROPOSALS] = {0};
    family->propose(device, problem, band, proposals);
    return (matmul_choice){family, proposals[0]};
}

void choice_format(const matmul_choice *choice, char name[CHOICE_NAME_SIZE]) {
    const int32_t *values = choice->settings.values;
    size_t count = COUNT_OF(choice->settings.values);
    while (count > 1 && values[count - 1] == 0)
        count--;
    size_t used = (size_t)snprintf(name, CHOICE_NAME_SIZE, "%.31s", choice->family->name);
    for (size_t i = 0; i < count; i++)
        used += (size_t)snprintf(name + used, CHOICE_NAME_SIZE - used, "%c%d", i ? ',' : ':',
                                 values[i]);
}

/* `cursor` is at the colon. */
static bool parse_settings(const char *cursor, matmul_settings *settings) {
    for (size_t i = 0; i < COUNT_OF(settings->values); i++) {
        const char *const digits = ++cursor;
        int64_t value = 0;
        while (*cursor >= '0' && *cursor <= '9' && value <= INT32_MAX)
            value = value * 10 + (*cursor++ - '0');
        if (cursor == digits || value > INT32_MAX)
            return false;
        settings->values[i] = (int32_t)value;
        if (*cursor != ',')
            return *cursor == '\0';
    }
    return false;
}

static lathe_status report_unknown(const matmul_family *const *families, lathe_backend backend_id,
                                   const char *name) {
    error_set("no matmul kernel \"%.100s\" on %s devices, which have", name,
              lathe_backend_name(backend_id));
    const char *separator = "";
    for (; *families; families++) {
        if ((*families)->backend != backend_id)
            continue;
        error_set("%s%s %s", lathe_last_error(), separator, (*families)->name);
        separator = ",";
    }
    return LATHE_ERROR_NOT_FOUND;
}

lathe_status choice_parse(const matmul_family *const *families, lathe_backend backend_id,
                          const char *name, matmul_choice *choice, bool *has_settings) {
    const size_t length = strcspn(name, ":");
    *choice = (matmul_choice){0};
    for (const matmul_family *const *family = families; *family; family++)
        if ((*family)->backend == backend_id && strlen((*family)->name) == length &&
            memcmp((*family)->name, name, length) == 0)
            choice->family = *family;
    if (!choice->family)
        return report_unknown(families, backend_id, name);
    *has_settings = name[length] == ':';
    if (*has_settings && !parse_settings(name + length, &choice->settings))
        return FAIL(LATHE_ERROR_INVALID,
                    "matmul kernel \"%.100s\": its settings must be 1 to %zu whole numbers with "
                    "commas between them, as a plan reports them",
                    name, COUNT_OF(choice->settings.values));
    return LATHE_OK;
}

bool choice_equal(const matmul_choice *a, const matmul_choice *b) {
    return a->family == b->family && memcmp(&a->settings, &b->settings, sizeof a->settings) == 0;
}

lathe_status choice_check(const matmul_choice *choice, const lathe_device_info *device,
                          const matmul_problem *problem, matmul_band band) {
    const matmul_family *family = choice->family;
    TRY(family->check(device, problem, band));
    matmul_source source = {0};
    return family->source ? family->source(device, problem, band, &choice->settings, &source)
                          : LATHE_OK;
}

lathe_status choice_build(const matmul_choice *choice, lathe_device *device,
                          const matmul_problem *problem, matmul_band band, matmul_kernel **kernel) {
    const matmul_family *family = choice->family;
    TRY(family->check(device->info, problem, band));
    if (family->create)
        return family->create(device, problem, band, &choice->settings, kernel);
    return jit_create(family, device, problem, band, &choice->settings, sizeof(jit_kernel), kernel);
}
