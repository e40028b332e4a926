#include "dial/fallback.h"

#define FIRST_PAUSE (2 * SECOND)
/* A probe that gets no answer sends about 5 KB, so this is 1.5 MB a day. */
#define LONGEST_PAUSE (300 * SECOND)
/* Some firewalls let the first packets of a flow through, so a handshake alone proves little. */
#define PROVEN_AFTER (60 * SECOND)
/* A connection that fails holds up messages for seconds, where a probe costs nothing but its bytes. */
#define RELAPSE_GROWTH 4
#define LONGEST_RELAPSE_PAUSE (3600 * SECOND)

bool fallback_dial(struct fallback *fallback)
{
    if (fallback->state == FALLBACK_TCP_TRIED)
        *fallback = (struct fallback){0};
    if (fallback->state != FALLBACK_QUIC)
        fallback->state = FALLBACK_TCP_TRIED;
    return fallback->state != FALLBACK_QUIC;
}

void fallback_tcp_connected(struct fallback *fallback)
{
    if (fallback->state == FALLBACK_TCP_TRIED)
        fallback->state = FALLBACK_TCP_WORKS;
}

void fallback_probe_failed(struct fallback *fallback)
{
    fallback->pause = later(fallback->pause, earlier(later(2 * fallback->pause, FIRST_PAUSE), LONGEST_PAUSE));
}

void fallback_quic_failed(struct fallback *fallback, duration_t worked)
{
    fallback->state = FALLBACK_TCP_NEXT;
    if (worked >= PROVEN_AFTER)
        fallback->pause = 0;
    else
        fallback->pause = earlier(later(RELAPSE_GROWTH * fallback->pause, FIRST_PAUSE), LONGEST_RELAPSE_PAUSE);
}

void fallback_quic_works(struct fallback *fallback)
{
    fallback->state = FALLBACK_QUIC;
}
