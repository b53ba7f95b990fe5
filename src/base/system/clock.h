#pragma once

/* Monotonic. */
double clock_seconds(void);
void clock_sleep(double seconds);
