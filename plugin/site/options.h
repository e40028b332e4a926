/* How many leading bits of an address name its site. */
#pragma once

#include "options/types.h"

struct site_prefix {
    bool enabled;
    unsigned ipv4_bits, ipv6_bits;
};

extern const struct option site_options[];
