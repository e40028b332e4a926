#include "memory/ack_gate.h"

#include <stdlib.h>

/* Holds Mosquitto's default window of 20. */
#define FIRST_CAPACITY 32

static bool grow(struct ack_gate *gate)
{
    uint32_t capacity = gate->capacity ? 2 * gate->capacity : FIRST_CAPACITY;
    struct ack *acks = calloc(capacity, sizeof *acks);
    if (!acks)
        return false;
    for (uint32_t i = 0; i < gate->capacity; i++)
        acks[i] = gate->acks[(gate->first + i) % gate->capacity];
    free(gate->acks);
    *gate = (struct ack_gate){.acks = acks, .count = gate->count, .capacity = capacity};
    return true;
}

bool ack_gate_push(struct ack_gate *gate, struct ack ack)
{
    if (gate->count == gate->capacity && !grow(gate))
        return false;
    gate->acks[(gate->first + gate->count++) % gate->capacity] = ack;
    return true;
}

const struct ack *ack_gate_next(const struct ack_gate *gate, uint64_t committed)
{
    return gate->count > 0 && gate->acks[gate->first].commit <= committed ? &gate->acks[gate->first] : NULL;
}

void ack_gate_pop(struct ack_gate *gate)
{
    gate->first = (gate->first + 1) % gate->capacity;
    gate->count--;
}

void ack_gate_clear(struct ack_gate *gate)
{
    free(gate->acks);
    *gate = (struct ack_gate){0};
}
