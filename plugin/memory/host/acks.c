/* Withholds a publisher's PUBACK, PUBREC and PUBCOMP, and sends them later in their original order.
 *
 * An ack leaves once no reason holds it or one before it. A connection's withheld acks end with it: the client resends.
 */
#include <stdlib.h>
#include <utlist.h>

#include "memory/host/private.h"

static int compare_authors(const void *a, const void *b)
{
    const uint32_t *left = a, *right = b;
    return (*left > *right) - (*left < *right);
}

uint64_t acks_commit_of(struct session *publisher)
{
    const struct memory *memory = publisher->lanes->memory;
    const struct unwritten *unwritten = &memory->unwritten;
    struct memory_part *own = publisher->memory;
    own->committed = most(own->committed, memory->committed);
    if (unwritten->commit > own->committed) {
        uint32_t author = author_of(order_hash(session_id(publisher)));
        if (!bsearch(&author, unwritten->authors, unwritten->count, sizeof(author), compare_authors))
            own->committed = unwritten->commit;
    }
    return own->committed;
}

int acks_due(void *context, uint8_t command, uint16_t packet_id, uint8_t reason_code)
{
    struct session *publisher = context;
    struct memory *memory = publisher->lanes->memory;
    struct memory_part *own = publisher->memory;
    if (own->refused && command == CMD_PUBACK)
        reason_code = MQTT_RC_QUOTA_EXCEEDED;
    if (own->refused && reason_code == MQTT_RC_QUOTA_EXCEEDED)
        pausing_refuse(publisher);
    if (own->pressure.state == PRESSURE_REFUSING && reason_code == MQTT_RC_QUOTA_EXCEEDED)
        return MOSQ_ERR_SUCCESS;
    publish_end(publisher->lanes);
    /* A pause holds QoS 2 at its PUBCOMP. Messages left waiting for a PUBREL would use up Mosquitto's receive quota,
     * past which it loses those of an MQTT 3 client. */
    bool held =
        command == CMD_PUBREC ? own->gated_pubrecs > 0 : own->gate.count > 0 || pressure_withholds_acks(&own->pressure);
    if (!held && !own->refused && own->awaited_commit <= acks_commit_of(publisher))
        return MOSQ_ERR_PLUGIN_DEFER;

    if (!ack_gate_push(&own->gate, (struct ack){own->awaited_commit, packet_id, command, reason_code}))
        return MOSQ_ERR_NOMEM;
    own->gated_pubrecs += command == CMD_PUBREC;
    if (!own->gate_prev)
        DL_APPEND2(memory->gates, publisher->memory, gate_prev, gate_next);
    if (own->refused && !pressure_withholds_acks(&own->pressure))
        acks_send(publisher, UINT32_MAX);
    own->refused = false;
    pausing_update(publisher);
    return MOSQ_ERR_SUCCESS;
}

void acks_forget(struct session *publisher)
{
    if (publisher->memory->gate_prev) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
        DL_DELETE2(publisher->lanes->memory->gates, publisher->memory, gate_prev, gate_next);
        publisher->memory->gate_prev = NULL;
        publisher->memory->gated_pubrecs = 0;
        ack_gate_clear(&publisher->memory->gate);
    }
}

/* An ack that cannot be built stays first in line for the next tick. */
void acks_send(struct session *publisher, uint32_t most)
{
    struct ack_gate *gate = &publisher->memory->gate;
    for (const struct ack *ack; most > 0 && (ack = ack_gate_next(gate, acks_commit_of(publisher))); most--) {
        if (mosquitto_client_send_ack(publisher->client, ack->command, ack->packet_id, ack->reason_code) ==
            MOSQ_ERR_NOMEM)
            break;
        publisher->memory->gated_pubrecs -= ack->command == CMD_PUBREC;
        ack_gate_pop(gate);
    }
    if (gate->count == 0)
        acks_forget(publisher);
}

void acks_await_commit(struct session *publisher, uint64_t commit)
{
    if (commit > publisher->memory->awaited_commit)
        publisher->memory->awaited_commit = commit;
}

void acks_committed(struct lanes *lanes, uint64_t commit)
{
    if (commit > lanes->memory->committed)
        pausing_review_soon(lanes->memory);
    lanes->memory->committed = commit;
    for (struct memory_part *own = lanes->memory->gates, *next; own; own = next) {
        next = own->gate_next;
        if (!pressure_withholds_acks(&own->pressure))
            acks_send(own->session, UINT32_MAX);
        pausing_update(own->session);
    }
}

void acks_pass_unwritten(struct lanes *lanes, struct unwritten unwritten)
{
    struct memory *memory = lanes->memory;
    free(memory->unwritten.authors);
    memory->unwritten = unwritten;
    if (!unwritten.authors)
        return;
    qsort(unwritten.authors, unwritten.count, sizeof(*unwritten.authors), compare_authors);
    pausing_review_soon(memory);
    acks_committed(lanes, memory->committed);
}
