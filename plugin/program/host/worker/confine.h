#pragma once

#include <stdbool.h>

/* Leaves the process its standard input, a limited memory, and no way to open anything. */
bool confine(void);
