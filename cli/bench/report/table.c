/* The results as text, in 100 columns. */
#include "findings.h"

#include "support/report.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

enum { WIDTH = 100, LABEL_WIDTH = 30, PLAN_COLUMNS_WIDTH = 13, DECODE_M = 16 };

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
           all->peer_count ? " x peer" : "");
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

static void print_measurement(const findings *all, const char *label, const bench_case *of,
                              const lathe_measurement *measured, double error) {
    if (strlen(label) > LABEL_WIDTH - 2) {
        print_wrapped(2, label);
        label = "";
    }
    printf("  %-*s", LABEL_WIDTH - 2, label);
    const double us = measured->device_us, tflops = all->op->flops(of) / us / 1e6;
    print_number(us, 9, us < 1000 ? 2 : 0);
    print_number(100 * measured->device_us_spread / us, 6, 1);
    putchar('%');
    print_number(measured->enqueue_us, 8, 2);
    print_number((double)measured->calls, 6, 0);
    print_number(tflops, 8, tflops < 1 ? 4 : tflops < 100 ? 2 : 1);
    print_number(all->op->bytes(of) / us / 1e3, 6, 1);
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
    const case_text shape = all->op->shape(of);
    char line[400], chain[48] = "";
    if (row->blocks > 1)
        snprintf(chain, sizeof chain, ", a block of a chain of %zu", row->blocks);
    snprintf(line, sizeof line, "%s: %s %s%s%s", of->name, shape.text, all->op->details(of).text,
             chain, all->under.hot || ran_cold(all, row) ? "" : " (too small to leave the cache)");
    print_wrapped(0, line + (strcmp(of->name, shape.text) == 0 ? strlen(of->name) + 2 : 0));
}

/* Lathe's rows have the speed-up over the first peer, so a later peer has its own in its row. */
static void print_peer(const findings *all, const result *head, size_t peer) {
    const peer_result *theirs = &head->peers[peer];
    char label[80], best[32] = "";
    if (theirs->candidates > 1)
        snprintf(best, sizeof best, ", best of %zu", theirs->candidates);
    snprintf(label, sizeof label, "peer: %s%s", all->peers[peer]->name, best);
    print_measurement(all, label, head->of, &theirs->time, theirs->error);
    if (peer > 0) {
        printf("%*s", PLAN_COLUMNS_WIDTH, "");
        print_number(speedup(head, peer), 7, 2);
    }
    putchar('\n');
    if (theirs->form)
        print_wrapped(4, theirs->form);
    print_notes(all, &theirs->time);
}

static void print_quantising(const result *row) {
    if (isnan(row->quantising_us))
        return;
    const double rest = row->ours.device_us - row->quantising_us;
    printf("    quantising A takes %.2f us alone, which leaves %.2f us", row->quantising_us, rest);
    if (row->peers[0].candidates)
        printf(", or %.2fx the peer", row->peers[0].time.device_us / rest);
    putchar('\n');
}

void print_rows(const findings *all, size_t first) {
    if (first == all->count)
        return;
    char label[KERNEL_TEXT + 32];
    const result *head = &all->rows[first];
    print_title(all, head);
    for (const result *row = head; row < all->rows + all->count; row++) {
        snprintf(label, sizeof label, "%s%s%s", row->plan.kernel,
                 row->plan.vendor ? " (vendor)" : "", row->plan.tuned ? " (tuned)" : "");
        print_measurement(all, label, row->of, &row->ours, row->error);
        print_number(row->plan_ms, 8, 1);
        print_workspace(row->plan.workspace_bytes);
        if (row->peers[0].candidates)
            print_number(speedup(row, 0), 7, 2);
        putchar('\n');
        print_quantising(row);
        print_notes(all, &row->ours);
    }
    for (size_t peer = 0; peer < all->peer_count; peer++)
        if (head->peers[peer].candidates)
            print_peer(all, head, peer);
    fflush(stdout);
}

static void print_summary(const findings *all, size_t request, size_t peer) {
    const summary sum = summarize(all, request, peer, INT64_MAX);
    const summary decode = summarize(all, request, peer, DECODE_M);
    if (!sum.count)
        return;
    char line[400], whose[KERNEL_TEXT + 8] = "", part[64] = "";
    if (all->kernels.count)
        snprintf(whose, sizeof whose, " of %.200s", all->kernels.items[request]);
    if (decode.count && decode.count < sum.count)
        snprintf(part, sizeof part, "; %.3fx over the %zu with M <= %d", decode.mean_speedup,
                 decode.count, DECODE_M);
    const char *name = all->peers[peer]->name;
    snprintf(line, sizeof line, "geometric mean%s: %.3fx %s over %zu case%s%s", whose,
             sum.mean_speedup, name, sum.count, sum.count == 1 ? "" : "s", part);
    print_wrapped(0, line);
    snprintf(line, sizeof line, "summed time%s: %.3fx %s, %.20s against %.20s", whose,
             sum.summed_speedup, name, report_quantity(sum.our_us / 1e6, "s").text,
             report_quantity(sum.peer_us / 1e6, "s").text);
    print_wrapped(0, line);
}

void print_summaries(const findings *all) {
    putchar('\n');
    if (isfinite(all->memory_gbps))
        printf("memory reads at %.1f GB/s\n", all->memory_gbps);
    for (size_t request = 0; request == 0 || request < all->kernels.count; request++)
        for (size_t peer = 0; peer < all->peer_count; peer++)
            print_summary(all, request, peer);
}
