/* The options of control. They fill one struct text_list: the users who may send commands. */
#ifndef LANES_CONTROL_OPTIONS_H
#define LANES_CONTROL_OPTIONS_H

#include "options/types.h"

extern const struct option control_options[];

#endif
