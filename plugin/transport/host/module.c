/* Mosquitto's hooks for QUIC, and the module's events. */
#include "memory/host/memory.h"
#include "transport/host/private.h"

static int on_dial(void *context, struct mosquitto *bridge, const struct mosquitto_endpoint *endpoint,
                   void **connection, int *fd)
{
    struct lanes *lanes = context;
    struct transport *transport = lanes->transport;
    struct quic_client *client = NULL;
    int error = transport->dial ? transport->dial(lanes, bridge, endpoint, &client) : MOSQ_ERR_PLUGIN_DEFER;
    if (!error && client) {
        *connection = client;
        *fd = client->fd;
    }
    return error;
}

void transport_read_socket(struct transport *transport, struct quic_socket *socket)
{
    quic_socket_read(socket);
    inbound_serve(transport);
}

static void on_flush(void *lanes)
{
    struct transport *transport = ((struct lanes *)lanes)->transport;
    quic_driver_flush(&transport->driver);
    inbound_serve(transport);
    client_free_finished(transport);
}

static long certificate_of(void *context, const unsigned char **der)
{
    const struct quic_client *client = context;
    *der = client->certificate.data;
    return (long)client->certificate.size;
}

/* It only causes a turn, which ends in on_flush(). Should that be over, there must be another. */
static void serve_due(struct timer *timer)
{
    struct transport *transport = container_of(timer, struct transport, serve_timer);
    if (transport->readable)
        timer_set(&transport->lanes->timers, timer, transport->lanes->now);
}

static void follow_budget(struct lanes *lanes)
{
    lanes->transport->driver.context.pool.budget_bytes = lanes->memory->budget.budget_bytes;
}

static int on_start(struct lanes *lanes)
{
    static const struct mosquitto_transport hooks = {
        .listen = listener_open,
        .dial = on_dial,
        .flush = on_flush,
        .read = inbound_read,
        .send = outbound_send,
        .drained = outbound_drained,
        .certificate = certificate_of,
        .close = client_let_go,
    };
    struct transport *transport = lanes->transport;
    transport->lanes = lanes;
    transport->serve_timer.fire = serve_due;
    quic_driver_init(&transport->driver, &lanes->timers, lanes->memory->budget.budget_bytes);
    transport->driver.context.pool.charged_bytes = &lanes->memory->transport_bytes;
    mosquitto_transport_register(&hooks);
    return MOSQ_ERR_SUCCESS;
}

static void on_stop(struct lanes *lanes)
{
    struct transport *transport = lanes->transport;
    mosquitto_transport_register(NULL);
    listeners_close(transport);
    client_free_finished(transport);
    timer_cancel(&lanes->timers, &transport->serve_timer);
}

static bool on_turn(struct lanes *lanes)
{
    const struct transport *transport = lanes->transport;
    return transport->driver.woken || (transport->readable && transport->serve_at <= lanes->now);
}

static void on_subscribes(struct session *session, const struct mosquitto_subscription *subscription, bool added)
{
    struct quic_client *client = quic_client_of(session);
    if (client && !added)
        routes_unsubscribe(&client->routes, subscription->topic_filter);
    else if (client && !routes_subscribe(&client->routes, subscription->topic_filter, client->read_from))
        client_fail(client, QUIC_NO_ROOM);
}

const struct module transport_module = {
    .state = SLOT(lanes, transport),
    .start = on_start,
    .stop = on_stop,
    .reconfigured = follow_budget,
    .turn = on_turn,
    .subscribes = on_subscribes,
};
