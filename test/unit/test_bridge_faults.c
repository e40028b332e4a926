/* Puts bridges through faults that a seed schedules. Every acknowledged message must arrive or be counted, in order,
 * doubled only where the manual allows it, and all must drain once the faults stop.
 *
 *     test_bridge_faults [FIRST_SEED [COUNT]] */
#include "simulated_brokers.h"

#define TICK (20 * MILLISECOND)
/* No less than the records before and after a body take. */
#define RECORD_BYTES 128
/* A bridge is named at the start of a segment, and again in each of its first pages, so one is never enough. */
#define NAMED_AGAIN_BYTES (16 << 10)
#define FAULTY_TICKS 400
#define DRAIN_LIMIT (300 * SECOND)

enum fault {
    CUT,
    FAIL_OVER,
    STOP,
    KILL,
    POWER_LOSS,
    FULL_DISK,
    IO_ERRORS,
    DAMAGE,
    RESTORE,
    CLOCK_JUMP,
    FAULTS,
};

static struct disk copies[BROKERS], swapped;
static bool has_copy[BROKERS], loses_power[BROKERS];
static size_t copied_acknowledged, early_strikes;
static bool has_struck_names;
static int64_t latest_s; /* That the edge's clock has shown */
static struct {
    uint64_t faults[FAULTS], acknowledged, rewinds, resumes, damaged, duplicates, packed;
} totals;

static struct wire_hello parsed(const struct wire_hello *hello)
{
    struct wire_writer writer = {.start = frame_bytes};
    struct wire_frame frame;
    wire_put_hello(&writer, hello);
    REQUIRE(writer.bytes + WIRE_PACKET_OVERHEAD_BYTES <= WIRE_PACKET_MIN_BYTES);
    REQUIRE(!wire_parse((struct span){frame_bytes, writer.bytes}, &frame));
    return frame.hello;
}

static bool is_ready(struct end *end)
{
    return end->broker && end->broker->journal && journal_status(end->broker->journal)->worked > 0 &&
           !position_restore_parts(&end->position, true) && end->receiver.settled == end->receiver.received;
}

static void connect_route(struct route *route, struct end *near, struct end *far)
{
    struct wire_hello ours = {1, near->stream, journal_new_connection(near->broker->journal), WIRE_PAYLOAD_MAX_BYTES,
                              .extended = !near->broker->first_release};
    struct wire_hello theirs = {
        1, far->stream, 2, roll(8) ? WIRE_PAYLOAD_MAX_BYTES : 20000, 1000, .extended = !far->broker->first_release};
    bool second_version = !near->broker->first_release && !far->broker->first_release && roll(8);
    theirs.packing = packer_offer(&far->receiver.packer, second_version ? &far->broker->codec : NULL, 1 + roll(200));
    receiver_greet(&far->receiver, &theirs);
    ours = parsed(&ours);
    theirs = parsed(&theirs);
    ours.extended &= !far->broker->first_release;
    theirs.extended &= !near->broker->first_release;
    uint64_t last_stream = far->receiver.known->stream;
    receiver_greeted(&far->receiver, &ours);
    if (last_stream != ours.stream)
        end_save(far);
    if (position_is_rewound(&near->position, &theirs, near->stream)) {
        REQUIRE(world.may_rewind);
        allow_doubles();
        totals.rewinds++;
        near->stream = roll(1U << 31) << 31 | roll(1U << 31) | 1;
        end_save(near);
        return;
    }
    if (world.may_rewind && last_stream != ours.stream)
        allow_doubles();
    sender_greeted(&near->sender, &theirs, near->stream, ours.connection);
    packer_accept(&near->sender.packer, &near->broker->codec, 1 + roll(200), theirs.packing);
    near->sender.patient = second_version;
    order_begin_connection(&near->sender.order, roll(2));
    route->up = near->keeper.outbox.online = true;
}

static void transmit(struct route *route, int way, const struct wire_writer *writer)
{
    struct packet *packet = malloc(sizeof(*packet) + writer->bytes);
    REQUIRE(packet);
    if (way == 0)
        route->free_at =
            later(route->free_at, world.now) + from_seconds((double)writer->bytes / world.rate_bytes_per_s);
    *packet = (struct packet){.arrives_at = (way ? world.now : route->free_at) + world.delay, .bytes = writer->bytes};
    memcpy(packet->data, writer->start, writer->bytes);
    DL_APPEND(route->packets[way], packet);
}

static void run_route(struct route *route)
{
    struct end *near = &world.brokers[EDGE].ends[route - world.routes];
    struct end *far = &world.brokers[route->far].ends[route - world.routes];
    if (!route->up && roll(4) == 0 && is_ready(near) && is_ready(far))
        connect_route(route, near, far);
    if (!route->up)
        return;
    for (int way = 0; way < 2; way++) {
        for (struct packet *packet; (packet = route->packets[way]) && packet->arrives_at <= world.now; free(packet)) {
            struct wire_frame frame;
            DL_DELETE(route->packets[way], packet);
            totals.packed += packet->data[0] >= WIRE_PACKED;
            REQUIRE(!packer_parse(&(way ? near : far)->receiver.packer, (struct span){packet->data, packet->bytes},
                                  &frame));
            REQUIRE(!(way ? sender_take_ack(&near->sender, &frame, world.now)
                          : receiver_take(&far->receiver, &frame, world.now)));
        }
    }
    struct wire_writer writer = {.start = frame_bytes};
    if (receiver_ack_due(&far->receiver) <= world.now) {
        receiver_put_ack(&far->receiver, &writer, WIRE_FRAME_MAX_BYTES, 1000);
        transmit(route, 1, &writer);
    }
    while (writer = (struct wire_writer){.start = frame_bytes}, sender_next(&near->sender, &writer, world.now))
        transmit(route, 0, &writer);
    outbox_prefetch(&near->keeper.outbox);
}

static void run_broker(struct broker *broker, bool faulty)
{
    if (broker->journal && broker->disk.dead) {
        broker_stop(broker, true);
        if (loses_power[broker - world.brokers])
            disk_lose_power(&broker->disk);
        if (broker != &world.brokers[EDGE])
            allow_doubles();
    }
    if (!broker->journal && roll(4) == 0)
        broker_start(broker);
    if (!broker->journal)
        return;
    for (struct job *job;
         (job = broker->reads) && (((struct window *)job)->failures == 0 || world.now % SECOND == 0);) {
        DL_DELETE(broker->reads, job);
        job->run(job);
        window_done((struct window *)job);
    }
    for (struct end *end = broker->ends; end < broker->ends + ROUTES; end++) {
        position_keep_parts(&end->position, !broker->first_release, world.now);
        if (end->keeper.outbox.next_expiry_s && end->keeper.outbox.next_expiry_s < end_now_s(&end->keeper))
            outbox_expire(&end->keeper.outbox, end_now_s(&end->keeper));
    }
    if (!broker->job)
        broker->job = journal_next_job(broker->journal, world.now);
    if (broker->job && (!faulty || roll(3)))
        broker_work(broker);
    for (struct end *end = broker->ends; end < broker->ends + ROUTES && !broker->disk.dead; end++)
        if (end->receiver.settled < end->receiver.received &&
            journal_status(broker->journal)->worked >= end->needed_work)
            receiver_settle(&end->receiver, end->receiver.received, world.now);
}

static void publish(void)
{
    static const uint32_t sizes[] = {1, 100, 100, 300, 300, 1000, 3000, 20000};
    struct broker *edge = &world.brokers[EDGE];
    if (!edge->journal || world.entry_count == MOST_MESSAGES)
        return;
    uint32_t number = (uint32_t)world.entry_count++;
    struct entry *entry = &world.entries[number];
    *entry = (struct entry){(uint32_t)roll(TOPICS), (uint32_t)roll(roll(400) ? sizes[roll(8)] : 500000),
                            journal_status(edge->journal)->gathering,
                            .expires_at_s = roll(20) ? 0 : end_now_s(&edge->ends->keeper) + (int64_t)roll(4)};
    uint8_t topic = (uint8_t)('a' + entry->topic);
    struct carried_message message = {.topic = {&topic, 1},
                                      .properties = {(uint8_t *)&number, sizeof(number)},
                                      .payload = {pattern + number, entry->bytes}};
    struct body *body = body_of(&edge->memory_bytes, &message);
    REQUIRE(body);
    struct arrival arrival = {(entry->topic + 1) * 0x9E3779B97F4A7C15U, entry->bytes > 10000, entry->topic == 0,
                              .durable = true};
    for (struct end *end = edge->ends; end < edge->ends + ROUTES; end++) {
        uint64_t id = journal_new_id(edge->journal);
        struct parcel *parcel = parcel_new(&(struct parcel){id, roll(50) ? 0 : id - 1, entry->expires_at_s,
                                                            body_hold(body), (uint32_t)roll(8), .qos = 1});
        REQUIRE(parcel && outbox_add(&end->keeper.outbox, parcel, &arrival) == 0);
    }
    body_release(body);
}

/* A copy is taken while it runs. Later the two change places, so that each goes on from where the other forked. */
static void restore(struct broker *broker)
{
    ptrdiff_t number = broker - world.brokers;
    if (!has_copy[number]) {
        disk_copy(&copies[number], &broker->disk);
        has_copy[number] = true;
        copied_acknowledged = number == EDGE ? world.first_unacknowledged : copied_acknowledged;
        return;
    }
    broker_stop(broker, roll(2));
    disk_copy(&swapped, &broker->disk);
    disk_copy(&broker->disk, &copies[number]);
    disk_copy(&copies[number], &swapped);
    allow_doubles();
    if (number != EDGE)
        return;
    world.may_rewind = true;
    for (int route = 0; route < ROUTES; route++)
        memset(world.routes[route].last_arrived, 0, sizeof(world.routes[route].last_arrived));
    broker->clock_offset_s -= (int64_t)roll(3) * 60;
    for (size_t i = copied_acknowledged; i < world.entry_count; i++)
        world.entries[i].undone = true;
}

/* Finds the bodies that lie on the page, without the journal's help. */
static void note_struck(const struct disk_file *file, size_t offset)
{
    const uint8_t *end = file->data + file->bytes - 10;
    for (const uint8_t *at = file->data; at < end && (at = memmem(at, (size_t)(end - at), "\4\0\0\0", 4)); at++) {
        uint32_t number;
        size_t start = (size_t)(at - file->data);
        memcpy(&number, at + 4, sizeof(number));
        if (number < world.entry_count && start < offset + DISK_PAGE_BYTES + RECORD_BYTES &&
            start + world.entries[number].bytes + RECORD_BYTES > offset)
            world.entries[number].struck = true;
    }
    /* Damage to every record that names a bridge costs it all that waits. */
    has_struck_names |= offset < NAMED_AGAIN_BYTES && file->bytes < 2 * NAMED_AGAIN_BYTES && ++early_strikes > 1;
}

static void strike(enum fault fault, struct broker *broker)
{
    struct disk *disk = &broker->disk;
    struct route *route = &world.routes[fault == CUT ? roll(ROUTES) : 0];
    bool is_edge = broker == &world.brokers[EDGE];
    totals.faults[fault]++;
    world.has_turned_clock |= is_edge && (fault == CLOCK_JUMP || fault == RESTORE);
    /* A run whose first write fails is one that its successor does not know. */
    world.may_rewind |= is_edge && (fault == FULL_DISK || fault == IO_ERRORS || fault == DAMAGE);
    if (fault == CUT || fault == FAIL_OVER) {
        route_cut(route);
        route->far = fault == CUT ? route->far : PRIMARY + STANDBY - route->far;
    } else if (fault == STOP) {
        broker_stop(broker, false);
    } else if (fault == KILL || fault == POWER_LOSS) {
        loses_power[broker - world.brokers] = fault == POWER_LOSS;
        disk->changes_left = 1 + (int)roll(6);
    } else if (fault == FULL_DISK) {
        disk->full = !disk->full;
        disk->spare_bytes = roll(2) * roll(100000);
    } else if (fault == IO_ERRORS) {
        bool *fails[] = {&disk->writes_fail, &disk->flushes_fail, &disk->reads_fail};
        *fails[roll(3)] = true;
    } else if (fault == DAMAGE) {
        disk_damage(disk, is_edge ? note_struck : NULL);
        allow_doubles();
    } else if (fault == RESTORE) {
        restore(broker);
    } else {
        broker->clock_offset_s +=
            roll(2) ? (int64_t)roll(86400) - 43200 : -(int64_t)roll(1000000000) - broker->clock_offset_s;
    }
}

static void tick(bool faulty)
{
    world.now += TICK;
    latest_s = later(latest_s, 1800000000 + world.now / SECOND + world.brokers[EDGE].clock_offset_s);
    for (struct broker *broker = world.brokers; broker < world.brokers + BROKERS; broker++) {
        if (!faulty || roll(25) == 0)
            broker->disk.writes_fail = broker->disk.flushes_fail = broker->disk.reads_fail = false;
        run_broker(broker, faulty);
    }
    for (struct route *route = world.routes; route < world.routes + ROUTES; route++)
        if (!world.brokers[EDGE].disk.dead && !world.brokers[route->far].disk.dead)
            run_route(route);
}

static bool has_sent_all(void)
{
    const struct broker *edge = &world.brokers[EDGE];
    return edge->journal && !edge->disk.dead && !edge->ends[0].keeper.outbox.flows &&
           !edge->ends[1].keeper.outbox.flows;
}

static bool has_drained(void)
{
    const struct journal_status *status = has_sent_all() ? journal_status(world.brokers[EDGE].journal) : NULL;
    return status && world.first_unacknowledged == world.entry_count && status->live_bytes == 0 &&
           status->disk_bytes < 256 << 10;
}

/* A start after a crash counts the damage by what is missing, and so misses as many as lost erasures bring back. */
static void judge(int route, unsigned faults)
{
    uint64_t missing = 0;
    for (const struct entry *entry = world.entries; entry < world.entries + world.entry_count; entry++) {
        bool arrived = route ? entry->arrivals[OTHER] : entry->arrivals[PRIMARY] || entry->arrivals[STANDBY];
        bool expired = entry->expires_at_s && entry->expires_at_s < latest_s;
        bool lost = entry->acknowledged && !arrived && !expired && !entry->undone;
        REQUIRE(!lost || entry->struck || has_struck_names);
        missing += lost;
        totals.acknowledged += entry->acknowledged;
    }
    bool crashes = faults & (1U << KILL | 1U << POWER_LOSS | 1U << RESTORE | 1U << IO_ERRORS | 1U << FULL_DISK);
    REQUIRE(crashes || missing <= world.routes[route].damaged);
    totals.damaged += missing;
}

/* Each seed leaves some kinds of fault out, so that the others' rules are not hidden by what those excuse. */
static unsigned choose_faults(void)
{
    unsigned faults = (unsigned)roll(1U << FAULTS) | 1U << CUT, versions = (unsigned)roll(8);
    world.brokers[EDGE].first_release = versions == 0;
    world.brokers[PRIMARY].first_release = versions == 1;
    /* Once a receiver of the first release has restarted, only the clock keeps new ids above its marks. */
    if (versions == 1)
        faults &= ~(1U << CLOCK_JUMP);
    return versions < 2 ? faults & ~(1U << RESTORE) : faults;
}

static void run_seed(uint64_t seed)
{
    memset(&world, 0, sizeof(world));
    memset(has_copy, 0, sizeof(has_copy));
    world.seed = seed;
    world.random = seed * 0x9E3779B97F4A7C15U;
    world.now = SECOND;
    latest_s = 0;
    early_strikes = 0;
    has_struck_names = false;
    world.delay = (duration_t)roll(100) * MILLISECOND;
    world.rate_bytes_per_s = (double)(50000U << roll(7));
    world.budget_bytes = 16384U << roll(8);
    world.routes[0].far = PRIMARY;
    world.routes[1].far = OTHER;
    for (struct broker *broker = world.brokers; broker < world.brokers + BROKERS; broker++)
        disk_start(&broker->disk, &world.random);

    unsigned faults = choose_faults();
    for (int i = 0; i < FAULTY_TICKS; i++) {
        for (uint64_t count = roll(4) ? 0 : roll(6); count > 0; count--)
            publish();
        enum fault fault = (enum fault)roll(FAULTS);
        if (roll(8) == 0 && faults & 1U << fault)
            strike(fault, &world.brokers[roll(2) ? EDGE : roll(BROKERS)]);
        tick(true);
    }
    for (struct broker *broker = world.brokers; broker < world.brokers + BROKERS; broker++)
        broker->disk.changes_left = 0;
    /* A full disk must drain as it is. */
    for (instant_t end = world.now + DRAIN_LIMIT; !has_sent_all(); tick(false))
        REQUIRE(world.now < end);
    for (struct broker *broker = world.brokers; broker < world.brokers + BROKERS; broker++)
        broker->disk.full = false;
    for (instant_t end = world.now + DRAIN_LIMIT; !has_drained(); tick(false))
        REQUIRE(world.now < end);
    for (int route = 0; route < ROUTES; route++) {
        judge(route, faults);
        totals.resumes += world.brokers[EDGE].ends[route].counters.resumes;
        totals.duplicates += world.brokers[world.routes[route].far].ends[route].counters.duplicate_messages;
    }
    for (int number = 0; number < BROKERS; number++) {
        broker_stop(&world.brokers[number], true);
        disk_copy(&world.brokers[number].disk, NULL);
        disk_copy(&copies[number], NULL);
    }
    disk_copy(&swapped, NULL);
}

int main(int argc, char **argv)
{
    uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 1, count = argc > 2   ? strtoull(argv[2], NULL, 10)
                                                                         : argc > 1 ? 1
                                                                                    : 500;
    uint64_t random = 1, faults = 0;
    /* Stretches that compress, and stretches that do not. */
    for (size_t i = 0; i < sizeof(pattern); i++)
        pattern[i] = (uint8_t)(i % 400000 > 150 && i % 400000 < 40000 ? 'a' + draw(&random, 8) : draw(&random, 256));
    for (uint64_t seed = first; seed < first + count; seed++)
        run_seed(seed);
    for (enum fault fault = 0; fault < FAULTS; fault++)
        faults += totals.faults[fault];
    printf("%llu seeds: %llu faults, %llu acknowledged messages, %llu counted as damaged, %llu rewinds.\n",
           (unsigned long long)count, (unsigned long long)faults, (unsigned long long)totals.acknowledged,
           (unsigned long long)totals.damaged, (unsigned long long)totals.rewinds);
    /* A run in which none of these happens has proved little. */
    return count >= 500 && !(totals.rewinds && totals.resumes && totals.damaged && totals.duplicates && totals.packed);
}
