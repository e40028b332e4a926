/* Feeds a far end's frames to the parser and to both halves of a bridge. No message may be published twice, nor with
 * bytes that it was not sent, and whatever this end answers must parse. Input is frames, each after a length byte. */
#include <stdlib.h>
#include <string.h>

#include "wire/receiver.h"
#include "wire/sender.h"

#define LARGEST_BUFFER 4096

static uint8_t *buffers[FLOW_LANES];
static uint64_t published[FLOW_NUMBERS];
static uint8_t answer[WIRE_FRAME_MAX_BYTES];
static volatile uint8_t sink;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void touch(struct span span)
{
    if (span.bytes && span.at)
        sink = span.at[0] ^ span.at[span.bytes - 1];
}

static uint8_t check(void *context, const struct carried_message *message)
{
    (void)context;
    require(message->topic.bytes > 0 && message->qos <= 2);
    touch(message->properties);
    return message->topic.at[message->topic.bytes - 1] == '#' ? VERDICT_REFUSED : 0;
}

static uint8_t publish(void *context, const struct carried_message *message)
{
    touch(message->payload);
    require(message->id > published[message->flow]);
    published[message->flow] = message->id;
    return check(context, message);
}

static uint8_t *allocate(void *context, enum flow_lane lane, size_t bytes)
{
    (void)context;
    require(!buffers[lane]);
    return buffers[lane] = bytes <= LARGEST_BUFFER ? malloc(bytes) : NULL;
}

static void release(void *context, enum flow_lane lane)
{
    (void)context;
    free(buffers[lane]);
    buffers[lane] = NULL;
}

static void marked(void *context, uint32_t flow, uint64_t id)
{
    (void)context;
    require(published[flow] == id);
}

static enum fate prepare(void *context, const struct parcel *parcel, struct outgoing *outgoing)
{
    (void)context;
    require(body_read(parcel->body, &outgoing->message));
    return FATE_DELIVERED;
}

static void finished(void *context, const struct parcel *parcel, enum fate fate, uint8_t reason)
{
    (void)fate;
    (void)reason;
    unsigned *ids = context;
    require(!(*ids & 1U << parcel->id));
    *ids |= 1U << parcel->id;
}

static bool can_spare(void *context, size_t bytes, enum need need)
{
    (void)context, (void)bytes, (void)need;
    return true;
}

static void fill(struct outbox *outbox, size_t *body_bytes)
{
    for (uint64_t id = 1; id <= 6; id++) {
        struct carried_message message = {.topic = {(const uint8_t *)"t", 1}, .payload = {answer, id % 3 * 700}};
        struct parcel *parcel = parcel_new(&(struct parcel){id, .body = body_of(body_bytes, &message)});
        require(parcel);
        require(outbox_add(outbox, parcel, &(struct arrival){.key = 1000 + id % 2, .large = id % 2}) == 0);
    }
}

static void require_sound(const struct wire_writer *writer, size_t frame_max_bytes)
{
    struct wire_frame frame;
    require(writer->bytes <= frame_max_bytes && !wire_parse((struct span){answer, writer->bytes}, &frame));
}

static void forget_published(const struct receiver *receiver)
{
    memset(published, 0, receiver->known->mark_count * sizeof(*published));
}

static void connect_anew(struct receiver *receiver, struct sender *sender, const struct wire_hello *hello)
{
    struct wire_hello ours = {0};
    receiver_settle(receiver, receiver->received, 0);
    receiver_greet(receiver, &ours);
    if (hello->stream != receiver->known->stream)
        forget_published(receiver);
    receiver_greeted(receiver, hello);
    sender_greeted(sender, hello, 1, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct receiver_hooks receiver_hooks = {check, publish, allocate, release, .marked = marked};
    static const struct sender_hooks sender_hooks = {prepare, finished};
    static const struct shelf shelf = {.can_spare = can_spare};
    static const struct wire_hello plain = {1, 1, 1, WIRE_PACKET_MIN_BYTES, .room = 2};
    struct bridge_counters counters = {0};
    unsigned finished_ids = 0;
    size_t body_bytes = 0;
    struct outbox outbox = {&shelf, .online = true, .live_flow_bytes = 10000, .live_bytes = 10000};
    struct sender sender = {&sender_hooks, &finished_ids, &counters, .outbox = &outbox};
    struct receiver receiver = {&receiver_hooks, .counters = &counters};
    fill(&outbox, &body_bytes);
    connect_anew(&receiver, &sender, &plain);

    for (instant_t now = SECOND; size > 0; now += SECOND) {
        struct wire_writer writer = {.start = answer};
        for (; sender_next(&sender, &writer, now); writer = (struct wire_writer){.start = answer})
            require_sound(&writer, sender.frame_max_bytes);

        size_t length = data[0] < size ? data[0] : size - 1;
        uint8_t *copy = malloc(length + !length);
        require(copy);
        memcpy(copy, data + 1, length);
        data += 1 + length;
        size -= 1 + length;
        struct wire_frame frame;
        const char *error = wire_parse((struct span){copy, length}, &frame);
        if (!error && frame.type != WIRE_HELLO)
            error =
                frame.type == WIRE_ACK ? sender_take_ack(&sender, &frame, now) : receiver_take(&receiver, &frame, now);
        if (error || frame.type == WIRE_HELLO)
            connect_anew(&receiver, &sender, error ? &plain : &frame.hello);
        free(copy);

        writer = (struct wire_writer){.start = answer};
        receiver_put_ack(&receiver, &writer, sender.frame_max_bytes, 1);
        require_sound(&writer, sender.frame_max_bytes);
    }
    forget_published(&receiver);
    receiver_free(&receiver);
    sender_recall(&sender);
    outbox_clear(&outbox);
    require(body_bytes == 0);
    return 0;
}
