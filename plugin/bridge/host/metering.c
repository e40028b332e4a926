#include "bridge/host/metering.h"

/* Under a cap, a live message waits for one batch to be paid for. Smaller ones would be mostly headers. */
#define CAPPED_BATCH_TIME (40 * MILLISECOND)
#define CAPPED_BATCH_MIN_BYTES 512

enum clearance metering_ration(const struct bridge *bridge)
{
    const struct tap *tap = bridge->outlet.session->tap;
    return tap ? tap->ration : CLEAR_ALL;
}

void metering_apply(struct bridge *bridge)
{
    struct session *session = bridge->outlet.session;
    const struct connection *connection = &bridge->connection;
    struct sender *sender = &bridge->sender;
    double cap = session->tap ? session->tap->cap.bytes_per_s : 0;
    sender->clearance = session->clearance;
    sender->capped_batch_bytes =
        cap > 0 ? most((size_t)(cap * to_seconds(CAPPED_BATCH_TIME)), CAPPED_BATCH_MIN_BYTES) : 0;
    if (connection->version >= 2 && connection->hello_sent && connection->hello_received)
        receiver_clear(&bridge->receiver, metering_ration(bridge));
    session->rationed =
        metering_ration(bridge) != CLEAR_ALL || (connection->hello_received && sender->far_clearance != CLEAR_ALL);
}

void metering_figures(struct lanes *lanes, struct bridge_figures *figures)
{
    struct tap *tap = tap_find(lanes, figures->outgoing, figures->name);
    if (tap)
        tap_update(tap);
    figures->quota_used_bytes = tap ? tap->quota.used_bytes : 0;
    figures->quota_bytes =
        tap ? tap->quota.limit.bytes : tariff_terms_for(&lanes->tariff->options, figures->name, true).quota.bytes;
}
