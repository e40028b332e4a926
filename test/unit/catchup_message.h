/* Builds the messages that a device sends. */
#ifndef LANES_TEST_CATCHUP_MESSAGE_H
#define LANES_TEST_CATCHUP_MESSAGE_H

#include <string.h>

#include "catchup/format.h"

struct message {
    size_t size;
    uint8_t data[4096];
};

static inline void put(struct message *message, uint64_t value, size_t size)
{
    while (size--)
        message->data[message->size++] = (uint8_t)(value >> 8 * size);
}

static inline void put_bytes(struct message *message, const void *data, size_t size)
{
    memcpy(message->data + message->size, data, size);
    message->size += size;
}

static inline void put_header(struct message *message, struct catchup_header header)
{
    message->size = 0;
    put(message, CATCHUP_VERSION, 1);
    put(message, 0, 1);
    put(message, header.count, 2);
    put(message, header.request, 4);
    put(message, header.history, 8);
    put(message, header.after, 8);
    put(message, header.through, 8);
    put(message, header.newest, 8);
    put(message, header.clock_ms, 8);
}

static inline void put_record(struct message *message, uint64_t number, const char *topic,
                              struct catchup_bytes properties, const char *payload)
{
    put(message, number, 8);
    put(message, 1000 + number, 8);
    put(message, 1, 1);
    put(message, strlen(topic), 2);
    put(message, properties.size, 2);
    put(message, strlen(payload), 4);
    put_bytes(message, topic, strlen(topic));
    put_bytes(message, properties.data, properties.size);
    put_bytes(message, payload, strlen(payload));
}

#define BYTES(literal) ((struct catchup_bytes){(const uint8_t *)(literal), sizeof(literal) - 1})

static inline struct catchup_bytes bytes_of(const struct message *message)
{
    return (struct catchup_bytes){message->data, message->size};
}

/* Stands in for Mosquitto's rules. */
static inline bool check_text(struct catchup_bytes text, bool is_topic)
{
    return !memchr(text.data, 0, text.size) && !(is_topic && memchr(text.data, '#', text.size));
}

#endif
