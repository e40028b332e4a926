/* The broker's side of catch-up for one device.
 *
 * Every message says which span of record numbers it covers, and the ledger says which are already published. So
 * messages may be lost, repeated or late, and each record is still published once. A pass asks for each gap in the
 * ledger in turn, the open one at the end last. Passes repeat, with a growing rest, until one leaves no gap. */
#pragma once

#include "base/time.h"
#include "catchup/counters.h"
#include "catchup/format.h"
#include "catchup/ledger.h"
#include "catchup/window.h"

struct catchup_device;
struct catchup_batch;

enum catchup_outcome {
    CATCHUP_PUBLISHED,
    CATCHUP_DENIED,
    CATCHUP_FAILED, /* Worth another try later */
};

/* What goes with a record to `publish`. */
struct catchup_origin {
    uint64_t history;
    bool live;
    int64_t clock_lead_ms; /* How far the device's clock is ahead of the broker's, or 0 */
};

/* What the devices of one broker share. */
struct catchup_host {
    catchup_text_check check_text;
    enum catchup_outcome (*publish)(struct catchup_device *device, const struct catchup_record *record,
                                    const struct catchup_origin *origin);
    void (*send_request)(struct catchup_device *device, const struct catchup_request *request);
    void (*send_refusal)(struct catchup_device *device, const struct catchup_refusal *refusal,
                         const struct catchup_header *header);
    /* The device no longer has `count` records that it once had, up to `through`. */
    void (*missing)(struct catchup_device *device, uint64_t count, uint64_t through);
    /* The ledger is about to be emptied, because the device has started another history. */
    void (*history_ends)(struct catchup_device *device);

    size_t budget_bytes; /* The windows of all devices together */
    size_t *total_bytes; /* The memory budget's count, which waiting batches are charged to; or NULL */
    size_t batch_bytes;  /* What those take */
    uint32_t last_request_id;
    struct catchup_counters counters;
};

enum catchup_phase {
    CATCHUP_OFFLINE,
    CATCHUP_ASKING,
    CATCHUP_RESTING,
    CATCHUP_CURRENT,
};

/* Zeroed, with `host` set, it is an offline device of which nothing is known. */
struct catchup_device {
    struct catchup_host *host;
    uint64_t history;
    struct catchup_ledger ledger;
    uint64_t settled; /* Set by catchup_device_settle() */

    enum catchup_phase phase;
    instant_t deadline;
    duration_t rest;
    duration_t silence;
    instant_t next_settled_notice;
    uint64_t newest;
    uint64_t records_left;

    struct catchup_request request; /* As last sent */
    uint64_t highest_when_asked;
    bool has_refused;        /* Since then */
    uint64_t received_bytes; /* In answer to the request */
    struct catchup_window window;

    struct catchup_batch *batches; /* Waiting to be unpacked */
    size_t waiting_bytes;
};

/* The device has connected or subscribed. If a request is open already, it is repeated. */
void catchup_device_open(struct catchup_device *device, size_t max_batch_bytes, instant_t now);
/* Drops what is not unpacked: it will be asked for again. The ledger stays. */
void catchup_device_close(struct catchup_device *device);

/* Live records are published before this returns, and batches are copied. False if the message is refused. */
bool catchup_device_receive(struct catchup_device *device, enum catchup_kind kind, struct catchup_bytes message,
                            uint64_t wall_ms, instant_t now);
/* Unpacks one record, while there are `batches`. Returns its size. */
size_t catchup_device_unpack(struct catchup_device *device, instant_t now);
/* Call when `deadline` has come. */
void catchup_device_expire(struct catchup_device *device, instant_t now);
/* Subscribers have taken every record up to `number`, so the device may be told to delete them. */
void catchup_device_settle(struct catchup_device *device, uint64_t number, instant_t now);
