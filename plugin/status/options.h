/* The options of the status server. */
#pragma once

#include "options/types.h"
#include "status/endpoint.h"

struct status_options {
    struct endpoint http; /* Off if it has no address */
    char *http_credential;
};

extern const struct option status_options[];
