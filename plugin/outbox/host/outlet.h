/* All that is kept for one bridge's far end: its outbox, on the journal. It outlives connections, sessions and
 * restarts. */
#pragma once

#include "journal/host/scribe.h"
#include "outbox/keeper.h"
#include "outbox/options.h"
#include "retained/table.h"

struct outlet {
    struct lanes *lanes;
    struct session *session; /* NULL while Mosquitto has none for it */
    char *client_id;

    /* Stored */
    bool ordinary;     /* It connects here, and last time as an ordinary client */
    int64_t seen_at_s; /* 0 while it is connected, or is in this broker's configuration */
    int64_t keep_s;    /* How long its messages outlast a connection */
    struct retained *retained;
    bool session_is_stored;
    struct found_session *found_session; /* From the journal, until the first turn */

    struct keeper keeper;
    struct timer expiry_timer;
    instant_t expiry_rests_until;
    bool in_use; /* Further up the stack, so that nothing may be added */
    bool has_paused_publishers;
    uint64_t full_at_bytes; /* What it held when room ran out or it last paused a publisher; 0 while it has room */
    bool wants_own_retained, restores_retained;
    uint64_t added_bytes, discarded_messages; /* Ever */

    UT_hash_handle by_id, by_number;
};

struct outlets {
    struct outbox_options options;
    struct outlet *by_id, *by_number;
    uint64_t last_number;
    uint64_t promised_bytes; /* Of the disk, to bridges that have not used them */
    instant_t promises_last_until;
    size_t journaled_count;
    uint64_t synced_commit; /* The last that a publisher has to wait for */
};

extern const struct module outbox_module;

/* outlet.c. `outlet` is zeroed. Returns false if out of memory. */
bool outlet_open(struct outlet *outlet, struct lanes *lanes, const char *client_id, uint64_t number);
void outlet_close(struct outlet *outlet);
struct outlet *outlet_find(const struct outlets *outlets, const char *client_id);
struct outlet *outlet_numbered(const struct outlets *outlets, uint64_t number);
/* With NULL it has no session. */
void outlet_attach(struct outlet *outlet, struct session *session);
/* Of its connection block; NULL if it has none in this broker. */
const char *outlet_bridge_name(const struct outlet *outlet);
void outlet_set_terms(struct outlet *outlet, bool ordinary, int64_t keep_s);
bool outlet_is_journaled(const struct outlet *outlet);
void outlet_count_discards(struct outlet *outlet, enum discard_reason reason, uint64_t count);
/* Call when messages that expire may have gone on the shelf. */
void outlet_expire_soon(struct outlet *outlet);
/* Lets the publishers that it has paused go on, if it has room again or `anyway`. */
void outlet_resume_publishers(struct outlet *outlet, bool anyway);
/* Nothing may be out with the sender. */
void outlet_discard_all(struct outlet *outlet, enum discard_reason reason);
/* For any keeper's `read` hook. Its `fetched` hook hears when the window has been read. */
void keeper_read(struct lanes *lanes, struct window *window);

/* take.c. `sent_bytes` of the outbox only wait to be confirmed. */
void outlet_take(struct outlet *outlet, const struct mosquitto_entry_info *info, size_t sent_bytes);
/* Takes a message that was set aside, or returns false. */
bool outlet_add_again(struct outlet *outlet, struct parcel *parcel);
/* The one copy of the message that is being published: a new reference, or NULL. */
struct body *publish_body(struct lanes *lanes, const struct mosquitto_base_msg *msg);
/* Holds its publisher's ack until the journal has it, if it is `durable`, and the publisher while the journal lags. */
void publish_await_journal(struct lanes *lanes, const struct mosquitto_base_msg *msg, bool durable);
/* Mosquitto's hook. */
uint64_t outlet_route_early(void *session, bool dup);

/* room.c. Whether the message is to be taken. That may pause its publisher, or discard others. */
bool outlet_make_room(struct outlet *outlet, const struct mosquitto_entry_info *info, const struct arrival *arrival,
                      size_t sent_bytes);
/* Counts the messages that have made way. */
void outlet_count_shed(struct outlet *outlet);
/* For a message of any class. */
bool outlet_has_room(const struct outlet *outlet, uint64_t bytes);
/* As in struct shelf. */
bool outboxes_can_spare(const struct lanes *lanes, size_t bytes, enum need need);
bool outlet_can_spare(const struct outlet *outlet, size_t bytes, enum need need);

/* retained.c. The second does nothing if the first fails. */
bool outlet_can_note_retained(struct outlet *outlet, const struct mosquitto_base_msg *msg);
void outlet_note_retained(struct outlet *outlet, const struct mosquitto_base_msg *msg, uint64_t id, bool durable);
bool outlet_is_source_of(const struct outlet *outlet, const struct mosquitto_base_msg *msg);
void outlet_clear_retained(struct outlet *outlet);
/* Whether the far end has this one or a newer, or is going to. */
bool outlet_has_retained(const struct outlet *outlet, const struct mosquitto_base_msg *msg);
void outlet_forget_retained(struct outlet *outlet, struct retained *entry);
/* A broker that has restarted may have lost its retained messages, even those that came from there. These are sent
 * back to one that has lost all its state, or that `can_restore`: it publishes only those that it lacks. */
void outlet_resend_retained(struct outlet *outlet, bool has_restarted, bool lost_state, bool can_restore);

/* subscriptions.c */
void subscriptions_connected(struct outlet *outlet, const struct mosquitto_client_terms *terms);
void subscriptions_change(struct session *session, const struct mosquitto_subscription *subscription, bool added);
void subscriptions_forget(struct outlet *outlet);
/* Both take a record of the journal, and return false if they cannot. */
bool subscriptions_found_session(struct outlet *outlet, const uint64_t *values, const char *username);
bool subscriptions_found(struct outlet *outlet, const uint64_t *values, const char *filter);
void subscriptions_free_found(struct outlet *outlet);
/* For the first turn: Mosquitto has restored what it has, and has read no socket. */
void subscriptions_restore(struct outlet *outlet);

/* leaving.c: the parcel as the broker knew it, but for a payload that is streamed. The caller frees its properties. */
enum fate outlet_unpack(const struct outlet *outlet, const struct parcel *parcel, struct carried_message *stored,
                        struct mosquitto_base_msg *msg);
/* An address for a streamed payload, for plugins that look at it: nothing is read unless they do. NULL on failure. */
uint8_t *stream_map(struct journal_stream *stream);
void stream_unmap(const struct journal_stream *stream, uint8_t *payload);
void outlet_set_aside(struct outlet *outlet, const struct parcel *parcel, uint8_t reason);
void outlet_count_unsent(struct outlet *outlet, const struct parcel *parcel, enum fate fate);

static inline enum fate fate_of(int error)
{
    return error == MOSQ_ERR_SUCCESS ? FATE_DELIVERED : error == MOSQ_ERR_NOMEM ? FATE_NO_MEMORY : FATE_DENIED;
}

static inline uint32_t packed_bytes(const mosquitto_property *properties)
{
    return properties ? mosquitto_property_get_remaining_length(properties) : 0;
}
