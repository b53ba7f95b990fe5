/* The results as a picture: for each case, bars of time on that case's own scale. */
#include "findings.h"

#include "support/report.h"

#include <math.h>
#include <string.h>

enum {
    WIDTH = 860,
    MARGIN = 24,
    TOP = 104,
    BOTTOM = 30,
    BARS_LEFT = 230,
    BARS_WIDTH = 440,
    BAR_HEIGHT = 13,
    BAR_PITCH = 16,
    CASE_GAP = 16,
    NAME_CHARACTERS = 27,
};

static const char OURS[] = "#1f6feb", LIMIT[] = "#b6bec8";
static const char *const PEERS[MAX_PEERS] = {"#e8912d", "#8957e5"};

/* Names are printable UTF-8 (case.h). Of a long one it shows the end, which tells layers apart. */
static void write_escaped(FILE *out, const char *text, size_t max_characters) {
    const char *start = text + strlen(text);
    for (size_t count = 0; start > text && count < max_characters;)
        count += (*--start & 0xc0) != 0x80;
    if (start > text)
        fputs("&#8230;", out);
    for (; *start; start++) {
        if (strchr("<>&\"'", *start))
            fprintf(out, "&#%d;", *start);
        else
            fputc(*start, out);
    }
}

static void write_text(FILE *out, int x, int y, const char *style, const char *text,
                       size_t max_characters) {
    bench_case printable;
    case_set_name(&printable, text, strlen(text));
    fprintf(out, "<text x=\"%d\" y=\"%d\" %s>", x, y, style);
    write_escaped(out, printable.name, max_characters);
    fputs("</text>\n", out);
}

static void write_box(FILE *out, int x, int y, double width, const char *colour) {
    fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"2\" fill=\"%s\"/>\n", x,
            y, width, BAR_HEIGHT, colour);
}

static void draw_bar(FILE *out, int y, double us, double longest, const char *colour,
                     const char *note) {
    const double width = fmax(BARS_WIDTH * us / longest, 1);
    char label[400];
    snprintf(label, sizeof label, "%.20s%s%.200s", report_quantity(us / 1e6, "s").text,
             note[0] ? ", " : "", note);
    write_box(out, BARS_LEFT, y, width, colour);
    write_text(out, BARS_LEFT + (int)width + 6, y + 11, "font-size=\"11\"", label, SIZE_MAX);
}

static void write_speedup(FILE *out, int y, double ratio) {
    char text[32];
    snprintf(text, sizeof text, "%.2f\xc3\x97", ratio);
    write_text(out, WIDTH - MARGIN, y + 12, "text-anchor=\"end\" font-weight=\"600\"", text,
               SIZE_MAX);
}

/* Draws `count` rows of one case from `y` down, and returns where the next starts. With no file it
 * only finds that. As in the table, a later peer has its speed-up in its own row. */
static int draw_case(FILE *out, const findings *all, const result *rows, size_t count, int y) {
    const bench_case *of = rows->of;
    const double limit = all->op->bytes(of) / all->memory_gbps / 1e3;
    double longest = limit;
    int bars = (int)count + 1;
    for (size_t i = 0; i < count; i++)
        longest = fmax(longest, rows[i].ours.device_us);
    for (const peer_result *theirs = rows->peers; theirs < rows->peers + MAX_PEERS; theirs++) {
        if (theirs->candidates) {
            longest = fmax(longest, theirs->time.device_us);
            bars++;
        }
    }
    const int next = y + bars * BAR_PITCH + CASE_GAP;
    if (!out)
        return next;

    char text[2 * sizeof(case_text)];
    snprintf(text, sizeof text, "%s %s", all->op->shape(of).text, all->op->details(of).text);
    write_text(out, MARGIN, y + 12, "font-weight=\"600\" font-size=\"12\"", of->name,
               NAME_CHARACTERS);
    write_text(out, MARGIN, y + 28, "font-size=\"11\" fill=\"#59636e\"", text, SIZE_MAX);
    for (const result *row = rows; row < rows + count; row++, y += BAR_PITCH) {
        const bool named = count > 1 || row->plan.vendor;
        draw_bar(out, y, row->ours.device_us, longest, OURS, named ? row->plan.kernel : "");
        if (row->peers[0].candidates)
            write_speedup(out, y, speedup(row, 0));
    }
    for (size_t peer = 0; peer < MAX_PEERS; peer++) {
        if (!rows->peers[peer].candidates)
            continue;
        draw_bar(out, y, rows->peers[peer].time.device_us, longest, PEERS[peer], "");
        if (peer > 0)
            write_speedup(out, y, speedup(rows, peer));
        y += BAR_PITCH;
    }
    draw_bar(out, y, limit, longest, LIMIT, "");
    return next;
}

static int draw_cases(FILE *out, const findings *all) {
    int y = TOP;
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        while (end < all->count && all->rows[end].of == all->rows[first].of)
            end++;
        y = draw_case(out, all, &all->rows[first], end - first, y);
    }
    return y;
}

/* Takes and returns a height, as draw_case() does. */
static int draw_summaries(FILE *out, const findings *all, int y) {
    for (size_t peer = 0; peer < all->peer_count; peer++) {
        const summary sum = summarize_run(all, peer);
        if (sum.count < 2)
            continue;
        char text[160];
        snprintf(
            text, sizeof text,
            "All %zu against %s: %.2f\xc3\x97 in summed time, and %.2f\xc3\x97 as a geometric mean",
            sum.count, all->peers[peer]->name, sum.summed_speedup, sum.mean_speedup);
        if (out)
            write_text(out, MARGIN, y + 12, "font-weight=\"600\"", text, SIZE_MAX);
        y += BAR_PITCH + CASE_GAP / 2;
    }
    return y;
}

static bool ever_ran(const findings *all, size_t peer) {
    for (size_t i = 0; i < all->count; i++)
        if (all->rows[i].peers[peer].candidates)
            return true;
    return false;
}

static int draw_key(FILE *out, int x, const char *colour, const char *label) {
    write_box(out, x, TOP - 32, BAR_HEIGHT, colour);
    write_text(out, x + BAR_HEIGHT + 6, TOP - 21, "font-size=\"12\"", label, SIZE_MAX);
    return x + BAR_HEIGHT + 30 + 7 * (int)strlen(label);
}

void draw_svg(FILE *out, const findings *all) {
    const int end = draw_summaries(NULL, all, draw_cases(NULL, all)), height = end + BOTTOM;
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "viewBox=\"0 0 %d %d\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"13\" "
            "fill=\"#1f2328\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
            WIDTH, height, WIDTH, height);
    char text[400], under[80];
    snprintf(text, sizeof text, "%s on %s (%s)", all->op->title, all->device->name,
             lathe_backend_name(all->device->backend));
    write_text(out, MARGIN, 32, "font-size=\"17\" font-weight=\"600\"", text, 88);
    snprintf(text, sizeof text, "Device time a call, shorter is better: %s.",
             conditions_text(all->under, under));
    write_text(out, MARGIN, 52, "font-size=\"12\" fill=\"#59636e\"", text, SIZE_MAX);

    int x = draw_key(out, BARS_LEFT, OURS, "Lathe");
    for (size_t peer = 0; peer < MAX_PEERS; peer++)
        if (ever_ran(all, peer))
            x = draw_key(out, x, PEERS[peer], all->peers[peer]->name);
    if (ever_ran(all, 0))
        write_text(out, WIDTH - MARGIN, TOP - 21, "font-size=\"12\" text-anchor=\"end\"",
                   "speed-up", SIZE_MAX);
    snprintf(text, sizeof text, "memory limit (%.0f GB/s, measured)", all->memory_gbps);
    draw_key(out, x, LIMIT, text);
    draw_summaries(out, all, draw_cases(out, all));
    write_text(
        out, MARGIN, end + 12, "font-size=\"11\" fill=\"#59636e\"",
        "Each case has its own scale. The memory limit is the time to move its operands once.",
        SIZE_MAX);
    fputs("</svg>\n", out);
}
