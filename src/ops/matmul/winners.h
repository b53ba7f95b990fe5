/* The tuner's winners on disk; docs/formats.md has the layout. One serves every band that shares
 * an M with the band that it was found for. */
#pragma once

#include "ops/matmul/request.h"

/* False if there is none, or it is stale, or the request or the band rules it out. */
bool winner_load(const matmul_request *request, matmul_band band, matmul_choice *winner);
void winner_save(const matmul_request *request, matmul_band band, const matmul_choice *winner);
