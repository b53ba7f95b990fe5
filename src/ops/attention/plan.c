#include "ops/attention/plan.h"

#include "base/sized.h"
#include "core/device/device.h"

lathe_status lathe_attention_create(lathe_device *device, const lathe_attention_desc *desc,
                                    lathe_attention **plan) {
    REQUIRE_OUTPUT(plan);
    REQUIRE(device);
    REQUIRE(desc);
    TRY(device_check(device, __func__));
    lathe_attention_desc options;
    TRY(SIZED_READ(&options, desc));
    attention_problem problem;
    plan_request request;
    TRY(attention_read_request(device, &options, &problem, &request));
    operator_plan *made;
    TRY(plan_create(&request, &made));
    *plan = (lathe_attention *)made;
    return LATHE_OK;
}

lathe_attention *lathe_attention_retain(lathe_attention *plan) {
    if (plan)
        resource_retain(&attention_plan(plan)->resource);
    return plan;
}

void lathe_attention_release(lathe_attention *plan) {
    if (plan)
        resource_release(&attention_plan(plan)->resource);
}

lathe_device *lathe_attention_device(const lathe_attention *plan) {
    return plan ? attention_plan(plan)->resource.device : NULL;
}

lathe_status lathe_attention_get_info(const lathe_attention *plan, int64_t m,
                                      lathe_attention_info *info) {
    REQUIRE(plan);
    REQUIRE(info);
    const band_choice *band;
    TRY(plan_find_band(attention_plan(plan), &m, __func__, &band));
    const operand_shape cache = cache_shape(attention_plan(plan)->task.problem);
    const lathe_attention_info ours = {
        .kernel = band->name,
        .workspace_bytes = attention_plan(plan)->workspace_bytes,
        .cache_bytes = (size_t)((cache.rows - 1) * cache.stride + cache.columns) * cache.element};
    return SIZED_WRITE(info, &ours);
}
