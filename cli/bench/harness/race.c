#include "race.h"

#include "first_launch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct race {
    const bench_operator *op;
    const bench_case *of;
    workload *work;
    sample expected;
    contestant *entrants[MAX_KERNELS];
    result rows[MAX_KERNELS];
    size_t count;
    contestant *peers[MAX_PEERS]; /* NULL for one that does not run */
    peer_result peer_results[MAX_PEERS];
    bool flawed;
} race;

static void progress(const runner *self, const race *this, const char *doing) {
    show_progress(self->case_index, self->case_count, this->of->name, doing);
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static int enter_kernel(const runner *self, const race *this, contestant **made, result *row) {
    const text_list *kernels = &self->found.kernels;
    const char *kernel = kernels->count ? kernels->items[row->request] : "default";
    CHECK(this->op->entrant_create(this->work, made));
    /* Making a plan must not be charged for the copies still in flight. */
    lathe_status status = lathe_stream_synchronize(self->site.context.stream);
    const double start = now_ms();
    if (status == LATHE_OK)
        status = this->op->entrant_plan(*made, strcmp(kernel, "default") == 0 ? NULL : kernel,
                                        &row->plan);
    row->plan_ms = now_ms() - start;
    if (status == LATHE_OK)
        status = contestant_try(*made);
    if (status != LATHE_OK)
        return fail("%s: kernel %s: %s", this->of->name, kernel, lathe_last_error());
    return EXIT_OK;
}

static int enter_kernels(const runner *self, race *this) {
    for (size_t request = 0; request == 0 || request < self->found.kernels.count; request++) {
        contestant *made = NULL;
        result *row = &this->rows[this->count];
        *row = (result){.of = this->of,
                        .request = request,
                        .rotation_bytes = this->work->rotation_bytes,
                        .blocks = this->work->blocks,
                        .quantising_us = NAN,
                        .ours.struct_size = sizeof row->ours};
        if (enter_kernel(self, this, &made, row) == EXIT_OK) {
            this->entrants[this->count++] = made;
        } else {
            contestant_free(made);
            this->flawed = true;
        }
    }
    return this->count ? EXIT_OK : EXIT_FAILED;
}

/* Clocks and power settle over the first second of load, so that is spent once, untimed. */
static int warm_up(runner *self, race *this) {
    if (self->warm || self->site.context.info.kind != LATHE_KIND_GPU)
        return EXIT_OK;
    self->warm = true;
    lathe_measurement unused = {.struct_size = sizeof unused};
    CHECK_LATHE(lathe_measure(self->site.context.stream,
                              LATHE_MEASURE_DESC(.warmup_seconds = fmin(2 * self->seconds, 2),
                                                 .seconds = 0.001, .period = this->work->copies,
                                                 .flags = LATHE_MEASURE_NO_ENQUEUE),
                              &(lathe_contender){contestant_call, this->entrants[0], &unused}, 1));
    return EXIT_OK;
}

/* After the first plans, whose times are to include any loading of the same libraries. */
static void open_peers(runner *self, race *this) {
    self->peers_opened = true;
    for (size_t i = 0; i < self->found.peer_count; i++) {
        peer_library *library = NULL;
        if (self->found.peers[i]->open(&self->site.context, &library) == EXIT_OK) {
            self->libraries[i] = library;
            self->found.peer_versions[i] = library ? library->version : "";
            continue;
        }
        if (library)
            library->close(library, self->site.context.stream);
        this->flawed = true;
    }
}

static void drop_peer(race *this, size_t index) {
    contestant_free(this->peers[index]);
    this->peers[index] = NULL;
    this->peer_results[index].candidates = 0;
    this->flawed = true;
}

static void enter_peers(runner *self, race *this) {
    if (!self->peers_opened)
        open_peers(self, this);
    for (size_t i = 0; i < self->found.peer_count; i++) {
        if (!self->libraries[i] || !peer_takes(self->found.peers[i], this->of->dtype))
            continue;
        progress(self, this, "finding the peer's best");
        peer_result *outcome = &this->peer_results[i];
        outcome->time.struct_size = sizeof outcome->time;
        if (this->op->peer_create(this->work, self->libraries[i], self->seconds / 3,
                                  &this->peers[i], &outcome->candidates) != EXIT_OK)
            drop_peer(this, i);
        else
            outcome->form = this->peers[i]->form;
    }
}

static const char *timing_failure(const runner *self, const race *this) {
    for (size_t i = 0; i < MAX_PEERS; i++)
        if (this->peers[i] && self->libraries[i]->failure[0])
            return self->libraries[i]->failure;
    return lathe_last_error();
}

static int time_all(const runner *self, race *this) {
    lathe_contender contenders[MAX_KERNELS + MAX_PEERS];
    size_t count = 0;
    for (; count < this->count; count++)
        contenders[count] =
            (lathe_contender){contestant_call, this->entrants[count], &this->rows[count].ours};
    for (size_t i = 0; i < MAX_PEERS; i++)
        if (this->peers[i])
            contenders[count++] =
                (lathe_contender){contestant_call, this->peers[i], &this->peer_results[i].time};
    for (size_t i = 0; i < count; i++)
        CHECK(contestant_poison(contenders[i].user));
    const lathe_measure_desc *budget =
        LATHE_MEASURE_DESC(.warmup_seconds = self->seconds / 8, .seconds = self->seconds,
                           .period = this->work->copies, .meter = self->meter,
                           .energy_seconds = fmax(self->seconds, 0.5));
    if (lathe_measure(self->site.context.stream, budget, contenders, count) != LATHE_OK)
        return fail("%s: %s", this->of->name, timing_failure(self, this));
    /* Slow contestants share out the copies, and an expert block is checked only on the first. */
    for (size_t i = 0; i < this->count; i++)
        if (!this->entrants[i]->took_first_copy)
            CHECK_LATHE(contestant_try(this->entrants[i]));
    return EXIT_OK;
}

static void time_quantising(const runner *self, race *this) {
    if (self->site.context.info.backend != LATHE_BACKEND_CUDA || !this->op->quantises ||
        !this->op->quantises(this->work))
        return;
    for (size_t i = 0; i < this->count; i++)
        this->flawed |= time_first_launch(this->entrants[i], self->seconds / 8,
                                          &this->rows[i].quantising_us) != EXIT_OK;
}

static int check(const race *this, const contestant *who, const char *name, double mean_limit,
                 double *error) {
    verdict worst;
    CHECK(sample_check(&this->expected, who, &worst));
    *error = worst.error;
    if (isinf(worst.error))
        return fail("%s: %s is wrong: C[%zu,%zu] is %g, or was never written", this->of->name, name,
                    worst.row, worst.column, worst.got);
    const double mean =
        sqrt(worst.squares / (double)(this->expected.row_count * this->expected.per_row));
    if (mean_limit > 0 && mean > mean_limit)
        return fail(
            "%s: %s is wrong: the root mean square of its errors is %.1e, and the limit %.1e",
            this->of->name, name, mean, mean_limit);
    if (mean_limit == 0 && worst.error > this->expected.limit)
        return fail(
            "%s: %s is wrong: C[%zu,%zu] is %.7g and f64 gives %.7g (error %.1e, limit %.1e)",
            this->of->name, name, worst.row, worst.column, worst.got, worst.wanted, worst.error,
            this->expected.limit);
    return EXIT_OK;
}

static lathe_measurement per_block(lathe_measurement chain, size_t blocks) {
    double *const figures[] = {
        &chain.device_us,         &chain.device_us_spread,   &chain.enqueue_us, &chain.joules,
        &chain.joules_above_idle, &chain.joules_uncertainty, &chain.metered_us};
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        *figures[i] /= (double)blocks;
    chain.calls *= blocks;
    return chain;
}

/* A plan that the process has made before comes sooner, so the first time stands. */
static double first_plan_ms(const findings *found, const result *row) {
    for (const result *earlier = found->rows; earlier < found->rows + found->count; earlier++)
        if (found->op->same_work(earlier->of, row->of) &&
            strcmp(earlier->plan.kernel, row->plan.kernel) == 0)
            return earlier->plan_ms;
    return row->plan_ms;
}

static void record(runner *self, race *this) {
    for (size_t i = 0; i < MAX_PEERS; i++) {
        peer_result *outcome = &this->peer_results[i];
        outcome->time = per_block(outcome->time, this->work->blocks);
        if (this->peers[i] && check(this, this->peers[i], self->libraries[i]->name,
                                    this->expected.peer_mean_limit, &outcome->error) != EXIT_OK)
            drop_peer(this, i);
    }
    for (size_t i = 0; i < this->count; i++) {
        result *row = &this->rows[i];
        if (check(this, this->entrants[i], row->plan.kernel, this->expected.our_mean_limit,
                  &row->error) != EXIT_OK) {
            this->flawed = true;
            continue;
        }
        row->plan_ms = first_plan_ms(&self->found, row);
        row->ours = per_block(row->ours, row->blocks);
        memcpy(row->peers, this->peer_results, sizeof row->peers);
        self->found.rows[self->found.count++] = *row;
    }
}

static int run_race(runner *self, race *this) {
    progress(self, this, "planning");
    CHECK(this->op->workload_create(&self->site, this->of, &this->work));
    CHECK(enter_kernels(self, this));
    CHECK(this->op->expect(this->work, &this->expected));
    CHECK(warm_up(self, this));
    enter_peers(self, this);
    progress(self, this, "timing");
    CHECK(time_all(self, this));
    time_quantising(self, this);
    record(self, this);
    return this->flawed ? EXIT_FAILED : EXIT_OK;
}

int race_case(runner *self, const bench_case *item) {
    race this = {.op = self->found.op, .of = item};
    const int status = run_race(self, &this);
    clear_progress();
    for (size_t i = 0; i < this.count; i++)
        contestant_free(this.entrants[i]);
    for (size_t i = 0; i < MAX_PEERS; i++)
        contestant_free(this.peers[i]);
    free(this.expected.elements);
    if (this.work)
        this.op->workload_destroy(this.work);
    return status;
}
