#include "wire/order.h"

#include "base/numbers.h"
#include "outbox/flow.h"

void order_begin_connection(struct frame_order *order, bool kept)
{
    order->kept = kept;
    order->first_serial = order->serial;
}

void order_begin_frame(struct frame_order *order, enum flow_lane lane)
{
    order->lane = lane;
    order->after = 0;
}

static void follow(struct frame_order *order, uint64_t trail)
{
    uint64_t serial = trail / FLOW_CLASSES;
    if (trail % FLOW_CLASSES != order->lane && serial > order->first_serial)
        order->after = most(order->after, serial - order->first_serial);
}

static void extend(struct frame_order *order, uint64_t *trail)
{
    follow(order, *trail);
    *trail = (order->serial + 1) * FLOW_CLASSES + order->lane;
}

void order_add_message(struct frame_order *order, const struct outbox *outbox, const struct parcel *parcel, bool retain)
{
    if (!order->kept)
        return;
    extend(order, &parcel->flow->trail);
    /* With live_first a topic has two flows, and only its live values may pass, unless they are retained. */
    const struct flow *twin =
        retain || order->lane == FLOW_BULK ? flow_find(outbox, parcel->flow->key ^ AHEAD_KEY_BIT) : NULL;
    if (twin)
        follow(order, twin->trail);
    if (parcel->after_id) /* A Will */
        order->after = order->serial - order->first_serial;
}

void order_add_slice(struct frame_order *order, enum flow_lane wire_lane)
{
    extend(order, &order->slices[wire_lane]);
}

void order_end_frame(struct frame_order *order)
{
    order->serial++;
}
