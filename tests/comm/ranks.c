#include "comm/ranks.h"

#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECOND_RANK "--second-rank"

typedef struct order {
    lathe_comm_id id;
    size_t role;
    double timeout_seconds;
} order;

static rank_role *const *known_roles;
static size_t role_count;
static pid_t partner;
static int channel; /* rank 1 has its end as stdin, and writes a byte whenever it is ready */

static lathe_comm *join(const fixture *f, const order *given, int32_t rank) {
    lathe_comm *comm;
    assert_ok(lathe_comm_create(f->device,
                                LATHE_COMM_DESC(.id = &given->id, .rank = rank, .size = 2,
                                                .timeout_seconds = given->timeout_seconds),
                                &comm));
    return comm;
}

/* NCCL's first start in a process is slow, and must not count against a short timeout. */
static void warm_up(const fixture *f) {
    lathe_comm *comm;
    assert_ok(lathe_comm_create(f->device, NULL, &comm));
    lathe_comm_release(comm);
}

static void serve(const char *selector) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    fixture f = {0};
    assert_ok(lathe_device_open(selector, &f.device));
    f.stream = new_stream(f.device);
    warm_up(&f);
    lathe_comm *comm = NULL;
    order next;
    while (write(STDIN_FILENO, "", 1) == 1 &&
           recv(STDIN_FILENO, &next, sizeof next, MSG_WAITALL) == sizeof next) {
        lathe_comm *earlier = comm;
        comm = join(&f, &next, 1);
        known_roles[next.role](&f, comm);
        lathe_comm_release(earlier);
    }
    lathe_comm_release(comm);
    lathe_stream_release(f.stream);
    lathe_device_release(f.device);
}

void ranks_prepare(int argc, char **argv, rank_role *const *roles, size_t count) {
    const bool second = argc == 3 && !strcmp(argv[1], SECOND_RANK);
    known_roles = roles;
    role_count = count;
    setenv("NCCL_HOSTID", second ? "rank-1" : "rank-0", 1);
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_RAS_ENABLE", "0", 1);
    unsetenv("NCCL_COMM_ID");
    if (second) {
        serve(argv[2]);
        exit(0);
    }
}

const char *ranks_obstacle(const fixture *f) {
    if (f->info.backend != LATHE_BACKEND_CUDA)
        return "collectives need CUDA";
    lathe_comm_id id;
    const bool missing = lathe_comm_id_create(&id) == LATHE_ERROR_UNSUPPORTED;
    return missing ? format_text("%s", lathe_last_error()) : NULL;
}

static void start_partner(const fixture *f) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    const char *argv[] = {"/proc/self/exe", SECOND_RANK, f->info.selector, NULL};
    assert_int_equal(posix_spawn(&partner, argv[0], &actions, NULL, (char **)argv, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    channel = ends[0];
    warm_up(f);
}

lathe_comm *ranks_join(const fixture *f, rank_role *role, double timeout_seconds) {
    if (!partner)
        start_partner(f);
    order next = {.timeout_seconds = timeout_seconds};
    while (next.role < role_count && known_roles[next.role] != role)
        next.role++;
    assert_in_range(next.role, 0, role_count - 1);
    assert_ok(lathe_comm_id_create(&next.id));
    char ready;
    if (read(channel, &ready, 1) != 1)
        fail_msg("rank 1 has ended, with status %d", ranks_finish());
    assert_int_equal(send(channel, &next, sizeof next, MSG_NOSIGNAL), sizeof next);
    return join(f, &next, 0);
}

int ranks_finish(void) {
    if (!partner)
        return 0;
    int status;
    shutdown(channel, SHUT_WR);
    waitpid(partner, &status, 0);
    close(channel);
    partner = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
