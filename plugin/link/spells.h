/* A link's spells of congestion: the one going on, and how long the last few lasted. */
#pragma once

#include "base/time.h"

#include <stdbool.h>

/* A cache line of them. */
#define SPELLS_REMEMBERED 32
/* A spell this old is the link's new normal. It leaves a slow sample time to say so within a minute. */
#define SPELL_LIMIT (45 * SECOND)

struct spells {
    instant_t since;     /* NEVER on a calm link */
    instant_t last_slow; /* the latest sign of the current spell */
    uint16_t lasted_ds[SPELLS_REMEMBERED];
    uint8_t count;
    uint8_t next;
};

void spells_init(struct spells *spells);

static inline bool spells_ongoing(const struct spells *spells)
{
    return spells->since != NEVER;
}

/* The link was slow from `from` to `now`. Returns true if that makes the spell the new normal, which ends it. */
bool spells_saw_slow(struct spells *spells, instant_t from, instant_t now);

/* Ends the current spell, if any, and remembers its length. */
void spells_saw_calm(struct spells *spells, instant_t now);

/* Ends the current spell as if it had never been. */
void spells_dismiss(struct spells *spells);

/* What the past says about waiting up to `patience` for the end of a spell that has lasted `age`. */
struct spell_forecast {
    double chance_of_end;
    double mean_wait_s;
};
struct spell_forecast spells_forecast(const struct spells *spells, duration_t age, duration_t patience);
