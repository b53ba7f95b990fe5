#include "runner.h"

#include "reference.h"

#include <math.h>
#include <string.h>
#include <time.h>

/* Lathe, with one choice of kernel. */
typedef struct entrant {
    contestant base;
    lathe_matmul *plans[MAX_STAGES];
    result row;
} entrant;

typedef struct race {
    const bench_case *of;
    workload work;
    reference expected;
    entrant entrants[MAX_KERNELS];
    size_t count;
    peer rival;
    bool has_peer, flawed;
    lathe_measurement peer_time;
} race;

static void progress(const runner *self, const race *this, const char *doing) {
    show_progress(self->case_index, self->case_count, this->of->name, doing);
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static lathe_status multiply(const contestant *base, size_t stage_index, const operands *these,
                             lathe_stream *stream) {
    const stage *step = &base->work->stages[stage_index];
    lathe_matmul_args args = {.struct_size = sizeof args,
                              .a = these->a,
                              .b = these->b,
                              .c = these->c,
                              .residual = these->residual,
                              .b_offset = these->b_offset};
    if (step->gated) {
        args.gate = args.b;
        args.gate_offset = args.b_offset;
        args.b_offset += (size_t)(step->n * step->k) * lathe_dtype_size(step->dtype);
    }
    return lathe_matmul_run(((const entrant *)base)->plans[stage_index], stream, &args, step->alpha,
                            step->beta);
}

static lathe_status make_plan(const runner *self, const stage *step, const char *kernel,
                              lathe_matmul **plan, result *row) {
    lathe_matmul_desc desc = stage_desc(step, self->own_kernels);
    desc.kernel = strcmp(kernel, "default") == 0 ? NULL : kernel;
    const double start = now_ms();
    lathe_status status = lathe_matmul_create(self->context.device, &desc, plan);
    row->plan_ms += now_ms() - start;
    lathe_matmul_info info = {.struct_size = sizeof info};
    if (status == LATHE_OK)
        status = lathe_matmul_get_info(*plan, 0, &info);
    if (status != LATHE_OK)
        return status;
    const size_t used = strlen(row->kernel);
    snprintf(row->kernel + used, sizeof row->kernel - used, "%s%s", used ? " + " : "", info.kernel);
    row->vendor |= info.vendor;
    row->tuned |= info.tuned;
    if (info.workspace_bytes > row->workspace_bytes)
        row->workspace_bytes = info.workspace_bytes;
    return LATHE_OK;
}

static void entrant_destroy(entrant *self) {
    contestant_destroy(&self->base);
    for (size_t i = 0; i < MAX_STAGES; i++)
        lathe_matmul_release(self->plans[i]);
}

static int entrant_create(const runner *self, const race *this, size_t request, entrant *made) {
    const workload *work = &this->work;
    const text_list *kernels = &self->found.kernels;
    const char *kernel = kernels->count ? kernels->items[request] : "default";
    *made = (entrant){.base.multiply = multiply,
                      .row = {.of = this->of,
                              .request = request,
                              .rotation_bytes = lathe_buffer_size(work->weights),
                              .blocks = work->blocks,
                              .ours.struct_size = sizeof(lathe_measurement)}};
    CHECK(contestant_create(&made->base, work, self->context.stream));
    /* Making a plan must not be charged for the copies still in flight. */
    lathe_status status = lathe_stream_synchronize(self->context.stream);
    for (size_t i = 0; i < work->stage_count && status == LATHE_OK; i++)
        status = make_plan(self, &work->stages[i], kernel, &made->plans[i], &made->row);
    if (status == LATHE_OK)
        status = contestant_try(&made->base, self->context.stream);
    if (status != LATHE_OK)
        return fail("%s: kernel %s: %s", this->of->name, kernel, lathe_last_error());
    return EXIT_OK;
}

static int enter_kernels(const runner *self, race *this) {
    for (size_t request = 0; request == 0 || request < self->found.kernels.count; request++) {
        entrant *next = &this->entrants[this->count];
        if (entrant_create(self, this, request, next) == EXIT_OK) {
            this->count++;
        } else {
            entrant_destroy(next);
            this->flawed = true;
        }
    }
    return this->count ? EXIT_OK : EXIT_FAILED;
}

/* Clocks and power settle over the first second of load, so that is spent once, untimed. */
static int warm_up(runner *self, race *this) {
    if (self->warm || self->context.info.kind != LATHE_KIND_GPU)
        return EXIT_OK;
    self->warm = true;
    lathe_measurement unused = {.struct_size = sizeof unused};
    CHECK_LATHE(lathe_measure(self->context.stream,
                              LATHE_MEASURE_DESC(.warmup_seconds = fmin(2 * self->seconds, 2),
                                                 .seconds = 0.001, .period = this->work.copies,
                                                 .flags = LATHE_MEASURE_NO_ENQUEUE),
                              &(lathe_contender){contestant_call, this->entrants, &unused}, 1));
    return EXIT_OK;
}

static int open_library(runner *self) {
    const int status = self->context.info.backend == LATHE_BACKEND_CUDA
                           ? open_cublaslt(&self->context, &self->library)
                           : open_clblast(&self->library);
    self->wants_peer = status == EXIT_OK;
    return status;
}

static int enter_peer(runner *self, race *this) {
    if (!self->library)
        CHECK(open_library(self));
    if (!self->library || !self->library->takes(this->of->dtype))
        return EXIT_OK;
    progress(self, this, "finding the peer's best");
    CHECK(peer_create(&self->context, self->library, &this->work, &this->rival));
    CHECK(peer_choose(&this->rival, &self->context, self->seconds / 3));
    this->has_peer = true;
    return EXIT_OK;
}

static int time_all(const runner *self, race *this) {
    lathe_contender contenders[MAX_KERNELS + 1];
    size_t count = 0;
    for (; count < this->count; count++)
        contenders[count] = (lathe_contender){contestant_call, &this->entrants[count],
                                              &this->entrants[count].row.ours};
    if (this->has_peer)
        contenders[count++] = (lathe_contender){contestant_call, &this->rival, &this->peer_time};
    for (size_t i = 0; i < count; i++)
        CHECK(contestant_poison(contenders[i].user, self->context.stream));
    const lathe_measure_desc *budget =
        LATHE_MEASURE_DESC(.warmup_seconds = self->seconds / 8, .seconds = self->seconds,
                           .period = this->work.copies, .meter = self->meter,
                           .energy_seconds = fmax(self->seconds, 0.5));
    if (lathe_measure(self->context.stream, budget, contenders, count) != LATHE_OK)
        return fail("%s: %s", this->of->name, vendor_failure(self->library));
    return EXIT_OK;
}

static int check(const runner *self, const race *this, const contestant *who, const char *name,
                 double *error) {
    verdict worst;
    CHECK(reference_check(&this->expected, who, self->context.stream, &worst));
    *error = worst.error;
    if (isinf(worst.error))
        return fail("%s: %s is wrong: C[%zu,%zu] is %g, or was never written", this->of->name, name,
                    worst.row, worst.column, worst.got);
    if (worst.error > this->expected.limit)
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
        if (case_same_work(earlier->of, row->of) && strcmp(earlier->kernel, row->kernel) == 0)
            return earlier->plan_ms;
    return row->plan_ms;
}

static void record(runner *self, race *this) {
    double peer_error = 0;
    if (this->has_peer &&
        check(self, this, &this->rival.base, self->library->name, &peer_error) != EXIT_OK) {
        this->has_peer = false;
        this->flawed = true;
    }
    for (entrant *who = this->entrants; who < this->entrants + this->count; who++) {
        result *row = &who->row;
        if (check(self, this, &who->base, row->kernel, &row->error) != EXIT_OK) {
            this->flawed = true;
            continue;
        }
        row->plan_ms = first_plan_ms(&self->found, row);
        row->ours = per_block(row->ours, row->blocks);
        if (this->has_peer) {
            row->peer = per_block(this->peer_time, row->blocks);
            row->peer_error = peer_error;
            row->peer_candidates = this->rival.products[0]->candidates;
            self->found.peer_version = self->library->version;
        }
        self->found.rows[self->found.count++] = *row;
    }
}

static int run_race(runner *self, race *this) {
    progress(self, this, "planning");
    CHECK(workload_create(&self->context, &self->data, this->of, self->found.under,
                          self->copier.kernel, &this->work));
    CHECK(enter_kernels(self, this));
    CHECK(reference_create(&this->work, &this->expected));
    CHECK(warm_up(self, this));
    if (self->wants_peer && enter_peer(self, this) != EXIT_OK)
        this->flawed = true;
    progress(self, this, "timing");
    CHECK(time_all(self, this));
    record(self, this);
    return this->flawed ? EXIT_FAILED : EXIT_OK;
}

int run_case(runner *self, const bench_case *item) {
    race this = {.of = item, .peer_time.struct_size = sizeof this.peer_time};
    const int status = run_race(self, &this);
    clear_progress();
    for (size_t i = 0; i < this.count; i++)
        entrant_destroy(&this.entrants[i]);
    peer_destroy(&this.rival);
    reference_destroy(&this.expected);
    workload_destroy(&this.work);
    return status;
}
