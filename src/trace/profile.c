/* The public calls, and the profile that $LATHE_PROFILE asks for. */
#include "base/sized.h"
#include "base/system/file.h"
#include "base/system/fork_guard.h"
#include "base/util.h"
#include "core/stream/observer.h"
#include "trace/nvtx.h"
#include "trace/timeline.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_TRACE_EVENTS = 250000 };
static const double PATIENCE_AT_EXIT_SECONDS = 5;

struct lathe_profile {
    listener listener;
    profile_timeline timeline;
    bool changed; /* since the trace was last written */
    atomic_bool stopping, ended;
};

lathe_status lathe_range_push(const char *name) {
    REQUIRE(name);
    TRY(range_push(name, __func__));
    nvtx_push(name);
    return LATHE_OK;
}

lathe_status lathe_range_pop(void) {
    TRY(range_pop(__func__));
    nvtx_pop();
    return LATHE_OK;
}

static void on_work(listener *self, const timed_work *work) {
    lathe_profile *profile = CONTAINER_OF(self, lathe_profile, listener);
    profile_timeline_add(&profile->timeline, work);
    profile->changed = true;
}

static void on_power(listener *self, const lathe_device_info *device, int64_t time, double watts) {
    lathe_profile *profile = CONTAINER_OF(self, lathe_profile, listener);
    chrome_add_power(&profile->timeline.trace, device->selector, time, watts);
}

static void write_trace(lathe_profile *profile) {
    totals_sort(&profile->timeline.sums);
    chrome_write(&profile->timeline.trace, &profile->timeline.sums);
    profile->changed = false;
}

static void on_pause(listener *self) {
    lathe_profile *profile = CONTAINER_OF(self, lathe_profile, listener);
    if (profile->changed && profile->timeline.trace.path)
        write_trace(profile);
}

static lathe_status start(lathe_profile *profile, const lathe_profile_desc *options) {
    const uint64_t events = options->max_trace_events;
    if (options->trace)
        TRY(chrome_open(&profile->timeline.trace, options->trace,
                        events ? events : DEFAULT_TRACE_EVENTS));
    write_trace(profile);
    profile->listener = (listener){.on_work = on_work, .on_power = on_power, .on_pause = on_pause};
    return recorder_add(&profile->listener);
}

lathe_status lathe_profile_begin(const lathe_profile_desc *desc, lathe_profile **profile) {
    REQUIRE_OUTPUT(profile);
    lathe_profile_desc options;
    TRY(SIZED_READ(&options, desc));
    TRY(fork_check(__func__));
    TRY(fork_guard_arm()); /* the collecting thread does not survive a fork either */
    lathe_profile *begun = calloc(1, sizeof *begun);
    if (!begun)
        return FAIL_NO_HOST_MEMORY();
    const lathe_status status = start(begun, &options);
    if (status == LATHE_OK) {
        *profile = begun;
        return LATHE_OK;
    }
    error_mute();
    chrome_close(&begun->timeline.trace);
    error_unmute();
    free(begun);
    return FAIL(status, "%s: %s", __func__, lathe_last_error());
}

static lathe_status stop(lathe_profile *profile, double patience_seconds) {
    if (atomic_exchange(&profile->stopping, true))
        return FAIL(LATHE_ERROR_INVALID, "the profile has already ended");
    recorder_remove(&profile->listener, patience_seconds);
    profile_timeline_finish(&profile->timeline);
    profile->timeline.trace.ended = true;
    write_trace(profile);
    const lathe_status status = chrome_close(&profile->timeline.trace);
    profile->ended = true;
    return status;
}

lathe_status lathe_profile_end(lathe_profile *profile) {
    REQUIRE(profile);
    TRY(fork_check(__func__));
    const lathe_status status = stop(profile, INFINITY);
    return status == LATHE_OK ? LATHE_OK : FAIL(status, "%s: %s", __func__, lathe_last_error());
}

static void release(lathe_profile *profile, double patience_seconds) {
    if (!profile || is_forked_child())
        return;
    error_mute();
    stop(profile, patience_seconds);
    error_unmute();
    totals_free(&profile->timeline.sums);
    free(profile);
}

void lathe_profile_release(lathe_profile *profile) {
    release(profile, 0);
}

lathe_status lathe_profile_get_entry(const lathe_profile *profile, size_t index,
                                     lathe_profile_entry *entry) {
    REQUIRE(profile);
    REQUIRE(entry);
    if (!profile->ended)
        return FAIL(LATHE_ERROR_NOT_READY, "%s: call lathe_profile_end() first", __func__);
    const totals *all = &profile->timeline.sums;
    if (index >= all->count)
        return FAIL(LATHE_ERROR_NOT_FOUND, "%s: index is %zu, and the profile has %zu entries",
                    __func__, index, all->count);
    const lathe_profile_entry found = total_as_entry(all->entries[index]);
    return SIZED_WRITE(entry, &found);
}

static pthread_mutex_t environment_lock = PTHREAD_MUTEX_INITIALIZER;
static lathe_profile *whole_process;

static void end_whole_process(void) {
    if (is_forked_child())
        return;
    pthread_mutex_lock(&environment_lock);
    release(whole_process, PATIENCE_AT_EXIT_SECONDS);
    whole_process = NULL;
    pthread_mutex_unlock(&environment_lock);
}

/* Processes on other machines, or in other containers, may have the same number. */
static lathe_status begin_whole_process(const char *folder) {
    char path[PATH_MAX];
    errno = ENAMETOOLONG;
    const int file = path_format(path, "%s/%ld-XXXXXX.json", folder, (long)getpid())
                         ? mkstemps(path, (int)strlen(".json"))
                         : -1;
    /* `lathe profile` must not break a process that outlives it, or runs on another machine. */
    if (file < 0 && starts_with(path_name(folder), "lathe-profile-"))
        return LATHE_OK;
    if (file < 0)
        return FAIL(LATHE_ERROR_IO, "cannot write a trace in %s, which $LATHE_PROFILE names: %s",
                    folder, strerror(errno));
    close(file);
    return lathe_profile_begin(LATHE_PROFILE_DESC(.trace = path), &whole_process);
}

/* Handlers run last first, and this one must run before those of each driver that gets loaded. */
lathe_status observer_start_from_environment(void) {
    enum { MOST_HANDLERS = 16 };
    static int handlers;
    const char *folder = environment_value("LATHE_PROFILE");
    if (!folder)
        return LATHE_OK;
    pthread_mutex_lock(&environment_lock);
    const lathe_status status = handlers ? LATHE_OK : begin_whole_process(folder);
    if (status == LATHE_OK && handlers < MOST_HANDLERS && atexit(end_whole_process) == 0)
        handlers++;
    pthread_mutex_unlock(&environment_lock);
    return status;
}
