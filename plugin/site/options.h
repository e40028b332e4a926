/* How many leading bits of an address name its site. */
#ifndef LANES_SITE_OPTIONS_H
#define LANES_SITE_OPTIONS_H

#include "options/types.h"

struct site_prefix {
    bool enabled;
    unsigned ipv4_bits, ipv6_bits;
};

extern const struct option site_options[];

#endif
