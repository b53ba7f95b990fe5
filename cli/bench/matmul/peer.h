/* A matmul workload as a user of the vendor's library would run it, at its best. */
#pragma once

#include "stages.h"

size_t matmul_list_peers(const lathe_device_info *device, const peer_kind *kinds[MAX_PEERS]);

int matmul_peer_create(const workload *work, peer_library *library, double seconds,
                       contestant **made, size_t *candidates);
