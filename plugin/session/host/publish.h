/* The publish in progress. Mosquitto offers a message to all its subscribers in a row, and they share what is here. */
#pragma once

#include "base/host/mosquitto_api.h"

struct entry;
struct lanes;
struct session;

/* A bridge or a device, on whose behalf the plugin publishes. */
struct relay {
    /* Its message was offered to this session, which has queued it as `entry`, or with NULL has not. */
    void (*offered)(struct relay *relay, struct session *session, const struct entry *entry);
};

struct publish {
    const struct mosquitto_base_msg *msg; /* NULL between publishes. It may have been freed when `published` is heard */
    uint64_t store_id;
    struct relay *relay; /* Set by the relay around its call to Mosquitto */

    /* A feature's own, made when it is first needed. */
    const struct message_class *class;
    struct retaining *retaining;
    struct body *body;
};

/* The context of this message. Any other's has ended. */
struct publish *publish_of(struct lanes *lanes, const struct mosquitto_base_msg *msg);
/* Mosquitto does not say when a publish is over, so call this at whatever can only come after one. */
void publish_end(struct lanes *lanes);

/* The connected client that published the message, or NULL. */
struct session *publisher_of(const struct mosquitto_base_msg *msg);
