/* Brokers made of the real journal, outbox, sender, receiver and positions, in virtual time.
 *
 *   edge --route 0--> primary or standby
 *        --route 1--> other
 *
 * What stands in for Mosquitto's side of them keeps the ledger by which a run is judged. */
#pragma once

#include <stdio.h>
#include <utlist.h>

#include "bridge/position.h"
#include "simulated_disk.h"

enum {
    EDGE,
    PRIMARY,
    STANDBY,
    OTHER,
    BROKERS
};
enum {
    ROUTES = 2,
    TOPICS = 6,
    MOST_MESSAGES = 2048,
    PATTERN_BYTES = 1 << 20
};

struct entry {
    uint32_t topic, bytes;
    uint64_t commit; /* That its publisher waits for, or 0 */
    int64_t expires_at_s;
    bool acknowledged;
    bool undone;     /* By a restore */
    bool struck;     /* By damage */
    bool may_double; /* Something has happened to it for which the manual allows that */
    uint8_t arrivals[BROKERS];
};

/* One end of a bridge. */
struct end {
    struct keeper keeper; /* First, so that one converts to the other */
    struct broker *broker;
    struct sender sender;
    struct receiver receiver;
    struct position position;
    struct bridge_counters counters;
    uint64_t stream, needed_work;
    uint8_t *buffers[FLOW_LANES];
    bool found;
};

struct broker {
    struct disk disk;
    struct journal *journal; /* NULL while it is down */
    struct job *job, *reads;
    struct end ends[ROUTES];
    size_t memory_bytes;
    int64_t clock_offset_s;
    bool first_release; /* It speaks and stores as that did */
    struct codec codec;
    struct purse packing;
};

struct packet {
    struct packet *prev, *next;
    instant_t arrives_at;
    size_t bytes;
    uint8_t data[];
};

struct route {
    int far;
    bool up;
    struct packet *packets[2]; /* Forth and back */
    instant_t free_at;
    uint64_t last_arrived[TOPICS], damaged;
};

static struct world {
    uint64_t seed, random;
    instant_t now;
    duration_t delay;
    double rate_bytes_per_s;
    size_t budget_bytes;
    struct broker brokers[BROKERS];
    struct route routes[ROUTES];
    struct entry entries[MOST_MESSAGES];
    size_t entry_count, first_unacknowledged;
    bool may_rewind, has_turned_clock;
} world;

static uint8_t pattern[PATTERN_BYTES + MOST_MESSAGES], frame_bytes[WIRE_FRAME_MAX_BYTES];

#define REQUIRE(condition)                                                                                            \
    do {                                                                                                              \
        if (!(condition)) {                                                                                           \
            fprintf(stderr, "Seed %llu fails at %.3f s: %s\n", (unsigned long long)world.seed, to_seconds(world.now), \
                    #condition);                                                                                      \
            abort();                                                                                                  \
        }                                                                                                             \
    } while (0)

static inline uint64_t roll(uint64_t below)
{
    return draw(&world.random, below);
}

static inline void allow_doubles(void)
{
    for (size_t i = 0; i < world.entry_count; i++)
        world.entries[i].may_double = true;
}

static inline struct route *route_of(const struct end *end)
{
    return &world.routes[end->keeper.number - 1];
}

static inline int64_t end_now_s(struct keeper *keeper)
{
    return 1800000000 + world.now / SECOND + ((struct end *)keeper)->broker->clock_offset_s;
}

static inline void end_adding(struct keeper *keeper)
{
    (void)keeper;
}

static inline void end_read(struct keeper *keeper, struct window *window)
{
    DL_APPEND(((struct end *)keeper)->broker->reads, &window->job);
}

static inline bool end_can_spare(struct keeper *keeper, size_t bytes, enum need need)
{
    return need != NEED_USEFUL || *keeper->total_bytes + bytes < world.budget_bytes;
}

static inline void end_fetched(struct keeper *keeper, uint64_t expired, uint64_t damaged)
{
    (void)expired;
    route_of((struct end *)keeper)->damaged += damaged;
}

static inline enum fate end_prepare(void *end, const struct parcel *parcel, struct outgoing *outgoing)
{
    outgoing->message.qos = parcel->qos;
    REQUIRE(body_read(parcel->body, &outgoing->message));
    return parcel->expires_at_s && parcel->expires_at_s < end_now_s(end) ? FATE_EXPIRED : FATE_DELIVERED;
}

static inline void end_finished(void *end, const struct parcel *parcel, enum fate fate, uint8_t reason)
{
    (void)parcel, (void)reason;
    REQUIRE(fate == FATE_DELIVERED || fate == FATE_EXPIRED || fate == FATE_DAMAGED);
    route_of(end)->damaged += fate == FATE_DAMAGED;
}

static inline uint8_t end_check(void *end, const struct carried_message *message)
{
    (void)end, (void)message;
    return 0;
}

/* A message's properties hold its number, and its payload is the pattern from there. */
static inline uint8_t end_publish(void *context, const struct carried_message *message)
{
    struct end *end = context;
    uint32_t number;
    REQUIRE(message->properties.bytes == sizeof(number));
    memcpy(&number, message->properties.at, sizeof(number));
    struct entry *entry = &world.entries[number];
    REQUIRE(message->payload.bytes == entry->bytes && message->topic.at[0] == 'a' + entry->topic);
    REQUIRE(memcmp(message->payload.at, pattern + number, entry->bytes) == 0);
    ptrdiff_t far = end->broker - world.brokers;
    bool is_first = far == OTHER ? !entry->arrivals[OTHER] : !entry->arrivals[PRIMARY] && !entry->arrivals[STANDBY];
    bool is_double = entry->arrivals[far] > 0;
    uint64_t *last = &route_of(end)->last_arrived[entry->topic];
    REQUIRE(!is_double || entry->may_double);
    /* One that had expired can be found again by a start whose clock has gone back. */
    REQUIRE(!is_first || entry->undone || (entry->expires_at_s && world.has_turned_clock) || !entry->acknowledged ||
            number >= *last);
    entry->arrivals[far] = 1;
    *last = entry->acknowledged ? most(*last, number) : *last;
    return 0;
}

static inline uint8_t *end_allocate(void *end, enum flow_lane lane, size_t bytes)
{
    return ((struct end *)end)->buffers[lane] = malloc(bytes);
}

static inline void end_release(void *end, enum flow_lane lane)
{
    free(((struct end *)end)->buffers[lane]);
}

static inline void end_marked(void *context, uint32_t flow, uint64_t id)
{
    struct end *end = context;
    position_store_mark(&end->position, flow, id);
    end->needed_work = journal_status(end->broker->journal)->gathering;
}

static inline void end_forgot(void *end, uint64_t stream)
{
    keeper_clear_facts(end, JOURNAL_MARK_FACT, stream);
}

static inline void end_save(struct end *end)
{
    struct journal_fact fact = {0, JOURNAL_BRIDGE_FACT, .values = {end->stream, end->receiver.known->stream}};
    REQUIRE(keeper_note(&end->keeper, (struct journal_step){JOURNAL_SET, JOURNAL_PROMPT, .fact = fact}, "bridge"));
}

static inline bool found_fact(void *broker, const struct journal_fact *fact, const char *text)
{
    struct end *end = &((struct broker *)broker)->ends[fact->bridge - 1];
    struct journal_fact mark = *fact;
    (void)text;
    mark.values[2] *= !end->broker->first_release;
    if (fact->kind == JOURNAL_MARK_FACT) {
        position_found_mark(&end->position, &mark);
    } else {
        end->found = true;
        end->stream = fact->values[0];
        end->receiver.known->stream = fact->values[1];
    }
    return true;
}

static inline bool found_flow(void *broker, const struct journal_flow *flow)
{
    struct end *end = &((struct broker *)broker)->ends[flow->bridge - 1];
    return position_found_flow(&end->position, flow) || keeper_restore(&end->keeper, flow);
}

static inline void found_damage(void *broker, uint64_t bridge, uint64_t messages)
{
    if (broker == &world.brokers[EDGE])
        world.routes[bridge - 1].damaged += messages;
}

static inline void end_start(struct broker *broker, uint64_t number)
{
    static const struct keeper_hooks keeper_hooks = {end_adding, end_read, end_can_spare, end_fetched, end_now_s};
    static const struct sender_hooks sender_hooks = {end_prepare, end_finished};
    static const struct receiver_hooks receiver_hooks = {end_check,   end_publish, end_allocate,
                                                         end_release, end_marked,  .forgot = end_forgot};
    struct end *end = &broker->ends[number - 1];
    *end = (struct end){
        {&keeper_hooks, &broker->journal, number, &broker->memory_bytes, true,
         .outbox = {&keeper_shelf, end, .live_flow_bytes = 32 << 10, .live_bytes = 64 << 10}},
        broker,
        {&sender_hooks, end, &end->counters, &end->keeper.outbox, .small_bytes = 10 << 10},
        {&receiver_hooks, end, .counters = &end->counters},
        {&end->keeper, &end->sender, .receiver = &end->receiver},
        .stream = roll(1U << 31) << 31 | roll(1U << 31) | 1,
    };
}

static inline void route_cut(struct route *route)
{
    for (int way = 0; way < 2; way++)
        for (struct packet *packet; (packet = route->packets[way]); free(packet))
            DL_DELETE(route->packets[way], packet);
    route->up = world.brokers[EDGE].ends[route - world.routes].keeper.outbox.online = false;
    route->free_at = 0;
}

static inline void broker_let_go(struct broker *broker)
{
    for (struct end *end = broker->ends; end < broker->ends + ROUTES; end++) {
        for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
            if (end->position.parts[lane].fetch)
                end->position.parts[lane].fetch->owner = NULL;
        sender_recall(&end->sender);
        receiver_free(&end->receiver);
        keeper_let_go(&end->keeper);
    }
}

/* While nothing can be read it does not start. */
static inline void broker_start(struct broker *broker)
{
    char error[JOURNAL_ERROR_BYTES];
    static size_t packing_bytes;
    broker->disk.dead = false;
    broker->packing = (struct purse){0, (size_t)(1 + roll(24)) << 16, &packing_bytes};
    broker->codec.purse = &broker->packing;
    for (uint64_t number = 1; number <= ROUTES; number++)
        end_start(broker, number);
    struct journal_settings settings = {&broker->disk.volume, .seed = roll(1U << 31) << 31 | roll(1U << 31),
                                        .now_ms =
                                            end_now_s(&broker->ends->keeper) * 1000 + world.now % SECOND / MILLISECOND,
                                        .finder = {broker, found_fact, found_flow, found_damage}};
    if (!(broker->journal = journal_open(&settings, error))) {
        REQUIRE(broker->disk.reads_fail);
        broker_let_go(broker);
        return;
    }
    journal_set_room(broker->journal, 2 << 20, 32 << 10);
    for (struct end *end = broker->ends; end < broker->ends + ROUTES; end++)
        if (!end->found)
            end_save(end);
}

static inline void broker_work(struct broker *broker)
{
    broker->job->run(broker->job);
    broker->job = NULL;
    journal_job_done(broker->journal, world.now);
    uint64_t committed = journal_status(broker->journal)->committed;
    if (broker != &world.brokers[EDGE] || broker->disk.dead)
        return;
    for (; world.first_unacknowledged < world.entry_count &&
           world.entries[world.first_unacknowledged].commit <= committed;)
        world.entries[world.first_unacknowledged++].acknowledged = true;
}

static inline void broker_stop(struct broker *broker, bool killed)
{
    if (!broker->journal)
        return;
    for (struct route *route = world.routes; route < world.routes + ROUTES; route++)
        if (broker == &world.brokers[EDGE] || broker == &world.brokers[route->far])
            route_cut(route);
    broker->disk.dead |= killed;
    broker->disk.changes_left = 0;
    if (broker->job)
        broker_work(broker);
    broker_let_go(broker);
    for (struct job *job; (job = broker->reads); window_done((struct window *)job))
        DL_DELETE(broker->reads, job);
    bool clean = journal_close(broker->journal);
    broker->journal = NULL;
    codec_free(&broker->codec);
    REQUIRE(broker->memory_bytes == 0 && broker->packing.bytes == 0);
    if (broker == &world.brokers[EDGE])
        world.first_unacknowledged = world.entry_count;
    else if (!clean)
        allow_doubles();
}
