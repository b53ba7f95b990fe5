#include "trace/chrome.h"

#include "base/system/file.h"
#include "utf8.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SCHEMA = 1 };

static const char *const kind_names[] = {[LATHE_PROFILE_WORK] = "work",
                                         [LATHE_PROFILE_RANGE] = "range",
                                         [LATHE_PROFILE_EXECUTABLE] = "executable",
                                         [LATHE_PROFILE_DEVICE] = "device"};

static void put_string(text *out, const char *key, const char *string) {
    text_format(out, "\"%s\":\"", key);
    while (*string) {
        const size_t length = utf8_length(string);
        if (!length)
            text_add(out, UTF8_REPLACEMENT);
        else if (*string == '"' || *string == '\\' || (unsigned char)*string < ' ')
            text_format(out, "\\u%04x", (unsigned)*string);
        else
            text_append(out, string, length);
        string += length ? length : 1;
    }
    text_add(out, "\"");
}

/* A number of thousandths. %f would follow the program's locale, which may have a decimal comma. */
static void put_thousandths(text *out, const char *key, int64_t value) {
    text_format(out, ",\"%s\":%" PRId64 ".%03d", key, value / 1000, (int)(value % 1000));
}

/* For numbers that are not negative. */
static void put_number(text *out, const char *key, double value) {
    put_thousandths(out, key, (int64_t)(value * 1e3 + 0.5));
}

static void begin_event(chrome_trace *trace, const char *phase, const char *name, unsigned track) {
    const bool is_first = !trace->events_end && !trace->events.size;
    text_format(&trace->events, "%s\n{\"ph\":\"%s\",\"pid\":%ld,\"tid\":%u,",
                is_first ? "{\"traceEvents\":[" : ",", phase, trace->process, track);
    put_string(&trace->events, "name", name);
}

static void add_name(chrome_trace *trace, const char *what, unsigned track, const char *name) {
    begin_event(trace, "M", what, track);
    text_add(&trace->events, ",\"args\":{");
    put_string(&trace->events, "name", name);
    text_add(&trace->events, "}}");
}

lathe_status chrome_open(chrome_trace *trace, const char *path, uint64_t max_events) {
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0666);
    if (file < 0)
        return FAIL(LATHE_ERROR_IO, "cannot write the trace %s: %s", path, strerror(errno));
    struct stat status;
    const bool is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    char *kept = is_regular ? strdup(path) : NULL;
    if (!kept) {
        close(file);
        return is_regular ? FAIL_NO_HOST_MEMORY()
                          : FAIL(LATHE_ERROR_IO, "the trace %s must be a regular file", path);
    }
    *trace = (chrome_trace){.path = kept, .file = file, .room = max_events, .process = getpid()};
    add_name(trace, "process_name", 0, program_invocation_short_name);
    return LATHE_OK;
}

void chrome_name_track(chrome_trace *trace, unsigned track, const char *name) {
    if (trace->room)
        add_name(trace, "thread_name", track, name);
}

static bool take_room(chrome_trace *trace) {
    if (!trace->room) {
        trace->left_out++;
        return false;
    }
    trace->room--;
    return true;
}

static void put_details(text *out, const char *kernel, const char *shape) {
    put_string(out, "kernel", kernel);
    text_add(out, ",");
    put_string(out, "shape", shape);
}

void chrome_add_span(chrome_trace *trace, unsigned track, const total *of, time_span span) {
    if (!take_room(trace))
        return;
    text *out = &trace->events;
    begin_event(trace, "X", of->label.name, track);
    put_thousandths(out, "ts", span.start);
    put_thousandths(out, "dur", span.end - span.start);
    text_format(out, ",\"cat\":\"%s\",\"args\":{", kind_names[of->kind]);
    put_details(out, of->label.kernel, of->label.shape);
    text_add(out, "}}");
}

void chrome_add_power(chrome_trace *trace, const char *device, int64_t time, double watts) {
    if (!trace->room || !take_room(trace))
        return;
    char name[64];
    snprintf(name, sizeof name, "%s power", device);
    begin_event(trace, "C", name, 0);
    put_thousandths(&trace->events, "ts", time);
    text_format(&trace->events, ",\"args\":{\"watts\":%.0f}}", watts);
}

static void put_entry(text *out, const total *sums) {
    const lathe_profile_entry entry = total_as_entry(sums);
    text_format(out, "{\"kind\":\"%s\",", kind_names[entry.kind]);
    put_string(out, "device", entry.device);
    text_add(out, ",");
    put_string(out, "name", entry.name);
    text_add(out, ",");
    put_details(out, entry.kernel, entry.shape);
    text_format(out, ",\"calls\":%" PRIu64, entry.calls);
    if (entry.bytes)
        text_format(out, ",\"bytes\":%.0f.0", (double)entry.bytes);
    else
        text_add(out, ",\"bytes\":null");
    put_number(out, "device_us", entry.device_us);
    put_number(out, "elapsed_us", entry.elapsed_us);
    put_number(out, "idle_us", entry.idle_us);
    if (entry.kind == LATHE_PROFILE_EXECUTABLE && isnan(entry.slowdown))
        text_add(out, ",\"slowdown\":null");
    else if (entry.kind == LATHE_PROFILE_EXECUTABLE)
        text_format(out, ",\"slowdown\":%.0fe-6", entry.slowdown * 1e6);
    if (entry.kind == LATHE_PROFILE_DEVICE) {
        put_number(out, "longest_idle_us", entry.longest_idle_us);
        put_number(out, "host_us", entry.host_us);
        text_format(out, ",\"missed\":%" PRIu64 ",", entry.missed);
        put_string(out, "uuid", sums->device->uuid);
    }
    text_add(out, "}");
}

static void put_summary(text *out, const chrome_trace *trace, const totals *all) {
    text_format(out, "\n],\n\"lathe\":{\"schema\":%d,\"processes\":[{\"pid\":%ld,", SCHEMA,
                trace->process);
    put_string(out, "name", program_invocation_short_name);
    text_format(out, ",\"ended\":%s,\"events_left_out\":%" PRIu64 ",\"entries\":[",
                trace->ended ? "true" : "false", trace->left_out);
    for (size_t i = 0; i < all->count; i++) {
        text_add(out, i ? "," : "");
        put_entry(out, all->entries[i]);
    }
    text_add(out, "]}]}}\n");
}

/* Returns 0 or an errno value. */
static int write_from(int file, int64_t start, const text *contents) {
    const int64_t end = start + (int64_t)contents->size;
    if (contents->failed)
        return ENOMEM;
    if (!file_size_is_allowed((uint64_t)end))
        return EFBIG;
    if (lseek(file, start, SEEK_SET) < 0)
        return errno;
    const int error = file_write_all(file, contents->data, contents->size);
    return error || ftruncate(file, end) == 0 ? error : errno;
}

void chrome_write(chrome_trace *trace, const totals *all) {
    if (!trace->path || trace->error)
        return;
    const size_t events_size = trace->events.size;
    put_summary(&trace->events, trace, all);
    trace->error = write_from(trace->file, trace->events_end, &trace->events);
    trace->events_end += (int64_t)events_size;
    text_truncate(&trace->events, 0);
    if (trace->error)
        trace->room = 0;
}

lathe_status chrome_close(chrome_trace *trace) {
    if (!trace->path)
        return LATHE_OK;
    const int error = close(trace->file) && !trace->error ? errno : trace->error;
    const lathe_status status =
        error ? FAIL(LATHE_ERROR_IO, "cannot write the trace %s: %s", trace->path, strerror(error))
              : LATHE_OK;
    text_free(&trace->events);
    free(trace->path);
    *trace = (chrome_trace){0};
    return status;
}
