/* The options of the budget and the spool. */
#pragma once

#include "options/types.h"

enum overflow {
    OVERFLOW_PAUSE,
    OVERFLOW_DROP,
};

/* 0 is no spool, so auto needs another value. */
#define SPOOL_LIMIT_AUTO UINT64_MAX

struct memory_options {
    uint64_t budget_bytes; /* 0 for auto */
    char *spool_dir;
    uint64_t spool_limit_bytes;
    enum overflow overflow;
};

extern const struct option memory_options[];
