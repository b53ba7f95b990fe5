#pragma once

#include "plan/request.h"

/* Builds every setting that the allowed families propose for a band, bent to any pins, rejects
 * those that are wrong, and times the rest at the band's largest M. */
lathe_status tune(const plan_request *request, plan_band band, plan_choice *winner);
