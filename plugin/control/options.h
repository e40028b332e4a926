/* The options of control. They fill one struct text_list: the users who may send commands. */
#pragma once

#include "options/types.h"

extern const struct option control_options[];
