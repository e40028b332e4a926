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
};

/* These two return false if memory is out. */
bool routes_note_question(struct routes *routes, enum packet_type type, uint16_t id, int64_t stream);
bool routes_subscribe(struct routes *routes, const char *filter, int64_t stream);
void routes_unsubscribe(struct routes *routes, const char *filter);

int64_t routes_of_answer(const struct routes *routes, enum packet_type type, uint16_t id);
void routes_answered(struct routes *routes, enum packet_type type, uint16_t id);
int64_t routes_of_topic(const struct routes *routes, const char *topic);

/* Whether anything may yet be routed to the stream. */
bool routes_lead_to(const struct routes *routes, int64_t stream);
/* Forgets its subscriptions. */
void routes_close(struct routes *routes, int64_t stream);
void routes_free(struct routes *routes);
