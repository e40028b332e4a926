#include "link/prober.h"

#include <math.h>

/* Probes take at most one part in so many of a calm link's time. Without that, large messages took twice as long on a
 * simulated cellular link at 5% loss. */
#define THRIFT 40
/* In congestion they are what ends a hold, but the probes of a whole site must not fill what is left of the link.
 * Without that, large messages were 9% later in `site` at 5 Mbit/s with probes. */
#define CONGESTED_THRIFT 4

void prober_start(struct prober *prober, instant_t now)
{
    if (!prober->started)
        *prober = (struct prober){.started = true, .wanted_now = true, .asked_at = now, .wanted_until = now};
}

void prober_stop(struct prober *prober)
{
    *prober = (struct prober){0};
}

static bool learning(const struct prober *prober)
{
    return prober->answered < PROBER_LEARNING_PROBES;
}

void prober_saw_large(struct prober *prober, instant_t now)
{
    if (!prober->started)
        return;
    if (now > prober->wanted_until && !learning(prober) && !prober->outstanding) {
        prober->wanted_now = prober->awaited = true;
        prober->asked_at = now;
    }
    prober->wanted_until = now + PROBER_LINGER;
}

instant_t prober_due(const struct prober *prober, const struct link_estimate *link, duration_t interval)
{
    if (!prober->started || prober->outstanding)
        return NEVER;
    if (prober->wanted_now)
        return prober->asked_at;
    instant_t next = prober->sent_at + interval;
    /* Answers that are all slow have not shown the calm round trip. They are the new normal within SPELL_LIMIT. */
    bool calm_unknown = learning(prober) || (!calm_known(&link->probes.calm_s) && link->probes.slow);
    return calm_unknown || next <= prober->wanted_until ? next : NEVER;
}

duration_t prober_thrifty_interval(const struct link_estimate *link, duration_t interval)
{
    const struct link_probes *probes = &link->probes;
    double rate = link_rate_bytes_per_s(link);

    if (probes->slow) {
        duration_t excess = from_seconds(probes->latest_s - probes->calm_s.mean);
        return later(interval, earlier(CONGESTED_THRIFT * excess, CONGESTED_THRIFT * interval));
    }
    if (rate == 0 || link->transfers.slow)
        return interval;
    return later(interval, from_seconds(fmin(THRIFT * probes->bytes / rate, to_seconds(PROBER_LINGER))));
}

instant_t prober_due_sparingly(const struct prober *prober, const struct link_estimate *link, duration_t interval,
                               bool large_crossing)
{
    /* A large message measures the link better than a probe that is stuck behind it. */
    if (large_crossing && !prober->wanted_now)
        return NEVER;
    return prober_due(prober, link, prober_thrifty_interval(link, interval));
}

void prober_sent(struct prober *prober, instant_t now)
{
    prober->outstanding = true;
    prober->wanted_now = false;
    prober->sent_at = now;
}

void prober_acked(struct prober *prober)
{
    prober->outstanding = prober->awaited = false;
    if (learning(prober))
        prober->answered++;
}

instant_t prober_awaited_until(const struct prober *prober, duration_t threshold)
{
    return prober->awaited ? prober->asked_at + threshold : 0;
}
