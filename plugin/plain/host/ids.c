/* A far end takes a QoS 2 PUBLISH for a resend if it still holds that packet id, and each id that it holds takes a
 * place in its window. A kill, a reload or a purge leaves such ids behind, and nothing here says which.
 *
 * So QoS 2 has only a window's worth of ids, and each connection sends a PUBREL for all that are not in flight before
 * it needs a place. The far end must answer that, whether or not it knows the id (MQTT 3.1.1 and 5, 4.3.3). */
#include "plain/host/courier.h"

/* After so many connections have ended over it, the far end is taken to know no PUBREL. */
#define MOST_FAILED_RELEASES 2

static size_t id_count(const struct courier *courier)
{
    return least(courier_window(courier), COURIER_IDS);
}

/* A message starts its search at the same place in each run, so that the far end releases in the order of sending. */
static uint16_t nth_if_free(const struct courier *courier, const struct parcel *parcel, size_t n, size_t count)
{
    size_t index = (size_t)((parcel->id + n) % count);
    return courier->ids_in_use[index / 8] >> index % 8 & 1 ? 0 : (uint16_t)(MOSQ_COURIER_FIRST_MID + index);
}

uint16_t courier_free_id(const struct courier *courier, const struct parcel *parcel)
{
    uint16_t id = 0;
    for (size_t n = 0, count = id_count(courier); n < count && !id; n++)
        id = nth_if_free(courier, parcel, n, count);
    return id;
}

void copy_mark_id(const struct copy *copy, bool in_use)
{
    if (copy->packet_id < MOSQ_COURIER_FIRST_MID)
        return;
    size_t index = copy->packet_id - MOSQ_COURIER_FIRST_MID;
    uint8_t *byte = &copy->courier->ids_in_use[index / 8], bit = (uint8_t)(1 << index % 8);
    *byte = (uint8_t)(in_use ? *byte | bit : *byte & ~bit);
}

static int release(struct courier *courier, uint16_t packet_id)
{
    struct copy *copy = malloc(sizeof(*copy));
    if (!copy)
        return MOSQ_ERR_NOMEM;
    *copy = (struct copy){courier, .id = RELEASE_ID, .unwanted = true, .packet_id = packet_id};
    int error = copy_enqueue(copy, &(struct mosquitto_base_msg){.qos = 2});
    if (error)
        free(copy);
    return error;
}

bool courier_release_ids(struct courier *courier, const struct parcel *next)
{
    courier->ids_may_be_held |= next->qos == 2;
    if (courier->ids_are_released || !courier->ids_may_be_held || next->qos == 0)
        return false;
    size_t count = courier->failed_releases < MOST_FAILED_RELEASES ? id_count(courier) : 0;
    size_t on_wire_before = courier->on_wire_count;
    int error = MOSQ_ERR_SUCCESS;
    for (size_t n = 0; n < count && !error; n++) {
        uint16_t id = nth_if_free(courier, next, n, count);
        error = id ? release(courier, id) : MOSQ_ERR_SUCCESS;
    }
    courier->ids_are_released = error != MOSQ_ERR_NOMEM;
    courier->outlet->keeper.outbox.starved |= error == MOSQ_ERR_NOMEM;
    return courier->on_wire_count > on_wire_before;
}

/* The far end at another address may hold a message's id for an older one, so the message begins again. That wipes its
 * record, and one that closes every connection would never be found if it happened each time. */
void courier_doubt_ids(struct courier *courier)
{
    struct mosquitto_bridge_terms terms;
    mosquitto_client_bridge_terms(courier->outlet->session->client, &terms);
    bool moved = terms.address_count > 1 && courier->address != terms.address + 1;
    courier->address = terms.address + 1;
    courier->ids_are_released = false;
    const struct copy *copy = courier->copies;
    while (copy && (copy->unwanted || !copy->packet_id))
        copy = copy->next;
    if (moved && copy && copy->id != courier->moved_id) {
        courier->moved_id = copy->id;
        courier_recall(courier, NULL, NULL);
    }
}

void courier_trust_ids(struct courier *courier)
{
    struct mosquitto_bridge_terms terms;
    mosquitto_client_bridge_terms(courier->outlet->session->client, &terms);
    if (courier->ids_are_released && terms.address_count <= 1 && !courier->outlet->keeper.outbox.flows)
        courier->ids_may_be_held = false;
}

/* MQTT 3 has no way to say which QoS a server takes. One that knows no PUBREL either is taken to stop at 1. */
bool courier_give_up_qos2(struct courier *courier, const struct copy *copy)
{
    if (!copy->packet_id || copy->unwanted || courier->failed_releases < MOST_FAILED_RELEASES)
        return false;
    const char *name = outlet_bridge_name(courier->outlet);
    lanes_log(MOSQ_LOG_WARNING,
              "The far end of bridge %s refuses QoS 2, so those messages cross at QoS 1. "
              "Put 1 in its topic lines to spare it the attempts.",
              name ? name : courier->outlet->client_id);
    courier->refuses_qos2 = true;
    courier_recall(courier, NULL, NULL);
    return true;
}
