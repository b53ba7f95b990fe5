/* Two real ranks on one GPU. The test is rank 0, and starts itself again as rank 1. NCCL allows
 * that if it takes them for two machines, which then talk over the loopback interface. */
#pragma once

#include "core/helpers.h"

/* What a rank does with its communicator. */
typedef void rank_role(const fixture *f, lathe_comm *comm);

/* Call it first, with every role that rank 1 may get. In rank 1 it does not return. */
void ranks_prepare(int argc, char **argv, rank_role *const *roles, size_t count);

/* Why a test of collectives cannot run on this device; NULL if it can. */
const char *ranks_obstacle(const fixture *f);

#define REQUIRE_NCCL(f)                                                                            \
    do {                                                                                           \
        const char *obstacle = ranks_obstacle(f);                                                  \
        if (obstacle)                                                                              \
            skip_because("%s", obstacle);                                                          \
    } while (0)

/* Joins rank 1 in a new group, where that plays `role`. It then keeps its communicator until the
 * next call here. */
lathe_comm *ranks_join(const fixture *f, rank_role *role, double timeout_seconds);

/* Lets rank 1 end, and gives its exit status, or 128 plus the signal. */
int ranks_finish(void);
