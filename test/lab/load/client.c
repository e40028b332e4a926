/* One MQTT connection's life, for both roles. */
#include "load.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

/* Small enough to stay in cache, and for one busy socket not to keep the others waiting. */
#define READ_BYTES (128 * 1024)
#define RECONNECT_AFTER_NS NS_PER_S

static void watch(struct client *client, int operation)
{
    const struct transport *transport = &client->transport;
    /* QUIC has room again when an acknowledgement has been read. */
    bool must_write = transport->phase == TRANSPORT_TCP || (transport_unsent_bytes(transport) && !transport->quic);
    uint32_t events = (client->stalled ? 0 : EPOLLIN) | (must_write ? EPOLLOUT : 0);
    if (operation == EPOLL_CTL_MOD && events == client->watched_events)
        return;
    struct epoll_event event = {.events = events, .data.ptr = client};
    if (epoll_ctl(client->load->epoll_fd, operation, transport->fd, &event) < 0)
        die("epoll_ctl: %m");
    client->watched_events = events;
}

void client_connect(struct client *client)
{
    client->connections++;
    transport_open(&client->transport, &client->endpoint);
    watch(client, EPOLL_CTL_ADD);
}

void client_close(struct client *client)
{
    transport_close(&client->transport);
    client->reader.partial_length = client->reader.tail_left_bytes = 0;
    client->accepted = client->leaving = client->malformed = client->stalled = false;
}

static void lose_connection(struct client *client)
{
    if (!client->load->started)
        die("%s lost its connection before the run began", client->id);
    client->disconnects += client->accepted && !client->leaving;
    client->reconnect_ns = client->load->now_ns + RECONNECT_AFTER_NS;
    client_close(client);
}

void client_flush(struct client *client)
{
    if (!transport_flush(&client->transport))
        lose_connection(client);
    else if (client->leaving && !transport_unsent_bytes(&client->transport))
        client_close(client);
    else
        watch(client, EPOLL_CTL_MOD);
}

void client_prepared(struct client *client)
{
    client->load->prepared_count += !client->prepared;
    client->prepared = true;
}

void client_keep_alive(struct client *client)
{
    int64_t now_ns = client->load->zero_ns + client->load->now_ns;
    if (!client->accepted || client->leaving || !client->session.keepalive_s || now_ns < client->ping_ns)
        return;
    client->ping_ns = now_ns + client->session.keepalive_s * NS_PER_S;
    mqtt_send_empty(&client->transport, MQTT_PINGREQ);
    client_flush(client);
}

static void take_head(void *context, const struct mqtt_head *head)
{
    struct client *client = context;
    if (head->type == MQTT_PINGRESP || head->type == MQTT_DISCONNECT || client->malformed)
        return;
    if (head->length < 2) {
        client->malformed = true;
    } else if (head->type != MQTT_CONNACK) {
        client->role->head(client, head);
    } else {
        if (head->bytes[1])
            die("the broker refused %s with code %d", client->id, head->bytes[1]);
        client->accepted = true;
        client->ping_ns = monotonic_ns() + client->session.keepalive_s * NS_PER_S;
        client->role->accepted(client, head->bytes[0] & 1);
    }
}

static void take_tail(void *context, const uint8_t *bytes, size_t length, bool is_last)
{
    struct client *client = context;
    if (client->role->tail && !client->malformed)
        client->role->tail(client, bytes, length, is_last);
}

static bool receive(struct client *client)
{
    static const struct mqtt_handlers handlers = {take_head, take_tail};
    static uint8_t bytes[READ_BYTES];
    ssize_t length = transport_read(&client->transport, bytes, sizeof bytes);
    client->load->now_ns = monotonic_ns() - client->load->zero_ns;
    if (length < 0)
        return false;
    if (client->acks_at_once)
        setsockopt(client->transport.fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    if (!mqtt_read(&client->reader, bytes, (size_t)length, &handlers, client) || client->malformed)
        die("the broker sent %s a malformed packet", client->id);
    return true;
}

static bool shake_hands(struct client *client)
{
    if (!transport_handshake(&client->transport))
        return false;
    if (client->transport.phase == TRANSPORT_OPEN) {
        char fresh_id[128];
        (void)snprintf(fresh_id, sizeof fresh_id, "%s-%u", client->id, client->connections);
        mqtt_send_connect(&client->transport, &client->session, client->fresh_id ? fresh_id : client->id);
    }
    return true;
}

void client_handle(struct client *client, uint32_t events)
{
    bool alive = true;
    if (client->transport.phase != TRANSPORT_OPEN)
        alive = shake_hands(client);
    else if (events & (EPOLLIN | EPOLLHUP | EPOLLERR))
        alive = receive(client);
    while (alive && transport_has_unread(&client->transport))
        alive = receive(client);
    if (alive)
        client_flush(client);
    else
        lose_connection(client);
}
