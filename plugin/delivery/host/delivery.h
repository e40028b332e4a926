/* A message's way through a session: admitted, chosen, acknowledged, removed. */
#pragma once

#include "sched/host/sched.h"

struct delivery {
    struct tally waiting[LANE_COUNT];
    struct tally urgent_waiting, urgent_sent; /* Of the small lane's */
    struct wait_histogram waits[LANE_COUNT];
    /* Unless it is NULL, this hears each answer of dispatch_next(). */
    void (*asked)(struct session *session, const struct entry *chosen, int free_slots);
};

struct delivery_part {
    struct session *session;
    enum wait_reason wait_reason;
    instant_t sent_at;
    uint64_t made_way_bytes;     /* Beyond what was needed */
    instant_t link_clear_at;     /* when the last large message stops queueing in the network */
    int64_t released_through;    /* messages up to this sequence number are not held */
    struct timer decision_timer; /* when to ask again about a held message */

    /* Recent small messages, counted in two spans. */
    instant_t small_since;
    uint32_t small_count;
    float earlier_small_per_s;
};

extern const struct module delivery_module;

/* Hands Mosquitto's sessions to the plugin. It must come before any other callback is registered. */
int delivery_register(struct lanes *lanes);

/* admission.c. Mosquitto's hooks are those that take void pointers. */
bool admission_offer(void *session, void *entry, const struct mosquitto_entry_info *info);
void admission_removed(void *session, void *entry, enum mosquitto_entry_end end);
/* What an entry is charged in its account. */
uint32_t admission_charge_for(const struct mosquitto_base_msg *msg, enum account account);
/* So many of the session's messages no longer wait. */
void admission_forget_kinds(struct session *session, struct tally urgent, struct tally keep_newest);
/* Takes a waiting message out of the queue to be sent. */
void admission_start_sending(struct session *session, struct entry *entry);
/* The session's recent rate of small messages. */
double admission_small_per_s(const struct session *session);

/* dispatch.c */
void *dispatch_next(void *session, int free_slots);
void dispatch_acked(void *session, void *entry);
void dispatch_drained(void *session);
enum wait_reason dispatch_wait_reason(const struct session *session);
/* Whether the large lane waits by our choice, which dispatch_release() ends for what waits now. */
bool dispatch_is_holding(const struct session *session);
void dispatch_release(struct session *session);
