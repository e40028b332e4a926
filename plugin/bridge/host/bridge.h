/* A bridge: each of this broker's, whatever its far end, and each that connects here and speaks the bridge protocol.
 *
 *   bridge.c      its lifetime
 *   connection.c  agreeing on the protocol, and one connection from HELLO to its end
 *   out.c, in.c   messages on their way out, and from the far end
 *   ordinary.c    a far end that does not speak the protocol
 *   moving.c      a backlog's way from mosquitto.db, and back
 *   operate.c     pausing it, and looking into its backlog
 *   room.c        how fast the far end may send its backlog
 *   stored.c      what the journal keeps of it
 *   report.c      figures and log lines */
#pragma once

#include "backlog/host/backlog.h"
#include "bridge/echoes.h"
#include "bridge/options.h"
#include "bridge/position.h"
#include "carriage/host/carriage.h"
#include "plain/host/courier.h"
#include "plain/offer.h"

#define NOTED_TOPIC_BYTES 128
/* Further addresses share what is known of their offers. */
#define OFFER_ADDRESSES 4

struct connection {
    bool agreed, hello_sent, hello_received;
    bool offers_again; /* It is about to be closed, for the next to carry the offer */
    int version;
    struct carriage carriage;
    uint64_t number;
    int64_t began_at_ms; /* Since 1970 */
    bool tells_ages;
    int address;       /* Which of several it goes to, or -1 */
    uint32_t flow;     /* Of the message that is being published */
    bool rewound;      /* It is about to be closed, for a new stream to begin */
    bool republishing; /* Retained messages that a restart here has lost */
    instant_t starved_at;
    instant_t heard_at, acked_at, data_at;
    uint64_t socket_acked_bytes;
    size_t unwanted_bytes; /* Of slices that came with no room for them */
    bool published;        /* Of late, so that its subscribers are known */
    const char *failure;   /* Why it is about to be closed */
};

struct drain {
    instant_t began_at; /* 0 if there is none */
    uint64_t began_bytes;
    instant_t sampled_at[2];
    uint64_t sampled_bytes[2];
    bool logged;
};

/* The last CONNECT, while it may say something of the offer. */
struct attempt {
    bool under_way;
    int address;
    uint64_t written_bytes; /* Before it */
};

struct oldest {
    int64_t at_ms;       /* Since 1970; 0 if it is not known */
    uint64_t gone_bytes; /* From the outbox, as of the last search */
    instant_t rests_until;
    bool searching;
};

/* Mosquitto's, of messages that were in mosquitto.db. Both are 0 for none. */
struct store_ids {
    uint64_t first_id, last_id;
};

struct bridge {
    struct outlet outlet; /* First, so that one converts to the other */

    /* Stored */
    uint64_t stream, far_run;
    char *owner;             /* The user name that it belongs to, or NULL */
    bool outgoing;           /* It has or had a connection block in this broker */
    bool ordinary;           /* When last connected, its far end did not speak the protocol */
    struct text_list pauses; /* Topic filters, and "" for all */
    struct store_ids taken_before;

    struct courier courier;
    struct offer offers[OFFER_ADDRESSES];
    struct attempt attempt;
    bool warned;
    struct store_ids taken_now;
    uint64_t taken_over_messages;
    struct backlog_walk *walks;
    struct oldest oldest;

    struct sender sender;
    struct receiver receiver;
    struct connection connection;
    const struct mosquitto *accepted; /* The client whose CONNACK has agreed to the protocol */
    struct position position;
    struct bridge *namesake; /* A ring of those with one client id and different owners */
    bool displaced;          /* Another's client has had that id since */
    bool unsaved, has_unsettled_messages;
    instant_t restored_at;
    unsigned timeouts_in_a_row;
    instant_t offline_at;
    struct timer timer;

    struct relay relay;
    struct spool_buffer *buffers[FLOW_LANES];
    struct session *fullest; /* Of those that keep up with its messages */
    struct hold *holds;
    struct echo *echoes;
    instant_t called_at;  /* When the last CONNECT was made */
    instant_t parted_at;  /* When the last connection that got as far as a HELLO ended */
    uint64_t needed_work; /* The journal's group that has the marks of all that has been received */
    uint64_t settling_work, settling_commit, settling_frame;
    struct bridge *settling_prev, *settling_next;

    struct bridge_counters counters;
    struct drain drain;
    uint64_t logged_refused, logged_rejected;
    uint8_t refused_reason, rejected_reason;
    char refused_topic[NOTED_TOPIC_BYTES], rejected_topic[NOTED_TOPIC_BYTES];
    instant_t next_refusal_log_at;
};

struct bridges {
    struct bridge_options options;
    struct lanes *lanes;
    uint64_t run;
    struct bridge *settling;
    struct timer start_timer;
    bool started;
    enum {
        TAKEOVER_UNTRIED,
        TAKEOVER_GOES_ON,
        TAKEOVER_GIVEN_UP
    } takeover;
    uint8_t *frame;
    struct codec codec;
    struct purse packing; /* For the codec and the histories */
};

/* Any session's. */
struct bridge_part {
    struct session *session;
    uint64_t delivered; /* As last seen, and when that had changed */
    instant_t moved_at;
    uint32_t holds;     /* Flows that are held for it */
    uint32_t followers; /* Bridges that pace their backlog by its queue */
};

extern const struct module bridge_module;

static inline struct bridge *bridge_of(struct outlet *outlet)
{
    return (struct bridge *)outlet;
}

#define FOR_EACH_BRIDGE(lanes, bridge)                                            \
    for (struct bridge * (bridge) = bridge_of((lanes)->outlets->by_id); (bridge); \
         (bridge) = (bridge)->outlet.by_id.next)

/* bridge.c: both return NULL if there can be none. */
struct bridge *bridge_new(struct lanes *lanes, const char *client_id, uint64_t number);
/* The client's own, which is made if need be. */
struct bridge *bridge_for(struct lanes *lanes, const struct mosquitto *client);
/* Likewise, but none is made. */
struct bridge *bridge_find(struct lanes *lanes, const struct mosquitto *client);
/* The one that a session with this id feeds, or NULL. */
struct bridge *bridge_named(struct lanes *lanes, const char *client_id);
/* The client id has passed to `bridge`, or with NULL to a client that has none. */
void bridge_claim_name(struct lanes *lanes, const char *client_id, struct bridge *bridge);
/* Only one with each client id is. */
bool bridge_is_shown(const struct bridge *bridge);
bool bridge_set_owner(struct bridge *bridge, const char *username);
void bridge_free_all(struct lanes *lanes);
/* Its connection block has been renamed or removed. */
bool bridge_is_abandoned(const struct bridge *bridge);
/* Has all that is due done at the next turn. */
void bridge_review_soon(struct bridge *bridge);
void bridge_discard_all(struct bridge *bridge, enum discard_reason reason);
uint64_t bridge_random(void);

/* connection.c */
void connection_hello(void *lanes, struct mosquitto *client, const mosquitto_property *received,
                      mosquitto_property **properties);
int connection_intercept(void *lanes, struct mosquitto *client, const struct mosquitto_base_msg *msg, uint8_t *reason);
void connection_begins(struct session *session, const mosquitto_property *properties);
void connection_ends(struct session *session);
bool connection_send(struct session *session);
/* Each review returns when it is next due. */
instant_t connection_review(struct bridge *bridge);

/* out.c */
extern const struct sender_hooks bridge_sender_hooks;

/* in.c */
extern const struct receiver_hooks bridge_receiver_hooks;
const char *incoming_take(struct bridge *bridge, const struct wire_frame *frame);
/* Stores half-received messages, and reads back those of an earlier run. Returns when it is next due. */
instant_t incoming_review(struct bridge *bridge);
bool incoming_buffers_have_room(struct bridge *bridge);

/* ordinary.c. Whether the CONNECT that is being made carries the offer; and what bridge_offer says. */
bool ordinary_may_offer(struct bridge *bridge, const struct mosquitto *client);
bool ordinary_is_to_offer(const struct lanes *lanes, const char *name);
/* Once, if its settings lose messages in an outage. */
void ordinary_warn(struct bridge *bridge, const struct mosquitto *client, bool far_end_is_known);
/* These two are for any far end. The second returns 0 if it has closed the connection. */
void ordinary_connected(struct bridge *bridge);
instant_t ordinary_review(struct bridge *bridge);
bool ordinary_send(struct bridge *bridge);
void ordinary_forget_retained(struct bridge *bridge);
void ordinary_note_refusal(struct bridge *bridge, const struct parcel *parcel, const char *topic, uint8_t reason);
bool ordinary_has_newer_retained(const struct bridge *bridge, const char *topic);

/* moving.c. Returns false to leave a restored message of a configured bridge to its session. */
bool takeover_offer(struct session *session, const struct mosquitto_entry_info *info);
void takeover_end(struct bridge *bridge);
/* Returns whether a persistence plugin must commit now. */
bool hand_back_all(struct lanes *lanes);

/* operate.c. The filter "" is the whole bridge. Returns false if out of memory. */
bool bridge_pause(struct bridge *bridge, const char *filter, bool stored);
/* With NULL, all that is paused. */
void bridge_resume(struct bridge *bridge, const char *filter);
bool bridge_has_pause(const struct bridge *bridge, const char *filter);
/* What has left the outbox and is not confirmed yet. */
void bridge_visit_sent(struct bridge *bridge, struct backlog_walk *walk);
/* Takes a message that was set aside, or returns false. */
bool bridge_retry(struct bridge *bridge, struct parcel *parcel);
/* Brings `oldest` up to date, at once or when the journal has answered; unless `anyway`, not too often. */
void bridge_find_oldest(struct bridge *bridge, bool anyway);

/* room.c */
void room_offered(struct relay *relay, struct session *session, const struct entry *entry);
/* Releases the flows whose subscribers have caught up. */
void room_release(struct bridge *bridge);
/* That subscriber, or with NULL all. */
void room_forget(struct bridge *bridge, const struct session *session);
uint64_t room_for_sender(struct bridge *bridge);

/* stored.c: opens the journal, and makes the bridges that are in it. */
bool bridges_open_journal(struct lanes *lanes, bool exists);
void bridge_save(struct bridge *bridge);

/* report.c */
const char *bridge_name(const struct bridge *bridge);
struct bridge_figures bridge_figures(const struct bridge *bridge);
void report_abandoned(const struct bridge *bridge);
void report_connected(struct bridge *bridge);
instant_t report_review(struct bridge *bridge);
void report_note_topic(char noted[NOTED_TOPIC_BYTES], struct span topic);
