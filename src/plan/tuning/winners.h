/* The tuner's winners on disk; docs/formats.md has the layout. One serves every band that shares
 * an M with the band that it was found for. */
#pragma once

#include "plan/request.h"

/* False if there is none, or it is stale, or the request or the band rules it out. */
bool winner_load(const plan_request *request, plan_band band, plan_choice *winner);
void winner_save(const plan_request *request, plan_band band, const plan_choice *winner);

/* Whether a stored result chose one of these families as it is today, among the vendors' libraries
 * that are found today. */
bool winner_is_current(const plan_family *const *families, const char *result);
