#include "runner.h"

#include "race.h"
#include "support/report.h"

#include <math.h>
#include <stdlib.h>

static void explain_missing_peer(const peer_kind *kind, const case_list *cases) {
    size_t count = 0;
    for (size_t i = 0; i < cases->count; i++)
        count += !peer_takes(kind, cases->items[i].dtype);
    if (count)
        notice("%s is timed in %s only, so %zu of %zu cases go without it; add --dtype %s",
               kind->name, lathe_dtype_name(kind->only), count, cases->count,
               lathe_dtype_name(kind->only));
}

int runner_open(runner *self, device_need need, bool with_peers, const case_list *cases) {
    findings *found = &self->found;
    device_context *context = &self->site.context;
    found->device = &context->info;
    found->under = self->site.under;
    found->memory_gbps = NAN;
    found->rows = calloc(cases->count * (found->kernels.count + 1), sizeof(result));
    if (!found->rows)
        return fail_no_memory();
    CHECK(open_device(need, context));
    /* The next case then reuses this one's memory. */
    CHECK_LATHE(lathe_pool_set_release_threshold(lathe_device_pool(context->device),
                                                 context->info.memory_bytes / 16));
    if (with_peers)
        found->peer_count = found->op->list_peers(&context->info, found->peers);
    for (size_t i = 0; i < found->peer_count; i++)
        explain_missing_peer(found->peers[i], cases);
    if (found->under.after_kernel)
        CHECK(build_copy(context->device, &self->site.copier));
    if (found->energy)
        self->meter = report_open_meter(context->device);
    lathe_energy idle = {.struct_size = sizeof idle};
    if (self->meter && lathe_meter_idle(self->meter, 0.5, &idle) != LATHE_OK)
        notice("cannot measure the idle draw: %s", lathe_last_error());
    return EXIT_OK;
}

void runner_close(runner *self) {
    for (size_t i = 0; i < MAX_PEERS; i++)
        if (self->libraries[i])
            self->libraries[i]->close(self->libraries[i], self->site.context.stream);
    lathe_meter_release(self->meter);
    lathe_program_release(self->site.copier.program);
    random_runs_free(&self->site.data);
    free(self->found.rows);
    close_device(&self->site.context);
}

int runner_run(runner *self, const case_list *cases, bool table) {
    int status = EXIT_OK;
    self->case_count = cases->count;
    for (self->case_index = 0; self->case_index < cases->count; self->case_index++) {
        const size_t first = self->found.count;
        if (race_case(self, &cases->items[self->case_index]) != EXIT_OK)
            status = EXIT_FAILED;
        if (table && first == 0 && self->found.count)
            print_heading(&self->found);
        if (table)
            print_rows(&self->found, first);
        CHECK_LATHE(lathe_stream_synchronize(self->site.context.stream));
    }
    return status;
}
