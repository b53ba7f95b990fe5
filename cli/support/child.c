#include "support/child.h"

#include "support/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_BY_SIGNAL = 128 };

void child_prepare(child *self) {
    *self = (child){0};
    sigfillset(&self->caught);
    /* These are about our own use of the terminal, or stop the whole group anyway. */
    sigdelset(&self->caught, SIGTTIN);
    sigdelset(&self->caught, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &self->caught, &self->inherited_mask);
    /* While SIGCHLD is ignored, exit statuses are thrown away. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &self->inherited_on_child);
}

static bool refuse(child *self, const char *program, int error) {
    notice("cannot run %s: %s", program, strerror(error));
    self->exit_status = error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    return false;
}

bool child_start(child *self, char *const *argv) {
    int failure[2]; /* carries exec's error, and closes silently if there is none */
    if (pipe2(failure, O_CLOEXEC))
        return refuse(self, argv[0], errno);
    self->pid = fork();
    if (self->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* the one way to pass that signal on */
        sigaction(SIGCHLD, &self->inherited_on_child, NULL);
        pthread_sigmask(SIG_SETMASK, &self->inherited_mask, NULL);
        execvp(argv[0], argv);
        const int reason = errno;
        _exit(write(failure[1], &reason, sizeof reason) > 0 ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    }
    int error = self->pid < 0 ? errno : 0;
    close(failure[1]);
    if (!error && read(failure[0], &error, sizeof error) > 0)
        waitpid(self->pid, NULL, 0);
    close(failure[0]);
    return !error || refuse(self, argv[0], error);
}

/* What a terminal sends reaches the whole process group, so the child has it already. A hang-up
 * goes to the session's leader alone. */
static bool is_only_ours(const child *self, const siginfo_t *info) {
    if (info->si_code > 0)
        return info->si_signo == SIGHUP && getsid(0) == getpid();
    return info->si_pid != self->pid && info->si_pid != getpid();
}

/* Lets a signal that we hold back have its usual effect on us. */
static void suffer(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    pthread_sigmask(SIG_BLOCK, &only, NULL);
}

bool child_wait(child *self, double seconds) {
    struct timespec timeout = {.tv_sec = (time_t)seconds};
    timeout.tv_nsec = (long)((seconds - (double)timeout.tv_sec) * 1e9);
    siginfo_t info;
    const int number = sigtimedwait(&self->caught, &info, &timeout);
    if (number > 0 && number != SIGCHLD && is_only_ours(self, &info))
        kill(self->pid, number);
    if (number == SIGTSTP)
        suffer(number);
    int status;
    if (waitpid(self->pid, &status, WNOHANG) != self->pid)
        return false;
    self->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    self->exit_status = self->signal ? EXIT_BY_SIGNAL + self->signal : WEXITSTATUS(status);
    return true;
}

void child_share_fate(const child *self) {
    if (!self->signal)
        return;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* ours would overwrite the child's */
    sigaction(self->signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    suffer(self->signal);
}
