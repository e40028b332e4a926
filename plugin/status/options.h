/* The options of the status server. */
#ifndef LANES_STATUS_OPTIONS_H
#define LANES_STATUS_OPTIONS_H

#include "options/types.h"
#include "status/endpoint.h"

struct status_options {
    struct endpoint http; /* Off if it has no address */
    char *http_credential;
};

extern const struct option status_options[];

#endif
