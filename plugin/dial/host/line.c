#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "dial/host/dial.h"
#include "outbox/host/outlet.h"

/* With the far end's certificates. */
#define TICKET_MAX_BYTES (64 << 10)
/* For the bridge to take a probe that has got through. */
#define HAND_OVER_TIME (10 * SECOND)

/* NULL once its connection block is gone. */
static struct mosquitto *bridge_of_line(const struct dial_line *line, struct mosquitto_client_terms *terms)
{
    struct mosquitto *client = mosquitto_client(line->client_id);
    if (client)
        mosquitto_client_terms(client, terms);
    return client && terms->bridge_name ? client : NULL;
}

const char *line_name(const struct dial_line *line)
{
    struct mosquitto_client_terms terms;
    return bridge_of_line(line, &terms) ? terms.bridge_name : line->client_id;
}

void line_keep_ticket(struct dial_line *line, const uint8_t *bytes, size_t length)
{
    free(line->ticket);
    line->ticket = length > 0 && length <= TICKET_MAX_BYTES ? malloc(length) : NULL;
    line->ticket_bytes = line->ticket ? length : 0;
    if (line->ticket)
        memcpy(line->ticket, bytes, length);
}

static void rest(struct dial_line *line)
{
    if (line->call)
        call_abandon(line->call);
    line->redials = false;
    timer_cancel(&line->lanes->timers, &line->timer);
}

static void line_free(struct dial_line *line)
{
    rest(line);
    LL_DELETE(line->lanes->dialler->lines, line);
    quic_tls_release(line->tls);
    free(line->ticket);
    free(line->client_id);
    free(line->host);
    free(line);
}

static void redial_soon(struct dial_line *line)
{
    line->redials = true;
    timer_set(&line->lanes->timers, &line->timer, line->lanes->now);
}

static void probe_later(struct dial_line *line)
{
    timer_set(&line->lanes->timers, &line->timer, quic_clock() + line->fallback.pause);
}

void line_ready(struct dial_line *line)
{
    line->refusals = 0;
    if (line->call->is_probe)
        redial_soon(line);
}

static void probe_failed(struct dial_line *line)
{
    rest(line);
    fallback_probe_failed(&line->fallback);
    probe_later(line);
}

static void note_failure(struct dial_line *line, enum call_end end, const char *reason)
{
    if (end == CALL_FAILED && strcmp(line->failure, reason) != 0)
        lanes_log(MOSQ_LOG_WARNING, "Bridge %s cannot connect by QUIC: %s.", line_name(line), reason);
    (void)snprintf(line->failure, sizeof line->failure, "%s", reason);
    line->address = (line->address + 1) % line->address_count;
    if (end == CALL_FAILED)
        line_keep_ticket(line, NULL, 0);
}

static bool has_gone_silent(const struct call *call)
{
    return call->ready_at && call->timeouts >= 2;
}

static void note_silence(struct dial_line *line)
{
    const struct call *call = line->call;
    fallback_quic_failed(&line->fallback, call->ready_at ? call->connection->heard_at - call->ready_at : 0);
}

void line_call_ended(struct dial_line *line, enum call_end end, const char *reason)
{
    const struct call *call = line->call;
    if (end == CALL_CLOSED && has_gone_silent(call) && !call->is_probe) {
        note_failure(line, CALL_SILENT, "UDP gets no answer");
        note_silence(line);
    } else if (end != CALL_CLOSED && end != CALL_STRANDED) {
        note_failure(line, end, reason);
    }
    if (call->is_probe) {
        probe_failed(line);
        return;
    }
    line->spoiled = !call->ready_at;
    /* A name's other addresses are worth a try when this one says no at once. */
    if (end == CALL_SILENT || end == CALL_FAILED || (end == CALL_REFUSED && ++line->refusals >= line->address_count))
        note_silence(line);
    rest(line);
    if (end != CALL_CLOSED)
        redial_soon(line);
}

/* A clean session would lose what waits for it. */
static bool can_leave_tcp(const struct dial_line *line, const struct mosquitto_client_terms *terms)
{
    const struct session *session = session_by_id(line->client_id);
    return !terms->clean_start || !session || !session->online || !session->outlet ||
           session->outlet->keeper.outbox.all.messages == 0;
}

static void review(struct timer *timer)
{
    struct dial_line *line = container_of(timer, struct dial_line, timer);
    struct mosquitto_client_terms terms;
    struct mosquitto *bridge = bridge_of_line(line, &terms);
    bool redials = line->redials;
    line->redials = false;
    if (!bridge) {
        line_free(line);
    } else if (redials && line->call && !can_leave_tcp(line, &terms)) {
        probe_failed(line);
    } else if (redials) {
        if (line->call) {
            fallback_quic_works(&line->fallback);
            timer_set(&line->lanes->timers, timer, line->lanes->now + HAND_OVER_TIME);
        }
        line->spoiled = true;
        mosquitto_transport_redial(bridge);
    } else if (line->call) {
        rest(line); /* The bridge no longer uses QUIC. */
    } else if (!(line->call = call_begin(line, true))) {
        line->address = (line->address + 1) % line->address_count;
        probe_failed(line);
    }
}

/* Also stops what the bridge's other lines are doing, and frees those of bridges that are gone. */
static struct dial_line *line_for(struct lanes *lanes, const char *client_id, const struct mosquitto_endpoint *endpoint)
{
    struct dial_line *line, *next, *found = NULL;
    struct mosquitto_client_terms terms;
    LL_FOREACH_SAFE (lanes->dialler->lines, line, next) {
        bool is_own = strcmp(line->client_id, client_id) == 0;
        if (is_own && (line->spoiled || (line->call && !line->call->is_probe && !line->call->ready_at)))
            lanes->dialler->spoiled = mosquitto_client(client_id);
        line->spoiled &= !is_own;
        line->dialled &= !is_own;
        if (is_own && line->port == endpoint->port && strcmp(line->host, endpoint->host) == 0)
            found = line;
        else if (is_own)
            rest(line);
        else if (!bridge_of_line(line, &terms))
            line_free(line);
    }
    if (found || !(line = malloc(sizeof *line)))
        return found;
    *line = (struct dial_line){lanes, .client_id = strdup(client_id), .host = strdup(endpoint->host),
                               .port = endpoint->port, .timer.fire = review};
    LL_PREPEND(lanes->dialler->lines, line);
    if (line->client_id && line->host)
        return line;
    line_free(line);
    return NULL;
}

/* Returns how many, or 0 with getaddrinfo()'s error in errno, where Mosquitto looks for it. */
static unsigned resolve(const struct mosquitto_endpoint *endpoint, const char *host, uint16_t port, int family,
                        ngtcp2_sockaddr_union *addresses, unsigned most_count)
{
    struct addrinfo *found = NULL;
    unsigned count = 0;
    int error = endpoint->resolve(host, &found);
    for (const struct addrinfo *each = error ? NULL : found; each && count < most_count; each = each->ai_next) {
        if (family ? each->ai_family != family : each->ai_family != AF_INET && each->ai_family != AF_INET6)
            continue;
        memcpy(&addresses[count], each->ai_addr, each->ai_addrlen);
        *(each->ai_family == AF_INET ? &addresses[count].in.sin_port : &addresses[count].in6.sin6_port) = htons(port);
        count++;
    }
    if (!error && found)
        freeaddrinfo(found);
    errno = error ? error : EAI_NONAME;
    return count;
}

/* The files are read for each attempt, as Mosquitto does for TCP. */
static int prepare(struct dial_line *line, const struct mosquitto_endpoint *endpoint)
{
    char error[QUIC_REASON_SIZE] =
        "it needs bridge_cafile, bridge_capath or bridge_tls_use_os_certs, and cannot do bridge_psk";
    struct quic_tls_settings settings = {
        .certfile = endpoint->certfile,
        .keyfile = endpoint->keyfile,
        .cafile = endpoint->cafile,
        .capath = endpoint->capath,
        .ciphers = endpoint->ciphers,
        .alpn = endpoint->alpn,
        .system_cas = endpoint->use_os_certs,
        .verify_peer = true,
        .ignore_name = endpoint->insecure,
    };
    struct quic_tls *tls = NULL;
    if (endpoint->require_ocsp)
        (void)snprintf(error, sizeof error, "it cannot do bridge_require_ocsp");
    else if (settings.cafile || settings.capath || settings.system_cas)
        tls = quic_tls_load(&settings, error);
    if (!tls) {
        lanes_log(MOSQ_LOG_ERR, "Bridge %s cannot use QUIC: %s.", line_name(line), error);
        return MOSQ_ERR_TLS;
    }
    quic_tls_release(line->tls);
    line->tls = tls;
    line->from.sa.sa_family = 0;
    if (endpoint->bind_address && !resolve(endpoint, endpoint->bind_address, 0, 0, &line->from, 1))
        return MOSQ_ERR_EAI;
    unsigned count =
        resolve(endpoint, endpoint->host, line->port, line->from.sa.sa_family, line->addresses, LINE_ADDRESSES);
    if (count == 0)
        return MOSQ_ERR_EAI;
    line->address_count = count;
    line->address %= count;
    return MOSQ_ERR_SUCCESS;
}

static int begin_quic(struct dial_line *line, const struct mosquitto_endpoint *endpoint)
{
    int error = prepare(line, endpoint);
    for (unsigned i = 0; !error && i < line->address_count && !(line->call = call_begin(line, false)); i++)
        line->address = (line->address + 1) % line->address_count;
    return error ? error : line->call ? MOSQ_ERR_SUCCESS : MOSQ_ERR_ERRNO;
}

static int dial(struct lanes *lanes, struct mosquitto *bridge, const struct mosquitto_endpoint *endpoint,
                struct quic_client **client)
{
    struct dial_line *line = line_for(lanes, mosquitto_client_id(bridge), endpoint);
    if (!line)
        return MOSQ_ERR_NOMEM;
    if (line->call && !line->call->is_probe)
        line_call_ended(line, CALL_CLOSED, "");
    line->spoiled = false;
    line->dialled = true;
    if (line->call && line->call->ready_at && !line->call->connection->end) {
        fallback_quic_works(&line->fallback);
        line->redials = false;
        timer_cancel(&lanes->timers, &line->timer);
    } else {
        rest(line);
        if (fallback_dial(&line->fallback)) {
            line->refusals = 0;
            probe_later(line);
            return MOSQ_ERR_PLUGIN_DEFER;
        }
        int error = begin_quic(line, endpoint);
        if (error)
            return error;
    }
    if (!(*client = call_attach(line->call, bridge)))
        rest(line);
    return *client ? MOSQ_ERR_SUCCESS : MOSQ_ERR_NOMEM;
}

bool dial_spoiled_last_attempt(struct lanes *lanes, const struct mosquitto *bridge)
{
    bool spoiled = lanes->dialler->spoiled == bridge;
    lanes->dialler->spoiled = NULL;
    return spoiled;
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    (void)properties;
    for (struct dial_line *line = session->lanes->dialler->lines; line; line = line->next) {
        if (strcmp(line->client_id, session_id(session)) != 0)
            continue;
        bool dialled = line->dialled;
        line->dialled = false;
        if (!dialled) {
            rest(line); /* It has connected elsewhere, or a reload has taken it off QUIC. */
        } else if (line->call && !line->call->is_probe) {
            lanes_log(MOSQ_LOG_NOTICE, "Bridge %s is connected by QUIC%s.", line_name(line),
                      line->call->connection->resumed ? ", and has resumed its TLS session" : "");
            *line->failure = 0;
        } else if (line->fallback.state == FALLBACK_TCP_TRIED &&
                   (line->call || timer_is_set(&session->lanes->timers, &line->timer))) {
            fallback_tcp_connected(&line->fallback);
            lanes_log(MOSQ_LOG_WARNING, "Bridge %s uses TLS over TCP until QUIC works: %s.", line_name(line),
                      line->failure);
        }
    }
}

static int on_start(struct lanes *lanes)
{
    lanes->dialler->lanes = lanes;
    lanes->transport->dial = dial;
    lanes->transport->driver.context.calendar_offset = calendar_ms() * MILLISECOND - lanes_read_clock(lanes);
    return MOSQ_ERR_SUCCESS;
}

static void on_stop(struct lanes *lanes)
{
    struct dial_line *line, *next;
    LL_FOREACH_SAFE (lanes->dialler->lines, line, next)
        line_free(line);
    calls_close_all(lanes->dialler);
}

const struct module dial_module = {
    .state = SLOT(lanes, dialler),
    .start = on_start,
    .stop = on_stop,
    .connected = on_connected,
};
