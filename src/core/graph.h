/* Commands as the nodes of graphs and executables. Both calls check the command's uses, copy what
 * they need of it, and see to its scratch. */
#pragma once

#include "core/command.h"

#include <lathe/graph.h>

/* `node` may be NULL. */
lathe_status graph_add(lathe_graph *graph, const lathe_after *after, const command *command,
                       lathe_node *node);

/* Refused, with nothing changed, if the command differs from the node's in its kind, owner, launch
 * flags, cluster size or early loading, or needs more scratch. */
lathe_status executable_update(lathe_executable *executable, lathe_node node,
                               const command *command);
