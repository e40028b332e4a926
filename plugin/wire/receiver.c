#include "wire/receiver.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

/* News that only lets the sender forget can wait for the next ACK, which halves their number on a metered link. */
#define SETTLE_DELAY (200 * MILLISECOND)
#define SETTLE_DELAY_MAX_FRAMES 8
/* For patient frames: well within the least timeout, and long enough that acks cost little beside them. */
#define PATIENCE SECOND
#define VERDICT_MAX_BYTES 12
/* So much a bridge may always have: it is paid for with the bridge. */
#define FREE_MARKS 512
#define FREE_VERDICTS 64
#define FREE_HEADER_BYTES 1024

static const char out_of_memory[] = "out of memory";
static const char failed[] = "a message could not be published just now";

static bool pay(struct receiver *receiver, size_t had_bytes, size_t bytes, size_t free_bytes)
{
    if (bytes > free_bytes && bytes > had_bytes && !purse_can_pay(receiver->purse, bytes - had_bytes))
        return false;
    purse_charge(receiver->purse, bytes - had_bytes);
    return true;
}

/* Returns NULL, and leaves the block as it is, if it cannot be paid for or had. */
static void *resize(struct receiver *receiver, void *block, size_t had_bytes, size_t bytes, size_t free_bytes)
{
    if (!pay(receiver, had_bytes, bytes, free_bytes))
        return NULL;
    void *resized = realloc(block, bytes);
    if (!resized)
        purse_refund(receiver->purse, bytes - had_bytes);
    return resized;
}

static size_t header_bytes(const struct carried_message *message)
{
    return message->topic.bytes + message->properties.bytes;
}

static void clear_assembly(struct receiver *receiver, enum flow_lane lane)
{
    struct assembly *assembly = &receiver->assemblies[lane];
    if (assembly->payload)
        receiver->hooks->release(receiver->context, lane);
    purse_refund(receiver->purse, header_bytes(&assembly->message));
    free(assembly->header);
    *assembly = (struct assembly){0};
}

void receiver_drop_partials(struct receiver *receiver)
{
    clear_assembly(receiver, FLOW_LIVE);
    clear_assembly(receiver, FLOW_BULK);
}

static void free_positions(struct receiver *receiver, struct positions *positions)
{
    purse_refund(receiver->purse, positions->mark_count * sizeof(*positions->marks));
    free(positions->marks);
    *positions = (struct positions){0};
}

static void free_verdicts(struct receiver *receiver)
{
    purse_refund(receiver->purse, receiver->verdict_capacity * sizeof(*receiver->verdicts));
    free(receiver->verdicts);
    receiver->verdicts = NULL;
    receiver->verdict_count = receiver->verdict_capacity = 0;
}

void receiver_free(struct receiver *receiver)
{
    receiver_drop_partials(receiver);
    free_verdicts(receiver);
    packer_close(&receiver->packer);
    for (int i = 0; i < WIRE_KNOWN_STREAMS; i++)
        free_positions(receiver, &receiver->known[i]);
}

/* With no memory for it, a flow has no mark. Its messages may then come twice, which is better than not at all. */
static void set_mark(struct receiver *receiver, struct positions *positions, uint32_t flow, uint64_t id)
{
    size_t count = 16, had = positions->mark_count;
    while (flow >= had && count <= flow)
        count *= 2;
    uint64_t *marks = flow < had ? NULL
                                 : resize(receiver, positions->marks, had * sizeof(*marks), count * sizeof(*marks),
                                          FREE_MARKS * sizeof(*marks));
    if (marks) {
        memset(marks + had, 0, (count - had) * sizeof(*marks));
        positions->marks = marks;
        positions->mark_count = count;
    }
    if (flow < positions->mark_count && id > positions->marks[flow])
        positions->marks[flow] = id;
}

void receiver_restore(struct receiver *receiver, uint64_t stream, uint64_t connection, uint64_t flow, uint64_t id)
{
    struct positions *positions = receiver->known;
    while (positions < receiver->known + WIRE_KNOWN_STREAMS && positions->stream && positions->stream != stream)
        positions++;
    if (positions == receiver->known + WIRE_KNOWN_STREAMS)
        return;
    positions->stream = stream;
    if (flow < FLOW_NUMBERS)
        set_mark(receiver, positions, (uint32_t)flow, id);
    if (id > positions->restored_id) {
        positions->restored_id = id;
        positions->connection = connection;
    }
}

static bool has_had_data(const struct positions *positions)
{
    return positions->connection || positions->marks;
}

void receiver_greet(struct receiver *receiver, struct wire_hello *hello)
{
    hello->known_stream = has_had_data(receiver->known) ? receiver->known->stream : 0;
    hello->known_connection = receiver->known->connection;
    for (int i = 1; i < WIRE_KNOWN_STREAMS; i++)
        hello->others[i - 1] = (struct wire_known){receiver->known[i].stream, receiver->known[i].connection};
    /* The sender may have missed a refusal. It will hear it again if it sends the message again. */
    hello->settled = least(receiver->settled, receiver->first_refusal ? receiver->first_refusal - 1 : UINT64_MAX);
    if (receiver->connection != hello->known_connection)
        hello->settled = 0;
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++) {
        struct assembly *assembly = &receiver->assemblies[lane];
        if (!assembly->payload)
            clear_assembly(receiver, lane);
        assembly->open = false;
        hello->partial[lane] = assembly->position;
    }
    free_verdicts(receiver);
    receiver->told = (struct wire_ack){.room = hello->room};
    receiver->told_clearance = hello->clearance;
    receiver->ack_forced = false;
}

bool receiver_greeted(struct receiver *receiver, const struct wire_hello *hello)
{
    struct positions *known = receiver->known;
    receiver->next_connection = hello->connection;
    if (hello->stream == known->stream)
        return false;
    receiver_drop_partials(receiver);
    int number = has_had_data(known) ? WIRE_KNOWN_STREAMS - 1 : 0;
    for (int i = 1; i < WIRE_KNOWN_STREAMS; i++)
        number = known[i].stream == hello->stream ? i : number;
    /* A sender that does not read `others` has had no chance to say that those marks are not its own. */
    bool is_known = known[number].stream == hello->stream;
    if (!is_known || !hello->extended) {
        if (known[number].marks && receiver->hooks->forgot)
            receiver->hooks->forgot(receiver->context, known[number].stream);
        free_positions(receiver, &known[number]);
    }
    struct positions present = known[number];
    memmove(known + 1, known, (size_t)number * sizeof(*known));
    *known = present;
    known->stream = hello->stream;
    return !is_known;
}

static const char *add_verdict(struct receiver *receiver, uint64_t id, uint8_t code)
{
    if (receiver->verdict_count == WIRE_UNSETTLED_MAX_MESSAGES * 2)
        return "too many messages in flight";
    if (receiver->verdict_count == receiver->verdict_capacity) {
        size_t capacity = 2 * receiver->verdict_capacity + 16;
        struct wire_verdict *verdicts =
            resize(receiver, receiver->verdicts, receiver->verdict_capacity * sizeof(*verdicts),
                   capacity * sizeof(*verdicts), FREE_VERDICTS * sizeof(*verdicts));
        if (!verdicts)
            return out_of_memory;
        receiver->verdicts = verdicts;
        receiver->verdict_capacity = capacity;
    }
    receiver->verdicts[receiver->verdict_count++] = (struct wire_verdict){id, code};
    if ((code == VERDICT_EXPIRED || code >= VERDICT_REFUSED) &&
        (!receiver->first_refusal || receiver->handling < receiver->first_refusal))
        receiver->first_refusal = receiver->handling;
    return NULL;
}

bool receiver_hold(struct receiver *receiver, uint32_t flow, bool held)
{
    receiver->ack_forced = true;
    return receiver->verdict_count < WIRE_UNSETTLED_MAX_MESSAGES / 2 &&
           !add_verdict(receiver, flow, held ? VERDICT_HOLD : VERDICT_RELEASE);
}

void receiver_clear(struct receiver *receiver, enum clearance clearance)
{
    if (clearance == receiver->told_clearance || add_verdict(receiver, clearance, VERDICT_CLEARANCE))
        return;
    receiver->told_clearance = clearance;
    receiver->ack_forced = true;
}

static bool is_duplicate(const struct receiver *receiver, const struct carried_message *message)
{
    const struct positions *known = receiver->known;
    if (message->flow >= known->mark_count || message->id > known->marks[message->flow])
        return false;
    return !(message->id <= known->restored_id && receiver->hooks->misses &&
             receiver->hooks->misses(receiver->context, message));
}

/* Publishes a whole message, unless it has been here before. Sets `*marked` if the flow's mark must be stored. */
static const char *deliver(struct receiver *receiver, const struct carried_message *message, bool *marked)
{
    uint8_t verdict = 0;
    if (is_duplicate(receiver, message)) {
        receiver->counters->duplicate_messages++;
        verdict = receiver->hooks->check(receiver->context, message);
    } else {
        verdict = receiver->hooks->publish(receiver->context, message);
        if (verdict == RECEIVER_FAILED)
            return failed;
        set_mark(receiver, receiver->known, message->flow, message->id);
        *marked |= message->qos > 0;
        if (verdict == VERDICT_DUPLICATE) {
            receiver->counters->duplicate_messages++;
            verdict = 0;
        } else if (verdict) {
            receiver->counters->rejected_messages++;
        } else {
            receiver->counters->received_messages++;
            receiver->counters->received_bytes += carried_message_bytes(message);
        }
    }
    return verdict && verdict != RECEIVER_FAILED ? add_verdict(receiver, message->id, verdict) : NULL;
}

static void store_mark(struct receiver *receiver, uint32_t flow, bool *marked)
{
    if (*marked && flow < receiver->known->mark_count)
        receiver->hooks->marked(receiver->context, flow, receiver->known->marks[flow]);
    *marked = false;
}

static const char *take_batch(struct receiver *receiver, struct wire_reader items)
{
    const char *error = NULL;
    struct carried_message message;
    uint32_t flow = 0;
    bool marked = false;
    while (!error && wire_next_message(&items, &message)) {
        if (message.flow != flow)
            store_mark(receiver, flow, &marked);
        flow = message.flow;
        error = deliver(receiver, &message, &marked);
    }
    store_mark(receiver, flow, &marked);
    return error;
}

static bool keep_header(struct receiver *receiver, struct assembly *assembly, const struct carried_message *message)
{
    uint8_t *header =
        resize(receiver, assembly->header, header_bytes(&assembly->message), header_bytes(message), FREE_HEADER_BYTES);
    if (!header)
        return false;
    memcpy(header, message->topic.at, message->topic.bytes);
    memcpy(header + message->topic.bytes, message->properties.at, message->properties.bytes);
    assembly->header = header;
    assembly->message = *message;
    assembly->message.topic.at = header;
    assembly->message.properties.at = header + message->topic.bytes;
    return true;
}

static bool continues(const struct assembly *assembly, const struct wire_frame *frame)
{
    return assembly->payload && assembly->position.id == frame->position.id &&
           assembly->position.edition == frame->position.edition &&
           assembly->position.offset == frame->position.offset &&
           assembly->message.payload.bytes == frame->message.payload.bytes;
}

static const char *take_open(struct receiver *receiver, const struct wire_frame *frame, instant_t now)
{
    const struct carried_message *message = &frame->message;
    struct assembly *assembly = &receiver->assemblies[frame->lane];
    if (frame->position.offset > 0 && !continues(assembly, frame))
        return "an OPEN resumes a message at a point that was not reached";

    uint8_t verdict = receiver->hooks->check(receiver->context, message);
    if (verdict == RECEIVER_FAILED)
        return failed;
    if (!verdict && is_duplicate(receiver, message))
        verdict = VERDICT_DUPLICATE;
    if (verdict || frame->position.offset == 0)
        clear_assembly(receiver, frame->lane);
    if (!keep_header(receiver, assembly, message))
        return out_of_memory;
    if (!verdict && !assembly->payload) {
        assembly->payload = receiver->hooks->allocate(receiver->context, frame->lane, message->payload.bytes);
        if (!assembly->payload)
            verdict = VERDICT_NO_ROOM;
    }
    assembly->position = frame->position;
    assembly->opened = now;
    assembly->open = true;
    if (!verdict)
        return NULL;
    if (verdict == VERDICT_DUPLICATE)
        receiver->counters->duplicate_messages++;
    else
        receiver->counters->rejected_messages++;
    return add_verdict(receiver, message->id, verdict);
}

static const char *finish_assembly(struct receiver *receiver, struct assembly *assembly, instant_t now)
{
    struct carried_message *message = &assembly->message;
    if (message->expiry_s) {
        int64_t spent_s = (now - assembly->opened) / SECOND;
        if (spent_s >= message->expiry_s)
            return add_verdict(receiver, message->id, VERDICT_EXPIRED);
        message->expiry_s -= (uint32_t)spent_s;
    }
    message->payload.at = assembly->payload;
    bool marked = false;
    const char *error = deliver(receiver, message, &marked);
    store_mark(receiver, message->flow, &marked);
    return error;
}

static const char *take_slice(struct receiver *receiver, const struct wire_frame *frame, instant_t now)
{
    struct assembly *assembly = &receiver->assemblies[frame->lane];
    if (!assembly->open)
        return "a SLICE has no OPEN before it";
    uint64_t offset = assembly->position.offset;
    if (frame->position.offset != offset)
        return "a SLICE does not start where the last one ended";
    if (frame->slice.bytes > assembly->message.payload.bytes - offset)
        return "a SLICE runs past the end of its message";

    if (assembly->payload)
        memcpy(assembly->payload + offset, frame->slice.at, frame->slice.bytes);
    assembly->position.offset += frame->slice.bytes;
    if (assembly->position.offset < assembly->message.payload.bytes)
        return NULL;
    const char *error = assembly->payload ? finish_assembly(receiver, assembly, now) : NULL;
    clear_assembly(receiver, frame->lane);
    return error;
}

static bool is_ahead(const struct receiver *receiver, uint64_t number)
{
    return receiver->ahead && receiver->ahead[number % WIRE_AHEAD_MAX_FRAMES / 8] >> number % 8 & 1;
}

static void flip_ahead(struct receiver *receiver, uint64_t number)
{
    if (receiver->ahead)
        receiver->ahead[number % WIRE_AHEAD_MAX_FRAMES / 8] ^= (uint8_t)(1 << number % 8);
}

static void count_received(struct receiver *receiver, const struct wire_frame *frame, instant_t now)
{
    if (frame->number > receiver->received + 1) {
        flip_ahead(receiver, frame->number);
        return;
    }
    if (receiver->received++ == receiver->told.received)
        receiver->received_at = now;
    while (is_ahead(receiver, receiver->received + 1))
        flip_ahead(receiver, ++receiver->received);
    if (!frame->patient || receiver->verdict_count || receiver->received > frame->number)
        receiver->pressed = receiver->received;
}

const char *receiver_take(struct receiver *receiver, const struct wire_frame *frame, instant_t now)
{
    /* The last connection's count stands until now, in case this one dies before the sender has read it. */
    if (receiver->next_connection) {
        receiver->connection = receiver->known->connection = receiver->next_connection;
        receiver->next_connection = receiver->received = receiver->settled = receiver->first_refusal = 0;
        receiver->pressed = 0;
    }
    if (frame->number - receiver->received - 1 >= (receiver->ahead ? WIRE_AHEAD_MAX_FRAMES : 1) ||
        is_ahead(receiver, frame->number))
        return "a frame is out of sequence";
    receiver->handling = frame->number;
    const char *error = frame->type == WIRE_BATCH  ? take_batch(receiver, frame->items)
                        : frame->type == WIRE_OPEN ? take_open(receiver, frame, now)
                                                   : take_slice(receiver, frame, now);
    if (!error)
        count_received(receiver, frame, now);
    return error;
}

void receiver_settle(struct receiver *receiver, uint64_t number, instant_t now)
{
    if (receiver->settled == receiver->told.settled)
        receiver->settled_at = now;
    receiver->settled = number;
}

instant_t receiver_ack_due(const struct receiver *receiver)
{
    if (receiver->ack_forced)
        return 0;
    if (receiver->next_connection)
        return NEVER;
    const struct wire_ack *told = &receiver->told;
    bool awaited = receiver->pressed > told->settled;
    if (receiver->pressed > told->received || (awaited && receiver->settled >= told->settled + SETTLE_DELAY_MAX_FRAMES))
        return 0;
    return earlier(receiver->received > told->received ? receiver->received_at + PATIENCE : NEVER,
                   receiver->settled > told->settled ? receiver->settled_at + (awaited ? SETTLE_DELAY : PATIENCE)
                                                     : NEVER);
}

void receiver_put_ack(struct receiver *receiver, struct wire_writer *writer, size_t frame_max_bytes, uint64_t room)
{
    size_t count = (frame_max_bytes - WIRE_NUMBERS_MAX_BYTES) / VERDICT_MAX_BYTES;
    /* A frame is acknowledged only after its verdicts, or the sender would take them for delivered. */
    if (count >= receiver->verdict_count) {
        count = receiver->verdict_count;
        if (!receiver->next_connection)
            receiver->told = (struct wire_ack){.received = receiver->received, .settled = receiver->settled};
    }
    receiver->told.room = room;
    wire_put_ack(writer, &receiver->told);
    for (size_t i = 0; i < count; i++)
        wire_put_verdict(writer, receiver->verdicts[i]);
    receiver->verdict_count -= count;
    if (receiver->verdict_count > 0)
        memmove(receiver->verdicts, receiver->verdicts + count, receiver->verdict_count * sizeof(*receiver->verdicts));
    receiver->ack_forced = false;
}
