#include "broker/acks.h"

#include <utlist.h>

#include "broker/pausing.h"
#include "broker/sync.h"

struct subscriber *acks_publisher_of(const struct mosquitto_base_msg *message)
{
    struct mosquitto *client = mosquitto_client(message->source_id);
    struct subscriber *publisher = client ? mosquitto_client_session(client) : NULL;
    return publisher && publisher->online ? publisher : NULL;
}

int acks_due(struct subscriber *publisher, uint8_t command, uint16_t packet_id, uint8_t reason_code)
{
    struct memory *memory = publisher->lanes->memory;
    struct session_memory *own = &publisher->memory;
    if (own->owes_resend && reason_code == MQTT_RC_QUOTA_EXCEEDED)
        return MOSQ_ERR_SUCCESS;
    pausing_settle_retained(memory);
    /* A pause holds QoS 2 at its PUBCOMP. Messages left waiting for a PUBREL would use up Mosquitto's receive quota,
     * past which it loses those of an MQTT 3 client. */
    bool held =
        command == CMD_PUBREC ? own->gated_pubrecs > 0 : own->gate.count > 0 || pausing_withholds_acks(publisher);
    if (!held && own->awaited_commit <= memory->committed)
        return MOSQ_ERR_PLUGIN_DEFER;

    if (!ack_gate_push(&own->gate, (struct ack){own->awaited_commit, packet_id, command, reason_code}))
        return MOSQ_ERR_NOMEM;
    own->gated_pubrecs += command == CMD_PUBREC;
    if (!own->gate_prev)
        DL_APPEND2(memory->gates, publisher, memory.gate_prev, memory.gate_next);
    pausing_update(publisher);
    return MOSQ_ERR_SUCCESS;
}

void acks_forget(struct subscriber *publisher)
{
    if (publisher->memory.gate_prev) {
        DL_DELETE2(publisher->lanes->memory->gates, publisher, memory.gate_prev, memory.gate_next);
        publisher->memory.gate_prev = NULL;
        publisher->memory.gated_pubrecs = 0;
        ack_gate_clear(&publisher->memory.gate);
    }
}

/* An ack that cannot be built stays first in line for the next tick. */
void acks_send(struct subscriber *publisher, uint32_t most)
{
    struct ack_gate *gate = &publisher->memory.gate;
    for (const struct ack *ack; most > 0 && (ack = ack_gate_next(gate, publisher->lanes->memory->committed)); most--) {
        if (mosquitto_client_send_ack(publisher->client, ack->command, ack->packet_id, ack->reason_code) ==
            MOSQ_ERR_NOMEM)
            break;
        publisher->memory.gated_pubrecs -= ack->command == CMD_PUBREC;
        ack_gate_pop(gate);
    }
    if (gate->count == 0)
        acks_forget(publisher);
}

void acks_await_commit(struct subscriber *publisher, uint64_t commit)
{
    if (commit > publisher->memory.awaited_commit)
        publisher->memory.awaited_commit = commit;
}

void acks_committed(struct lanes *lanes, uint64_t commit)
{
    if (commit > lanes->memory->committed)
        pausing_review_soon(lanes->memory);
    lanes->memory->committed = commit;
    catchup_committed(lanes, commit);
    struct subscriber *publisher, *next;
    DL_FOREACH_SAFE2(lanes->memory->gates, publisher, next, memory.gate_next)
    {
        if (!pausing_withholds_acks(publisher))
            acks_send(publisher, UINT32_MAX);
        pausing_update(publisher);
    }
}
