/* The kinds of value that an option can have. */
#ifndef LANES_BROKER_OPTION_TYPES_H
#define LANES_BROKER_OPTION_TYPES_H

#include "base/units.h"

#define OPTION_ALLOWED_SIZE 256

struct option {
    const char *name;
    const struct option_type *type;
    size_t offset;        /* of its field in struct options */
    const char *fallback; /* NULL leaves the field zero */
    uint64_t least, most; /* for sizes and times */
    bool takes_auto;      /* which is stored as 0 */
    bool live;            /* it can change while the broker runs */
    bool secret;          /* its value is never shown */
};

struct option_type {
    /* On failure the field is unchanged. */
    bool (*parse)(const struct option *option, const char *text, void *field);
    /* Completes "it must be ...". */
    void (*describe)(const struct option *option, char allowed[OPTION_ALLOWED_SIZE]);
    /* Needed for live options. */
    void (*format)(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE]);
    /* Needed if the field owns memory. */
    void (*release)(void *field);
    bool repeatable;
};

/* How many leading bits of an address name its site. */
struct site_prefix {
    bool enabled;
    unsigned ipv4_bits, ipv6_bits;
};

extern const struct option_type option_size;        /* uint64_t */
extern const struct option_type option_time;        /* duration_t */
extern const struct option_type option_policy;      /* const struct policy * */
extern const struct option_type option_topic;       /* char * */
extern const struct option_type option_filters;     /* struct filter_list */
extern const struct option_type option_site_prefix; /* struct site_prefix */

/* For further types whose field is a char *, or a struct filter_list of any strings. */
bool option_store_text(const char *text, void *field);
void option_release_text(void *field);
bool option_append_text(const char *text, void *field);
void option_release_list(void *field);

#endif
