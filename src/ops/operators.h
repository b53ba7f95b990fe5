#pragma once

#include "plan/operator.h"

/* Every operator; ends with NULL. */
extern const operator_spec *const operators[];
