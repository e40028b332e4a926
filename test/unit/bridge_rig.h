/* A sender and a receiver in virtual time, with a link that can be cut and a shelf that can lose its last steps. */
#ifndef LANES_TEST_BRIDGE_RIG_H
#define LANES_TEST_BRIDGE_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "wire/receiver.h"
#include "wire/sender.h"

enum {
    RIG_MESSAGES = 40000,
    RIG_TOPICS = 300,
    RIG_STEPS = 1 << 17,
    RIG_PACKETS = 1 << 14,
    RIG_STREAM = 7
};
#define RIG_REFUSED_TOPIC (RIG_TOPICS - 1)

/* What became of the message whose id is its index. */
struct record {
    uint32_t topic, bytes, flow;
    uint64_t key, after_id;
    bool on_shelf, acknowledged, refused, ordered;
    unsigned published;
    instant_t added_at, published_at;
};

struct step {
    enum {
        PUT,
        ERASE,
        FETCH
    } kind;
    uint32_t flow;
    uint64_t id, through_id;
    size_t bytes;
};

struct path {
    struct {
        instant_t arrives_at;
        struct span bytes;
    } packets[RIG_PACKETS];
    size_t first, end;
    instant_t free_at;
};

struct rig {
    uint64_t seed, next_id, connection;
    instant_t now;
    double rate_bytes_per_s;
    double socket_bytes; /* 0 for no limit */
    duration_t delay;
    uint64_t room, crossed_bytes, replaced;
    size_t body_bytes, packet_max_bytes;
    bool up;
    struct outbox outbox;
    struct sender sender;
    struct receiver receiver;
    struct bridge_counters sent, received;
    struct path forth, back;
    uint8_t *buffers[FLOW_LANES];
    struct step steps[RIG_STEPS];
    size_t step_count;
    struct record records[RIG_MESSAGES];
    uint64_t last_published[RIG_TOPICS];
    uint8_t frame[WIRE_FRAME_MAX_BYTES];
};

static inline uint64_t rig_random(struct rig *rig, uint64_t below)
{
    rig->seed = rig->seed * 6364136223846793005U + 1442695040888963407U;
    return (rig->seed >> 33) % below;
}

static inline uint8_t rig_byte(uint64_t id, size_t offset)
{
    return (uint8_t)(id * 31 + offset + offset / 251);
}

static inline struct parcel *rig_parcel(struct rig *rig, uint64_t id)
{
    const struct record *record = &rig->records[id];
    uint8_t *payload = malloc(record->bytes + 1);
    if (!payload)
        abort();
    for (size_t i = 0; i < record->bytes; i++)
        payload[i] = rig_byte(id, i);
    const uint8_t topic[2] = {(uint8_t)('a' + record->topic / 26), (uint8_t)('a' + record->topic % 26)};
    struct carried_message message = {.topic = {topic, sizeof(topic)}, .payload = {payload, record->bytes}};
    struct parcel *parcel =
        parcel_new(&(struct parcel){id, record->after_id, .qos = 1, .body = body_of(&rig->body_bytes, &message)});
    free(payload);
    return parcel;
}

static inline size_t rig_stored_bytes(const struct record *record)
{
    return record->bytes + 2 + BODY_FRAMING_BYTES;
}

static inline void rig_ask(struct rig *rig, struct step step)
{
    assert_true(rig->step_count < RIG_STEPS);
    rig->steps[rig->step_count++] = step;
}

static inline bool rig_put(void *context, const struct parcel *parcel)
{
    struct rig *rig = context;
    rig->records[parcel->id].key = parcel->flow->key;
    rig_ask(rig, (struct step){PUT, parcel->flow->number, .id = parcel->id});
    return true;
}

static inline void rig_erase(void *rig, uint32_t flow, uint64_t after_id, uint64_t through_id)
{
    rig_ask(rig, (struct step){ERASE, flow, after_id, .through_id = through_id});
}

static inline bool rig_fetch(void *rig, const struct flow *flow, size_t bytes)
{
    rig_ask(rig, (struct step){FETCH, flow->number, flow->shelved_after_id, flow->last_id, bytes});
    return true;
}

static inline bool rig_can_spare(void *context, size_t bytes, enum need need)
{
    return need != NEED_USEFUL || ((struct rig *)context)->body_bytes + bytes < 2 << 20;
}

static inline void rig_answer(struct rig *rig, struct step step)
{
    size_t bytes = 0;
    for (uint64_t id = step.id + 1; id <= step.through_id && bytes < step.bytes; id++) {
        if (rig->records[id].on_shelf && rig->records[id].flow == step.flow) {
            bytes += rig_stored_bytes(&rig->records[id]);
            outbox_fetched(&rig->outbox, step.flow, rig_parcel(rig, id));
        }
    }
    outbox_fetch_ended(&rig->outbox, step.flow, 0);
}

static inline void rig_commit(struct rig *rig)
{
    for (size_t i = 0; i < rig->step_count; i++) {
        struct step step = rig->steps[i];
        if (step.kind == FETCH) {
            rig_answer(rig, step);
        } else if (step.kind == ERASE) {
            for (uint64_t id = step.id + 1; id <= step.through_id; id++)
                rig->records[id].on_shelf &= rig->records[id].flow != step.flow;
        } else {
            rig->records[step.id].on_shelf = rig->records[step.id].acknowledged = true;
            rig->records[step.id].flow = step.flow;
        }
    }
    rig->step_count = 0;
}

static inline enum fate rig_prepare(void *rig, const struct parcel *parcel, struct outgoing *outgoing)
{
    (void)rig;
    outgoing->message.qos = parcel->qos;
    return body_read(parcel->body, &outgoing->message) ? FATE_DELIVERED : FATE_DAMAGED;
}

static inline void rig_finished(void *context, const struct parcel *parcel, enum fate fate, uint8_t reason)
{
    struct record *record = &((struct rig *)context)->records[parcel->id];
    (void)reason;
    assert_int_equal(fate, record->topic == RIG_REFUSED_TOPIC ? FATE_REFUSED : FATE_DELIVERED);
    record->refused = fate == FATE_REFUSED;
    assert_int_equal(record->published, !record->refused);
}

static inline uint8_t rig_check(void *context, const struct carried_message *message)
{
    return ((struct rig *)context)->records[message->id].topic == RIG_REFUSED_TOPIC ? VERDICT_REFUSED : 0;
}

static inline uint8_t rig_publish(void *context, const struct carried_message *message)
{
    struct rig *rig = context;
    struct record *record = &rig->records[message->id];
    if (rig_check(rig, message))
        return VERDICT_REFUSED;
    assert_int_equal((message->topic.at[0] - 'a') * 26 + message->topic.at[1] - 'a', record->topic);
    assert_int_equal(message->payload.bytes, record->bytes);
    size_t same = 0;
    while (same < record->bytes && message->payload.at[same] == rig_byte(message->id, same))
        same++;
    assert_int_equal(same, record->bytes);
    assert_int_equal(record->published++, 0);
    assert_true(!record->ordered || message->id > rig->last_published[record->topic]);
    rig->last_published[record->topic] = message->id;
    record->published_at = rig->now;
    return 0;
}

static inline uint8_t *rig_allocate(void *context, enum flow_lane lane, size_t bytes)
{
    return ((struct rig *)context)->buffers[lane] = malloc(bytes);
}

static inline void rig_release(void *context, enum flow_lane lane)
{
    free(((struct rig *)context)->buffers[lane]);
}

static inline void rig_marked(void *context, uint32_t flow, uint64_t id)
{
    assert_int_equal(((struct rig *)context)->receiver.known->marks[flow], id);
}

static inline void rig_start_sender(struct rig *rig)
{
    static const struct shelf shelf = {rig_put, rig_erase, rig_fetch, NULL, rig_can_spare};
    static const struct sender_hooks hooks = {rig_prepare, rig_finished};
    rig->outbox = (struct outbox){&shelf, rig, .live_flow_bytes = 32 << 10, .live_bytes = 64 << 10};
    rig->sender = (struct sender){&hooks, rig, &rig->sent, &rig->outbox, .small_bytes = 10 << 10};
}

static inline struct rig *rig_new(uint64_t seed, double rate_bytes_per_s, duration_t delay)
{
    static const struct receiver_hooks hooks = {rig_check, rig_publish, rig_allocate, rig_release,
                                                .marked = rig_marked};
    struct rig *rig = calloc(1, sizeof(*rig));
    if (!rig)
        abort();
    rig->seed = seed;
    rig->next_id = 1;
    rig->now = SECOND;
    rig->rate_bytes_per_s = rate_bytes_per_s;
    rig->delay = delay;
    rig->room = WIRE_UNSETTLED_MAX_MESSAGES;
    rig->packet_max_bytes = WIRE_PAYLOAD_MAX_BYTES;
    rig->receiver = (struct receiver){.hooks = &hooks, .context = rig, .counters = &rig->received};
    rig_start_sender(rig);
    return rig;
}

static inline uint64_t rig_add_with(struct rig *rig, uint32_t topic, uint32_t bytes, struct arrival arrival,
                                    uint64_t after_id)
{
    uint64_t id = rig->next_id++;
    assert_true(id < RIG_MESSAGES);
    rig->records[id] =
        (struct record){topic, bytes, .after_id = after_id, .ordered = !arrival.live_first, .added_at = rig->now};
    arrival.key = (topic + 1) * 0x9E3779B97F4A7C15U;
    arrival.large = bytes > 10 << 10 && !arrival.urgent;
    int64_t replaced = outbox_add(&rig->outbox, rig_parcel(rig, id), &arrival);
    assert_true(replaced >= 0);
    rig->replaced += (uint64_t)replaced;
    return id;
}

static inline uint64_t rig_add(struct rig *rig, uint32_t topic, uint32_t bytes)
{
    return rig_add_with(rig, topic, bytes, (struct arrival){.durable = true}, 0);
}

static inline void rig_send(struct rig *rig, struct path *path, const struct wire_writer *writer)
{
    assert_true(writer->bytes + WIRE_PACKET_OVERHEAD_BYTES <= rig->packet_max_bytes);
    assert_true(path->end - path->first < RIG_PACKETS);
    path->free_at = later(path->free_at, rig->now) +
                    from_seconds((double)(writer->bytes + WIRE_PACKET_OVERHEAD_BYTES) / rig->rate_bytes_per_s);
    path->packets[path->end % RIG_PACKETS].arrives_at = path->free_at + rig->delay;
    path->packets[path->end++ % RIG_PACKETS].bytes =
        (struct span){memcpy(test_malloc(writer->bytes), writer->start, writer->bytes), writer->bytes};
}

static inline void rig_receive(struct rig *rig, struct path *path)
{
    for (; path->first < path->end && path->packets[path->first % RIG_PACKETS].arrives_at <= rig->now; path->first++) {
        struct span bytes = path->packets[path->first % RIG_PACKETS].bytes;
        struct wire_frame frame;
        assert_null(wire_parse(bytes, &frame));
        if (frame.type == WIRE_ACK) {
            assert_null(sender_take_ack(&rig->sender, &frame, rig->now));
        } else {
            assert_null(receiver_take(&rig->receiver, &frame, rig->now));
            rig->crossed_bytes += bytes.bytes;
        }
        test_free((void *)bytes.at);
    }
}

static inline void rig_cut(struct rig *rig)
{
    for (struct path *path = &rig->forth; path; path = path == &rig->forth ? &rig->back : NULL) {
        while (path->first < path->end)
            test_free((void *)path->packets[path->first++ % RIG_PACKETS].bytes.at);
        path->free_at = 0;
    }
    rig->up = rig->outbox.online = false;
}

static inline void rig_connect(struct rig *rig)
{
    struct wire_hello theirs = {.room = rig->room};
    struct wire_hello ours = {.stream = RIG_STREAM, .connection = ++rig->connection};
    theirs.packet_max_bytes = rig->packet_max_bytes;
    receiver_settle(&rig->receiver, rig->receiver.received, rig->now);
    receiver_greet(&rig->receiver, &theirs);
    receiver_greeted(&rig->receiver, &ours);
    sender_greeted(&rig->sender, &theirs, RIG_STREAM, ours.connection);
    rig->up = rig->outbox.online = true;
}

/* The sender loses all that the shelf has not committed. */
static inline void rig_kill(struct rig *rig)
{
    rig_cut(rig);
    sender_recall(&rig->sender);
    outbox_clear(&rig->outbox);
    rig->step_count = 0;
    rig_start_sender(rig);
    struct tally tallies[2 * RIG_TOPICS] = {0};
    uint64_t keys[2 * RIG_TOPICS] = {0};
    for (const struct record *record = rig->records; record < rig->records + rig->next_id; record++) {
        if (!record->on_shelf)
            continue;
        tallies[record->flow].messages++;
        tallies[record->flow].bytes += rig_stored_bytes(record);
        keys[record->flow] = record->key;
    }
    const struct authors anyone = {.others = UINT64_MAX, .others_last_id = rig->next_id - 1};
    for (uint32_t flow = 0; flow < 2 * RIG_TOPICS; flow++)
        assert_true(!tallies[flow].messages ||
                    outbox_restore(&rig->outbox, flow, keys[flow], tallies[flow], rig->next_id - 1, &anyone));
}

static inline bool rig_socket_is_full(const struct rig *rig)
{
    return rig->socket_bytes && to_seconds(rig->forth.free_at - rig->now) * rig->rate_bytes_per_s > rig->socket_bytes;
}

static inline void rig_run(struct rig *rig, duration_t duration)
{
    for (instant_t end = rig->now + duration; rig->now < end; rig->now += MILLISECOND) {
        if (rig->now % (3 * MILLISECOND) == 0) {
            rig_commit(rig);
            receiver_settle(&rig->receiver, rig->receiver.received, rig->now);
        }
        if (!rig->up)
            continue;
        rig_receive(rig, &rig->forth);
        rig_receive(rig, &rig->back);
        struct wire_writer writer = {.start = rig->frame};
        for (; receiver_ack_due(&rig->receiver) <= rig->now; writer = (struct wire_writer){.start = rig->frame}) {
            receiver_put_ack(&rig->receiver, &writer, rig->sender.frame_max_bytes, rig->room);
            rig_send(rig, &rig->back, &writer);
        }
        for (; !rig_socket_is_full(rig) && sender_next(&rig->sender, &writer, rig->now);
             writer = (struct wire_writer){.start = rig->frame})
            rig_send(rig, &rig->forth, &writer);
        outbox_prefetch(&rig->outbox);
    }
}

static inline void rig_drain(struct rig *rig)
{
    for (instant_t end = rig->now + 3600 * SECOND; rig->outbox.flows; rig_run(rig, 10 * MILLISECOND))
        assert_true(rig->now < end);
    rig_commit(rig);
}

/* Checks that nothing is left over, in memory or on the shelf. */
static inline void rig_free(struct rig *rig)
{
    rig_drain(rig);
    const struct outbox *outbox = &rig->outbox;
    assert_int_equal(outbox->all.bytes + outbox->waiting[FLOW_LIVE].bytes + outbox->waiting[FLOW_BULK].bytes, 0);
    assert_int_equal(outbox->ready_bytes + outbox->slicing_count + rig->body_bytes, 0);
    for (uint64_t id = 1; id < rig->next_id; id++)
        assert_false(rig->records[id].on_shelf);
    rig_cut(rig);
    sender_recall(&rig->sender);
    outbox_clear(&rig->outbox);
    receiver_free(&rig->receiver);
    free(rig);
}

#endif
