/* The broker's side of catch-up for one device.
 *
 * Every message says which span of record numbers it covers, and the ledger says which are already published. So
 * messages may be lost, repeated or late, and each record is still published once. A pass asks for each gap in the
 * ledger in turn, the open one at the end last. Passes repeat, with a growing rest, until one leaves no gap. */
#ifndef LANES_BRIDGE_SYNC_DEVICE_H
#define LANES_BRIDGE_SYNC_DEVICE_H

#include "bridge/sync_counters.h"
#include "bridge/sync_format.h"
#include "bridge/sync_ledger.h"
#include "bridge/sync_window.h"
#include "link/time.h"

struct sync_device;
struct sync_batch;

enum sync_outcome {
    SYNC_PUBLISHED,
    SYNC_DENIED,
    SYNC_FAILED, /* Worth another try later */
};

/* What goes with a record to `publish`. */
struct sync_origin {
    uint64_t history;
    bool live;
    int64_t clock_lead_ms; /* How far the device's clock is ahead of the broker's, or 0 */
};

/* What the devices of one broker share. */
struct sync_host {
    sync_text_check check_text;
    enum sync_outcome (*publish)(struct sync_device *device, const struct sync_record *record,
                                 const struct sync_origin *origin);
    void (*send_request)(struct sync_device *device, const struct sync_request *request);
    void (*send_refusal)(struct sync_device *device, const struct sync_refusal *refusal,
                         const struct sync_header *header);
    /* The device no longer has `count` records that it once had, up to `through`. */
    void (*missing)(struct sync_device *device, uint64_t count, uint64_t through);
    /* The ledger is about to be emptied, because the device has started another history. */
    void (*history_ends)(struct sync_device *device);

    size_t budget_bytes; /* The windows of all devices together */
    uint32_t last_request_id;
    struct sync_counters counters;
};

enum sync_phase {
    SYNC_OFFLINE,
    SYNC_ASKING,
    SYNC_RESTING,
    SYNC_CURRENT,
};

/* Zeroed, with `host` set, it is an offline device of which nothing is known. */
struct sync_device {
    struct sync_host *host;
    uint64_t history;
    struct sync_ledger ledger;
    uint64_t settled; /* Set by sync_device_settle() */

    enum sync_phase phase;
    instant_t deadline;
    duration_t rest;
    duration_t silence;
    instant_t next_settled_notice;
    uint64_t newest;
    uint64_t records_left;

    struct sync_request request; /* As last sent */
    uint64_t highest_when_asked;
    uint64_t received_bytes; /* In answer to the request */
    struct sync_window window;

    struct sync_batch *batches; /* Waiting to be unpacked */
    size_t waiting_bytes;
};

/* The device has connected or subscribed. If a request is open already, it is repeated. */
void sync_device_open(struct sync_device *device, size_t max_batch_bytes, instant_t now);
/* Drops what is not unpacked: it will be asked for again. The ledger stays. */
void sync_device_close(struct sync_device *device);

/* Live records are published before this returns, and batches are copied. False if the message is refused. */
bool sync_device_receive(struct sync_device *device, enum sync_kind kind, struct sync_bytes message, uint64_t wall_ms,
                         instant_t now);
/* Unpacks one record, while there are `batches`. Returns its size. */
size_t sync_device_unpack(struct sync_device *device, instant_t now);
/* Call when `deadline` has come. */
void sync_device_expire(struct sync_device *device, instant_t now);
/* Subscribers have taken every record up to `number`, so the device may be told to delete them. */
void sync_device_settle(struct sync_device *device, uint64_t number, instant_t now);

#endif
