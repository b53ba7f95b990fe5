#include "support/cli.h"
#include "support/options.h"

#include <errno.h>
#include <string.h>

/* What comes before the command's name is parsed as a command too. */
static const command program = {.max_operands = ANY_NUMBER, .operands_end_options = true};

static int print_version(void) {
    printf("lathe %s\n", lathe_version());
    return EXIT_OK;
}

static int execute(const command *chosen, const invocation *call) {
    if (call->common.version)
        return print_version();
    if (call->common.help) {
        print_command_help(chosen);
        return EXIT_OK;
    }
    choose_selector(call->common.device);
    return chosen->run(call->settings, call->operands);
}

static int run_program(const invocation *outer) {
    if (outer->common.version)
        return print_version();
    if (outer->common.help || outer->operands.count == 0) {
        print_overview(outer->common.help ? stdout : stderr);
        return outer->common.help ? EXIT_OK : EXIT_USAGE;
    }
    const command *chosen = find_command(outer->operands.items[0]);
    if (!chosen)
        return fail_usage("unknown command \"%s\"", outer->operands.items[0]);
    messages_set_command(chosen->name);
    invocation call = {.common = outer->common};
    int status = parse_arguments(chosen, outer->operands.items + 1, &call);
    if (status == EXIT_OK)
        status = execute(chosen, &call);
    free_invocation(chosen, &call);
    return status;
}

int main(int argc, char **argv) {
    invocation outer = {0};
    int status = parse_arguments(&program, argv + (argc > 0), &outer);
    if (status == EXIT_OK)
        status = run_program(&outer);
    free_invocation(&program, &outer);

    errno = EIO;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    notice("cannot write to standard output: %s", strerror(errno));
    return status == EXIT_OK ? EXIT_FAILED : status;
}
