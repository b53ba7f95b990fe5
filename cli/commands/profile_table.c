#include "commands/profile_table.h"

#include "support/report.h"

#include <string.h>

enum { WIDEST_COLUMN = 48 };

/* One device's part of a process. */
typedef struct section {
    FILE *out;
    const json_t *entries, *device;
    size_t rows;
} section;

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static report_text time_text(double microseconds) {
    return report_quantity(microseconds * 1e-6, "s");
}

/* A name must not steer the terminal. */
static void print_name(FILE *out, const char *name, int width) {
    for (; *name; name++) {
        const bool is_c1 = *name == '\xc2' && (name[1] & 0xe0) == 0x80;
        fputc(is_c1 || (unsigned char)*name < ' ' || *name == '\x7f' ? '?' : *name, out);
        width -= (*name & 0xc0) != 0x80;
        name += is_c1;
    }
    fprintf(out, "%*s", width > 0 ? width : 0, "");
}

static bool belongs(const section *part, const json_t *entry, const char *kind) {
    return strcmp(text_at(entry, "kind"), kind) == 0 &&
           strcmp(text_at(entry, "device"), text_at(part->device, "device")) == 0;
}

/* The entries of a kind, in their order, for the caller to release. */
static json_t *select_entries(const section *part, const char *kind) {
    json_t *selected = json_array();
    for (size_t i = 0; i < json_array_size(part->entries); i++)
        if (belongs(part, json_array_get(part->entries, i), kind))
            json_array_append(selected, json_array_get(part->entries, i));
    return selected;
}

static int column_width(const section *part, const json_t *entries, const char *key) {
    size_t width = strlen(key);
    for (size_t i = 0; i < json_array_size(entries) && i < part->rows; i++) {
        const size_t length = strlen(text_at(json_array_get(entries, i), key));
        width = length > width && length <= WIDEST_COLUMN ? length : width;
    }
    return (int)width + 2;
}

static void print_times(const section *part, double device_us, double calls) {
    const double busy_us = number_at(part->device, "device_us");
    fprintf(part->out, "%5.1f%% %10s %8.0f %10s", busy_us > 0 ? 100 * device_us / busy_us : 0,
            time_text(device_us).text, calls, time_text(device_us / calls).text);
}

static void print_heading(const section *part) {
    fprintf(part->out, "\n%6s %10s %8s %10s", "share", "time", "calls", "each");
}

static void print_rest(const section *part, const json_t *entries) {
    double device_us = 0, calls = 0;
    for (size_t i = part->rows; i < json_array_size(entries); i++) {
        device_us += number_at(json_array_get(entries, i), "device_us");
        calls += number_at(json_array_get(entries, i), "calls");
    }
    if (json_array_size(entries) <= part->rows)
        return;
    print_times(part, device_us, calls);
    fprintf(part->out, "  in %zu more rows; --rows shows them\n",
            json_array_size(entries) - part->rows);
}

static void print_speed(const section *part, const json_t *entry) {
    const double bytes = number_at(entry, "bytes"), device_us = number_at(entry, "device_us");
    const double memory_gbps = number_at(part->device, "memory_gbps");
    char speed[32] = "-", share[32] = "-";
    if (bytes > 0 && device_us > 0) {
        const double gbps = bytes / device_us / 1e3;
        snprintf(speed, sizeof speed, "%.*f", gbps < 100 ? 1 : 0, gbps);
        if (memory_gbps > 0)
            snprintf(share, sizeof share, "%.0f%%", 100 * gbps / memory_gbps);
    }
    fprintf(part->out, " %7s %7s", speed, share);
}

static void print_work(const section *part, const json_t *entries) {
    const int name_width = column_width(part, entries, "name");
    const int shape_width = column_width(part, entries, "shape");
    print_heading(part);
    fprintf(part->out, " %7s %7s %11s  %-*s%-*skernel\n", "GB/s", "memory", "idle before",
            name_width, "name", shape_width, "shape");
    for (size_t i = 0; i < json_array_size(entries) && i < part->rows; i++) {
        const json_t *entry = json_array_get(entries, i);
        const double idle_us = number_at(entry, "idle_us");
        const char *kernel = text_at(entry, "kernel");
        print_times(part, number_at(entry, "device_us"), number_at(entry, "calls"));
        print_speed(part, entry);
        fprintf(part->out, " %11s  ", idle_us > 0 ? time_text(idle_us).text : "-");
        print_name(part->out, text_at(entry, "name"), name_width - 2);
        fputs("  ", part->out);
        print_name(part->out, text_at(entry, "shape"), *kernel ? shape_width - 2 : 0);
        fprintf(part->out, "%s%s\n", *kernel ? "  " : "", kernel);
    }
}

/* For ranges and executables. */
static void print_groups(const section *part, const json_t *entries) {
    print_heading(part);
    fprintf(part->out, " %13s  %s\n", "start to end", text_at(json_array_get(entries, 0), "kind"));
    for (size_t i = 0; i < json_array_size(entries) && i < part->rows; i++) {
        const json_t *entry = json_array_get(entries, i);
        const json_t *slowdown = json_object_get(entry, "slowdown");
        const double calls = number_at(entry, "calls");
        print_times(part, number_at(entry, "device_us"), calls);
        fprintf(part->out, " %13s  ", time_text(number_at(entry, "elapsed_us") / calls).text);
        print_name(part->out, text_at(entry, "name"), 0);
        if (*text_at(entry, "shape"))
            fprintf(part->out, " (%s)", text_at(entry, "shape"));
        if (json_is_number(slowdown))
            fprintf(part->out, ", slowed %.1f%% by profiling", 100 * json_number_value(slowdown));
        else if (slowdown)
            fputs(", launched too seldom to measure its slowdown", part->out);
        fputc('\n', part->out);
    }
}

static void print_table(const section *part, const char *kind,
                        void (*print)(const section *, const json_t *)) {
    json_t *entries = select_entries(part, kind);
    if (json_array_size(entries)) {
        print(part, entries);
        print_rest(part, entries);
    }
    json_decref(entries);
}

static void print_device(const section *part, const json_t *process) {
    FILE *out = part->out;
    const json_t *device = part->device;
    print_name(out, text_at(process, "name"), 0);
    fprintf(out, " (process %.0f) on %s, %s\n", number_at(process, "pid"),
            text_at(device, "device"), text_at(device, "name"));
    fprintf(out, "busy for %s of %s, and idle for %s; the longest gap was %s\n",
            time_text(number_at(device, "device_us")).text,
            time_text(number_at(device, "elapsed_us")).text,
            time_text(number_at(device, "idle_us")).text,
            time_text(number_at(device, "longest_idle_us")).text);
    print_table(part, "work", print_work);
    print_table(part, "range", print_groups);
    print_table(part, "executable", print_groups);
    fputc('\n', out);
    if (number_at(device, "memory_gbps") > 0)
        fprintf(out, "memory reads at %.1f GB/s\n", number_at(device, "memory_gbps"));
    fprintf(out, "profiling took %s from the threads that enqueued the work\n",
            time_text(number_at(device, "host_us")).text);
    if (number_at(device, "missed") > 0)
        fprintf(out, "%.0f commands could not be timed, and are not counted\n",
                number_at(device, "missed"));
}

void print_profile(FILE *out, const json_t *report, size_t rows) {
    const json_t *processes = json_object_get(report, "processes");
    const char *separator = "";
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        section part = {out, json_object_get(process, "entries"), NULL, rows};
        for (size_t at = 0; (part.device = json_array_get(part.entries, at)); at++) {
            if (!belongs(&part, part.device, "device"))
                continue;
            fputs(separator, out);
            print_device(&part, process);
            separator = "\n";
        }
    }
    if (!*separator)
        fprintf(out, "no device work was timed%s\n",
                json_array_size(processes)
                    ? ""
                    : ": no process opened a device with Lathe 1.1 or later");
}
