/* The list of operators, and the public questions that span them. */
#include "ops/operators.h"

#include "base/sized.h"
#include "base/util.h"
#include "cache/cache.h"
#include "ops/attention/attention.h"
#include "ops/experts/routed.h"
#include "ops/matmul/matmul.h"
#include "ops/rows/rows.h"
#include "plan/tuning/winners.h"

const operator_spec *const operators[] = {&matmul_spec,  &attention_spec, &norm_spec,
                                          &sampler_spec, &experts_spec,   NULL};

lathe_status lathe_setting_get_info(const char *kernel, size_t index, lathe_setting_info *info) {
    REQUIRE(kernel);
    REQUIRE(info);
    const plan_family *family = NULL;
    for (const operator_spec *const *spec = operators; *spec && !family; spec++)
        family = family_find((*spec)->families, LATHE_BACKEND_ANY, kernel);
    if (!family) {
        error_set("%s: there is no kernel \"%.100s\", only", __func__, kernel);
        for (const operator_spec *const *spec = operators; *spec; spec++)
            for (const plan_family *const *it = (*spec)->families; *it; it++)
                error_set("%s\n  %s", lathe_last_error(), (*it)->name);
        return LATHE_ERROR_INVALID;
    }
    plan_pin pin;
    TRY(pin_parse(family, kernel, &pin));
    if (index >= family->settings.count)
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s: index is %zu, but %s has %zu settings", __func__,
                    index, family->name, family->settings.count);
    const setting *it = &family->settings.items[index];
    const lathe_setting_info ours = {.name = it->name,
                                     .help = it->help,
                                     .min = it->min,
                                     .max = it->max,
                                     .multiple = MAX(it->multiple, 1),
                                     .power_of_two = it->power_of_two,
                                     .has_value = is_pinned(&pin.settings, index),
                                     .value = pin.settings.settings.values[index]};
    return SIZED_WRITE(info, &ours);
}

static bool is_stale(const char *result) {
    for (const operator_spec *const *spec = operators; *spec; spec++)
        if (winner_is_current((*spec)->families, result))
            return false;
    return true;
}

lathe_status lathe_cache_get_info(lathe_cache_info *info) {
    REQUIRE(info);
    lathe_cache_info ours;
    TRY(cache_get_info(is_stale, &ours));
    return SIZED_WRITE(info, &ours);
}
