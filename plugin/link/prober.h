/*
 * When to probe one subscriber. The first probe goes out on subscribing, and one is outstanding at a time. Links are
 * metered: once the calm round trip is known, probes go out only within a minute of a large message.
 */
#pragma once

#include "link/estimate.h"

/* Outlasts a spell, which ends within SPELL_LIMIT. */
#define PROBER_LINGER (60 * SECOND)
/* Probes that it takes to know the calm round trip and its deviation: one over CALM_GAIN. */
#define PROBER_LEARNING_PROBES 8

/* All zero is a stopped prober. */
struct prober {
    bool started;
    bool outstanding;
    bool wanted_now;  /* a probe is due at `asked_at`, whatever the interval */
    bool awaited;     /* a large message waits for the next answer */
    uint8_t answered; /* counts up to PROBER_LEARNING_PROBES */
    instant_t asked_at;
    instant_t sent_at;
    instant_t wanted_until; /* a minute after the latest large message */
};

void prober_start(struct prober *prober, instant_t now);
void prober_stop(struct prober *prober);

/* A large message has arrived for the subscriber, or is still waiting. */
void prober_saw_large(struct prober *prober, instant_t now);

/* When the next probe is due, which may be past; NEVER if none is. */
instant_t prober_due(const struct prober *prober, const struct link_estimate *link, duration_t interval);

/* `interval`, or on a thin link as much longer as keeps probes from crowding out messages. */
duration_t prober_thrifty_interval(const struct link_estimate *link, duration_t interval);

/* As prober_due(), where probes give way to messages. `large_crossing` is whether a large one is still on its way. */
instant_t prober_due_sparingly(const struct prober *prober, const struct link_estimate *link, duration_t interval,
                               bool large_crossing);

void prober_sent(struct prober *prober, instant_t now);
void prober_acked(struct prober *prober);

/* Until when a large message that restarted probing waits for the answer. In the past if none has to. */
instant_t prober_awaited_until(const struct prober *prober, duration_t threshold);
