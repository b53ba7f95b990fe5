/* The results as JSON. docs/formats.md describes the keys. */
#include "findings.h"

#include "support/report.h"

/* These two take their arguments, and give NULL if memory ran out at any time. */
static json_t *joined(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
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

static json_t *peer_json(const findings *all, const result *row, size_t peer) {
    const peer_result *theirs = &row->peers[peer];
    if (!theirs->candidates)
        return json_null();
    const char *version = all->peer_versions[peer];
    // clang-format off
    json_t *object = json_pack("{ss so so sI so so}",
        "name", all->peers[peer]->name,
        "version", json_text(version[0] ? version : NULL),
        "form", json_text(theirs->form),
        "candidates", (json_int_t)theirs->candidates,
        "error", report_number(theirs->error),
        "speedup", report_number(speedup(row, peer)));
    // clang-format on
    return with_measurement(object, all, &theirs->time);
}

static json_t *row_json(const findings *all, const result *row) {
    const double us = row->ours.device_us;
    json_t *peers = json_array();
    for (size_t i = 0; i < all->peer_count; i++)
        if (row->peers[i].candidates)
            peers = appended(peers, peer_json(all, row, i));
    json_t *work = joined(json_pack("{ss}", "name", row->of->name), all->op->json(row->of));
    // clang-format off
    json_t *figures = json_pack("{sI so so sb sb so sI sb sI so so so so so so so}",
        "chain", (json_int_t)row->blocks,
        "kernel", json_text(row->plan.kernel),
        "settings", report_settings(row->plan.kernel),
        "vendor", row->plan.vendor,
        "tuned", row->plan.tuned,
        "plan_ms", report_number(row->plan_ms),
        "workspace_bytes", (json_int_t)row->plan.workspace_bytes,
        "cold", ran_cold(all, row),
        "rotation_bytes", (json_int_t)row->rotation_bytes,
        "quantising_us", report_number(row->quantising_us),
        "tflops", report_number(all->op->flops(row->of) / us / 1e6),
        "gbps", report_number(all->op->bytes(row->of) / us / 1e3),
        "error", report_number(row->error),
        "speedup", report_number(speedup(row, 0)),
        "peer", peer_json(all, row, 0),
        "peers", peers);
    // clang-format on
    return with_measurement(joined(work, figures), all, &row->ours);
}

static json_t *summary_json(summary sum) {
    return json_pack("{so so}", "summed_speedup", report_number(sum.summed_speedup),
                     "geomean_speedup", report_number(sum.mean_speedup));
}

json_t *findings_json(const findings *all) {
    json_t *cases = json_array(), *peers = json_array();
    for (size_t i = 0; i < all->count; i++)
        cases = appended(cases, row_json(all, &all->rows[i]));
    for (size_t i = 0; i < all->peer_count; i++) {
        const summary sum = summarize_run(all, i);
        if (sum.count)
            peers = appended(
                peers, joined(json_pack("{ss}", "name", all->peers[i]->name), summary_json(sum)));
    }
    // clang-format off
    json_t *run = json_pack("{si so s{sb sb sb} so}",
        "schema", 1,
        "device", json_device(all->device),
        "settings",
            "hot", all->under.hot,
            "mutable_weights", all->under.mutable_weights,
            "after_kernel", all->under.after_kernel,
        "memory_gbps", report_number(all->memory_gbps));
    // clang-format on
    return joined(joined(run, summary_json(summarize_run(all, 0))),
                  json_pack("{so so}", "peers", peers, "cases", cases));
}
