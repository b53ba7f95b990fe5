#pragma once

#include "ops/matmul/request.h"

/* Builds every setting that the allowed families propose for a band, rejects those that are wrong,
 * and times the rest at the band's largest M. */
lathe_status tune(const matmul_request *request, matmul_band band, matmul_choice *winner);
