/* A message on its way over a bridge. */
#pragma once

#include <uthash.h>

#include "base/tally.h"
#include "outbox/message.h"

/* Topic, properties and payload, shared by the bridges that carry the message and by the journal that writes it.
 * `data` is laid out as the journal stores it:
 *
 *   | length of the properties, 4 bytes, lowest first | properties | topic | 0 | payload |      and one more 0 */
struct body {
    size_t *total_bytes; /* Of all bodies, kept up to date */
    size_t references;
    size_t bytes;
    uint8_t data[];
};

#define BODY_FRAMING_BYTES 5

/* Both return a body with one reference, or NULL. `block` is from malloc(), has its data in place, and has room for
 * the final 0. */
struct body *body_adopt(size_t *total_bytes, void *block, size_t bytes);
struct body *body_of(size_t *total_bytes, const struct carried_message *message);
/* Sets the message's topic, properties and payload, with a 0 after the topic. Returns false if it is damaged. */
bool body_read(const struct body *body, struct carried_message *message);
struct body *body_hold(struct body *body);
void body_release(struct body *body);

struct parcel {
    uint64_t id;
    uint64_t after_id;    /* For a Will: every message up to this one leaves first */
    int64_t expires_at_s; /* Since 1970; 0 for never */
    struct body *body;
    uint8_t qos;
    bool retain;
    bool stored; /* The shelf has it too */
    bool begun;  /* The far end may hold a part of it */

    struct flow *flow;
    struct parcel *prev, *next;
    uint64_t frame; /* That completed it */
    UT_hash_handle hh;
};

void parcel_free(struct parcel *parcel);
