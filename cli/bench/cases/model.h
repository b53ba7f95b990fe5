/* The cases that a checkpoint gives. */
#pragma once

#include "selection.h"

/* Appends a case for each layer of "PATH", or for the one in "PATH:LAYER". A bank gives one
 * expert's matrix. */
int model_cases(const char *spec, const selection *chosen, case_list *cases);
