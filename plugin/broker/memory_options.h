/* The kinds of value that the memory options have. */
#ifndef LANES_BROKER_MEMORY_OPTIONS_H
#define LANES_BROKER_MEMORY_OPTIONS_H

#include "broker/option_types.h"

enum overflow {
    OVERFLOW_PAUSE,
    OVERFLOW_DROP,
};

/* 0 is no spool, so auto needs another value. */
#define SPOOL_LIMIT_AUTO UINT64_MAX

extern const struct option_type option_overflow;    /* enum overflow */
extern const struct option_type option_folder;      /* char * */
extern const struct option_type option_spool_limit; /* uint64_t */

#endif
