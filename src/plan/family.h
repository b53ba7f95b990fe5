/* A family is one way to run an operator, with settings: some kernel sources, or a vendor's
 * library. An operator's list of families feeds the default choice, the tuner, the tests and the
 * benchmark. */
#pragma once

#include "plan/kernel.h"
#include "plan/proposals.h"

/* For `supports`: one value, to be joined with |, and every value of a number. */
#define SUPPORTS(value) (UINT64_C(1) << (value))
#define SUPPORTS_ANY UINT64_MAX
#define SUPPORTS_EITHER (SUPPORTS(false) | SUPPORTS(true))

/* Any thread may call any of its functions. */
struct plan_family {
    const char *name; /* no other operator has one of the same name */
    lathe_backend backend;
    bool vendor;
    bool for_gpus; /* a CPU can run it, but so slowly that the tuner leaves it out there */

    /* From 1. Raising it makes the tuning results that chose this family stale. Do so when a
     * setting changes its meaning, or the kernel so much that other settings would now win. */
    uint32_t revision;
    setting_table settings; /* at least one */

    /* For each of the problem's fields, the values that it runs. Where it names none, it is refused
     * all but 0. */
    uint64_t supports[PLAN_MAX_FIELDS];

    /* For a vendor's library: finds it without loading it, and folds its release into `identity`.
     */
    lathe_status (*locate)(hash128 *identity);

    /* What `supports` cannot say: LATHE_ERROR_UNSUPPORTED, with the reason, if it cannot run this.
     * Loads no library. May be NULL. */
    lathe_status (*check)(const plan_task *task);

    /* Whether to take it by default, ahead of the families after it. NULL means always. Families
     * that answer no are still the fallback when none of the others can be made. */
    bool (*preferred)(const plan_task *task);

    /* Adds at least one set of valid settings worth timing, the expected best first. It may heed
     * list->pins; if it does not, its proposals are bent to them. */
    void (*propose)(const plan_task *task, proposal_list *list);

    /* Calls source_add() for each program that these settings need. They come from users and from
     * disk too. Each is in its range, and this checks the rest: LATHE_ERROR_INVALID with the rule.
     * NULL for a vendor's library. */
    lathe_status (*sources)(const plan_task *task, const int32_t *settings, source_sink *sink);

    /* Whether its own operations do a prologue's work. NULL means never. */
    bool (*replaces)(const prologue_spec *prologue, const int32_t *settings);

    /* Finishes a kernel once its programs are built: its workspace_bytes, and the family's own
     * fields. May be NULL. Neighbouring bands with equal settings are joined into one if `check`
     * and `sources` accept it, so the band may be wider than the one proposed for. If it runs out
     * of memory, it is called once more. */
    lathe_status (*prepare)(plan_kernel *kernel);
    size_t kernel_size; /* of a struct of its own that starts with a plan_kernel, or 0 */

    /* The part of workspace_bytes that this call needs; NULL means all. Answer for the band's
     * largest M, so that a graph's updates within the band allocate nothing. */
    size_t (*workspace)(const plan_kernel *kernel, const void *call);

    /* Appends a run's operations. The call's workspace is real and 256-byte aligned, and holds
     * anything: a dependent launch must wait before it touches it. Serves any element-aligned
     * operands, and allocates nothing. On OpenCL it also gets calls that are all zeros but for M
     * (rehearsal.h), and its kernels must return at once when their buffers are null. */
    lathe_status (*encode)(const plan_kernel *kernel, const void *call, encoding *out);
};

/* Whether a family can run a task: its `supports`, then its `check`. */
static inline lathe_status family_check(const plan_family *family, const plan_task *task) {
    TRY(problem_check_support(task->spec, task->problem, family->supports));
    return family->check ? family->check(task) : LATHE_OK;
}
