#include "link/spells.h"

#include <math.h>

#define DECISECOND (100 * MILLISECOND)
#define NEVER_ENDED UINT16_MAX
/* Beside its own past, a link is credited with two spells of exponential length, with the mean of Tseng et al. */
#define PRIOR_MEAN_S 17.5
#define PRIOR_WEIGHT 2.0

void spells_init(struct spells *spells)
{
    *spells = (struct spells){.since = NEVER};
}

static void remember(struct spells *spells, uint16_t lasted_ds)
{
    spells->lasted_ds[spells->next] = lasted_ds;
    spells->next = (spells->next + 1) % SPELLS_REMEMBERED;
    if (spells->count < SPELLS_REMEMBERED)
        spells->count++;
    spells->since = NEVER;
}

bool spells_saw_slow(struct spells *spells, instant_t from, instant_t now)
{
    /* After so long without a sample, nothing says that this is the same spell. */
    if (!spells_ongoing(spells) || from - spells->last_slow > SPELL_LIMIT)
        spells->since = from;
    spells->last_slow = now;
    if (now - spells->since < SPELL_LIMIT)
        return false;
    remember(spells, NEVER_ENDED);
    return true;
}

void spells_saw_calm(struct spells *spells, instant_t now)
{
    if (!spells_ongoing(spells))
        return;
    if (now - spells->last_slow > SPELL_LIMIT)
        spells_dismiss(spells);
    else
        remember(spells, (uint16_t)(later(now - spells->since, 0) / DECISECOND));
}

void spells_dismiss(struct spells *spells)
{
    spells->since = NEVER;
}

struct spell_forecast spells_forecast(const struct spells *spells, duration_t age, duration_t patience)
{
    double patience_s = to_seconds(patience);
    double weight = PRIOR_WEIGHT * exp(-to_seconds(age) / PRIOR_MEAN_S);
    double ended = weight * -expm1(-patience_s / PRIOR_MEAN_S);
    double waited_s = ended * PRIOR_MEAN_S;

    for (int i = 0; i < spells->count; i++) {
        duration_t left = spells->lasted_ds[i] == NEVER_ENDED ? NEVER : spells->lasted_ds[i] * DECISECOND - age;
        if (left <= 0)
            continue;
        weight += 1;
        ended += left <= patience;
        waited_s += to_seconds(earlier(left, patience));
    }
    if (weight == 0)
        return (struct spell_forecast){.chance_of_end = 0, .mean_wait_s = patience_s};
    return (struct spell_forecast){.chance_of_end = ended / weight, .mean_wait_s = waited_s / weight};
}
