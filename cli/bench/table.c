/* The results as text, in 100 columns. */
#include "findings.h"

#include "support/report.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

enum { WIDTH = 100, LABEL_WIDTH = 30, DECODE_M = 16 };

void show_progress(size_t index, size_t count, const char *name, const char *doing) {
    /* The cursor goes back to the start, so that a notice overwrites the line. */
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\033[K[%zu/%zu] %.40s: %s\r", index + 1, count, name, doing);
}

void clear_progress(void) {
    if (isatty(STDERR_FILENO))
        fputs("\033[K", stderr);
}

/* Breaks at a space where there is one, and never within a character. */
static void print_wrapped(int indent, const char *text) {
    const int room = WIDTH - indent;
    while (*text) {
        int length = (int)strlen(text);
        if (length > room) {
            const char *space = memrchr(text + 1, ' ', (size_t)room);
            length = space ? (int)(space - text) : room;
            while ((text[length] & 0xc0) == 0x80 && length > 1)
                length--;
        }
        printf("%*s%.*s\n", indent, "", length, text);
        text += length + (text[length] == ' ');
    }
}

void print_heading(const findings *all) {
    char line[400], under[80];
    snprintf(line, sizeof line, "%s (%s)", all->device->name, all->device->selector);
    print_wrapped(0, line);
    puts(conditions_text(all->under, under));
    printf("\n%-*s%9s%7s%8s%6s%8s%6s%6s%8s%5s%s\n", LABEL_WIDTH, "case, kernel", "device us",
           "spread", "host us", "calls", "TFLOP/s", "GB/s", "error", "plan ms", "work",
           all->peer_name ? " x peer" : "");
}

/* A space and the value in `width` columns in all, with as many of `decimals` as fit. */
static void print_number(double value, int width, int decimals) {
    char text[32];
    int length;
    do
        length = snprintf(text, sizeof text, "%.*f", decimals, value);
    while (length >= width && decimals-- > 0);
    if (length >= width)
        snprintf(text, sizeof text, "%.0e", value);
    printf(" %*s", width - 1, text);
}

static void print_measurement(const char *label, const bench_case *of,
                              const lathe_measurement *measured, double error) {
    if (strlen(label) > LABEL_WIDTH - 2) {
        print_wrapped(2, label);
        label = "";
    }
    printf("  %-*s", LABEL_WIDTH - 2, label);
    const double us = measured->device_us, tflops = case_flops(of) / us / 1e6;
    print_number(us, 9, us < 1000 ? 2 : 0);
    print_number(100 * measured->device_us_spread / us, 6, 1);
    putchar('%');
    print_number(measured->enqueue_us, 8, 2);
    print_number((double)measured->calls, 6, 0);
    print_number(tflops, 8, tflops < 1 ? 4 : tflops < 100 ? 2 : 1);
    print_number(case_bytes(of) / us / 1e3, 6, 1);
    printf(" %5.0e", error);
}

static void print_workspace(size_t bytes) {
    int unit = 0;
    for (; bytes > 999; unit++)
        bytes = (bytes + 1023) / 1024;
    printf(" %3zu%c", bytes, "BKMGTPE"[unit]);
}

static void print_notes(const findings *all, const lathe_measurement *measured) {
    if (all->energy && isfinite(measured->joules))
        printf("    %s +/- %s a call, %s above idle, %s (%s)\n",
               report_quantity(measured->joules, "J").text,
               report_quantity(measured->joules_uncertainty, "J").text,
               report_quantity(measured->joules_above_idle, "J").text,
               report_quantity(measured->watts, "W").text,
               lathe_energy_method_name(measured->method));
    print_wrapped(4, report_caveats(measured).text);
}

static void print_title(const findings *all, const result *row) {
    const bench_case *of = row->of;
    const shape_text shape = case_shape(of);
    char line[400], chain[48] = "";
    if (of->mlp)
        snprintf(chain, sizeof chain, ", a block of a chain of %zu", row->blocks);
    snprintf(line, sizeof line, "%s: %s %s%s%s%s%s%s", of->name, shape.text,
             lathe_dtype_name(of->dtype), of->gated ? " gated" : "", of->activation ? " " : "",
             of->activation ? activation_name(of->activation) : "", chain,
             all->under.hot || ran_cold(all, row) ? "" : " (too small to leave the cache)");
    print_wrapped(0, line + (strcmp(of->name, shape.text) == 0 ? strlen(of->name) + 2 : 0));
}

void print_rows(const findings *all, size_t first) {
    if (first == all->count)
        return;
    char label[KERNEL_TEXT + 32];
    const result *head = &all->rows[first];
    print_title(all, head);
    for (const result *row = head; row < all->rows + all->count; row++) {
        snprintf(label, sizeof label, "%s%s%s", row->kernel, row->vendor ? " (vendor)" : "",
                 row->tuned ? " (tuned)" : "");
        print_measurement(label, row->of, &row->ours, row->error);
        print_number(row->plan_ms, 8, 1);
        print_workspace(row->workspace_bytes);
        if (row->peer_candidates)
            print_number(speedup(row), 7, 2);
        putchar('\n');
        print_notes(all, &row->ours);
    }
    if (head->peer_candidates) {
        const int length = snprintf(label, sizeof label, "peer: %s", all->peer_name);
        if (head->peer_candidates > 1)
            snprintf(label + length, sizeof label - (size_t)length, ", best of %zu",
                     head->peer_candidates);
        print_measurement(label, head->of, &head->peer, head->peer_error);
        putchar('\n');
        print_notes(all, &head->peer);
    }
    fflush(stdout);
}

void print_means(const findings *all) {
    putchar('\n');
    if (isfinite(all->memory_gbps))
        printf("memory reads at %.1f GB/s\n", all->memory_gbps);
    for (size_t request = 0; request == 0 || request < all->kernels.count; request++) {
        size_t count, decode_count;
        const double mean = mean_speedup(all, request, INT64_MAX, &count);
        const double decode_mean = mean_speedup(all, request, DECODE_M, &decode_count);
        if (!count)
            continue;
        char line[400], decode[64] = "";
        if (decode_count && decode_count < count)
            snprintf(decode, sizeof decode, "; %.3fx over the %zu with M <= %d", decode_mean,
                     decode_count, DECODE_M);
        snprintf(line, sizeof line, "geometric mean%s%.200s: %.3fx %s over %zu case%s%s",
                 all->kernels.count ? " of " : "",
                 all->kernels.count ? all->kernels.items[request] : "", mean, all->peer_name, count,
                 count == 1 ? "" : "s", decode);
        print_wrapped(0, line);
    }
}
