/* A message as a bridge carries it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The bridge protocol and the journal both name a flow by a number below this. */
#define FLOW_NUMBERS 65536

/* An outbox has three classes. The bridge protocol has a lane for the first two, each with at most one message partly
 * sent, and urgent messages travel in the live one. */
enum flow_lane {
    FLOW_LIVE,
    FLOW_BULK,
    FLOW_LANES,
    FLOW_URGENT = FLOW_LANES,
    FLOW_CLASSES,
};

/* What becomes of a message that leaves an outbox. */
enum fate {
    FATE_DELIVERED,
    FATE_EXPIRED,
    FATE_DENIED, /* By this broker */
    FATE_DAMAGED,
    FATE_NO_MEMORY,
    FATE_REFUSED,
};

struct span {
    const uint8_t *at;
    size_t bytes;
};

struct carried_message {
    uint64_t id;
    uint32_t flow;
    uint32_t expiry_s; /* What remains; 0 for none */
    uint32_t age_ms;   /* How long it had waited when this connection began; 0 if it had not, or that is not told */
    uint8_t qos;
    bool retain;
    bool will;     /* Beyond the bridge too, it must not pass the messages before it */
    bool restores; /* A retained message that is published only if its topic has none */
    struct span topic;
    struct span properties;
    struct span payload; /* In an OPEN only its size is known */
};

static inline size_t carried_message_bytes(const struct carried_message *message)
{
    return message->topic.bytes + message->properties.bytes + message->payload.bytes;
}
