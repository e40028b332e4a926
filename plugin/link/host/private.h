/* What measure.c and probing.c share. */
#pragma once

#include "link/host/measure.h"

#pragma weak mosquitto_client_pad
#pragma weak mosquitto_client_widen

/* A timer that fires later than this has met a stall in the broker, which could pass for congestion. */
#define TIMER_SLACK (LINK_MARGIN / 2)

bool measure_read_tcp(const struct session *session, struct tcp_reading *tcp);
void measure_read_meter(struct session *session);
void measure_schedule(struct session *session);
/* One packet lost from a probe makes BBR take the probe's pace for the link's, and it needs many seconds to recover.
 * Call this before a probe or a large message, which would otherwise measure only that. */
void measure_revive_bbr(struct session *session);

/* Whether a large message is ahead of whatever is sent now. */
static inline bool large_crossing(const struct session *session)
{
    const struct link_part *measure = session->link;
    return meter_running(&measure->meter) || (measure->last_large.entry && link_beyond_tcp(&measure->estimate));
}

/* Whether the site's own transfers, and not the link, may have delayed what was sent at `sent_at`. */
static inline bool site_was_busy(const struct session *session, instant_t sent_at)
{
    return session->link->site_busy_until && *session->link->site_busy_until >= sent_at;
}

/* When probing next needs the timer, and what it then does. */
instant_t probing_deadline(const struct session *session);
void probing_expire(struct session *session);

/* Makes a probe of the small message that is about to be written, if one is due. Says whether it did. */
bool probing_pad(struct session *session, const struct entry *entry);
void probing_acked(struct session *session, bool large_waiting);
/* The latest probe no longer counts. */
void probing_end(struct session *session);
