#include "wire/sender.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/numbers.h"

/* Kept for urgent messages: bytes in flight beyond the window, and places among the unsettled. */
#define URGENT_KEPT_BYTES (16 << 10)
#define URGENT_KEPT_MESSAGES (WIRE_UNSETTLED_MAX_MESSAGES / 16)
#define URGENT_KEPT_FRAMES (WIRE_AHEAD_MAX_FRAMES / 16)
#define UNSETTLED_MAX_BYTES (2 * PACER_WINDOW_MAX_BYTES)
/* Before the link is known, and on a slow one, the live lane may still hold a burst of this size. */
#define LIVE_LANE_MIN_BYTES (64 << 10)
/* What may be in flight beside the window, and unsettled, for an ack to be in no hurry. */
#define PATIENT_MAX_BYTES 4096
#define PATIENT_UNSETTLED_BYTES (LIVE_LANE_MIN_BYTES / 2)

void outgoing_clear(struct outgoing *outgoing)
{
    free(outgoing->copy);
    *outgoing = (struct outgoing){0};
}

size_t sender_batch_bytes(const struct sender *sender)
{
    size_t bytes = sender->fixed_batch_bytes ? sender->fixed_batch_bytes : pacer_batch_bytes(&sender->pacer);
    if (sender->capped_batch_bytes && !sender->fixed_batch_bytes)
        bytes = least(bytes, sender->capped_batch_bytes);
    return sender->frame_max_bytes ? least(bytes, sender->frame_max_bytes - WIRE_NUMBERS_MAX_BYTES) : bytes;
}

static enum flow_lane wire_lane(enum flow_lane lane)
{
    return lane == FLOW_URGENT ? FLOW_LIVE : lane;
}

/* How many bytes like these fill a batch or a slice, once they are packed. */
static size_t content_bytes(const struct sender *sender, enum flow_lane lane, struct span like)
{
    size_t bytes = packer_content_bytes(&sender->packer, wire_lane(lane), like, sender_batch_bytes(sender));
    return least(bytes, sender->frame_max_bytes - WIRE_NUMBERS_MAX_BYTES);
}

static void finish(struct sender *sender, struct parcel *parcel, enum fate fate, uint8_t reason)
{
    sender->hooks->finished(sender->context, parcel, fate, reason);
    outbox_finish(sender->outbox, parcel);
}

static void add_unsettled(struct sender *sender, struct parcel *parcel)
{
    parcel->frame = sender->sent + 1;
    HASH_ADD(hh, sender->unsettled, id, sizeof(parcel->id), parcel);
    /* With no memory to remember it by, it is sent again, and the far end knows it for a double. */
    if (parcel->hh.tbl)
        sender->unsettled_bytes += parcel->body->bytes;
    else
        outbox_put_back(sender->outbox, parcel);
}

static void remove_unsettled(struct sender *sender, struct parcel *parcel)
{
    HASH_DELETE(hh, sender->unsettled, parcel);
    sender->unsettled_bytes -= parcel->body->bytes;
}

static void settle(struct sender *sender, uint64_t number)
{
    for (struct parcel *parcel; (parcel = sender->unsettled) && parcel->frame <= number;) {
        remove_unsettled(sender, parcel);
        finish(sender, parcel, FATE_DELIVERED, 0);
    }
    sender->settled = number;
}

static struct parcel *end_transfer(struct sender *sender, enum flow_lane lane)
{
    struct transfer *transfer = &sender->transfers[lane];
    struct parcel *parcel = transfer->parcel;
    outgoing_clear(&transfer->outgoing);
    transfer->parcel = NULL;
    outbox_sliced(sender->outbox, parcel);
    return parcel;
}

static void drop_oldest_flight(struct sender *sender)
{
    struct flight *flight = sender->flights;
    sender->bulk_in_flight -= flight->bulk_messages;
    sender->content_in_flight_bytes -= flight->content_bytes;
    sender->patient_bytes -= flight->patient ? flight->stamp.bytes : 0;
    sender->urgent_in_flight_bytes -= flight->lane == FLOW_URGENT ? flight->stamp.bytes : 0;
    DL_DELETE(sender->flights, flight);
    free(flight);
}

void sender_recall(struct sender *sender)
{
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
        if (sender->transfers[lane].parcel)
            outbox_put_back(sender->outbox, end_transfer(sender, lane));
    while (sender->unsettled) {
        struct parcel *newest = ELMT_FROM_HH(sender->unsettled->hh.tbl, sender->unsettled->hh.tbl->tail);
        remove_unsettled(sender, newest);
        outbox_put_back(sender->outbox, newest);
    }
    while (sender->flights)
        drop_oldest_flight(sender);
    outbox_release_all(sender->outbox);
    packer_close(&sender->packer);
    order_begin_connection(&sender->order, false);
    sender->connection = sender->sent = sender->received = sender->settled = 0;
    pacer_connect(&sender->pacer);
}

void sender_greeted(struct sender *sender, const struct wire_hello *hello, uint64_t stream, uint64_t connection)
{
    bool known = hello->known_stream == stream;
    if (known && sender->connection && hello->known_connection == sender->connection)
        settle(sender, hello->settled);
    sender_recall(sender);
    sender->connection = connection;
    sender->extended = hello->extended;
    sender->room = hello->room;
    sender->far_clearance = hello->clearance;
    sender->frame_max_bytes = least(hello->packet_max_bytes - WIRE_PACKET_OVERHEAD_BYTES, WIRE_FRAME_MAX_BYTES);
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
        sender->resumable[lane] = known ? hello->partial[lane] : (struct wire_position){0};
}

static bool fits_frame(const struct sender *sender, size_t bytes)
{
    return bytes + 2 * WIRE_NUMBERS_MAX_BYTES <= sender->frame_max_bytes;
}

/* Returns false if the message will not leave after all and is finished, or if memory is out. */
static bool prepare(struct sender *sender, struct parcel *parcel, struct outgoing *outgoing)
{
    *outgoing = (struct outgoing){0};
    enum fate fate = sender->hooks->prepare(sender->context, parcel, outgoing);
    outgoing->message.restores = parcel->restores && sender->extended;
    outgoing->message.id = parcel->id;
    outgoing->message.flow = parcel->flow->number;
    if (fate == FATE_DELIVERED &&
        !fits_frame(sender, outgoing->message.topic.bytes + outgoing->message.properties.bytes))
        fate = FATE_REFUSED;
    if (fate == FATE_DELIVERED)
        return true;
    outgoing_clear(outgoing);
    sender->outbox->starved |= fate == FATE_NO_MEMORY;
    if (fate == FATE_NO_MEMORY)
        return false;
    outbox_take(sender->outbox, parcel);
    finish(sender, parcel, fate, VERDICT_TOO_LARGE);
    return false;
}

static bool needs_slicing(const struct sender *sender, enum flow_lane lane, const struct carried_message *message,
                          size_t batch_bytes)
{
    size_t bytes = message->payload.bytes;
    return !message->payload.at || message->id == sender->resumable[lane].id ||
           !fits_frame(sender, carried_message_bytes(message)) || (bytes > sender->small_bytes && bytes > batch_bytes);
}

static void put_open(struct sender *sender, struct wire_writer *writer, enum flow_lane lane, struct parcel *parcel,
                     const struct outgoing *outgoing)
{
    struct wire_position position = {parcel->id, outgoing->edition, 0};
    const struct wire_position *held = &sender->resumable[lane];
    if (held->id == position.id && held->edition == position.edition &&
        held->offset < outgoing->message.payload.bytes) {
        position.offset = held->offset;
        sender->counters->resumes++;
    }
    /* Any OPEN replaces what the far end holds. */
    sender->resumable[lane] = (struct wire_position){0};
    sender->transfers[lane] = (struct transfer){parcel, *outgoing, position.offset};
    order_add_message(&sender->order, sender->outbox, parcel, outgoing->message.retain);
    order_add_slice(&sender->order, lane);
    outbox_take_to_slice(sender->outbox, parcel);
    wire_put_open(writer, sender->sent + 1, lane, &outgoing->message, &position);
}

static void put_slice(struct sender *sender, struct wire_writer *writer, enum flow_lane lane)
{
    struct transfer *transfer = &sender->transfers[lane];
    struct span payload = transfer->outgoing.message.payload;
    struct span slice = {payload.at ? payload.at + transfer->offset : NULL, payload.bytes - transfer->offset};
    enum readiness reading = payload.at ? READ_READY
                                        : outbox_read(sender->outbox, transfer->parcel->body, transfer->offset,
                                                      sender_batch_bytes(sender), &slice);
    if (reading == READ_DAMAGED) {
        finish(sender, end_transfer(sender, lane), FATE_DAMAGED, 0);
        sender->interrupted = true;
    }
    if (reading != READ_READY)
        return;
    size_t packed_bytes =
        content_bytes(sender, lane, (struct span){slice.at, least(slice.bytes, sender_batch_bytes(sender))});
    slice.bytes = least(slice.bytes, packed_bytes);
    wire_put_slice(writer, sender->sent + 1, lane, transfer->offset, slice);
    order_add_message(&sender->order, sender->outbox, transfer->parcel, false);
    order_add_slice(&sender->order, lane);
    transfer->offset += slice.bytes;
    if (transfer->offset == payload.bytes)
        add_unsettled(sender, end_transfer(sender, lane));
}

static size_t message_allowance(const struct sender *sender, enum flow_lane lane)
{
    size_t out = HASH_COUNT(sender->unsettled) + FLOW_LANES + (lane == FLOW_URGENT ? 0 : URGENT_KEPT_MESSAGES);
    /* One huge message that is not yet settled must not hold up live ones. */
    size_t limit_bytes = UNSETTLED_MAX_BYTES + (lane == FLOW_BULK ? 0 : WIRE_PAYLOAD_MAX_BYTES);
    if (out >= WIRE_UNSETTLED_MAX_MESSAGES || sender->unsettled_bytes >= limit_bytes)
        return 0;
    /* A far end that is slow to settle must not take the memory that others need. */
    if (sender->unsettled_bytes >= LIVE_LANE_MIN_BYTES &&
        !sender->outbox->shelf->can_spare(sender->outbox->context, 0,
                                          lane == FLOW_URGENT ? NEED_URGENT : NEED_TO_GO_ON))
        return 0;
    size_t count = least(WIRE_UNSETTLED_MAX_MESSAGES - out, WIRE_BATCH_MAX_MESSAGES);
    if (lane == FLOW_BULK)
        count = least(count, sender->room - least(sender->room, sender->bulk_in_flight));
    return count;
}

/* Writes a BATCH of the lane's next messages, or an OPEN. Returns how many whole messages it took. */
static uint32_t put_messages(struct sender *sender, struct wire_writer *writer, enum flow_lane lane)
{
    size_t allowance = message_allowance(sender, lane);
    double filled = 0;
    uint32_t count = 0;
    struct parcel *parcel;
    for (size_t seen = 0; count < allowance && filled < 1; seen++) {
        /* A backlog that has expired is cleared a piece at a time. */
        sender->interrupted = seen == WIRE_BATCH_MAX_MESSAGES;
        if (sender->interrupted || sender->outbox->starved || !(parcel = outbox_peek(sender->outbox, lane)))
            break;
        struct outgoing outgoing;
        if (!prepare(sender, parcel, &outgoing))
            continue;
        size_t batch_bytes = content_bytes(sender, lane, outgoing.message.payload), before_bytes = writer->bytes;
        bool sliced = outgoing.message.payload.bytes > 0 &&
                      needs_slicing(sender, wire_lane(lane), &outgoing.message, batch_bytes);
        if (sliced && sender->transfers[wire_lane(lane)].parcel) {
            outgoing_clear(&outgoing);
            outbox_park(sender->outbox, lane);
            continue;
        }
        if (count > 0 && (sliced || !fits_frame(sender, writer->bytes + carried_message_bytes(&outgoing.message)))) {
            outgoing_clear(&outgoing);
            return count;
        }
        if (sliced) {
            put_open(sender, writer, wire_lane(lane), parcel, &outgoing);
            return 0;
        }
        if (count++ == 0)
            wire_put_batch(writer, sender->sent + 1);
        wire_put_message(writer, &outgoing.message);
        order_add_message(&sender->order, sender->outbox, parcel, outgoing.message.retain);
        filled += (double)(writer->bytes - before_bytes) / (double)batch_bytes;
        outgoing_clear(&outgoing);
        outbox_take(sender->outbox, parcel);
        add_unsettled(sender, parcel);
    }
    if (count > 0 && lane == FLOW_BULK)
        outbox_end_turn(sender->outbox, lane);
    return count;
}

/* Whether the class has slices to send: its own, or those of the live message that an urgent one waits for. */
static bool has_slices(const struct sender *sender, enum flow_lane lane)
{
    const struct parcel *parcel = sender->transfers[wire_lane(lane)].parcel;
    if (!parcel || lane == FLOW_BULK)
        return parcel;
    return (lane == FLOW_URGENT) == (parcel->flow->urgent || sender->outbox->lists[FLOWS_PARKED + FLOW_URGENT]);
}

static bool has_work(struct sender *sender, enum flow_lane lane)
{
    enum clearance needed = lane == FLOW_BULK ? CLEAR_ALL : lane == FLOW_LIVE ? CLEAR_LIVE : CLEAR_URGENT;
    if (sender->clearance > needed || sender->far_clearance > needed || (lane == FLOW_BULK && sender->room == 0))
        return false;
    if (!sender->transfers[wire_lane(lane)].parcel)
        outbox_unpark(sender->outbox, lane);
    return has_slices(sender, lane) || outbox_peek(sender->outbox, lane);
}

static bool put_frame(struct sender *sender, struct wire_writer *writer, enum flow_lane lane, struct flight *flight)
{
    uint32_t count = 0;
    order_begin_frame(&sender->order, lane);
    bool slice_first = has_slices(sender, lane) && sender->slice_next[lane];
    if (!slice_first)
        count = put_messages(sender, writer, lane);
    sender->slice_next[lane] = writer->bytes > 0;
    if (writer->bytes == 0 && has_slices(sender, lane))
        put_slice(sender, writer, wire_lane(lane));
    /* Its next slice is still being read. */
    if (writer->bytes == 0 && slice_first && !sender->interrupted)
        count = put_messages(sender, writer, lane);
    flight->bulk_messages = lane == FLOW_BULK ? count : 0;
    flight->lane = lane;
    return writer->bytes > 0;
}

static bool window_has_room(const struct sender *sender, enum flow_lane lane)
{
    size_t content_max_bytes = PACER_WINDOW_MAX_BYTES + (lane == FLOW_BULK ? 0 : PACER_WINDOW_MAX_BYTES / 4);
    if (sender->link_has_room)
        return sender->sent - sender->received <
                   WIRE_AHEAD_MAX_FRAMES - (lane == FLOW_URGENT ? 0 : URGENT_KEPT_FRAMES) &&
               (lane == FLOW_URGENT || sender->content_in_flight_bytes < content_max_bytes) &&
               sender->link_has_room(sender->link, lane);
    return (pacer_has_room(&sender->pacer, lane != FLOW_BULK) && sender->content_in_flight_bytes < content_max_bytes) ||
           (lane == FLOW_URGENT && sender->urgent_in_flight_bytes < URGENT_KEPT_BYTES);
}

static bool choose_frame(struct sender *sender, struct wire_writer *writer, struct flight *flight)
{
    size_t next_bytes[FLOW_CLASSES];
    enum flow_lane order[FLOW_CLASSES];
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++)
        next_bytes[lane] = has_work(sender, lane) ? sender_batch_bytes(sender) : 0;
    size_t count = shares_order(&sender->shares, next_bytes, order);
    for (size_t i = 0; i < count; i++) {
        /* One that is owed a turn may use the room of those that owe it. */
        bool has_room = false;
        for (size_t j = i; j < count; j++)
            has_room |= window_has_room(sender, order[j]);
        if (!has_room && i == 0)
            pacer_blocked(&sender->pacer);
        if (has_room && put_frame(sender, writer, order[i], flight))
            return true;
    }
    return false;
}

/* Only a trickle: whenever more waits or much is out, the pacer needs prompt acks. */
static bool can_be_patient(const struct sender *sender, const struct wire_writer *writer, const struct flight *flight)
{
    return sender->patient && writer->start[0] == WIRE_BATCH && flight->lane != FLOW_BULK && sender->pacer.shortest &&
           sender->unpressed_bytes < PATIENT_MAX_BYTES / 2 &&
           sender->patient_bytes + writer->bytes < PATIENT_MAX_BYTES &&
           sender->unsettled_bytes < PATIENT_UNSETTLED_BYTES;
}

bool sender_next(struct sender *sender, struct wire_writer *writer, instant_t now)
{
    sender->interrupted = false;
    struct flight *flight = malloc(sizeof(*flight));
    sender->outbox->starved |= !flight;
    if (!flight || !choose_frame(sender, writer, flight)) {
        free(flight);
        return false;
    }
    bool busy = has_work(sender, FLOW_BULK) || has_work(sender, FLOW_LIVE) || has_work(sender, FLOW_URGENT);
    flight->content_bytes = (uint32_t)writer->bytes;
    sender->content_in_flight_bytes += writer->bytes;
    flight->patient = !busy && can_be_patient(sender, writer, flight);
    writer->start[0] |= flight->patient ? WIRE_PATIENT : 0;
    packer_pack(&sender->packer, sender->order.kept ? flight->lane : wire_lane(flight->lane), writer,
                sender->frame_max_bytes, now);
    shares_charge(&sender->shares, flight->lane, writer->bytes);
    size_t bytes = writer->bytes + WIRE_PACKET_OVERHEAD_BYTES;
    flight->stamp = flight->patient ? (struct pacer_stamp){.sent_at = now, .bytes = (uint32_t)bytes}
                                    : pacer_sent(&sender->pacer, bytes, busy, now);
    sender->patient_bytes += flight->patient ? bytes : 0;
    sender->unpressed_bytes = flight->patient ? least(sender->unpressed_bytes + bytes, sender->patient_bytes) : 0;
    DL_APPEND(sender->flights, flight);
    sender->bulk_in_flight += flight->bulk_messages;
    sender->urgent_in_flight_bytes += flight->lane == FLOW_URGENT ? flight->stamp.bytes : 0;
    sender->sent++;
    order_end_frame(&sender->order);
    sender->outbox->live_bytes = sender->pacer.window_bytes + LIVE_LANE_MIN_BYTES;
    return true;
}

static void take_verdict(struct sender *sender, struct wire_verdict verdict)
{
    if (verdict.code == VERDICT_HOLD || verdict.code == VERDICT_RELEASE) {
        outbox_hold(sender->outbox, verdict.id, verdict.code == VERDICT_HOLD);
        return;
    }
    if (verdict.code == VERDICT_CLEARANCE) {
        sender->far_clearance = (enum clearance)verdict.id;
        return;
    }
    struct parcel *parcel = NULL;
    HASH_FIND(hh, sender->unsettled, &verdict.id, sizeof(verdict.id), parcel);
    if (parcel)
        remove_unsettled(sender, parcel);
    for (enum flow_lane lane = 0; lane < FLOW_LANES && !parcel; lane++)
        if (sender->transfers[lane].parcel && sender->transfers[lane].parcel->id == verdict.id)
            parcel = end_transfer(sender, lane);
    if (!parcel)
        return;
    enum fate fate = verdict.code == VERDICT_DUPLICATE ? FATE_DELIVERED
                     : verdict.code == VERDICT_EXPIRED ? FATE_EXPIRED
                                                       : FATE_REFUSED;
    finish(sender, parcel, fate, verdict.code);
}

const char *sender_take_ack(struct sender *sender, const struct wire_frame *frame, instant_t now)
{
    const struct wire_ack *ack = &frame->ack;
    if (ack->received > sender->sent)
        return "an ACK is for a frame that was not sent";
    if (ack->received < sender->received || ack->settled < sender->settled)
        return "an ACK goes backwards";

    struct wire_reader items = frame->items;
    struct wire_verdict verdict;
    while (wire_next_verdict(&items, &verdict))
        take_verdict(sender, verdict);
    for (; sender->flights && sender->received < ack->received; sender->received++) {
        if (!sender->flights->patient)
            pacer_acked(&sender->pacer, &sender->flights->stamp, now);
        drop_oldest_flight(sender);
    }
    settle(sender, ack->settled);
    sender->room = ack->room;
    return NULL;
}

instant_t sender_waiting_since(const struct sender *sender)
{
    return sender->flights ? sender->flights->stamp.sent_at : NEVER;
}

uint64_t sender_remaining_bytes(const struct sender *sender)
{
    uint64_t bytes = sender->outbox->all.bytes;
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
        if (sender->transfers[lane].parcel)
            bytes -= least(sender->transfers[lane].offset, sender->transfers[lane].parcel->body->bytes);
    return bytes;
}
