// The same program, through the C++ form of each macro.
#include "app.c" // NOLINT(bugprone-suspicious-include)
