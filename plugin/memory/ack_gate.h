/* One connection's withheld acks, in the order in which they must leave [MQTT-4.6.0-2, MQTT-4.6.0-3]. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ack {
    uint64_t commit; /* The journal commit that it waits for, or 0 */
    uint16_t packet_id;
    uint8_t command;
    uint8_t reason_code;
};

/* A ring that grows. All zeros is an empty one. */
struct ack_gate {
    struct ack *acks;
    uint32_t first, count, capacity;
};

/* Returns false if out of memory. */
bool ack_gate_push(struct ack_gate *gate, struct ack ack);
/* The oldest ack, or NULL if there is none or it waits for a commit later than `committed`. */
const struct ack *ack_gate_next(const struct ack_gate *gate, uint64_t committed);
void ack_gate_pop(struct ack_gate *gate);
void ack_gate_clear(struct ack_gate *gate);
