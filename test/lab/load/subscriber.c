/* Receives, checks every byte, acknowledges, and keeps count of what came twice or out of order. */
#include "load.h"
#include "reading.h"

#include <inttypes.h>
#include <string.h>

#define PACKET_ID_BITMAP_BYTES ((UINT16_MAX + 1) / 8)

static void accepted(struct client *client, bool session_present)
{
    struct subscriber *subscriber = (struct subscriber *)client;
    if (session_present)
        return;
    if (subscriber->unreleased)
        memset(subscriber->unreleased, 0, PACKET_ID_BITMAP_BYTES);
    uint16_t packet_id = 0;
    bool version_5 = client->session.version_5;
    for (size_t i = 0; i < subscriber->filter_count; i++)
        mqtt_send_subscribe(&client->transport, version_5, ++packet_id, subscriber->filters[i], subscriber->qos);
    if (*subscriber->probe_topic)
        mqtt_send_subscribe(&client->transport, version_5, ++packet_id, subscriber->probe_topic, 1);
    subscriber->awaited_subacks = packet_id;
}

/* Returns the bit's former value. */
static bool set_bit(uint8_t *bits, uint32_t index)
{
    uint8_t mask = (uint8_t)(1U << index % 8);
    bool was_set = bits[index / 8] & mask;
    bits[index / 8] |= mask;
    return was_set;
}

static bool seen_before(struct tally *tally, uint32_t sequence)
{
    if (sequence / 8 >= tally->seen_bytes) {
        size_t bytes = 2 * (size_t)(sequence / 8) + 64;
        tally->seen = reallocate(tally->seen, bytes);
        memset(tally->seen + tally->seen_bytes, 0, bytes - tally->seen_bytes);
        tally->seen_bytes = bytes;
    }
    return set_bit(tally->seen, sequence);
}

static void count_arrival(struct subscriber *subscriber, const struct stamp *stamp)
{
    struct load *load = subscriber->client.load;
    struct publisher *publisher = &load->publishers[stamp->publisher];
    struct tally *tally = &subscriber->tallies[stamp->publisher];
    if (seen_before(tally, stamp->sequence)) {
        tally->doubled++;
        return;
    }
    tally->received++;
    if (stamp->sequence < tally->next_sequence)
        tally->reordered++;
    else
        tally->next_sequence = stamp->sequence + 1;
    /* Sampled at random: a fixed stride would fall in step with the number of subscribers. */
    static uint64_t sampling_state;
    if (next_random(&sampling_state) % publisher->record_every == 0)
        (void)fprintf(load->records, "%td,%u,%u,%" PRId64 ",%" PRId64 "\n", subscriber - load->subscribers,
                      stamp->publisher, stamp->sequence, stamp->due_ns, load->now_ns);
    publisher_note_arrival(publisher, stamp->sequence);
}

static void finish_message(struct subscriber *subscriber)
{
    int qos = subscriber->incoming.qos;
    uint16_t packet_id = subscriber->incoming.packet_id;
    if (qos)
        mqtt_send_ack(&subscriber->client.transport, qos == 1 ? MQTT_PUBACK : MQTT_PUBREC, packet_id);
    if (qos == 2) {
        if (!subscriber->unreleased)
            subscriber->unreleased = allocate(PACKET_ID_BITMAP_BYTES, 1);
        /* Until PUBREL, the same id is a resend, which MQTT has the client hide. */
        if (set_bit(subscriber->unreleased, packet_id))
            return;
    }
    if (subscriber->incoming.is_probe)
        subscriber->probes++;
    else if (subscriber->incoming.intact)
        count_arrival(subscriber, &subscriber->incoming.stamp);
    else
        subscriber->damaged++;
}

static void take_tail(struct client *client, const uint8_t *bytes, size_t length, bool is_last)
{
    struct subscriber *subscriber = (struct subscriber *)client;
    if (subscriber->incoming.intact) {
        subscriber->incoming.intact = payload_matches(&subscriber->incoming.position, bytes, length);
        struct load *load = client->load;
        load->last_read_ns = load->now_ns;
        load->publishers[subscriber->incoming.stamp.publisher].last_read_ns = load->now_ns;
    }
    if (is_last)
        finish_message(subscriber);
}

static bool has_topic(const struct mqtt_publish *publish, const char *topic, size_t length)
{
    return publish->topic_length == length && memcmp(publish->topic, topic, length) == 0;
}

/* Reads the stamp. Returns how many bytes that took if all but the rest of the payload is as it was published, or 0. */
static size_t read_stamp(const struct subscriber *subscriber, const struct mqtt_publish *publish, struct stamp *stamp)
{
    const struct load *load = subscriber->client.load;
    if (publish->payload_in_head_bytes < sizeof *stamp)
        return 0;
    memcpy(stamp, publish->payload, sizeof *stamp);
    /* Text makes a publisher's number that is far too high. */
    bool is_reading = stamp->publisher >= load->publisher_count &&
                      publish->payload_in_head_bytes == publish->payload_bytes &&
                      reading_read(publish->payload, publish->payload_bytes, stamp);
    if (stamp->publisher >= load->publisher_count || !subscriber->tallies[stamp->publisher].expected)
        return 0;
    const struct publisher *publisher = &load->publishers[stamp->publisher];
    if (stamp->sequence >= publisher->sent || publisher->payload_bytes != (is_reading ? 0 : publish->payload_bytes) ||
        !has_topic(publish, publisher->topic, publisher->topic_length))
        return 0;
    if (is_reading)
        stamp->due_ns = publisher_scheduled_ns(publisher, stamp->sequence);
    return is_reading ? publish->payload_bytes : sizeof *stamp;
}

static void begin_message(struct subscriber *subscriber, const struct mqtt_head *head)
{
    struct client *client = &subscriber->client;
    struct mqtt_publish publish;
    if (!mqtt_parse_publish(head, client->session.version_5, &publish)) {
        client->malformed = true;
        return;
    }
    subscriber->incoming.qos = publish.qos;
    subscriber->incoming.packet_id = publish.packet_id;
    subscriber->incoming.is_probe = has_topic(&publish, subscriber->probe_topic, strlen(subscriber->probe_topic));
    size_t stamp_bytes = read_stamp(subscriber, &publish, &subscriber->incoming.stamp);
    subscriber->incoming.intact = stamp_bytes > 0;
    if (subscriber->incoming.intact)
        subscriber->incoming.position = payload_position(&subscriber->incoming.stamp);
    take_tail(client, publish.payload + stamp_bytes, publish.payload_in_head_bytes - stamp_bytes, !head->tail_bytes);
}

static void take_head(struct client *client, const struct mqtt_head *head)
{
    struct subscriber *subscriber = (struct subscriber *)client;
    uint16_t packet_id = mqtt_u16(head->bytes);
    if (head->type == MQTT_PUBLISH) {
        begin_message(subscriber, head);
    } else if (head->type == MQTT_PUBREL) {
        if (subscriber->unreleased)
            subscriber->unreleased[packet_id / 8] &= (uint8_t) ~(1U << packet_id % 8);
        mqtt_send_ack(&client->transport, MQTT_PUBCOMP, packet_id);
    } else if (head->type == MQTT_SUBACK) {
        if (head->bytes[head->length - 1] >= MQTT_FIRST_FAILURE_CODE)
            die("the broker refused a subscription of %s", client->id);
        if (--subscriber->awaited_subacks == 0)
            client_prepared(client);
    } else {
        client->malformed = true;
    }
}

const struct role subscriber_role = {accepted, take_head, take_tail};

void subscriber_tick(struct subscriber *subscriber)
{
    struct client *client = &subscriber->client;
    struct load *load = client->load;
    bool paused = load->now_ns >= subscriber->pause_ns && load->now_ns < subscriber->resume_ns;
    /* Silence during a pause is no sign that the run is over. */
    if (paused)
        load->last_paused_ns = load->last_read_ns = load->now_ns;

    if (client_is_closed(client)) {
        if (!paused && load->now_ns >= client->reconnect_ns)
            client_connect(client);
    } else if (paused && subscriber->pauses_offline) {
        client_close(client);
    } else if (client->accepted && paused != client->stalled) {
        client->stalled = paused;
        client_flush(client);
    }
}

void subscriber_report(const struct subscriber *subscriber)
{
    const struct load *load = subscriber->client.load;
    uint64_t received = 0;
    uint64_t lost = 0;
    uint64_t doubled = 0;
    uint64_t reordered = 0;
    for (size_t i = 0; i < load->publisher_count; i++) {
        const struct tally *tally = &subscriber->tallies[i];
        received += tally->received;
        lost += tally->expected ? load->publishers[i].sent - tally->received : 0;
        doubled += tally->doubled;
        reordered += tally->reordered;
    }
    announce("subscriber %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %u %u %u", received, lost, doubled, reordered,
             subscriber->damaged, subscriber->client.disconnects, subscriber->probes);
}
