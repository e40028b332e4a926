/* Publishes on a schedule, or in a closed loop. A message that is late keeps the time at which it was due. */
#include "load.h"

#include <inttypes.h>

/* Enough to fill a socket in one write, without building a whole backlog in memory. */
#define UNSENT_LIMIT_BYTES ((size_t)64 * 1024)

static void accepted(struct client *client, bool session_present)
{
    (void)session_present;
    ((struct publisher *)client)->unacknowledged = 0;
    client_prepared(client);
}

static void take_head(struct client *client, const struct mqtt_head *head)
{
    struct publisher *publisher = (struct publisher *)client;
    bool refused = head->length > 2 && head->bytes[2] >= MQTT_FIRST_FAILURE_CODE;
    if (head->type != MQTT_PUBACK && head->type != MQTT_PUBREC && head->type != MQTT_PUBCOMP) {
        client->malformed = true;
    } else if (head->type == MQTT_PUBREC && !refused) {
        mqtt_send_ack(&client->transport, MQTT_PUBREL, mqtt_u16(head->bytes));
    } else {
        publisher->refused += refused;
        publisher->unacknowledged -= publisher->unacknowledged > 0;
    }
}

const struct role publisher_role = {accepted, take_head, NULL};

static int64_t next_due_ns(const struct publisher *publisher)
{
    if (publisher->closed_loop)
        return later(publisher->start_ns, publisher->client.load->now_ns);
    return publisher_scheduled_ns(publisher, publisher->sent);
}

static bool has_more(const struct publisher *publisher)
{
    return publisher->sent < publisher->count && next_due_ns(publisher) < publisher->stop_ns;
}

static bool may_send(const struct publisher *publisher)
{
    const struct client *client = &publisher->client;
    if (publisher->closed_loop && publisher->sent - publisher->everywhere >= publisher->closed_loop)
        return false;
    return client->accepted && !client->leaving && publisher->unacknowledged < publisher->window;
}

static void send_next(struct publisher *publisher)
{
    struct client *client = &publisher->client;
    struct stamp stamp = {(uint32_t)(publisher - client->load->publishers), publisher->sent, next_due_ns(publisher)};
    struct mqtt_publish publish = {.topic = publisher->topic,
                                   .qos = publisher->qos,
                                   .packet_id = (uint16_t)(publisher->sent % UINT16_MAX + 1),
                                   .payload_bytes = publisher->payload_bytes};
    mqtt_send_publish(&client->transport, client->session.version_5, &publish, &stamp);
    publisher->sent++;
    publisher->unacknowledged += publisher->qos > 0;
}

static bool is_due(const struct publisher *publisher)
{
    return has_more(publisher) && next_due_ns(publisher) <= publisher->client.load->now_ns;
}

/* One connection carries one message, and ends as soon as that is acknowledged or, at QoS 0, written. */
static void send_on_own_connection(struct publisher *publisher)
{
    struct client *client = &publisher->client;
    if (!client->accepted || client->leaving)
        return;
    if (has_more(publisher) && !publisher->has_used_connection) {
        send_next(publisher);
        publisher->has_used_connection = true;
    }
    if (!publisher->unacknowledged) {
        mqtt_send_empty(&client->transport, MQTT_DISCONNECT);
        client->leaving = true;
    }
    client_flush(client);
}

static void send_due(struct publisher *publisher)
{
    struct client *client = &publisher->client;
    uint32_t sent_before = publisher->sent;
    while (is_due(publisher) && may_send(publisher) && transport_unsent_bytes(&client->transport) < UNSENT_LIMIT_BYTES)
        send_next(publisher);
    if (publisher->sent != sent_before)
        client_flush(client);
}

/* A follower's own messages would hide the silence that ends a run with losses. */
static bool has_fallen_silent(const struct publisher *publisher)
{
    const struct load *load = publisher->client.load;
    return load->now_ns > later(later(load->duration_ns, load->last_paused_ns), publisher->last_read_ns) + SILENCE_NS;
}

int64_t publisher_run(struct publisher *publisher)
{
    struct client *client = &publisher->client;
    int64_t now_ns = client->load->now_ns;
    if (publisher->along && (publisher_is_done(publisher->along) || has_fallen_silent(publisher->along)))
        publisher->stop_ns = earlier(publisher->stop_ns, now_ns);
    if (publisher->connects_per_message)
        send_on_own_connection(publisher);
    else
        send_due(publisher);

    if (!has_more(publisher))
        return NEVER_NS;
    if (!is_due(publisher))
        return next_due_ns(publisher);
    if (client_is_closed(client) && now_ns >= client->reconnect_ns) {
        publisher->has_used_connection = false;
        client_connect(client);
    }
    return may_send(publisher) && !publisher->connects_per_message && !transport_unsent_bytes(&client->transport)
               ? now_ns
               : NEVER_NS;
}

void publisher_note_arrival(struct publisher *publisher, uint32_t sequence)
{
    publisher->delivered++;
    publisher->last_arrival_ns = publisher->client.load->now_ns;
    if (!publisher->closed_loop)
        return;
    publisher->arrivals[sequence % publisher->closed_loop]++;
    while (publisher->arrivals[publisher->everywhere % publisher->closed_loop] == publisher->audience)
        publisher->arrivals[publisher->everywhere++ % publisher->closed_loop] = 0;
}

bool publisher_is_done(const struct publisher *publisher)
{
    return !has_more(publisher) && publisher->delivered == (uint64_t)publisher->sent * publisher->audience;
}

/* Messages that fell due, but that the broker never let us send. */
static uint64_t count_unsent(const struct publisher *publisher)
{
    if (publisher->closed_loop || !is_due(publisher))
        return 0;
    uint64_t due = publisher->count;
    if (publisher->interval_ns) {
        int64_t span_ns = earlier(publisher->client.load->now_ns, publisher->stop_ns - 1) - publisher->start_ns;
        due = smaller(due, (uint64_t)(span_ns / publisher->interval_ns + 1) * publisher->batch);
    }
    return due - publisher->sent;
}

void publisher_report(const struct publisher *publisher)
{
    announce("publisher %u %" PRIu64 " %u %u %" PRIu64 " %" PRId64, publisher->sent, count_unsent(publisher),
             publisher->refused, publisher->client.disconnects, publisher->delivered, publisher->last_arrival_ns);
}
