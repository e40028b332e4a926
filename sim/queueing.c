#include "sim/queueing.h"

#include "link/prober.h"
#include "sim/fail.h"
#include "sim/random.h"
#include "sim/tcp.h"

#include <math.h>
#include <stdlib.h>

#define FIRST_LARGE_S 1.0
/* The broker writes again when less than this is unsent. */
#define LOW_WATER_BYTES 16384
/* A PUBLISH packet's header, topic and packet id. */
#define MQTT_HEADER_BYTES 15
#define MOST_IN_FLIGHT 4096
#define MOST_MESSAGES 1e7
#define MOST_BYTES 1e11

enum kind {
    SMALL,
    LARGE,
    PROBE
};

/* Messages are due at regular times, so two counts describe a lane. */
struct lane {
    instant_t first_due;
    duration_t interval;
    size_t at_once, total, sent, acked;
    uint32_t bytes;
};

struct written {
    enum kind kind;
    uint64_t ends_at_byte;
    instant_t due_at, written_at;
    bool behind_large;
};

struct run {
    const struct setting *setting;
    struct policy_settings policy;
    struct tcp tcp;
    struct link_estimate link;
    struct prober prober;
    struct meter meter;
    struct lane small, large;
    struct written written[MOST_IN_FLIGHT];
    size_t first_written, next_written;
    instant_t now, meter_due;
    size_t large_seen, large_held, held_up_to;
    double *small_latencies_s;
    struct outcome outcome;
};

static struct lane lane_of(double first_s, double interval_s, double at_once, double bytes, double duration_s)
{
    struct lane lane = {.first_due = from_seconds(first_s),
                        .interval = llround(interval_s * SECOND),
                        .at_once = (size_t)at_once,
                        .bytes = (uint32_t)bytes};

    lane.total = lane.at_once * (size_t)((from_seconds(duration_s) - 1 - lane.first_due) / lane.interval + 1);
    return lane;
}

static struct lane small_lane(const struct setting *setting)
{
    return lane_of(0, setting->small_interval_s, 1, setting->small_bytes, setting->duration_s);
}

static struct lane large_lane(const struct setting *setting)
{
    return lane_of(FIRST_LARGE_S, setting->large_interval_s, setting->large_count, setting->large_bytes,
                   setting->duration_s);
}

static instant_t due_at(const struct lane *lane, size_t message)
{
    return message < lane->total ? lane->first_due + (instant_t)(message / lane->at_once) * lane->interval : NEVER;
}

static size_t arrived(const struct lane *lane, instant_t now)
{
    size_t count = now < lane->first_due ? 0 : lane->at_once * (size_t)((now - lane->first_due) / lane->interval + 1);

    return count < lane->total ? count : lane->total;
}

void queueing_check(const struct setting *setting)
{
    struct lane small = small_lane(setting), large = large_lane(setting);

    if ((double)(small.total + large.total) > MOST_MESSAGES ||
        (double)small.total * small.bytes + (double)large.total * large.bytes > MOST_BYTES)
        fail("a run takes at most %.0f million messages and %.0f GB; shorten --duration", MOST_MESSAGES / 1e6,
             MOST_BYTES / 1e9);
}

static void write_packet(struct run *run, enum kind kind, uint32_t bytes, instant_t due)
{
    tcp_write(&run->tcp, bytes + MQTT_HEADER_BYTES);
    run->written[run->next_written++ % MOST_IN_FLIGHT] =
        (struct written){kind, run->tcp.reading.written_bytes, due, run->now, meter_running(&run->meter)};
}

static void send_message(struct run *run, enum kind kind)
{
    struct lane *lane = kind == LARGE ? &run->large : &run->small;

    if (kind == LARGE)
        run->meter_due = meter_start(&run->meter, &run->link, &run->tcp.reading, lane->bytes, run->now);
    write_packet(run, kind, lane->bytes, due_at(lane, lane->sent++));
}

static void send_probe(struct run *run)
{
    prober_sent(&run->prober, run->now);
    meter_probe_sent(&run->meter, &run->link, &run->tcp.reading, (uint32_t)run->setting->probe_bytes, run->now);
    write_packet(run, PROBE, (uint32_t)run->setting->probe_bytes, run->now);
}

/* Until when the first waiting large message is held; not after now if it may start. */
static instant_t held_until(struct run *run)
{
    struct policy_question question = {.bytes = run->large.bytes,
                                       .waiting_since = due_at(&run->large, run->large.sent),
                                       .small_per_s = 1 / run->setting->small_interval_s};
    if (run->prober.outstanding)
        run->meter_due = meter_read(&run->meter, &run->link, &run->tcp.reading, run->now);
    instant_t awaited = prober_awaited_until(&run->prober, link_threshold(&run->link, run->policy.threshold_l));
    struct policy_decision decision = policy_decide(&run->policy, &run->link, &question, run->now);

    if (!decision.hold)
        return run->policy.policy == &policy_none ? run->now : awaited;
    run->large_held += run->large_seen - (run->held_up_to > run->large.sent ? run->held_up_to : run->large.sent);
    run->held_up_to = run->large_seen;
    return decision.until;
}

/* Writes what can be written, and returns when that may next change, other than through an ack. */
static instant_t send_what_is_due(struct run *run)
{
    while (run->tcp.unsent_bytes < LOW_WATER_BYTES && run->next_written - run->first_written < MOST_IN_FLIGHT) {
        instant_t small_at = due_at(&run->small, run->small.sent);
        instant_t large_at = due_at(&run->large, run->large.sent);
        instant_t probe_at =
            run->policy.policy->spares_probes
                ? prober_due_sparingly(&run->prober, &run->link, run->policy.probe_interval, meter_running(&run->meter))
                : prober_due(&run->prober, &run->link, run->policy.probe_interval);
        bool in_order = run->policy.policy == &stock;

        if (small_at <= run->now && !(in_order && large_at <= small_at)) {
            send_message(run, SMALL);
        } else if (probe_at <= run->now) {
            send_probe(run);
        } else {
            if (large_at <= run->now && !in_order)
                large_at = held_until(run);
            if (large_at > run->now)
                return earlier(earlier(small_at, large_at), probe_at);
            send_message(run, LARGE);
        }
    }
    return NEVER;
}

static void take_ack(struct run *run, const struct written *packet)
{
    double latency_s = to_seconds(run->now - packet->due_at) - run->setting->delay_s;
    duration_t round_trip = run->now - packet->written_at;

    if (packet->kind == PROBE) {
        run->meter_due = meter_read(&run->meter, &run->link, &run->tcp.reading, run->now);
        link_probe_acked(&run->link, run->now, (uint32_t)run->setting->probe_bytes, round_trip);
        prober_acked(&run->prober);
    } else if (packet->kind == SMALL) {
        if (!packet->behind_large)
            link_acked(&run->link, run->now, run->small.bytes, round_trip);
        run->small_latencies_s[run->small.acked++] = latency_s;
    } else {
        run->meter_due = run->now;
        run->large.acked++;
        tally_add(&run->outcome.large_s, latency_s);
    }
}

static void observe(struct run *run)
{
    while (run->first_written < run->next_written &&
           run->written[run->first_written % MOST_IN_FLIGHT].ends_at_byte <= run->tcp.reading.acked_bytes)
        take_ack(run, &run->written[run->first_written++ % MOST_IN_FLIGHT]);
    if (run->meter_due <= run->now)
        run->meter_due = meter_read(&run->meter, &run->link, &run->tcp.reading, run->now);
    run->large_seen = arrived(&run->large, run->now);
    if (run->large_seen > run->large.sent)
        prober_saw_large(&run->prober, run->now);
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static struct outcome summarise(struct run *run)
{
    struct outcome outcome = run->outcome;
    size_t count = run->small.total;

    qsort(run->small_latencies_s, count, sizeof *run->small_latencies_s, ascending);
    for (size_t i = 0; i < count; i++)
        outcome.small_mean_s += run->small_latencies_s[i] / (double)count;
    outcome.small_p99_s = run->small_latencies_s[(count * 99 + 99) / 100 - 1];
    outcome.held_share = (double)run->large_held / (double)run->large.total;
    return outcome;
}

struct outcome queueing_run(const struct setting *setting, uint64_t seed)
{
    struct run *run = resize(NULL, 1, sizeof *run);

    *run = (struct run){.setting = setting,
                        .policy = policy_settings_of(setting),
                        .small = small_lane(setting),
                        .large = large_lane(setting),
                        .now = -from_seconds(random_unit(&seed) * setting->probe_interval_s),
                        .meter_due = NEVER};
    run->small_latencies_s = resize(NULL, run->small.total, sizeof *run->small_latencies_s);
    tcp_init(&run->tcp, setting, seed, run->now);
    link_init(&run->link);
    link_set_threshold(&run->link, run->policy.threshold_l);
    link_path_rtt(&run->link, run->tcp.reading.min_rtt);
    if (setting->probes > 0 && setting->policy != &stock)
        prober_start(&run->prober, run->now);

    while (run->small.acked < run->small.total || run->large.acked < run->large.total) {
        instant_t next = earlier(send_what_is_due(run), due_at(&run->large, run->large_seen));
        run->now = earlier(earlier(next, run->meter_due), tcp_next_event(&run->tcp));
        tcp_advance(&run->tcp, run->now);
        observe(run);
    }
    struct outcome outcome = summarise(run);
    free(run->small_latencies_s);
    free(run);
    return outcome;
}
