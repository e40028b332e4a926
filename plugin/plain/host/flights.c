#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "outbox/flow.h"
#include "plain/host/courier.h"

/* A copy's source, which persistence keeps. No client id holds a control character. After it come the message's id,
 * the journal's count of crashes, the packet id and the far end's address. */
#define SOURCE_PREFIX "\1lanes "
#define SOURCE_BYTES (sizeof(SOURCE_PREFIX) + 64)
#define FIRST_REST (100 * MILLISECOND)
#define LONGEST_REST (30 * SECOND)
/* So that another message is tried beside one that is always over quota. */
#define NARROWEST_WINDOW 2
#define MOST_THROTTLINGS 5

const char *refusal_text(uint8_t reason)
{
    return reason == REFUSED_BY_CLOSING   ? "It closes the connection again and again"
           : reason == REFUSED_BY_SILENCE ? "It is never acknowledged"
           : reason == REFUSED_UNTRIED    ? "It is like several that closed the connection"
                                          : mosquitto_reason_string(reason);
}

uint64_t courier_original_of(const struct mosquitto_base_msg *msg)
{
    bool is_copy = msg->source_id && strncmp(msg->source_id, SOURCE_PREFIX, strlen(SOURCE_PREFIX)) == 0;
    return is_copy ? strtoull(msg->source_id + strlen(SOURCE_PREFIX), NULL, 10) : 0;
}

static void wake(const struct courier *courier)
{
    if (courier->outlet->keeper.outbox.online)
        mosquitto_client_wake(courier->outlet->session->client);
}

void courier_finish(struct courier *courier, struct parcel *taken, enum fate fate, uint8_t reason)
{
    courier->finished(courier->context, taken, fate, reason);
    outbox_finish(&courier->outlet->keeper.outbox, taken);
    wake(courier);
    if (courier->outlet->has_paused_publishers)
        courier->review_soon(courier->context);
}

static void attach(struct copy *copy, struct parcel *parcel)
{
    outbox_take(&copy->courier->outlet->keeper.outbox, parcel);
    copy->parcel = parcel;
    copy->courier->taken_bytes += parcel->body->bytes;
}

struct parcel *copy_detach(struct copy *copy)
{
    struct parcel *parcel = copy->parcel;
    copy->courier->taken_bytes -= parcel ? parcel->body->bytes : 0;
    copy->parcel = NULL;
    copy->unwanted = true;
    return parcel;
}

static void put_on_wire(struct copy *copy, size_t bytes)
{
    struct courier *courier = copy->courier;
    struct outbox *outbox = &courier->outlet->keeper.outbox;
    if (courier->on_wire_count++ == 0) {
        courier->heard_at = courier->outlet->lanes->now;
        courier->review_soon(courier->context);
    }
    courier->bulk_count += copy->bulk;
    courier->urgent_count += copy->urgent;
    courier->ignored_count += copy->times_ignored > 0;
    copy->on_wire = true;
    copy->passed_at = 0;
    copy->stamp =
        pacer_sent(&courier->pacer, bytes, outbox->waiting[FLOW_BULK].messages > 0, courier->outlet->lanes->now);
    outbox->live_bytes = courier->pacer.window_bytes + 2 * outbox->live_flow_bytes;
}

void copy_take_off_wire(struct copy *copy, bool answered)
{
    struct courier *courier = copy->courier;
    if (!copy->on_wire)
        return;
    copy->on_wire = false;
    courier->on_wire_count--;
    courier->bulk_count -= copy->bulk;
    courier->urgent_count -= copy->urgent;
    courier->ignored_count -= copy->times_ignored > 0;
    if (!answered) {
        courier->pacer.in_flight_bytes -= copy->stamp.bytes;
        return;
    }
    instant_t now = courier->heard_at = lanes_read_clock(courier->outlet->lanes);
    pacer_acked(&courier->pacer, &copy->stamp, now);
    courier->has_ack = true;
    for (struct copy *older = courier->copies; older != copy; older = older->next) {
        older->was_passed |= copy->id != RELEASE_ID;
        /* At QoS 2 it has a second round trip to make, behind whatever has been sent since. */
        if (!older->passed_at && older->parcel && !older->packet_id)
            older->passed_at = now;
    }
}

static int newest_first(const struct parcel *a, const struct parcel *b)
{
    return (a->id < b->id) - (a->id > b->id);
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): the sort is a macro
void courier_put_back_returned(struct courier *courier)
{
    DL_SORT(courier->returned, newest_first);
    for (struct parcel *parcel; (parcel = courier->returned);) {
        DL_DELETE(courier->returned, parcel);
        outbox_put_back(&courier->outlet->keeper.outbox, parcel);
    }
}

static uint64_t crashes(const struct courier *courier)
{
    return journal_status(courier->outlet->lanes->scribe->journal)->crashes;
}

/* What was saved before a crash may have been delivered long ago, and its packet id used again. If it was not, the
 * journal has it. */
static struct copy *restore_copy(struct courier *courier, const char *source)
{
    struct copy *copy = malloc(sizeof(*copy));
    if (!copy)
        return NULL;
    char *rest;
    *copy = (struct copy){courier, .id = strtoull(source + strlen(SOURCE_PREFIX), &rest, 10)};
    bool stale = *rest && strtoull(rest, &rest, 10) != crashes(courier);
    copy->packet_id = (uint16_t)strtoul(rest, &rest, 10);
    courier->address = (int)strtol(rest, NULL, 10);
    copy->unwanted = stale || copy->id == RELEASE_ID;
    if (!copy->unwanted)
        courier->last_restored_id = most(courier->last_restored_id, copy->id);
    return copy;
}

bool courier_follow(struct courier *courier, void *entry, const struct mosquitto_entry_info *info)
{
    uint64_t id = courier_original_of(info->msg);
    struct copy *copy = courier->handing && courier->handing->id == id ? courier->handing : NULL;
    if (id && info->restored && info->sent)
        copy = restore_copy(courier, info->msg->source_id);
    if (!copy)
        return courier->is_handing_back;
    courier->handing = NULL;
    copy->source = info->msg->source_id;
    DL_APPEND(courier->copies, copy);
    copy_mark_id(copy, true);
    if (!info->restored && info->qos > 0)
        put_on_wire(copy, copy->parcel ? copy->parcel->body->bytes : 1);
    *(struct copy **)entry = copy;
    return true;
}

int copy_enqueue(struct copy *copy, struct mosquitto_base_msg *msg)
{
    struct courier *courier = copy->courier;
    char source[SOURCE_BYTES];
    snprintf(source, sizeof(source), SOURCE_PREFIX "%" PRIu64 " %" PRIu64 " %u %d", copy->id, crashes(courier),
             copy->packet_id, courier->address);
    msg->source_id = source;
    msg->source_mid = copy->packet_id;
    courier->handing = copy;
    int error = mosquitto_client_enqueue(courier->outlet->session->client, msg);
    msg->source_id = NULL;
    /* Once Mosquitto has the copy, it may have ended already. */
    if (!courier->handing)
        return MOSQ_ERR_SUCCESS;
    courier->handing = NULL;
    return error ? error : MOSQ_ERR_NOMEM;
}

static void hand_over(struct courier *courier, struct copy *copy, struct mosquitto_base_msg *msg)
{
    int error = copy_enqueue(copy, msg);
    if (!error)
        return;
    struct parcel *parcel = copy_detach(copy);
    free(copy);
    if (error == MOSQ_ERR_ACL_DENIED) {
        courier_finish(courier, parcel, FATE_DENIED, 0);
    } else {
        outbox_put_back(&courier->outlet->keeper.outbox, parcel);
        courier->outlet->keeper.outbox.starved = true;
    }
}

/* A streamed payload is needed whole, and is not read if it cannot go. */
static enum fate read_payload(struct courier *courier, struct body *body, struct span *payload)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(courier->outlet->session->client, &terms);
    if (terms.maximum_packet_size && body->stream->bytes > terms.maximum_packet_size)
        return FATE_REFUSED;
    enum readiness reading = outbox_read(&courier->outlet->keeper.outbox, body, 0, body->stream->bytes, payload);
    return reading == READ_READY ? FATE_DELIVERED : reading == READ_DAMAGED ? FATE_DAMAGED : FATE_NO_MEMORY;
}

bool courier_dispatch(struct courier *courier, struct parcel *parcel, struct suspicion suspicion)
{
    struct outlet *outlet = courier->outlet;
    struct outbox *outbox = &outlet->keeper.outbox;
    struct body *body = parcel->body;
    struct span payload = {0};
    enum fate fate = body->stream ? read_payload(courier, body, &payload) : FATE_DELIVERED;
    struct copy *copy = fate == FATE_NO_MEMORY ? NULL : malloc(sizeof(*copy));
    if (!copy) {
        outbox->starved |= fate != FATE_NO_MEMORY;
        return false;
    }
    struct carried_message stored;
    struct mosquitto_base_msg msg = {0};
    if (fate == FATE_DELIVERED)
        fate = outlet_unpack(outlet, parcel, &stored, &msg);
    *copy = (struct copy){courier,
                          .id = parcel->id,
                          .bulk = parcel->flow->bulk,
                          .urgent = parcel->flow->urgent,
                          .packet_id = goes_at_qos2(courier, parcel) ? courier_free_id(courier, parcel) : 0,
                          .suspicion = suspicion};
    /* Its flow has had its turn. */
    flow_enlist(&parcel->flow->turn, parcel->flow->turn.list, false);
    attach(copy, parcel);
    body_hold(body);
    if (fate == FATE_DELIVERED) {
        msg.payload = body->stream ? (void *)payload.at : msg.payload;
        msg.qos -= msg.qos == 2 && courier->refuses_qos2;
        outlet->session->handed_bytes += body->bytes;
        hand_over(courier, copy, &msg);
    } else {
        courier_finish(courier, copy_detach(copy), fate, MQTT_RC_PACKET_TOO_LARGE);
        free(copy);
    }
    mosquitto_property_free_all(&msg.properties);
    windows_drop(body);
    body_release(body);
    return true;
}

static struct copy *find(struct copy *list, uint64_t id)
{
    while (list && list->id != id)
        list = list->next;
    return list;
}

bool courier_meet(struct courier *courier, struct parcel *parcel)
{
    if (parcel->id > courier->last_restored_id)
        return false;
    struct copy *copy = find(courier->copies, parcel->id);
    if (copy && !copy->unwanted) {
        attach(copy, parcel);
        return true;
    }
    if (!(copy = find(courier->delivered, parcel->id)))
        return false;
    DL_DELETE(courier->delivered, copy);
    free(copy);
    outbox_take(&courier->outlet->keeper.outbox, parcel);
    courier_finish(courier, parcel, FATE_DELIVERED, 0);
    return true;
}

int courier_resend(void *entry)
{
    struct copy *copy = *(struct copy **)entry;
    struct courier *courier = copy ? copy->courier : NULL;
    if (copy && copy->id == RELEASE_ID)
        return -2;
    if (!courier || copy->unwanted || !courier->outlet->keeper.outbox.online)
        return -1;
    lanes_read_clock(courier->outlet->lanes);
    if (copy != courier->copies && courier->copies->on_wire && suspicion_is_strong(courier->copies->suspicion))
        return 0;
    if (suspicion_is_strong(copy->suspicion) && !courier_may_try_suspect(courier))
        return 0;
    put_on_wire(copy, mosquitto_entry_message(entry)->payloadlen + 1);
    return 1;
}

void courier_narrow_window(struct courier *courier)
{
    courier->narrowed_window = most((courier->on_wire_count + 1) / 2, NARROWEST_WINDOW);
    courier->acks_since_widening = 0;
}

/* Returns false if it is this message that is over the quota, since others have been taken each time. */
static bool slow_down(struct courier *courier, const struct parcel *parcel)
{
    if (courier->returned)
        return true;
    if (courier->throttled_id != parcel->id)
        courier->throttled_count = 0;
    courier->throttled_id = parcel->id;
    courier->throttled_count += courier->took_another;
    courier->rest = courier->took_another ? FIRST_REST << courier->throttled_count >> 1
                                          : earlier(later(2 * courier->rest, FIRST_REST), LONGEST_REST);
    courier->took_another = false;
    courier_narrow_window(courier);
    courier_wake_at(courier, courier->resting_until = courier->outlet->lanes->now + courier->rest);
    return courier->throttled_count < MOST_THROTTLINGS;
}

static void note_taken(struct courier *courier, const struct parcel *parcel)
{
    blame_acquit(&courier->blame, likeness_of(parcel));
    courier->took_another = true;
    courier->timeouts_in_a_row = 0;
    if (courier->narrowed_window && ++courier->acks_since_widening >= 4 * courier->narrowed_window) {
        courier->narrowed_window++;
        courier->acks_since_widening = 0;
    }
}

static void settle(struct courier *courier, struct parcel *parcel, enum mosquitto_entry_end end, uint8_t refusal)
{
    bool again =
        (refusal == MQTT_RC_PACKET_ID_IN_USE || refusal == MQTT_RC_QUOTA_EXCEEDED) && slow_down(courier, parcel);
    if (end == MOSQ_ENTRY_DELIVERED && !again)
        courier_finish(courier, parcel, refusal ? FATE_REFUSED : FATE_DELIVERED, refusal);
    else if (end == MOSQ_ENTRY_OVERSIZE)
        courier_finish(courier, parcel, FATE_REFUSED, MQTT_RC_PACKET_TOO_LARGE);
    else if (end == MOSQ_ENTRY_EXPIRED || end == MOSQ_ENTRY_DENIED)
        courier_finish(courier, parcel, end == MOSQ_ENTRY_EXPIRED ? FATE_EXPIRED : FATE_DENIED, 0);
    else
        DL_APPEND(courier->returned, parcel);
}

void courier_ended(void *entry, enum mosquitto_entry_end end, uint8_t reason_code)
{
    struct copy *copy = *(struct copy **)entry;
    struct courier *courier = copy ? copy->courier : NULL;
    if (!courier) {
        free(copy);
        return;
    }
    bool answered = end == MOSQ_ENTRY_DELIVERED && copy->on_wire;
    /* A PUBCOMP that knows nothing of the message answers a PUBREL that was sent twice. */
    uint8_t refusal = answered && reason_code >= 0x80 && reason_code != MQTT_RC_PACKET_ID_NOT_FOUND ? reason_code : 0;
    copy_take_off_wire(copy, answered);
    copy_mark_id(copy, false);
    if (answered && copy->packet_id)
        courier->failed_releases = 0;
    DL_DELETE(courier->copies, copy);
    bool awaited = !copy->parcel && !copy->unwanted && end == MOSQ_ENTRY_DELIVERED && !refusal;
    struct parcel *parcel = copy_detach(copy);
    if (awaited)
        DL_APPEND(courier->delivered, copy);
    else
        free(copy);
    if (parcel && answered && !refusal)
        note_taken(courier, parcel);
    if (parcel)
        settle(courier, parcel, end, refusal);
    courier->outlet->keeper.outbox.starved |= parcel && (end == MOSQ_ENTRY_DROPPED || end == MOSQ_ENTRY_DAMAGED);
    if (!courier->copies)
        courier_put_back_returned(courier);
}

void courier_recall(struct courier *courier, bool (*wanted)(void *context, const struct parcel *parcel), void *context)
{
    bool any = !wanted || courier->returned;
    for (const struct copy *copy = courier->copies; copy && !any; copy = copy->next)
        any = copy->parcel ? wanted(context, copy->parcel) : !copy->unwanted;
    for (struct copy *copy = any ? courier->copies : NULL; copy; copy = copy->next) {
        struct parcel *parcel = copy_detach(copy);
        if (parcel)
            DL_APPEND(courier->returned, parcel);
    }
    courier_put_back_returned(courier);
}

void courier_free(struct courier *courier)
{
    courier_recall(courier, NULL, NULL);
    for (struct copy *copy = courier->copies; copy; copy = copy->next)
        copy->courier = NULL;
    for (struct copy *copy; (copy = courier->delivered); free(copy))
        courier->delivered = copy->next;
}
