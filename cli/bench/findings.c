#include "findings.h"

#include "support/report.h"

#include <math.h>

double mean_speedup(const findings *all, size_t request, int64_t max_m, size_t *count) {
    double sum = 0;
    *count = 0;
    for (const result *row = all->rows; row < all->rows + all->count; row++) {
        if (row->peer_candidates && row->request == request && row->of->m <= max_m) {
            sum += log(speedup(row));
            ++*count;
        }
    }
    return *count ? exp(sum / (double)*count) : NAN;
}

bool ran_cold(const findings *all, const result *row) {
    return !all->under.hot && row->rotation_bytes >= 4 * all->device->cache_bytes;
}

const char *conditions_text(conditions under, char text[80]) {
    snprintf(text, 80, "%s %s weights, %s", under.hot ? "hot" : "cold",
             under.mutable_weights ? "mutable" : "frozen",
             under.after_kernel ? "each call after a kernel that writes A" : "back to back");
    return text;
}

const char *activation_name(lathe_activation activation) {
    return activation ? choice_name(activation_choices, (int)activation) : "none";
}

/* Takes the object, and releases it on failure. */
static json_t *with_measurement(json_t *object, const findings *all,
                                const lathe_measurement *measured) {
    if (object && report_add_timing(object, measured) &&
        (!all->energy || report_add_energy(object, measured)))
        return object;
    json_decref(object);
    return NULL;
}

static json_t *peer_json(const findings *all, const result *row) {
    if (!row->peer_candidates)
        return json_null();
    return with_measurement(json_pack("{ss so sI so}", "name", all->peer_name, "version",
                                      json_text(all->peer_version[0] ? all->peer_version : NULL),
                                      "candidates", (json_int_t)row->peer_candidates, "error",
                                      report_number(row->peer_error)),
                            all, &row->peer);
}

static json_t *row_json(const findings *all, const result *row) {
    const bench_case *of = row->of;
    const double us = row->ours.device_us;
    // clang-format off
    json_t *object = json_pack("{ss sI sI sI ss ss sb sb sI so sb sb so sI sb sI so so so so so}",
        "name", of->name,
        "m", (json_int_t)of->m,
        "n", (json_int_t)of->n,
        "k", (json_int_t)of->k,
        "dtype", lathe_dtype_name(of->dtype),
        "activation", activation_name(of->activation),
        "gated", of->gated,
        "mlp", of->mlp,
        "chain", (json_int_t)row->blocks,
        "kernel", json_text(row->kernel),
        "vendor", row->vendor,
        "tuned", row->tuned,
        "plan_ms", report_number(row->plan_ms),
        "workspace_bytes", (json_int_t)row->workspace_bytes,
        "cold", ran_cold(all, row),
        "rotation_bytes", (json_int_t)row->rotation_bytes,
        "tflops", report_number(case_flops(of) / us / 1e6),
        "gbps", report_number(case_bytes(of) / us / 1e3),
        "error", report_number(row->error),
        "speedup", report_number(row->peer_candidates ? speedup(row) : NAN),
        "peer", peer_json(all, row));
    // clang-format on
    return with_measurement(object, all, &row->ours);
}

json_t *findings_json(const findings *all) {
    json_t *cases = json_array();
    for (size_t i = 0; i < all->count; i++) {
        if (json_array_append_new(cases, row_json(all, &all->rows[i])) != 0) {
            json_decref(cases);
            return NULL;
        }
    }
    size_t count;
    const double mean = all->kernels.count > 1 ? NAN : mean_speedup(all, 0, INT64_MAX, &count);
    // clang-format off
    return json_pack("{si so s{sb sb sb} so so so}",
        "schema", 1,
        "device", json_device(all->device),
        "settings",
            "hot", all->under.hot,
            "mutable_weights", all->under.mutable_weights,
            "after_kernel", all->under.after_kernel,
        "memory_gbps", report_number(all->memory_gbps),
        "geomean_speedup", report_number(mean),
        "cases", cases);
    // clang-format on
}
