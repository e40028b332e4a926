#include "session/discards.h"

#include <string.h>

/* After this long without one, a client's discards begin a new row. */
#define SPELL_GAP (60 * SECOND)
/* A row this fresh keeps its place, so that the list stands still while thousands of clients are losing messages. */
#define FRESH (5 * SECOND)

bool discard_is_loss(enum discard_reason reason)
{
    return reason != DISCARD_SUPERSEDED && reason != DISCARD_EXPIRED && reason != DISCARD_DENIED &&
           reason != DISCARD_OVERSIZE && reason != DISCARD_SESSION_ENDED && reason != DISCARD_PURGED;
}

static bool goes_on(const struct discard_row *row, const struct discard *discard, instant_t now)
{
    return row->owner == discard->owner && row->reason == discard->reason && now - row->last_at < SPELL_GAP &&
           strncmp(row->client, discard->client, NAME_MAX_BYTES / 4) == 0;
}

/* Losses have the first half to themselves, so that no number of other discards pushes them out. */
static struct discard_row *row_for(struct recent_discards *recent, const struct discard *discard, instant_t now)
{
    struct discard_row *first = &recent->rows[discard_is_loss(discard->reason) ? 0 : DISCARD_ROWS / 2], *oldest = first;
    for (struct discard_row *row = first; row < first + DISCARD_ROWS / 2; row++) {
        if (row->messages && goes_on(row, discard, now))
            return row;
        if (row->last_at < oldest->last_at)
            oldest = row;
    }
    if (oldest->messages && now - oldest->last_at < FRESH)
        return NULL;
    *oldest = (struct discard_row){
        .owner = discard->owner, .is_bridge = discard->is_bridge, .reason = discard->reason, .first_at = now};
    name_show(oldest->client, discard->client);
    return oldest;
}

void discards_note(struct recent_discards *recent, const struct discard *discard, instant_t now)
{
    /* A newer value that takes an older one's place is no news. */
    bool is_news = discard->messages > 0 && discard->reason != DISCARD_SUPERSEDED;
    struct discard_row *row = is_news ? row_for(recent, discard, now) : NULL;
    if (!row)
        return;
    row->messages += discard->messages;
    row->last_at = now;
    if (discard->topic)
        name_show(row->topic, discard->topic);
}
