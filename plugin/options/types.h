/* The kinds of value that an option can have. A feature may add its own. */
#pragma once

#include "base/filter.h"
#include "base/units.h"

#define OPTION_ALLOWED_SIZE 256
#define OPTION_HINT_SIZE 400

/* One row of a feature's table, which ends with a row that has no name. */
struct option {
    const char *name;
    const struct option_type *type;
    size_t offset;            /* of its field in the feature's options */
    const char *fallback;     /* NULL leaves the field zero */
    uint64_t least, most;     /* for sizes and times */
    const char *const *words; /* for a word, those allowed; for a list, those that it always has. Ends with NULL */
    uint64_t automatic;
    bool takes_auto;  /* which is stored as `automatic` */
    bool live;        /* a command can change it: its field owns no memory, and fits in 8 bytes */
    bool per_session; /* and one session can have a value of its own */
    bool secret;      /* its value is never shown */
    bool restart;     /* a reload cannot change it */
    /* If a reload can make only some changes: whether it can make this one. */
    bool (*can_change)(const void *field, const void *wanted);
};

struct option_type {
    /* On failure the field is unchanged. */
    bool (*parse)(const struct option *option, const char *text, void *field);
    /* Completes "it must be ...": either fixed, or written for the option. */
    const char *allowed;
    void (*describe)(const struct option *option, char allowed[OPTION_ALLOWED_SIZE]);
    /* Needed for live options. */
    void (*format)(const struct option *option, const void *field, char text[UNIT_TEXT_SIZE]);
    /* Needed if the field owns memory. */
    void (*release)(void *field);
    /* For a valid value that is probably a slip: completes "The value ...", and names what was likely meant. */
    bool (*slip)(const struct option *option, const char *text, char hint[OPTION_HINT_SIZE]);
    bool repeatable;
    /* Of the field, which a reload moves as it is. Without this, options of the type need a restart. */
    size_t bytes;
    bool reads_files; /* So a reload replaces the value even if its lines are the same */
};

extern const struct option_type option_size;    /* uint64_t */
extern const struct option_type option_time;    /* duration_t */
extern const struct option_type option_word;    /* An enum: the index in `words` */
extern const struct option_type option_topic;   /* char * */
extern const struct option_type option_filters; /* struct text_list */

/* Whoever types quotes means them as quoting, which Mosquitto's configuration does not have. */
bool option_is_bare(const char *text);

/* For further types whose field is a char *, or a struct text_list. */
bool option_store_text(const char *text, void *field);
void option_release_text(void *field);
bool option_append_text(const char *text, void *field);
void option_release_list(void *field);
