#include "plan/tuning/winners.h"

#include "base/util.h"
#include "cache/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_MARK "v3 "

/* A winner is filed under its largest M, and as its band's latest, for a range or for a single M.
 * A plan looks in this order. */
typedef enum shelf { SHELF_EXACT, SHELF_RANGE, SHELF_SINGLE } shelf;

/* Those found among Lathe's own kernels are kept apart, since the vendor's may beat them. The first
 * two strings never change, so that every release finds the entries of those before it. */
static hash128 key_of(const plan_request *request, plan_band band, shelf place, bool own_kernels) {
    const plan_task *task = &request->task;
    char kind[64];
    snprintf(kind, sizeof kind, "%s winner 2", task->spec->name);
    const char *const strings[] = {kind, "1.0.0", task->device->name, task->device->platform,
                                   task->device->driver};
    const int64_t numbers[] = {task->device->backend, task->device->compute_units, place,
                               place == SHELF_EXACT ? band.max_m : band_exponent(band.max_m)};
    hash128 key = {0};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        hash_add_string(&key, strings[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        hash_add_number(&key, (uint64_t)numbers[i]);
    problem_add_to_key(task->spec, task->problem, &key);
    hash_add_number(&key, own_kernels);
    return key;
}

/* The vendor's libraries that took part. They are in the entry and not in its key, so that a plan
 * without a winner never has to look for them. */
static void identify_vendors(const plan_family *const *families, lathe_backend backend_id,
                             bool own_kernels, char hex[HASH_HEX_SIZE]) {
    hash128 identity = {0};
    for (; *families; families++)
        if (!own_kernels && (*families)->locate && (*families)->backend == backend_id)
            (*families)->locate(&identity);
    hash_to_hex(identity, hex);
}

typedef struct winner_entry {
    const char *vendors; /* in the entry's text */
    plan_band band;
    plan_choice choice;
} winner_entry;

/* Reads "v3 REVISION VENDORS MIN MAX name:1,2,3". Format 2 starts at VENDORS, and is of revision 1.
 * False unless it chose one of the families as it is today. */
static bool parse(const plan_family *const *families, const char *cursor, winner_entry *entry) {
    char *end;
    unsigned long long revision = 1;
    if (starts_with(cursor, FORMAT_MARK)) {
        revision = strtoull(cursor + strlen(FORMAT_MARK), &end, 10);
        cursor = end + (*end == ' ');
    }
    if (strspn(cursor, "0123456789abcdef") != HASH_HEX_SIZE - 1)
        return false;
    entry->vendors = cursor;
    entry->band.min_m = strtoll(cursor + HASH_HEX_SIZE - 1, &end, 10);
    entry->band.max_m = strtoll(end, &end, 10);
    const plan_family *family =
        *end == ' ' ? family_find(families, LATHE_BACKEND_ANY, end + 1) : NULL;
    plan_pin pin;
    if (!family || family->revision != revision || pin_parse(family, end + 1, &pin) != LATHE_OK)
        return false;
    entry->choice = (plan_choice){family, pin.settings.settings};
    return pin_is_complete(&pin) &&
           settings_check(family->settings, &entry->choice.settings) == LATHE_OK;
}

/* Only the key says whether an entry without vendors was tuned without them on purpose. */
bool winner_is_current(const plan_family *const *families, const char *result) {
    winner_entry entry;
    char vendors[HASH_HEX_SIZE];
    error_mute();
    const bool parsed = parse(families, result, &entry);
    if (parsed)
        identify_vendors(families, entry.choice.family->backend,
                         strspn(entry.vendors, "0") == HASH_HEX_SIZE - 1, vendors);
    error_unmute();
    return parsed && starts_with(entry.vendors, vendors);
}

static bool load(const plan_request *request, plan_band band, shelf place, bool own_kernels,
                 plan_choice *winner) {
    text stored = {0};
    if (!store_load(STORE_TUNING, key_of(request, band, place, own_kernels), &stored))
        return false;
    char vendors[HASH_HEX_SIZE];
    identify_vendors(request->families, request->task.device->backend, own_kernels, vendors);
    winner_entry entry;
    const bool fresh = parse(request->families, text_string(&stored), &entry) &&
                       starts_with(entry.vendors, vendors);
    text_free(&stored);
    const plan_task task = request_task(request, band);
    if (!fresh || entry.band.min_m > band.max_m || entry.band.max_m < band.min_m ||
        !request_allows(request, entry.choice.family) ||
        choice_check(&entry.choice, &task) != LATHE_OK)
        return false;
    /* A vendor's settings pick among its suggestions for one M, and mean nothing for another. */
    if (entry.choice.family->vendor && entry.band.max_m != band.max_m)
        return choice_default(entry.choice.family, &task, NULL, winner) == LATHE_OK;
    *winner = entry.choice;
    return true;
}

bool winner_load(const plan_request *request, plan_band band, plan_choice *winner) {
    for (shelf place = SHELF_EXACT; place <= SHELF_SINGLE; place++)
        if ((request->own_kernels && load(request, band, place, true, winner)) ||
            load(request, band, place, false, winner))
            return true;
    return false;
}

void winner_save(const plan_request *request, plan_band band, const plan_choice *winner) {
    char vendors[HASH_HEX_SIZE], name[CHOICE_NAME_SIZE];
    identify_vendors(request->families, request->task.device->backend, request->own_kernels,
                     vendors);
    choice_format(winner, name);
    char entry[sizeof FORMAT_MARK + sizeof vendors + 3 * sizeof "-9223372036854775808" +
               sizeof name];
    const int size =
        snprintf(entry, sizeof entry, FORMAT_MARK "%u %s %lld %lld %s", winner->family->revision,
                 vendors, (long long)band.min_m, (long long)band.max_m, name);
    const shelf places[] = {SHELF_EXACT, band.min_m < band.max_m ? SHELF_RANGE : SHELF_SINGLE};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        store_save(STORE_TUNING, key_of(request, band, places[i], request->own_kernels), entry,
                   (size_t)size);
}
