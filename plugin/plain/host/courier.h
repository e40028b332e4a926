/* Takes an outbox to an ordinary far end, as plain PUBLISH packets.
 *
 * At the moment when a message can go, its copy is put in flight in Mosquitto's session, which remaps it, gives it a
 * packet id and resends it after a cut, as for any bridge. The message stays in the journal until that copy is
 * acknowledged.
 *
 *   choose.c     what goes next
 *   flights.c    a copy in flight, and what its end means
 *   hand_back.c  the way back to stock Mosquitto
 *   ids.c        packet ids at QoS 2
 *   watch.c      a far end that closes the connection, or does not answer */
#pragma once

#include "backlog/host/backlog.h"
#include "outbox/host/outlet.h"
#include "outbox/shares.h"
#include "plain/blame.h"
#include "wire/pacer.h"

/* Reasons of our own for FATE_REFUSED, beside MQTT's codes. */
#define REFUSED_BY_CLOSING 1
#define REFUSED_UNTRIED 2
#define REFUSED_BY_SILENCE 3

#define COURIER_IDS (UINT16_MAX + 1 - MOSQ_COURIER_FIRST_MID)
/* The id of a copy that is only a PUBREL. */
#define RELEASE_ID UINT64_MAX

struct copy {
    struct courier *courier; /* NULL once that is gone */
    struct parcel *parcel;   /* NULL if it is unwanted, or is from an earlier run and has not been met yet */
    uint64_t id;
    char *source; /* Mosquitto's, which names the original */
    bool unwanted, bulk, urgent;
    bool on_wire;          /* Of this connection */
    bool was_passed;       /* A later one has been acknowledged, on any connection */
    uint8_t times_ignored; /* Connections that were given up while it was unanswered */
    uint16_t packet_id;    /* At QoS 2; otherwise 0 */
    instant_t passed_at;   /* When it was passed on this connection, or 0 */
    struct pacer_stamp stamp;
    struct suspicion suspicion;
    struct copy *prev, *next;
};

struct courier {
    struct outlet *outlet;
    /* Called once for each message, just before it is freed. `reason` goes with FATE_REFUSED. */
    void (*finished)(void *context, const struct parcel *parcel, enum fate fate, uint8_t reason);
    void (*review_soon)(void *context);
    void *context;

    struct copy *copies;    /* In the order sent */
    struct copy *handing;   /* To Mosquitto, further up the stack */
    struct copy *delivered; /* From an earlier run, and acknowledged before they were met */
    uint64_t last_restored_id;
    struct parcel *returned; /* They go back in the outbox once nothing is in flight */
    size_t on_wire_count, bulk_count, urgent_count, ignored_count, taken_bytes;

    uint8_t ids_in_use[COURIER_IDS / 8];
    bool ids_may_be_held;  /* By the far end. The journal keeps this */
    bool ids_are_released; /* On this connection */
    unsigned failed_releases;
    bool refuses_qos2; /* So those messages go at QoS 1 */
    int address;       /* Of the last connection, counting from 1 */
    uint64_t moved_id; /* The oldest message in flight when that last changed */

    struct pacer pacer;
    struct shares shares;
    size_t small_bulk_bytes; /* Since the last large message */
    struct blame blame;
    bool holds_flows; /* That are blamed, and cannot be set aside */
    instant_t connected_at, heard_at, resting_until, wake_at;
    duration_t socket_round_trip;
    bool has_ack, timed_out;
    unsigned timeouts_in_a_row;

    /* For a far end that is over its quota. */
    size_t narrowed_window, acks_since_widening;
    duration_t rest;
    uint64_t throttled_id;
    unsigned throttled_count;
    bool took_another;

    bool is_handing_back, has_handed_back;
    uint64_t handed_back_messages, database_version;
};

/* flights.c. Mosquitto's hooks: */
bool courier_follow(struct courier *courier, void *entry, const struct mosquitto_entry_info *info);
int courier_resend(void *entry);
void courier_ended(void *entry, enum mosquitto_entry_end end, uint8_t reason_code);

/* The id of the journal's message that this is a copy of, or 0. */
uint64_t courier_original_of(const struct mosquitto_base_msg *msg);
/* Puts what is in flight back in the outbox, and has its copies dropped. With `wanted`, only if that is true of one,
 * or may be. */
void courier_recall(struct courier *courier, bool (*wanted)(void *context, const struct parcel *parcel), void *context);
void courier_put_back_returned(struct courier *courier);
void courier_free(struct courier *courier);
/* The parcel is next in its flow. Returns false if it must wait for the disk or for memory. */
bool courier_dispatch(struct courier *courier, struct parcel *parcel, struct suspicion suspicion);
/* Likewise: returns true if a copy from an earlier run has seen to it. */
bool courier_meet(struct courier *courier, struct parcel *parcel);
void courier_finish(struct courier *courier, struct parcel *taken, enum fate fate, uint8_t reason);
void courier_narrow_window(struct courier *courier);
/* The copy is unwanted from now on. Returns its parcel, or NULL. */
struct parcel *copy_detach(struct copy *copy);
void copy_take_off_wire(struct copy *copy, bool answered);
/* For the log and the operator. */
const char *refusal_text(uint8_t reason);

/* After an error Mosquitto has not taken the copy, which is still the caller's. */
int copy_enqueue(struct copy *copy, struct mosquitto_base_msg *msg);

/* ids.c. Returns 0 if none is free. */
uint16_t courier_free_id(const struct courier *courier, const struct parcel *parcel);
void copy_mark_id(const struct copy *copy, bool in_use);
/* Before each message. Returns whether it has sent anything. */
bool courier_release_ids(struct courier *courier, const struct parcel *next);
/* For a new connection, and for one that has ended with nothing in flight. */
void courier_doubt_ids(struct courier *courier);
void courier_trust_ids(struct courier *courier);
/* For a copy that keeps closing the connection. Returns true if its QoS may be why, and it is to go at QoS 1. */
bool courier_give_up_qos2(struct courier *courier, const struct copy *copy);

/* hand_back.c. The first two come before the last save, and the third after it. */
bool hand_back_fits(const struct lanes *lanes);
void courier_hand_back(struct courier *courier, struct backlog_walk **walks);
void courier_end_hand_back(struct courier *courier);

/* watch.c */
void courier_connected(struct courier *courier);
void courier_disconnected(struct courier *courier);
/* Returns when it is next due, or 0 if the connection must be closed, for the far end leaves a message unanswered. */
instant_t courier_review(struct courier *courier);
void courier_wake_at(struct courier *courier, instant_t at);
/* Whether a suspect may go now. If not, the client is woken when it may. */
bool courier_may_try_suspect(struct courier *courier);

/* choose.c */
size_t courier_window(const struct courier *courier);
size_t courier_free_places(const struct courier *courier, bool urgent);
/* From Mosquitto's `next`. Returns whether it has dealt with a message. */
bool courier_send(struct courier *courier);

static inline struct likeness likeness_of(const struct parcel *parcel)
{
    return (struct likeness){parcel->flow->key, parcel->body->bytes};
}

static inline bool goes_at_qos2(const struct courier *courier, const struct parcel *parcel)
{
    return parcel->qos == 2 && !courier->refuses_qos2;
}
