#include "plan/proposals.h"

#include "base/util.h"
#include "plan/choice.h"

/* A setting is tried this many steps up and down, and then as many times halved and doubled. */
enum { REACH = 7, MOST_NEIGHBOURS = 4 * REACH };

/* Settings changed at once: in every proposal, and in the first if no other way is left. */
enum { USUAL_CHANGES = 2, MOST_CHANGES = 3 };

void proposals_add(proposal_list *list, plan_settings settings) {
    for (size_t i = 0; i < list->count; i++)
        if (settings_equal(&list->items[i], &settings))
            return;
    if (list->count == PLAN_MAX_PROPOSALS)
        list->overflowed = true;
    else
        list->items[list->count++] = settings;
}

/* Other values that a setting allows, the nearest first. */
static size_t neighbours(const setting *it, int64_t from, int32_t values[MOST_NEIGHBOURS]) {
    const int64_t step = MAX(it->multiple, 1);
    size_t count = 0;
    for (int i = it->power_of_two ? MOST_NEIGHBOURS / 2 : 0; i < MOST_NEIGHBOURS; i++) {
        const int distance = 1 + i / 2 % REACH;
        const int64_t stepped = from + (i % 2 ? distance : -distance) * step;
        const int64_t scaled = i % 2 ? from << distance : (from >> distance) / step * step;
        const bool scales = i >= MOST_NEIGHBOURS / 2;
        const bool tried = !it->power_of_two && MAX(scaled - from, from - scaled) <= REACH * step;
        if (!(scales && tried) && setting_allows(it, scales ? scaled : stepped))
            values[count++] = (int32_t)(scales ? scaled : stepped);
    }
    return count;
}

/* Makes a choice valid by changing `changes` of its free settings, from `first` on. */
static bool mend(plan_choice *choice, const plan_task *task, const setting_pins *pins, size_t first,
                 int changes) {
    if (changes == 0)
        return choice_check_settings(choice, task) == LATHE_OK;
    const setting_table table = choice->family->settings;
    for (size_t i = first; i < table.count; i++) {
        int32_t *value = &choice->settings.values[i], values[MOST_NEIGHBOURS];
        const int32_t before = *value;
        const size_t count = is_pinned(pins, i) ? 0 : neighbours(&table.items[i], before, values);
        for (size_t turn = 0; turn < count; turn++) {
            *value = values[turn];
            if (mend(choice, task, pins, i + 1, changes - 1))
                return true;
        }
        *value = before;
    }
    return false;
}

/* The rounds go from the proposals that need no change to those that need the most. */
static void bend_to_pins(const plan_family *family, const plan_task *task,
                         const proposal_list *proposed, proposal_list *list) {
    bool taken[PLAN_MAX_PROPOSALS] = {0};
    for (int round = -1; round <= MOST_CHANGES; round++) {
        const size_t count = round <= USUAL_CHANGES ? proposed->count : list->count == 0;
        for (size_t i = 0; i < count; i++) {
            plan_choice choice = {family, proposed->items[i]};
            const bool agrees = pins_apply(list->pins, &choice.settings);
            if (taken[i] || (round < 0 && !agrees))
                continue;
            taken[i] = mend(&choice, task, list->pins, 0, MAX(round, 0));
            if (taken[i])
                proposals_add(list, choice.settings);
        }
    }
}

static void start(proposal_list *list, const setting_pins *pins) {
    static const setting_pins none;
    list->pins = pins ? pins : &none;
    list->count = 0;
    list->overflowed = false;
}

lathe_status proposals_gather(const plan_family *family, const plan_task *task,
                              const setting_pins *pins, proposal_list *list) {
    start(list, pins);
    family->propose(task, list);
    if (list->count == 0 || list->overflowed)
        return FAIL(LATHE_ERROR_UNSUPPORTED, "%s must propose 1 to %d sets of settings",
                    family->name, PLAN_MAX_PROPOSALS);
    if (!list->pins->which)
        return LATHE_OK;

    const proposal_list proposed = *list;
    start(list, pins);
    error_mute();
    bend_to_pins(family, task, &proposed, list);
    error_unmute();
    if (list->count)
        return LATHE_OK;
    plan_choice nearest = {family, proposed.items[0]};
    pins_apply(pins, &nearest.settings);
    char name[CHOICE_NAME_SIZE];
    choice_format(&nearest, name);
    const lathe_status status = choice_check_settings(&nearest, task);
    return FAIL(status,
                "found no valid settings for M = %lld that agree with the pinned ones; in %s, %s",
                (long long)task->band.max_m, name, lathe_last_error());
}
