#include "delivery/host/delivery.h"
#include "link/host/measure.h"
#include "session/host/reload.h"

static void *next(void *context, int free_slots)
{
    struct session *session = context;
    struct entry *chosen = dispatch_next(session, free_slots);
    if (session->lanes->delivery->asked)
        session->lanes->delivery->asked(session, chosen, free_slots);
    return chosen;
}

static const struct mosquitto_scheduler scheduler = {
    .version = MOSQ_SCHEDULER_VERSION,
    .entry_size = sizeof(struct entry),
    .session_new = session_new,
    .session_moved = session_moved,
    .session_free = session_free,
    .connected = session_connected,
    .disconnected = session_disconnected,
    .admit = admission_offer,
    .next = next,
    .acked = dispatch_acked,
    .removed = admission_removed,
    .drained = dispatch_drained,
    .turn = lanes_turn,
    .config_line = reload_line,
    .config_end = reload_end,
};

int delivery_register(struct lanes *lanes)
{
    int error = mosquitto_scheduler_register(lanes->identifier, &scheduler, lanes);
    if (!error)
        error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_SUBSCRIBE, session_subscribes, NULL, lanes);
    if (!error)
        error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_UNSUBSCRIBE, session_subscribes, NULL, lanes);
    if (!error)
        error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_RELOAD, reload_apply, NULL, lanes);
    return error;
}

static void decision_due(struct timer *timer)
{
    measure_reconsider(container_of(timer, struct delivery_part, decision_timer)->session);
}

static void on_began(struct session *session)
{
    session->delivery->decision_timer.fire = decision_due;
}

static void on_disconnected(struct session *session)
{
    timer_cancel(&session->lanes->timers, &session->delivery->decision_timer);
    session->delivery->link_clear_at = 0;
    session->delivery->wait_reason = WAIT_NONE;
}

const struct module delivery_module = {
    .state = SLOT(lanes, delivery),
    .part = SLOT(session, delivery),
    .began = on_began,
    .disconnected = on_disconnected,
};
