#include "matmul/winners.h"

#include "base/util.h"
#include "cache/store.h"
#include "core/device.h"

#include <string.h>

/* Those found among Lathe's own kernels are kept apart, since the vendor's may beat them. */
static hash128 key_of(const matmul_request *request, matmul_band band, bool own_kernels) {
    const lathe_device_info *device = request->device->info;
    const matmul_problem *p = &request->problem;
    const char *const strings[] = {"matmul winner 1", lathe_version(), device->name,
                                   device->platform, device->driver};
    const int64_t numbers[] = {device->backend,
                               device->compute_units,
                               band.max_m,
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

static bool load(const matmul_request *request, matmul_band band, bool own_kernels,
                 matmul_choice *winner) {
    text entry = {0};
    if (!store_load(STORE_TUNING, key_of(request, band, own_kernels), &entry))
        return false;
    const lathe_device_info *device = request->device->info;
    char vendors[HASH_HEX_SIZE];
    identify_vendors(request, own_kernels, vendors);
    matmul_choice choice;
    bool has_settings;
    const bool usable = entry.size > HASH_HEX_SIZE && starts_with(entry.data, vendors) &&
                        choice_parse(request->families, device->backend, entry.data + HASH_HEX_SIZE,
                                     &choice, &has_settings) == LATHE_OK &&
                        has_settings && request_allows(request, choice.family) &&
                        choice_check(&choice, device, &request->problem, band) == LATHE_OK;
    text_free(&entry);
    if (usable)
        *winner = choice;
    return usable;
}

bool winner_load(const matmul_request *request, matmul_band band, matmul_choice *winner) {
    return (request->own_kernels && load(request, band, true, winner)) ||
           load(request, band, false, winner);
}

void winner_save(const matmul_request *request, matmul_band band, const matmul_choice *winner) {
    char entry[HASH_HEX_SIZE + CHOICE_NAME_SIZE];
    identify_vendors(request, request->own_kernels, entry);
    entry[HASH_HEX_SIZE - 1] = ' ';
    choice_format(winner, entry + HASH_HEX_SIZE);
    store_save(STORE_TUNING, key_of(request, band, request->own_kernels), entry, strlen(entry));
}
