/* bridge_rate and bridge_quota. Each line is a bridge's name, or *, and then its value. */
#pragma once

#include "options/types.h"
#include "tariff/quota.h"

struct tariff_options {
    struct text_list rates, quotas;
};

struct tariff_terms {
    double bytes_per_s; /* 0 for none */
    struct quota_limit quota;
};

extern const struct option tariff_options[];

/* Of the name that a line begins with. */
size_t tariff_name_bytes(const char *line);
bool tariff_line_names(const char *line, const char *name);
/* A line with the name wins over one with *, which is only for what `is_bridge`; and a later line over an earlier. */
struct tariff_terms tariff_terms_for(const struct tariff_options *options, const char *name, bool is_bridge);
