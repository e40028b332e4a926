#include "sim/queueing.h"

#include "base/numbers.h"
#include "sched/choice.h"
#include "sim/fail.h"
#include "sim/random.h"
#include "sim/tcp.h"

#include <limits.h>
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

/* Messages of one size, due at regular times. */
struct publisher {
    instant_t first_due;
    duration_t interval;
    size_t at_once, total, queued, acked;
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
    struct queue queue;
    struct tcp tcp;
    struct link_estimate link;
    struct prober prober;
    struct meter meter;
    struct publisher small, large;
    struct written written[MOST_IN_FLIGHT];
    size_t first_written, next_written;
    instant_t now, meter_due;
    size_t large_held, held_up_to;
    double *small_latencies_s;
    struct outcome outcome;
};

static struct publisher publisher_of(double first_s, double interval_s, double at_once, double bytes, double duration_s)
{
    struct publisher publisher = {.first_due = from_seconds(first_s),
                                  .interval = llround(interval_s * SECOND),
                                  .at_once = (size_t)at_once,
                                  .bytes = (uint32_t)bytes};

    publisher.total =
        publisher.at_once * (size_t)((from_seconds(duration_s) - 1 - publisher.first_due) / publisher.interval + 1);
    return publisher;
}

static struct publisher small_publisher(const struct setting *setting)
{
    return publisher_of(0, setting->small_interval_s, 1, setting->small_bytes, setting->duration_s);
}

static struct publisher large_publisher(const struct setting *setting)
{
    return publisher_of(FIRST_LARGE_S, setting->large_interval_s, setting->large_count, setting->large_bytes,
                        setting->duration_s);
}

static instant_t due_at(const struct publisher *publisher, size_t message)
{
    return message < publisher->total
               ? publisher->first_due + (instant_t)(message / publisher->at_once) * publisher->interval
               : NEVER;
}

void queueing_check(const struct setting *setting)
{
    struct publisher small = small_publisher(setting), large = large_publisher(setting);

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

static instant_t next_arrival(const struct run *run)
{
    return earlier(due_at(&run->small, run->small.queued), due_at(&run->large, run->large.queued));
}

/* Stock is first in, first out, as the plugin is when all messages have one topic. */
static void queue_arrivals(struct run *run)
{
    for (instant_t due; (due = next_arrival(run)) <= run->now;) {
        bool is_large = due == due_at(&run->large, run->large.queued);
        struct publisher *publisher = is_large ? &run->large : &run->small;
        struct message_class class = {.key = {.topic = is_large && run->setting->policy != &stock},
                                      .bytes = publisher->bytes,
                                      .lane = is_large ? LANE_LARGE : LANE_SMALL};
        struct queue_entry *entry = resize(NULL, 1, sizeof *entry);

        if (!queue_push(&run->queue, entry, &(struct queue_arrival){.class = &class, .now = due}, NULL))
            fail("out of memory");
        publisher->queued++;
    }
}

static void send_message(struct run *run, struct queue_entry *entry)
{
    if (entry->lane == LANE_LARGE)
        run->meter_due = meter_start(&run->meter, &run->link, &run->tcp.reading, entry->bytes, run->now);
    write_packet(run, entry->lane == LANE_LARGE ? LARGE : SMALL, entry->bytes, entry->queued_at);
    queue_take(&run->queue, entry);
    free(entry);
}

static void send_probe(struct run *run)
{
    prober_sent(&run->prober, run->now);
    meter_probe_sent(&run->meter, &run->link, &run->tcp.reading, (uint32_t)run->setting->probe_bytes, run->now);
    write_packet(run, PROBE, (uint32_t)run->setting->probe_bytes, run->now);
}

/* What the plugin would send now. If that is nothing, it would choose again at `until`. */
static struct queue_entry *choose_message(struct run *run, instant_t *until)
{
    static const struct allowance unlimited;

    if (!run->queue.large)
        return queue_next_small(&run->queue, true);
    if (run->prober.outstanding)
        run->meter_due = meter_read(&run->meter, &run->link, &run->tcp.reading, run->now);
    struct choice choice = choose(&(struct situation){
        .queue = &run->queue,
        .allowance = &unlimited,
        .link = &run->link,
        .settings = run->policy,
        .small_per_s = 1 / run->setting->small_interval_s,
        .free_slots = INT_MAX,
        .probe_awaited_until = prober_awaited_until(&run->prober, link_threshold(&run->link, run->policy.threshold_l)),
        .now = run->now,
    });
    if (choice.large_waits == WAIT_CONGESTION) {
        run->large_held += least(run->queue.load[LANE_LARGE].messages, run->large.queued - run->held_up_to);
        run->held_up_to = run->large.queued;
    }
    *until = choice.until;
    return choice.large_waits == WAIT_NONE ? choice.large : choice.small;
}

/* Writes what can be written, and returns when that may next change, other than through an ack. */
static instant_t send_what_is_due(struct run *run)
{
    while (run->tcp.unsent_bytes < LOW_WATER_BYTES && run->next_written - run->first_written < MOST_IN_FLIGHT) {
        instant_t probe_at =
            run->policy.policy->spares_probes
                ? prober_due_sparingly(&run->prober, &run->link, run->policy.probe_interval, meter_running(&run->meter))
                : prober_due(&run->prober, &run->link, run->policy.probe_interval);
        if (probe_at <= run->now) {
            send_probe(run);
            continue;
        }
        instant_t until = NEVER;
        struct queue_entry *entry = choose_message(run, &until);
        if (!entry)
            return earlier(until, probe_at);
        send_message(run, entry);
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
        moments_add(&run->outcome.large_s, latency_s);
    }
}

static void observe(struct run *run)
{
    while (run->first_written < run->next_written &&
           run->written[run->first_written % MOST_IN_FLIGHT].ends_at_byte <= run->tcp.reading.acked_bytes)
        take_ack(run, &run->written[run->first_written++ % MOST_IN_FLIGHT]);
    if (run->meter_due <= run->now)
        run->meter_due = meter_read(&run->meter, &run->link, &run->tcp.reading, run->now);
    queue_arrivals(run);
    if (run->queue.large)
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
                        .small = small_publisher(setting),
                        .large = large_publisher(setting),
                        .now = -from_seconds(random_unit(&seed) * setting->probe_interval_s),
                        .meter_due = NEVER};
    run->small_latencies_s = resize(NULL, run->small.total, sizeof *run->small_latencies_s);
    tcp_init(&run->tcp, setting, seed, run->now);
    link_init(&run->link);
    link_set_threshold(&run->link, run->policy.threshold_l);
    link_path_rtt(&run->link, run->tcp.reading.min_rtt);
    if (setting->policy == &stock)
        run->policy.policy = &policy_none;
    else if (setting->probes > 0)
        prober_start(&run->prober, run->now);

    while (run->small.acked < run->small.total || run->large.acked < run->large.total) {
        instant_t next = earlier(send_what_is_due(run), next_arrival(run));
        run->now = earlier(earlier(next, run->meter_due), tcp_next_event(&run->tcp));
        tcp_advance(&run->tcp, run->now);
        observe(run);
    }
    struct outcome outcome = summarise(run);
    free(run->small_latencies_s);
    free(run);
    return outcome;
}
