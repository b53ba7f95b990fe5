/* CUDA cards that are not here, and kernels compiled for them through NVRTC. */
#pragma once

#include "plan/choice.h"
#include "support/harness.h"

/* Compute capabilities, from the oldest that Lathe runs on. */
enum { ABSENT_CARDS = 7 };
extern const uint32_t absent_capabilities[ABSENT_CARDS];

lathe_device_info absent_card(uint32_t capability);

/* Skips the running test unless NVRTC is there and knows the card. */
void require_compiler_for(const lathe_device_info *card);

/* Compiles each program of a choice, and fails the test on an error or a warning of lost speed.
 * Returns the most bytes of stack that one of them uses. */
uint64_t compile_choice(const plan_choice *choice, const plan_task *task);
uint64_t compile_prologue(const prologue_spec *prologue, const plan_task *task);
