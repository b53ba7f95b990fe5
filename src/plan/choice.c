#include "plan/choice.h"

#include <stdio.h>
#include <string.h>

const plan_family *family_find(const plan_family *const *families, lathe_backend backend_id,
                               const char *name) {
    const size_t length = strcspn(name, ":");
    for (; *families; families++)
        if ((backend_id == LATHE_BACKEND_ANY || (*families)->backend == backend_id) &&
            strlen((*families)->name) == length && memcmp((*families)->name, name, length) == 0)
            break;
    return *families;
}

lathe_status pin_parse(const plan_family *family, const char *name, plan_pin *pin) {
    *pin = (plan_pin){.family = family};
    const char *colon = strchr(name, ':');
    if (colon && settings_parse(family->settings, colon + 1, &pin->settings) != LATHE_OK)
        return FAIL(LATHE_ERROR_INVALID, "kernel \"%.200s\": %s", name, lathe_last_error());
    return LATHE_OK;
}

plan_pin pin_choice(const plan_choice *choice) {
    return (plan_pin){choice->family, {pins_for_all(choice->family->settings), choice->settings}};
}

lathe_status choice_default(const plan_family *family, const plan_task *task,
                            const setting_pins *pins, plan_choice *choice) {
    proposal_list list;
    TRY(proposals_gather(family, task, pins, &list));
    *choice = (plan_choice){family, list.items[0]};
    return LATHE_OK;
}

void choice_format(const plan_choice *choice, char name[CHOICE_NAME_SIZE]) {
    const int used = snprintf(name, CHOICE_NAME_SIZE, "%.62s:", choice->family->name);
    settings_format(choice->family->settings, &choice->settings, name + used);
}

bool choice_equal(const plan_choice *a, const plan_choice *b) {
    return a->family == b->family && settings_equal(&a->settings, &b->settings);
}

lathe_status choice_check_settings(const plan_choice *choice, const plan_task *task) {
    const plan_family *family = choice->family;
    TRY(settings_check(family->settings, &choice->settings));
    return family->sources ? family->sources(task, choice->settings.values, NULL) : LATHE_OK;
}

lathe_status choice_check(const plan_choice *choice, const plan_task *task) {
    TRY(family_check(choice->family, task));
    return choice_check_settings(choice, task);
}
