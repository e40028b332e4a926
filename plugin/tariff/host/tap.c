#include <math.h>

#include "session/host/socket.h"
#include "tariff/host/tariff.h"
#include "transport/host/transport.h"

/* For what comes in unanswered, and for the end of a period. */
#define LOOK_INTERVAL (10 * SECOND)
#define OFFLINE_LOOK_INTERVAL (3600 * SECOND)
/* TCP spreads out a long packet, which the gate cannot. Any slower, and acks behind it would come too late. */
#define PACING_MIN_BYTES_PER_S 1000
#define TAP_BYTES (sizeof(struct tap) + 32)

static void look(struct timer *timer);

struct tap *tap_find(struct lanes *lanes, bool outgoing, const char *name)
{
    struct tap *tap;
    HASH_FIND_STR(lanes->tariff->taps[outgoing], name, tap);
    return tap;
}

struct tap *tap_new(struct lanes *lanes, bool outgoing, const char *name)
{
    size_t length = strlen(name);
    struct tap *tap = malloc(sizeof(*tap) + length + 1);
    if (!tap)
        return NULL;
    *tap = (struct tap){lanes, .outgoing = outgoing, .advanced_at = lanes->now, .timer.fire = look};
    memcpy(tap->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, lanes->tariff->taps[outgoing], tap->name, length, tap);
    if (!tap->hh.tbl) {
        free(tap);
        return NULL;
    }
    purse_charge(&lanes->scribe->state, TAP_BYTES + length);
    timer_set(&lanes->timers, &tap->timer, lanes->now + LOOK_INTERVAL);
    return tap;
}

void tap_free(struct tap *tap)
{
    struct lanes *lanes = tap->lanes;
    timer_cancel(&lanes->timers, &tap->timer);
    HASH_DELETE(hh, lanes->tariff->taps[tap->outgoing], tap);
    purse_refund(&lanes->scribe->state, TAP_BYTES + strlen(tap->name));
    free(tap);
}

static void pace_socket(const struct tap *tap, double bytes_per_s)
{
    socket_limit_rate(mosquitto_client_socket(tap->session->client),
                      bytes_per_s > 0 ? fmax(bytes_per_s, PACING_MIN_BYTES_PER_S) : 0);
}

static void log_ration(const struct tap *tap)
{
    char size[UNIT_TEXT_SIZE];
    const struct quota_limit *limit = &tap->quota.limit;
    if (tap->ration == CLEAR_ALL)
        lanes_log(MOSQ_LOG_NOTICE, "Bridge %s is no longer held back by its quota.", tap->name);
    else
        lanes_log(MOSQ_LOG_WARNING, "Bridge %s has used %s of its quota of %s/%s: %s.", tap->name,
                  tap->ration == CLEAR_LIVE ? "80%" : "all", format_size(size, limit->bytes),
                  quota_span_name(limit->span),
                  tap->ration == CLEAR_LIVE ? "bulk messages wait" : "only urgent messages are sent");
}

static void set_ration(struct tap *tap)
{
    enum clearance ration = quota_clearance(&tap->quota, 0);
    if (ration == tap->ration)
        return;
    tap->ration = ration;
    log_ration(tap);
    if (tap->session)
        mosquitto_client_wake(tap->session->client);
}

static void advance(struct tap *tap)
{
    instant_t now = tap->lanes->now;
    if (tap->quota.limit.bytes && quota_advance(&tap->quota, now - tap->advanced_at, time(NULL)))
        quotas_changed(tap->lanes->tariff, tap);
    tap->advanced_at = now;
}

static void use(struct tap *tap, uint64_t bytes)
{
    advance(tap);
    if (tap->quota.limit.bytes && bytes) {
        tap->quota.used_bytes += bytes;
        quotas_changed(tap->lanes->tariff, tap);
    }
    set_ration(tap);
}

/* Returns how many. */
static size_t take_handed(struct tap *tap)
{
    size_t bytes = tap->session ? tap->session->handed_bytes : 0;
    if (bytes)
        tap->session->handed_bytes = 0;
    tap->ahead_bytes += bytes;
    return bytes;
}

void tap_count(struct tap *tap, const struct traffic *traffic)
{
    size_t handed_bytes = take_handed(tap);
    uint64_t settled_bytes = traffic->has_unsent ? least(traffic->sent_bytes, tap->ahead_bytes) : tap->ahead_bytes;
    tap->ahead_bytes -= settled_bytes;
    cap_charge(&tap->cap, (double)handed_bytes, (double)traffic->sent_bytes - (double)settled_bytes, tap->lanes->now);
    use(tap, traffic->sent_bytes + traffic->received_bytes);
}

static void read_socket(struct tap *tap, bool closing)
{
    struct session *session = tap->session;
    struct traffic traffic;
    const struct quic_client *quic = quic_client_of(session);
    if (quic && quic->connection)
        traffic = traffic_read_quic(&tap->mark, quic->connection);
    else if (!traffic_read(&tap->mark, mosquitto_client_socket(session->client), closing, &traffic))
        traffic = (struct traffic){.sent_bytes = tap->ahead_bytes + session->handed_bytes};
    traffic.has_unsent &= !closing;
    tap_count(tap, &traffic);
    tap->read_in_turn = tap->lanes->tariff->turn;
}

void tap_update(struct tap *tap)
{
    if (tap->session)
        read_socket(tap, false);
    else
        use(tap, 0);
}

void tap_clear(struct tap *tap)
{
    struct lanes *lanes = tap->lanes;
    struct session *session = tap->session;
    /* What was handed over in this turn has not been written yet, so the socket would only mislead. */
    if (tap->read_in_turn != lanes->tariff->turn)
        read_socket(tap, false);
    else
        cap_charge(&tap->cap, (double)take_handed(tap), 0, lanes->now);
    instant_t opens_at = cap_opens_at(&tap->cap);
    enum clearance ration = quota_clearance(&tap->quota, tap->ahead_bytes);
    session->rationed = ration != CLEAR_ALL;
    session->clearance = opens_at ? CLEAR_NOTHING : ration;
    /* What is ahead may turn out to have cost less. */
    if (opens_at || ration != tap->ration)
        timer_set_by(&lanes->timers, &tap->timer, opens_at ? opens_at : lanes->now + SECOND);
}

static void look(struct timer *timer)
{
    struct tap *tap = container_of(timer, struct tap, timer);
    struct lanes *lanes = tap->lanes;
    tap_update(tap);
    if (!tap->session && tap->quota.used_bytes == 0 && !cap_opens_at(&tap->cap)) {
        tap_free(tap);
        return;
    }
    if (tap->session && tap->session->clearance != CLEAR_ALL)
        mosquitto_client_wake(tap->session->client);
    timer_set(&lanes->timers, timer, lanes->now + (tap->session ? LOOK_INTERVAL : OFFLINE_LOOK_INTERVAL));
}

void tap_set_terms(struct tap *tap, struct tariff_terms terms)
{
    if (tap->session && terms.bytes_per_s != tap->cap.bytes_per_s)
        pace_socket(tap, terms.bytes_per_s);
    if (terms.bytes_per_s != tap->cap.bytes_per_s)
        tap->cap = (struct cap){terms.bytes_per_s, .at = tap->lanes->now};
    quota_set_limit(&tap->quota, terms.quota, time(NULL));
    if (!terms.quota.bytes)
        tap->quota = (struct quota){0};
    use(tap, 0);
    if (tap->session)
        mosquitto_client_wake(tap->session->client);
}

void tap_attach(struct tap *tap, struct session *session)
{
    tap->session = session;
    session->tap = tap;
    session->handed_bytes = 0;
    if (quic_client_of(session))
        tap->mark = (struct traffic_mark){0};
    else
        traffic_follow(&tap->mark, mosquitto_client_socket(session->client));
    if (tap->cap.bytes_per_s > 0)
        pace_socket(tap, tap->cap.bytes_per_s);
    tap->read_in_turn = tap->lanes->tariff->turn - 1;
    tap_clear(tap);
    timer_set_by(&tap->lanes->timers, &tap->timer, tap->lanes->now + LOOK_INTERVAL);
}

void tap_detach(struct tap *tap)
{
    struct session *session = tap->session;
    read_socket(tap, true);
    session->tap = NULL;
    session->clearance = CLEAR_ALL;
    session->rationed = false;
    tap->session = NULL;
}
