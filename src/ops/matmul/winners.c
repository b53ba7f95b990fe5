#include "ops/matmul/winners.h"

#include "base/util.h"
#include "cache/store.h"
#include "core/device/device.h"

#include <stdio.h>
#include <stdlib.h>

/* A winner is filed under its largest M, and as its band's latest, for a range or for a single M.
 * A plan looks in this order. */
typedef enum shelf { SHELF_EXACT, SHELF_RANGE, SHELF_SINGLE } shelf;

/* Those found among Lathe's own kernels are kept apart, since the vendor's may beat them. */
static hash128 key_of(const matmul_request *request, matmul_band band, shelf place,
                      bool own_kernels) {
    const lathe_device_info *device = request->device->info;
    const matmul_problem *p = &request->problem;
    const char *const strings[] = {"matmul winner 2", lathe_version(), device->name,
                                   device->platform, device->driver};
    const int64_t numbers[] = {device->backend,
                               device->compute_units,
                               place,
                               place == SHELF_EXACT ? band.max_m : band_exponent(band.max_m),
                               p->n,
                               p->k,
                               p->lda,
                               p->ldb,
                               p->ldc,
                               p->ldr,
                               p->dtype,
                               p->out_dtype,
                               p->b_layout,
                               p->activation,
                               p->bias,
                               p->gated,
                               own_kernels};
    hash128 key = {0};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        hash_add_string(&key, strings[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        hash_add_number(&key, (uint64_t)numbers[i]);
    return key;
}

/* The vendor's libraries that took part. They are in the entry and not in its key, so that a plan
 * without a winner never has to look for them. */
static void identify_vendors(const matmul_request *request, bool own_kernels,
                             char hex[HASH_HEX_SIZE]) {
    hash128 identity = {0};
    for (const matmul_family *const *family = request->families; *family; family++)
        if (!own_kernels && (*family)->locate &&
            (*family)->backend == request->device->info->backend)
            (*family)->locate(&identity);
    hash_to_hex(identity, hex);
}

/* Reads "MIN MAX name:1,2,3". */
static bool parse(const matmul_request *request, const char *payload, matmul_band *tuned,
                  matmul_choice *choice) {
    char *end;
    tuned->min_m = strtoll(payload, &end, 10);
    tuned->max_m = strtoll(end, &end, 10);
    bool has_settings;
    return *end == ' ' &&
           choice_parse(request->families, request->device->info->backend, end + 1, choice,
                        &has_settings) == LATHE_OK &&
           has_settings;
}

static bool load(const matmul_request *request, matmul_band band, shelf place, bool own_kernels,
                 matmul_choice *winner) {
    text entry = {0};
    if (!store_load(STORE_TUNING, key_of(request, band, place, own_kernels), &entry))
        return false;
    const lathe_device_info *device = request->device->info;
    char vendors[HASH_HEX_SIZE];
    identify_vendors(request, own_kernels, vendors);
    matmul_band tuned;
    matmul_choice choice;
    const bool fresh = entry.size > HASH_HEX_SIZE && starts_with(entry.data, vendors) &&
                       parse(request, entry.data + HASH_HEX_SIZE, &tuned, &choice);
    text_free(&entry);
    if (!fresh || tuned.min_m > band.max_m || tuned.max_m < band.min_m ||
        !request_allows(request, choice.family) ||
        choice_check(&choice, device, &request->problem, band) != LATHE_OK)
        return false;
    /* A vendor's settings pick among its suggestions for one M, and mean nothing for another. */
    *winner = choice.family->vendor && tuned.max_m != band.max_m
                  ? choice_default(choice.family, device, &request->problem, band)
                  : choice;
    return true;
}

bool winner_load(const matmul_request *request, matmul_band band, matmul_choice *winner) {
    for (shelf place = SHELF_EXACT; place <= SHELF_SINGLE; place++)
        if ((request->own_kernels && load(request, band, place, true, winner)) ||
            load(request, band, place, false, winner))
            return true;
    return false;
}

void winner_save(const matmul_request *request, matmul_band band, const matmul_choice *winner) {
    char vendors[HASH_HEX_SIZE], name[CHOICE_NAME_SIZE];
    identify_vendors(request, request->own_kernels, vendors);
    choice_format(winner, name);
    char entry[sizeof vendors + 2 * sizeof "-9223372036854775808" + sizeof name];
    const int size = snprintf(entry, sizeof entry, "%s %lld %lld %s", vendors,
                              (long long)band.min_m, (long long)band.max_m, name);
    const shelf places[] = {SHELF_EXACT, band.min_m < band.max_m ? SHELF_RANGE : SHELF_SINGLE};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        store_save(STORE_TUNING, key_of(request, band, places[i], request->own_kernels), entry,
                   (size_t)size);
}
