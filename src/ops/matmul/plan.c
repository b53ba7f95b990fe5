#include "ops/matmul/plan.h"

#include "base/sized.h"
#include "core/device/device.h"
#include "ops/experts/numbered.h"

lathe_status matmul_create(lathe_device *device, const lathe_matmul_desc *desc,
                           operator_plan **plan) {
    matmul_problem problem;
    plan_request request;
    TRY(matmul_read_request(device, desc, matmul_families, &problem, &request));
    return plan_create(&request, plan);
}

lathe_status lathe_matmul_create(lathe_device *device, const lathe_matmul_desc *desc,
                                 lathe_matmul **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(device);
    REQUIRE(desc);
    TRY(device_check(device, __func__));
    lathe_matmul_desc options;
    TRY(SIZED_READ(&options, desc));
    operator_plan *made;
    TRY((options.flags & LATHE_MATMUL_GROUP_NUMBERS ? numbered_create
                                                    : matmul_create)(device, &options, &made));
    *plan = matmul_handle(made);
    return LATHE_OK;
}

lathe_matmul *lathe_matmul_retain(lathe_matmul *plan) {
    if (plan)
        resource_retain(&matmul_plan(plan)->resource);
    return plan;
}

void lathe_matmul_release(lathe_matmul *plan) {
    if (plan)
        resource_release(&matmul_plan(plan)->resource);
}

lathe_device *lathe_matmul_device(const lathe_matmul *plan) {
    return plan ? matmul_plan(plan)->resource.device : NULL;
}

lathe_status lathe_matmul_get_info(const lathe_matmul *plan, int64_t m, lathe_matmul_info *info) {
    REQUIRE(plan);
    REQUIRE(info);
    const operator_plan *whole = matmul_plan(plan);
    const band_choice *band;
    TRY(plan_find_band(is_numbered(whole) ? whole->parts[0] : whole, &m, __func__, &band));
    const lathe_matmul_info ours = {.kernel = band->name,
                                    .workspace_bytes = whole->workspace_bytes,
                                    .vendor = band->choice.family->vendor,
                                    .tuned = band->tuned};
    return SIZED_WRITE(info, &ours);
}
