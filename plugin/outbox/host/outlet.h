/* All that is kept for one bridge's far end: its outbox, on the journal. It outlives connections, sessions and
 * restarts. */
#pragma once

#include "journal/host/scribe.h"
#include "outbox/options.h"
#include "outbox/outbox.h"
#include "outbox/retained.h"

#define PUBLISHER_BUCKETS 256

struct outlet {
    struct lanes *lanes;
    struct session *session; /* NULL while Mosquitto has none for it */
    char *client_id;

    /* Stored */
    int64_t number;
    bool ordinary;     /* When last connected, it did not speak the bridge protocol */
    int64_t seen_at_s; /* 0 while it is connected, or is in this broker's configuration */
    int64_t keep_s;    /* How long its messages outlast a connection */
    struct retained *retained;
    bool session_is_stored;
    struct found_session *found_session; /* From the journal, until the first turn */

    struct outbox outbox;
    bool in_use; /* Further up the stack, so that nothing may be added */
    bool wants_own_retained, has_paused_publishers;
    uint64_t last_ids[PUBLISHER_BUCKETS];     /* Of the messages taken, by a hash of their publisher */
    int64_t generation;                       /* Of the outbox: answers to older fetches are ignored */
    uint64_t added_bytes, discarded_messages; /* Ever */

    UT_hash_handle by_id, by_number;
};

struct outlets {
    struct outbox_options options;
    struct outlet *by_id, *by_number;
    int64_t last_number;
    size_t journaled_count;
    uint64_t synced_commit; /* The last that a publisher has to wait for */
};

extern const struct module outbox_module;

/* outlet.c. `outlet` is zeroed. Returns false if out of memory. */
bool outlet_open(struct outlet *outlet, struct lanes *lanes, const char *client_id, int64_t number);
void outlet_close(struct outlet *outlet);
struct outlet *outlet_find(const struct outlets *outlets, const char *client_id);
struct outlet *outlet_numbered(const struct outlets *outlets, int64_t number);
/* With NULL it has no session. */
void outlet_attach(struct outlet *outlet, struct session *session);
/* Of its connection block; NULL if it has none in this broker. */
const char *outlet_bridge_name(const struct outlet *outlet);
void outlet_set_terms(struct outlet *outlet, bool ordinary, int64_t keep_s);
bool outlet_is_journaled(const struct outlet *outlet);
void outlet_count_discards(struct outlet *outlet, enum discard_reason reason, uint64_t count);
/* Nothing may be out with the sender. */
void outlet_discard_all(struct outlet *outlet, enum discard_reason reason);

/* take.c. `sent_bytes` of the outbox only wait to be confirmed. */
void outlet_take(struct outlet *outlet, const struct mosquitto_entry_info *info, size_t sent_bytes);
/* Mosquitto's hook. */
uint64_t outlet_route_early(void *session, bool dup);

/* retained.c: returns false if there is no room to note it. */
bool outlet_note_retained(struct outlet *outlet, const struct mosquitto_base_msg *msg, uint64_t id, bool durable);
/* Whether the far end has this one or a newer, or is going to. */
bool outlet_has_retained(const struct outlet *outlet, const struct mosquitto_base_msg *msg);
void outlet_forget_retained(struct outlet *outlet, struct retained *entry);
/* A broker that has restarted may have lost its retained messages. If it has lost all its state, then its own too. */
void outlet_resend_retained(struct outlet *outlet, bool has_restarted, bool its_own_too);

/* subscriptions.c */
void subscriptions_connected(struct outlet *outlet, const struct mosquitto_client_terms *terms);
void subscriptions_change(struct session *session, const struct mosquitto_subscription *subscription, bool added);
void subscriptions_forget(struct outlet *outlet);
/* Both take a record of the journal, and return false if they cannot. */
bool subscriptions_found_session(struct outlet *outlet, const int64_t *values, const char *username);
bool subscriptions_found(struct outlet *outlet, const int64_t *values, const char *filter);
void subscriptions_free_found(struct outlet *outlet);
/* For the first turn: Mosquitto has restored what it has, and has read no socket. */
void subscriptions_restore(struct outlet *outlet);

/* shelf.c */
extern const struct shelf journal_shelf;
/* Adds a step to the journal, and returns its commit. `body` may be NULL. */
uint64_t outlet_store(struct outlet *outlet, struct journal_step step, struct body *body, enum journal_urgency urgency);
void outlet_store_text(struct outlet *outlet, struct journal_step step, const char *text, enum journal_urgency urgency);
/* One of the steps whose only value is the bridge. */
void outlet_store_clearing(struct outlet *outlet, enum journal_step_kind kind);
/* For the journal's settings. */
void outlet_step_done(void *lanes, struct journal_step *step);

/* The count that every body is charged to. */
static inline size_t *outlet_memory(const struct outlet *outlet)
{
    return &outlet->lanes->memory->bridge_bytes;
}

static inline uint32_t packed_bytes(const mosquitto_property *properties)
{
    return properties ? mosquitto_property_get_remaining_length(properties) : 0;
}
