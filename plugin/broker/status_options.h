/* The options of the status server and of control. */
#ifndef LANES_BROKER_STATUS_OPTIONS_H
#define LANES_BROKER_STATUS_OPTIONS_H

#include "broker/option_types.h"
#include "sched/classify.h"
#include "status/endpoint.h"

struct status_options {
    struct endpoint http; /* Off if it has no address */
    char *http_credential;
    struct filter_list control_users;
};

extern const struct option_type option_endpoint;   /* struct endpoint */
extern const struct option_type option_credential; /* char * */
extern const struct option_type option_users;      /* struct filter_list */

/* Whether these options can go together. If not, `error` says why. */
bool status_options_agree(const struct status_options *options, char *error, size_t error_bytes);

#endif
