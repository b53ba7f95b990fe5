/* A family with its settings, and its name: "family:1,2,3". */
#pragma once

#include "plan/family.h"

typedef struct plan_choice {
    const plan_family *family;
    plan_settings settings;
} plan_choice;

/* What a caller asks for by name: a family, with none, some or all of its settings. */
typedef struct plan_pin {
    const plan_family *family;
    setting_pins settings;
} plan_pin;

enum { CHOICE_NAME_SIZE = 64 + SETTINGS_TEXT_SIZE };

/* The family that "family" or "family:..." names, or NULL. The backend may be LATHE_BACKEND_ANY. */
const plan_family *family_find(const plan_family *const *families, lathe_backend backend_id,
                               const char *name);

/* Reads the settings in a name of that family, if it has any. */
lathe_status pin_parse(const plan_family *family, const char *name, plan_pin *pin);

static inline bool pin_is_complete(const plan_pin *pin) {
    return pin->family && pin->settings.which == pins_for_all(pin->family->settings);
}

plan_pin pin_choice(const plan_choice *choice);

/* The settings that a family expects to be best, for a task that it can run. `pins` may be NULL. */
lathe_status choice_default(const plan_family *family, const plan_task *task,
                            const setting_pins *pins, plan_choice *choice);

void choice_format(const plan_choice *choice, char name[CHOICE_NAME_SIZE]);
bool choice_equal(const plan_choice *a, const plan_choice *b);

/* Whether it can run a task, as far as is known without building it. */
lathe_status choice_check(const plan_choice *choice, const plan_task *task);

/* The same, where its family is known to run the task. */
lathe_status choice_check_settings(const plan_choice *choice, const plan_task *task);
