/* The man page, made from the commands' tables. */
#include "support/cli.h"
#include "support/options.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *name, *meaning;
} environment[] = {
    {"LATHE_DEVICE", "The device to use where --device is not given."},
    {"LATHE_CACHE_DIR", "The folder for compiled kernels and tuning results (default: "
                        "$XDG_CACHE_HOME/lathe, else ~/.cache/lathe)."},
    {"LATHE_CACHE_SIZE", "The cap on compiled kernels, in bytes or with K, M or G (default: 1G)."},
    {"LATHE_CACHE", "With the value off, nothing is cached."},
    {"LATHE_NVRTC", "The NVRTC library that compiles CUDA kernels, or its folder."},
    {"LATHE_NVJITLINK", "The nvJitLink library, or its folder."},
    {"LATHE_CUBLASLT", "The cuBLASLt library, or its folder."},
    {"LATHE_NCCL", "The NCCL library, for collectives, or its folder."},
    {"LATHE_PROFILE", "A folder in which each process that opens a device writes a trace."},
    {"LATHE_NVML", "The NVML library, which reads the energy counter."},
};

/* Prints text up to its first newline as a line of roff, and returns the next line. */
static const char *print_line(const char *text) {
    if (*text == '.' || *text == '\'')
        fputs("\\&", stdout);
    for (; *text && *text != '\n'; text++)
        if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '-')
            fputs("\\-", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else
            putchar(*text);
    putchar('\n');
    return text + (*text == '\n');
}

static void print_paragraphs(const char *text) {
    while (*text) {
        if (*text != '\n') {
            puts(".br");
            text = print_line(text);
        } else {
            puts(".sp");
            text++;
        }
    }
}

static void print_entry(const char *label, const char *text) {
    fputs(".TP\n.B\n", stdout);
    print_line(label);
    while (*text)
        text = print_line(text);
}

static void print_options(const option *table) {
    option_walk walk = {.next = {table}};
    char label[OPTION_TEXT_SIZE], help[OPTION_TEXT_SIZE];
    for (const option *each; (each = next_option(&walk));)
        print_entry(option_label(each, label), option_help(each, help));
}

static void print_command(const command *each) {
    printf(".SS lathe %s\n\\fBlathe %s\\fR [OPTION]... ", each->name, each->name);
    print_line(each->operands ? each->operands : "");
    printf(".PP\n%c%s.\n", toupper((unsigned char)*each->summary), each->summary + 1);
    if (each->description) {
        puts(".PP");
        print_paragraphs(each->description);
    }
    print_options(each->options);
    puts(".PP\nExamples:\n.RS 4\n.EX");
    for (const char *line = each->examples; *line;)
        line = print_line(line);
    puts(".EE\n.RE");
}

void print_man_page(void) {
    printf(".TH LATHE 1 \"\" \"Lathe %s\" \"User Commands\"\n.nh\n.ad l\n", lathe_version());
    printf(".SH NAME\nlathe \\- %s\n", program_summary);
    puts(".SH SYNOPSIS\n\\fBlathe\\fR COMMAND [OPTION]... [OPERAND]...\n.SH DESCRIPTION");
    print_line(program_description);
    puts(".SH OPTIONS\nEvery command takes these.");
    print_options(common_options);
    puts(".SH COMMANDS");
    for (const command *const *each = commands; *each; each++)
        print_command(*each);
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < sizeof environment / sizeof *environment; i++)
        print_entry(environment[i].name, environment[i].meaning);
}
