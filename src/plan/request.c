#include "plan/request.h"

static lathe_status report_unknown(const plan_request *request, const char *name) {
    const lathe_backend backend_id = request->task.device->backend;
    error_set("no %s kernel \"%.100s\" on %s devices, which have", request->task.spec->name, name,
              lathe_backend_name(backend_id));
    const char *separator = "";
    for (const plan_family *const *family = request->families; *family; family++) {
        if ((*family)->backend != backend_id)
            continue;
        error_set("%s%s %s", lathe_last_error(), separator, (*family)->name);
        separator = ",";
    }
    return LATHE_ERROR_NOT_FOUND;
}

lathe_status request_pin(plan_request *request, const char *name) {
    if (!name || !*name)
        return LATHE_OK;
    const plan_family *family = family_find(request->families, request->task.device->backend, name);
    if (!family)
        return report_unknown(request, name);
    TRY(pin_parse(family, name, &request->pin));
    if (request->own_kernels && family->vendor)
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: kernel \"%s\" is the vendor's, which the OWN_KERNELS flag rules out",
                    request->caller, name);
    if (request->tune && pin_is_complete(&request->pin))
        return FAIL(LATHE_ERROR_INVALID,
                    "%s: kernel \"%s\" leaves nothing to tune; pin only some of its settings, by "
                    "name, or none",
                    request->caller, name);
    return LATHE_OK;
}

bool request_allows(const plan_request *request, const plan_family *family) {
    if (request->pin.family)
        return family == request->pin.family;
    return family->backend == request->task.device->backend &&
           !(family->vendor && request->own_kernels);
}

const plan_family *request_next_family(const plan_request *request, plan_band band,
                                       const plan_family *previous) {
    const plan_task task = request_task(request, band);
    bool passed = !previous;
    for (int fallbacks = 0; fallbacks <= 1; fallbacks++) {
        for (const plan_family *const *it = request->families; *it; it++) {
            if (!request_allows(request, *it) || family_check(*it, &task) != LATHE_OK ||
                ((*it)->preferred && !(*it)->preferred(&task)) != fallbacks)
                continue;
            if (passed)
                return *it;
            passed = *it == previous;
        }
    }
    return NULL;
}
