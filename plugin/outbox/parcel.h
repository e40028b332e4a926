/* A message on its way over a bridge. */
#pragma once

#include <uthash.h>

#include "base/tally.h"
#include "outbox/message.h"
#include "segment/row.h"
#include "segment/stream.h"

/* Topic, properties and payload, shared by the bridges that carry the message and by the journal that writes it.
 * `data` is laid out as the journal stores it:
 *
 *   | length of the properties, 4 bytes, lowest first | properties | topic | 0 | payload |      and one more 0
 *
 * With a source or a stream, the payload is there instead. */
struct body {
    size_t *total_bytes; /* Of all bodies, kept up to date */
    size_t references;
    size_t bytes;
    size_t held_bytes;             /* Of them, in `data` */
    struct spooled *source;        /* On its way to the journal */
    struct journal_stream *stream; /* On its way from there */
    struct window *windows;        /* What has been read of the stream, or is being */
    _Alignas(16) uint8_t data[];
};

#define BODY_FRAMING_BYTES 5

/* These return a body with one reference, or NULL. */
struct body *body_new(size_t *total_bytes, size_t bytes);
/* `body` is from malloc(), has its data in place, and has room for the final 0. */
struct body *body_adopt(size_t *total_bytes, struct body *body, size_t bytes);
/* A payload that is at NULL is left out. */
struct body *body_of(size_t *total_bytes, const struct carried_message *message);
/* Sets the message's topic, properties and payload, with a 0 after the topic. A payload that is not in `data` is at
 * NULL. Returns false if it is damaged. */
bool body_read(const struct body *body, struct carried_message *message);
/* Likewise, for one that has just been fetched. */
bool row_read(const struct journal_row *row, struct carried_message *message);
struct body *body_hold(struct body *body);
void body_release(struct body *body);

struct parcel {
    uint64_t id;
    uint64_t after_id;    /* For a Will: its author's messages up to this one leave first */
    int64_t expires_at_s; /* Since 1970; 0 for never */
    struct body *body;
    uint32_t author; /* A hash of its publisher, or UNKNOWN_AUTHOR */
    uint8_t qos;
    bool retain;
    bool restores; /* It is the far end's own retained message, and is wanted only if that has lost it */
    bool stored;   /* The shelf has it too */
    bool begun;    /* The far end may hold a part of it */
    uint32_t cleared_flows, recalls; /* So many flows were found not to hold it up, when the outbox had so many */
    int64_t taken_at_ms;             /* Since 1970; 0 if not known */

    struct flow *flow;
    struct parcel *prev, *next;
    uint64_t frame; /* That completed it */
    UT_hash_handle hh;
};

/* Takes over the reference to `fields->body`, which may be NULL. Returns NULL if it is, or if out of memory. */
struct parcel *parcel_new(const struct parcel *fields);
void parcel_free(struct parcel *parcel);
