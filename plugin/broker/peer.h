/* The far end of a bridge, whichever side made the connection. It outlives connections, sessions and restarts.
 *
 *   peer.c           its lifetime
 *   peer_link.c      agreeing on the protocol, and one connection from HELLO to its end
 *   peer_take.c      messages for it, on their way into its outbox
 *   peer_retained.c  which retained ones it has had
 *   peer_out.c       messages on their way out
 *   peer_in.c        messages from it
 *   peer_session.c   its subscriptions here, across a restart
 *   peer_journal.c   what is stored
 *   peer_report.c    figures and log lines */
#ifndef LANES_BROKER_PEER_H
#define LANES_BROKER_PEER_H

#include <string.h>
#include <xxhash.h>

#include "bridge/receiver.h"
#include "bridge/sender.h"
#include "broker/subscriber.h"
#include "journal/journal.h"
#include "outbox/retained.h"

#define PUBLISHER_BUCKETS 256
#define NOTED_TOPIC_BYTES 128

/* One connection on which the protocol was agreed. */
struct peer_connection {
    bool agreed, hello_sent, hello_received;
    uint64_t number;
    uint64_t known_stream; /* Before its HELLO came */
    instant_t heard_at, acked_at, data_at;
    uint64_t socket_acked_bytes;
    size_t unwanted_bytes; /* Of slices that came with no room for them */
    bool published;        /* Of late, so that its subscribers are known */
    const char *failure;   /* Why it is about to be closed */
};

struct catch_up {
    instant_t began_at; /* 0 if there is none */
    uint64_t began_bytes;
    instant_t sampled_at[2];
    uint64_t sampled_bytes[2];
    bool logged;
};

struct peer {
    struct bridges *bridges;
    struct subscriber *subscriber; /* NULL while Mosquitto has no session for it */
    char *client_id;

    /* Stored */
    int64_t number;
    uint64_t stream, far_run;
    bool outgoing;     /* It has or had a connection block in this broker */
    bool ordinary;     /* When last connected, it did not speak the protocol */
    int64_t seen_at_s; /* 0 while it is connected, or is in this broker's configuration */
    int64_t keep_s;    /* How long its messages outlast a connection */
    struct retained *retained;
    bool session_is_stored;
    struct found_session *found_session; /* From the journal, until the first turn */

    struct outbox outbox;
    struct sender sender;
    struct receiver receiver;
    struct peer_connection connection;
    const struct mosquitto *accepted; /* The client whose CONNACK has agreed to the protocol */
    bool online;
    bool wants_own_retained, has_paused_publishers;
    unsigned timeouts_in_a_row;
    instant_t offline_at;
    struct timer timer;

    uint64_t last_ids[PUBLISHER_BUCKETS]; /* Of the messages taken, by a hash of their publisher */
    int64_t generation;                   /* Of the outbox: answers to older fetches are ignored */

    struct spool_buffer *buffers[FLOW_LANES];
    struct subscriber *fullest; /* Of those that keep up with its messages */
    uint64_t needed_commit;     /* For all that has been received */
    uint64_t settling_commit, settling_frame;
    struct peer *settling_prev, *settling_next;

    struct bridge_counters counters;
    uint64_t added_bytes; /* To the outbox, ever */
    struct catch_up catch_up;
    uint64_t logged_refused, logged_rejected;
    uint8_t refused_reason, rejected_reason;
    char refused_topic[NOTED_TOPIC_BYTES], rejected_topic[NOTED_TOPIC_BYTES];
    instant_t next_refusal_log_at;

    UT_hash_handle by_id, by_number;
};

struct bridges {
    struct lanes *lanes;
    struct peer *by_id, *by_number;
    int64_t last_number;
    size_t keeping_count; /* Peers whose messages are journaled */
    uint64_t run, next_id;

    struct journal *journal;
    bool durable;
    uint64_t synced_commit; /* The last that a publisher has to wait for */
    uint64_t known_commit;
    size_t shelf_in_memory_bytes; /* With no spool */
    instant_t lazy_since;
    struct peer *settling;
    struct timer journal_timer, start_timer;
    char open_error[JOURNAL_ERROR_BYTES];
    bool journal_timer_is_soon, logged_open, logged_failure, started, stopping;

    /* A message is offered to all its bridges in a row, and they share one copy. */
    struct body *last_body;
    uint64_t last_store_id;

    struct peer *publishing; /* Whose message is being published */
    struct peer *sending;    /* Whose outbox is in use, further up the stack */
    bool handing_back;
    uint8_t *frame;
};

/* peer.c */
struct peer *peer_find(struct bridges *bridges, const char *client_id);
struct peer *peer_numbered(struct bridges *bridges, int64_t number);
/* Both return NULL if there can be none. */
struct peer *peer_new(struct bridges *bridges, const char *client_id, int64_t number);
struct peer *peer_for(struct bridges *bridges, const char *client_id);
/* Gives an outgoing MQTT 5 bridge its peer, before it is known what the far end is. */
void peer_adopt_bridge(struct bridges *bridges, const struct mosquitto *client);
/* Of its connection block; NULL if it has none in this broker. */
const char *peer_bridge_name(const struct peer *peer);
/* Its connection block has been renamed or removed. */
bool peer_is_abandoned(const struct peer *peer);
void peer_attach(struct peer *peer, struct subscriber *subscriber);
void peer_detach(struct peer *peer);
void peer_free(struct peer *peer);
/* Sets what is stored about it. */
void peer_set_terms(struct peer *peer, bool ordinary, int64_t keep_s);
bool peer_is_journaled(const struct peer *peer);
/* Has all that is due done at the next turn. */
void peer_review_soon(struct peer *peer);
void peer_count_discards(struct peer *peer, enum discard_reason reason, uint64_t count);
void peer_discard_all(struct peer *peer, enum discard_reason reason);
uint64_t peer_random(void);

/* peer_link.c */
void peer_link_hello(void *lanes, struct mosquitto *client, const mosquitto_property *received,
                     mosquitto_property **properties);
int peer_link_intercept(void *lanes, struct mosquitto *client, const struct mosquitto_base_msg *msg, uint8_t *reason);
/* Each review returns when it is next due. */
instant_t peer_link_review(struct peer *peer);

/* peer_take.c: two of the carrier's hooks */
uint64_t peer_take(void *session, const struct mosquitto_entry_info *info, bool outgoing_bridge);
uint64_t peer_take_route_early(void *session, bool dup);

/* peer_retained.c */
/* Returns false if there is no room to note it. */
bool peer_retained_note(struct peer *peer, const struct mosquitto_base_msg *msg, uint64_t id, bool durable);
/* Whether the far end has this one or a newer, or is going to. */
bool peer_retained_has(const struct peer *peer, const struct mosquitto_base_msg *msg);
void peer_retained_forget(struct peer *peer, struct retained *entry);
/* A broker that has restarted may have lost its retained messages. If it has lost all its state, then its own too. */
void peer_retained_resend(struct peer *peer, bool its_own_too);

/* peer_out.c */
extern const struct sender_hooks peer_sender_hooks;
/* Moves some of the outbox to the session's own queue, for a far end that is an ordinary broker. */
void peer_out_hand_back(struct peer *peer);

/* peer_in.c */
extern const struct receiver_hooks peer_receiver_hooks;
const char *peer_in_take(struct peer *peer, const struct wire_frame *frame);
void peer_in_settle(struct peer *peer);
/* The peer's message is being queued for this subscriber. */
void peer_in_follow(struct peer *peer, struct subscriber *subscriber);
void peer_in_unfollow(struct peer *peer);
uint64_t peer_in_room(struct peer *peer);

/* peer_session.c */
void peer_session_connected(struct peer *peer, const struct mosquitto_client_terms *terms);
void peer_session_forget(struct peer *peer);
/* Both take a record of the journal, and return false if they cannot. */
bool peer_session_found(struct peer *peer, const int64_t *values, const char *username);
bool peer_session_found_subscription(struct peer *peer, const int64_t *values, const char *filter);
void peer_session_free_found(struct peer *peer);
/* For the first turn: Mosquitto has restored what it has, and has read no socket. */
void peer_session_restore(struct peer *peer);

/* peer_journal.c */
extern const struct shelf peer_shelf;
/* NULL if bridges are to have no journal. */
const char *peer_journal_folder(const struct lanes *lanes);
void peer_journal_prepare(struct bridges *bridges);
/* On failure `open_error` says why. */
bool peer_journal_open(struct bridges *bridges);
void peer_journal_close(struct bridges *bridges);
void peer_journal_soon(struct bridges *bridges);
/* `body` may be NULL. Returns the commit that the step belongs to. */
uint64_t peer_journal_add(struct bridges *bridges, struct journal_step step, struct body *body,
                          enum journal_urgency urgency);
void peer_journal_add_text(struct bridges *bridges, struct journal_step step, const char *text,
                           enum journal_urgency urgency);
uint64_t peer_journal_new_id(struct bridges *bridges);
void peer_journal_save(struct peer *peer);
/* One of the steps whose only value is the peer. */
void peer_journal_clear(struct peer *peer, enum journal_step_kind kind);
bool peer_journal_has_room(const struct bridges *bridges, size_t bytes);
/* Whether so much waits to be written that publishers must not be read from. */
bool peer_journal_lags(const struct bridges *bridges);
/* The count that every body is charged to. */
size_t *peer_journal_memory(struct bridges *bridges);

/* peer_report.c */
const char *peer_name(const struct peer *peer);
struct bridge_figures peer_figures(const struct peer *peer);
void peer_report_abandoned(const struct peer *peer);
void peer_report_connected(struct peer *peer);
instant_t peer_report_review(struct peer *peer);
void peer_note_topic(char noted[NOTED_TOPIC_BYTES], struct span topic);

static inline uint64_t hash_of(const char *text)
{
    return XXH3_64bits(text, strlen(text));
}

static inline struct span span_of(const void *bytes, size_t length)
{
    return (struct span){bytes, length};
}

static inline uint32_t packed_bytes(const mosquitto_property *properties)
{
    return properties ? mosquitto_property_get_remaining_length(properties) : 0;
}

#endif
