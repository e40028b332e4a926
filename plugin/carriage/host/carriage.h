/* What a bridge does differently by its transport: strands on QUIC, and BBR behind a gate on TCP that loses packets. */
#pragma once

#include "congestion/gate.h"
#include "session/host/session.h"
#include "wire/receiver.h"
#include "wire/sender.h"

/* One connection's. All zero is none. */
struct carriage {
    struct session *session;
    struct sender *sender;
    struct receiver *receiver;
    struct timer *review; /* The bridge's, which calls carriage_review() */
    const char *name;
    bool is_quic;

    struct braid *braid; /* NULL unless data frames go by strands */

    struct gate gate;
    bool is_gated;
    double paced_bytes_per_s; /* As the gate last set it */
    instant_t looks_at;
    instant_t opens_at; /* 0 while the gate is open */
};

/* Set the first five members before. */
void carriage_begin(struct carriage *carriage, bool offers_strands);
/* After sender_greeted(). */
void carriage_greeted(struct carriage *carriage, const struct wire_hello *hello);
void carriage_end(struct carriage *carriage);

/* Whether TCP may be handed more than urgent frames now. If not, the session is woken when it may. */
bool carriage_is_open(struct carriage *carriage);
/* Takes the data frame that the sender has just made, unless that is to go in a PUBLISH. */
bool carriage_send(struct carriage *carriage, const struct wire_writer *writer);

/* Returns false if the connection is to end. */
typedef bool carriage_taker(void *context, struct span frame);
/* Gives `take` a turn's worth of the frames that have come, in `buffer`. Returns when it is next due. */
instant_t carriage_receive(struct carriage *carriage, uint8_t *buffer, carriage_taker *take, void *context);
instant_t carriage_review(struct carriage *carriage);
/* NULL, or why the connection must end. */
const char *carriage_error(const struct carriage *carriage);
