/* The MQTT 3.1.1 and 5 packets that the load generator sends, and a reader that never buffers a payload. */
#pragma once

#include "payload.h"
#include "transport.h"

enum mqtt_type {
    MQTT_CONNECT = 1,
    MQTT_CONNACK,
    MQTT_PUBLISH,
    MQTT_PUBACK,
    MQTT_PUBREC,
    MQTT_PUBREL,
    MQTT_PUBCOMP,
    MQTT_SUBSCRIBE,
    MQTT_SUBACK,
    MQTT_PINGREQ = 12,
    MQTT_PINGRESP,
    MQTT_DISCONNECT,
};

enum {
    MQTT_FIRST_FAILURE_CODE = 0x80,
    /* Holds the longest topic that a scenario may use (256 bytes), properties, and a stamp or a reading. */
    MQTT_HEAD_BYTES = 768,
};

struct mqtt_session {
    bool version_5;
    bool persistent;
    uint16_t keepalive_s;
    uint16_t receive_maximum; /* 0 to leave it out */
    const char *threshold_l;  /* empty to leave it out */
};

/* The start of a packet's body. tail_bytes more will follow it. */
struct mqtt_head {
    enum mqtt_type type;
    uint8_t flags;
    const uint8_t *bytes;
    size_t length;
    size_t tail_bytes;
};

struct mqtt_publish {
    const char *topic;
    size_t topic_length;
    int qos;
    uint16_t packet_id;
    const uint8_t *payload; /* as much of it as the head holds */
    size_t payload_in_head_bytes;
    size_t payload_bytes;
};

struct mqtt_reader {
    uint8_t partial[MQTT_HEAD_BYTES];
    size_t partial_length;
    size_t tail_left_bytes;
};

struct mqtt_handlers {
    void (*head)(void *context, const struct mqtt_head *head);
    void (*tail)(void *context, const uint8_t *bytes, size_t length, bool is_last);
};

void mqtt_send_connect(struct transport *out, const struct mqtt_session *session, const char *client_id);
void mqtt_send_subscribe(struct transport *out, bool version_5, uint16_t packet_id, const char *filter, int qos);
/* With `payload_bytes` at 0, the payload is a reading. */
void mqtt_send_publish(struct transport *out, bool version_5, const struct mqtt_publish *publish,
                       const struct stamp *stamp);
void mqtt_send_ack(struct transport *out, enum mqtt_type type, uint16_t packet_id);
void mqtt_send_empty(struct transport *out, enum mqtt_type type);

/* Returns false if the bytes are not MQTT. */
bool mqtt_read(struct mqtt_reader *reader, const uint8_t *bytes, size_t length, const struct mqtt_handlers *handlers,
               void *context);
bool mqtt_parse_publish(const struct mqtt_head *head, bool version_5, struct mqtt_publish *publish);

static inline uint16_t mqtt_u16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}
