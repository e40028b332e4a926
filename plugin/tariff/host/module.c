/* Gives a tap to each connection that bridge_rate or bridge_quota names. */
#include "tariff/host/tariff.h"
#include "wire/wire.h"

static bool has_terms(struct tariff_terms terms)
{
    return terms.bytes_per_s > 0 || terms.quota.bytes > 0;
}

/* NULL if the client is not metered. */
static struct tap *tap_for(struct lanes *lanes, const struct mosquitto *client, bool is_bridge)
{
    const struct tariff_options *options = &lanes->tariff->options;
    if (options->rates.count == 0 && options->quotas.count == 0)
        return NULL;
    struct mosquitto_client_terms about;
    mosquitto_client_terms(client, &about);
    bool outgoing = about.bridge_name != NULL;
    const char *name = outgoing ? about.bridge_name : mosquitto_client_id(client);
    struct tap *tap = name ? tap_find(lanes, outgoing, name) : NULL;
    if (tap || !name)
        return tap;
    struct tariff_terms terms = tariff_terms_for(options, name, is_bridge || outgoing);
    if (!has_terms(terms) || !(tap = tap_new(lanes, outgoing, name)))
        return NULL;
    tap->is_bridge = is_bridge || outgoing;
    tap_set_terms(tap, terms);
    return tap;
}

static void meter(struct session *session, bool is_bridge)
{
    struct tap *tap = tap_for(session->lanes, session->client, is_bridge);
    if (tap && tap->session)
        tap_detach(tap);
    if (tap)
        tap_attach(tap, session);
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    char *offer = next_user_property(&properties, WIRE_OFFER);
    meter(session, offer != NULL);
    mosquitto_free(offer);
}

static void on_disconnected(struct session *session)
{
    struct tap *tap = session->tap;
    if (!tap)
        return;
    tap_detach(tap);
    /* Anyone can make up client ids. */
    if (!tap->outgoing && !purse_can_pay(&session->lanes->scribe->state, 0))
        tap_free(tap);
}

/* Counts an attempt to connect that came to no session. One that comes in could be anybody's, whatever id it gave. */
static int on_closing(int event, void *event_data, void *lanes)
{
    const struct mosquitto *client = event == MOSQ_EVT_DISCONNECT
                                         ? ((struct mosquitto_evt_disconnect *)event_data)->client
                                         : ((struct mosquitto_evt_client_offline *)event_data)->client;
    struct mosquitto_client_terms about;
    mosquitto_client_terms(client, &about);
    int fd = mosquitto_client_socket(client);
    struct tap *tap = about.bridge_name && fd >= 0 ? tap_for(lanes, client, true) : NULL;
    struct traffic traffic;
    if (!tap || tap->session)
        return MOSQ_ERR_SUCCESS;
    lanes_read_clock(lanes);
    traffic_follow(&tap->mark, fd);
    if (traffic_read(&tap->mark, fd, true, &traffic))
        tap_count(tap, &traffic);
    return MOSQ_ERR_SUCCESS;
}

static bool on_send(struct session *session)
{
    if (session->tap)
        tap_clear(session->tap);
    return false;
}

struct roll_call {
    const struct text_list *lines;
    bool *answered;       /* For each line */
    const char *left_out; /* A connection that has none */
};

static int call_connection(const struct mosquitto *client, void *userdata)
{
    struct roll_call *call = userdata;
    struct mosquitto_client_terms about;
    mosquitto_client_terms(client, &about);
    bool has_line = !about.bridge_name;
    for (size_t i = 0; about.bridge_name && i < call->lines->count; i++) {
        const char *line = call->lines->items[i];
        if (tariff_line_names(line, about.bridge_name) || tariff_line_names(line, "*"))
            has_line = call->answered[i] = true;
    }
    if (!has_line)
        call->left_out = about.bridge_name;
    return MOSQ_ERR_SUCCESS;
}

/* Any name could be a client's id, so a misspelt one cannot be refused. But it would show only on the bill. */
static void check_names(const char *option, const struct text_list *lines)
{
    struct roll_call call = {lines, .answered = lines->count ? calloc(lines->count, sizeof(bool)) : NULL};
    if (!call.answered)
        return;
    mosquitto_apply_on_all_clients(call_connection, &call);
    size_t i = 0;
    while (i < lines->count && call.answered[i])
        i++;
    if (call.left_out && i < lines->count)
        lanes_log(MOSQ_LOG_WARNING,
                  "Bridge %s has no %s. \"%.*s\" names no connection, so it is taken for a client id.", call.left_out,
                  option, (int)tariff_name_bytes(lines->items[i]), lines->items[i]);
    free(call.answered);
}

static void check_all_names(const struct lanes *lanes)
{
    check_names("bridge_rate", &lanes->tariff->options.rates);
    check_names("bridge_quota", &lanes->tariff->options.quotas);
}

static bool turn(struct lanes *lanes)
{
    if (lanes->tariff->turn++ == 0)
        check_all_names(lanes);
    quotas_collect(lanes->tariff);
    return false;
}

static void reconfigured(struct lanes *lanes)
{
    struct tariff *tariff = lanes->tariff;
    if (!options_changed(&lanes->options, &tariff->options.rates) &&
        !options_changed(&lanes->options, &tariff->options.quotas))
        return;
    for (struct tap *tap = tap_first(tariff), *next; tap; tap = next) {
        next = tap_next(tap);
        struct tariff_terms terms = tariff_terms_for(&tariff->options, tap->name, tap->is_bridge);
        tap_update(tap);
        tap_set_terms(tap, terms);
        if (has_terms(terms))
            continue;
        if (tap->session)
            tap_detach(tap);
        tap_free(tap);
    }
    for (struct session *session = lanes->sessions; session; session = session->next)
        if (session->online && !session->tap)
            meter(session, session->outlet != NULL);
    check_all_names(lanes);
}

static int start(struct lanes *lanes)
{
    lanes->tariff->lanes = lanes;
    if (!quotas_load(lanes->tariff))
        return MOSQ_ERR_INVAL;
    int error = mosquitto_callback_register(lanes->identifier, MOSQ_EVT_DISCONNECT, on_closing, NULL, lanes);
    return error ? error
                 : mosquitto_callback_register(lanes->identifier, MOSQ_EVT_CLIENT_OFFLINE, on_closing, NULL, lanes);
}

static void stop(struct lanes *lanes)
{
    quotas_save_last(lanes->tariff);
    for (struct tap *tap; (tap = tap_first(lanes->tariff));)
        tap_free(tap);
}

const struct module tariff_module = {
    .state = SLOT(lanes, tariff),
    .options = tariff_options,
    .start = start,
    .stop = stop,
    .reconfigured = reconfigured,
    .turn = turn,
    .connected = on_connected,
    .disconnected = on_disconnected,
    .ended = on_disconnected,
    .send = on_send,
};
