/*
 * Which stream a packet for a client takes, as in EMQX: an answer takes its question's, and a delivery that of the
 * oldest subscription that it matches on a data stream. All else takes the control stream, which is the first.
 *
 * Nothing is noted about the control stream, so a client that has no other costs nothing here.
 */
#pragma once

#include "quic/account.h"
#include "transport/scan.h"

#define CONTROL_STREAM 0
/* Each delivery is matched against them. Later ones are served on the control stream. */
#define MOST_ROUTED_SUBSCRIPTIONS 1024

/* Zero it, and set `account`. */
struct routes {
    struct quic_account *account;
    struct question *questions;
    struct route *subscriptions;
    size_t subscription_count;
    uint32_t changes; /* While this stays the same, so does each topic's stream */
    size_t doubts;    /* Packets that await the client's answer, from streams that it has stopped reading */
};

/* These three return false if memory is out. The first hears of each packet from the client that has an id, and the
 * second of each PUBLISH or PUBREL to it that has. */
bool routes_note_question(struct routes *routes, enum packet_type type, uint16_t id, int64_t stream);
bool routes_await_answer(struct routes *routes, uint16_t id, int64_t stream);
bool routes_subscribe(struct routes *routes, const char *filter, int64_t stream);
void routes_unsubscribe(struct routes *routes, const char *filter);
void routes_forget_question(struct routes *routes, enum packet_type type, uint16_t id);

int64_t routes_of_answer(const struct routes *routes, enum packet_type type, uint16_t id);
void routes_answered(struct routes *routes, enum packet_type type, uint16_t id);
int64_t routes_of_topic(const struct routes *routes, const char *topic);

/* Whether anything may yet be routed to the stream, or something on it awaits an answer. */
bool routes_lead_to(const struct routes *routes, int64_t stream);
/* Forgets its subscriptions, and doubts that the client has seen what it has not answered. */
void routes_close(struct routes *routes, int64_t stream);
void routes_free(struct routes *routes);
