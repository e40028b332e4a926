#include "carriage/host/braid.h"

#include <string.h>
#include <utlist.h>

/* A copy must be in another packet, and should miss the fade that took the first. */
#define COPY_DELAY_PER_ROUND_TRIP 8
#define COPY_DELAY_LEAST (2 * MILLISECOND)
#define COPY_DELAY_MOST (60 * MILLISECOND)
#define COPY_MAX_BYTES 1100
#define MOST_COPIES 32
/* A short frame's packet, beyond the frame. */
#define PACKET_OVERHEAD_BYTES 64

struct copy {
    struct copy *prev, *next;
    instant_t due;
    size_t bytes;
    uint8_t datagram[];
};

static struct braid *braid_in(const struct quic_connection *connection)
{
    return quic_client_in(connection)->guest.owner;
}

static void review_soon(struct braid *braid)
{
    struct lanes *lanes = braid->session->lanes;
    timer_set(&lanes->timers, braid->review, lanes->now);
}

static void fail(struct braid *braid, const char *error)
{
    braid->error = braid->error ? braid->error : error;
    review_soon(braid);
}

static void on_data(struct quic_stream *stream, const uint8_t *bytes, size_t length)
{
    struct braid *braid = braid_in(stream->connection);
    if (!stream->owner && !braid->error) {
        if (*bytes >= FLOW_CLASSES || braid->in[*bytes]) {
            fail(braid, "a stream is of no class, or of one that has a stream");
            return;
        }
        stream->owner = &braid->in[*bytes];
        braid->in[*bytes++] = stream;
        length--;
        quic_stream_consumed(stream, 1);
    }
    if (braid->error)
        return;
    enum flow_lane lane = (enum flow_lane)((struct quic_stream **)stream->owner - braid->in);
    if (!strands_add(&braid->strands, lane, (struct span){bytes, length}))
        fail(braid, "memory_budget has no room for what came on a stream");
    review_soon(braid);
}

static void on_stream_over(struct quic_stream *stream)
{
    struct braid *braid = braid_in(stream->connection);
    if (stream->owner)
        *(struct quic_stream **)stream->owner = NULL;
    stream->owner = NULL;
    fail(braid, "a stream has ended");
}

static void on_stream_ended(struct quic_stream *stream, bool reset)
{
    (void)reset;
    on_stream_over(stream);
}

static const struct quic_stream_events stream_events = {
    .data = on_data,
    .ended = on_stream_ended,
    .stopped = on_stream_over,
    .closed = on_stream_over,
};

static void on_stream(struct quic_connection *connection, struct quic_stream *stream)
{
    (void)connection;
    stream->events = &stream_events;
}

static void on_datagram(struct quic_connection *connection, const uint8_t *bytes, size_t length)
{
    strands_add_copy(&braid_in(connection)->strands, (struct span){bytes, length});
    review_soon(braid_in(connection));
}

static bool has_room(const struct braid *braid, enum flow_lane lane)
{
    return braid->client && !braid->error && feed_has_room(&braid->feed, lane, braid->batch_bytes) &&
           (quic_connection_has_room(braid->client->connection) ||
            (lane != FLOW_BULK && (!braid->out[lane] || braid->out[lane]->out.length < braid->batch_bytes)));
}

static void on_sent(struct quic_connection *connection)
{
    struct braid *braid = braid_in(connection);
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++)
        feed_drained(&braid->feed, lane, braid->out[lane] ? braid->out[lane]->unsent_bytes : 0);
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES; lane++) {
        if (braid->refused & 1U << lane && has_room(braid, lane)) {
            braid->refused = 0;
            mosquitto_client_wake(braid->session->client);
        }
    }
    if (braid->outer_events)
        braid->outer_events->sent(connection);
}

static void on_ticket(struct quic_connection *connection, const uint8_t *bytes, size_t length)
{
    if (braid_in(connection)->outer_events)
        braid_in(connection)->outer_events->ticket(connection, bytes, length);
}

static void leave(struct braid *braid)
{
    static const struct quic_stream_events deaf;
    for (struct quic_stream *stream = braid->client->connection->streams; stream; stream = stream->next)
        if (stream->events == &stream_events)
            stream->events = &deaf;
    braid->client->guest = (struct quic_guest){.events = braid->outer_events};
    braid->client = NULL;
}

static void on_closed(struct quic_connection *connection)
{
    struct braid *braid = braid_in(connection);
    leave(braid);
    if (braid->outer_events)
        braid->outer_events->closed(connection);
}

static void drop_first_copy(struct braid *braid)
{
    struct copy *copy = braid->copies;
    DL_DELETE(braid->copies, copy);
    braid->copy_count--;
    quic_release(&braid->account, QUIC_BUFFER, copy);
}

static void send_copies(struct timer *timer)
{
    struct braid *braid = container_of(timer, struct braid, copy_timer);
    struct lanes *lanes = braid->session->lanes;
    for (struct copy *copy; (copy = braid->copies) && copy->due <= lanes->now; drop_first_copy(braid)) {
        const struct quic_stream *stream = braid->client ? braid->out[FLOW_URGENT] : NULL;
        /* One that is acknowledged needs no copy, and a flood of urgent messages needs the link. */
        if (stream && stream->out.length > 0 && stream->unsent_bytes < QUIC_PACKET_BYTES &&
            quic_datagram_send(stream->connection, copy->datagram, copy->bytes))
            quic_connection_hurry(stream->connection, copy->bytes + PACKET_OVERHEAD_BYTES);
    }
    timer_set(&lanes->timers, timer, braid->copies ? braid->copies->due : NEVER);
}

static void plan_copy(struct braid *braid, uint64_t after, struct span frame)
{
    struct quic_connection *connection = braid->client->connection;
    if (frame.bytes > COPY_MAX_BYTES || braid->copy_count == MOST_COPIES || !quic_connection_is_lossy(connection))
        return;
    struct copy *copy =
        quic_reallocate(&braid->account, QUIC_BUFFER, NULL, sizeof *copy + STRAND_HEADER_MAX_BYTES + frame.bytes);
    if (!copy)
        return;
    duration_t delay = quic_connection_figures(connection).least_round_trip / COPY_DELAY_PER_ROUND_TRIP;
    copy->due = braid->session->lanes->now + earlier(later(delay, COPY_DELAY_LEAST), COPY_DELAY_MOST);
    size_t header_bytes = strand_put_copy_header(copy->datagram, braid->urgent_count, after, frame.bytes);
    memcpy(copy->datagram + header_bytes, frame.at, frame.bytes);
    copy->bytes = header_bytes + frame.bytes;
    /* Behind a lost packet the strand is stuck, and the copy would be this frame's only chance. So where there is room,
     * the frame's own packet has it as a datagram too. */
    const struct quic_stream *stream = braid->out[FLOW_URGENT];
    if (stream->out.length > stream->unsent_bytes &&
        stream->unsent_bytes + copy->bytes + PACKET_OVERHEAD_BYTES <= QUIC_PACKET_BYTES)
        quic_datagram_send(connection, copy->datagram, copy->bytes);
    DL_APPEND(braid->copies, copy);
    braid->copy_count++;
    timer_set_by(&braid->session->lanes->timers, &braid->copy_timer, copy->due);
}

struct braid *braid_new(struct session *session, struct timer *review)
{
    static const struct quic_events events = {
        .stream = on_stream,
        .datagram = on_datagram,
        .sent = on_sent,
        .ticket = on_ticket,
        .closed = on_closed,
    };
    struct quic_client *client = quic_client_of(session);
    if (!client || !client->connection)
        return NULL;
    struct quic_account account = {.pool = client->account.pool};
    struct braid *braid = quic_reallocate(&account, QUIC_STATE, NULL, sizeof *braid);
    if (!braid)
        return NULL;
    *braid = (struct braid){session, client, client->guest.events, review, account, .copy_timer.fire = send_copies};
    braid->strands.account = &braid->account;
    client->guest = (struct quic_guest){&events, braid};
    return braid;
}

void braid_free(struct braid *braid)
{
    if (!braid)
        return;
    if (braid->client)
        leave(braid);
    while (braid->copies)
        drop_first_copy(braid);
    timer_cancel(&braid->session->lanes->timers, &braid->copy_timer);
    strands_clear(&braid->strands);
    struct quic_account account = braid->account;
    quic_release(&account, QUIC_STATE, braid);
}

bool braid_has_room(struct braid *braid, enum flow_lane lane, size_t batch_bytes)
{
    braid->batch_bytes = batch_bytes;
    bool room = has_room(braid, lane);
    braid->refused |= room ? 0 : 1U << lane;
    return room;
}

static struct quic_stream *stream_for(struct braid *braid, enum flow_lane lane)
{
    /* After MQTT's own stream, which has the acks. */
    static const int priorities[FLOW_CLASSES] = {[FLOW_URGENT] = 1, [FLOW_LIVE] = 2, [FLOW_BULK] = 3};
    if (braid->out[lane])
        return braid->out[lane];
    struct quic_stream *stream = braid->out[lane] = quic_stream_open(braid->client->connection, true, priorities[lane]);
    if (stream) {
        stream->events = &stream_events;
        stream->owner = &braid->out[lane];
        quic_stream_write(stream, &(uint8_t){(uint8_t)lane}, 1);
    }
    return stream;
}

void braid_send(struct braid *braid, enum flow_lane lane, uint64_t after, struct span frame)
{
    uint8_t header[STRAND_HEADER_MAX_BYTES];
    size_t header_bytes = strand_put_header(header, after, frame.bytes);
    if (!braid->client || braid->client->connection->end)
        return;
    struct quic_stream *stream = stream_for(braid, lane);
    if (!stream) {
        fail(braid, "no stream could be opened");
        return;
    }
    if (!quic_stream_write(stream, header, header_bytes) || !quic_stream_write(stream, frame.at, frame.bytes))
        return;
    feed_written(&braid->feed, lane, header_bytes + frame.bytes);
    if (lane != FLOW_BULK)
        quic_connection_hurry(stream->connection, frame.bytes + PACKET_OVERHEAD_BYTES);
    if (lane == FLOW_URGENT) {
        plan_copy(braid, after, frame);
        braid->urgent_count++;
    }
}

size_t braid_next(struct braid *braid, uint64_t received, uint8_t *buffer)
{
    size_t bytes = braid->error ? 0 : strands_next(&braid->strands, received, buffer, &braid->error);
    for (enum flow_lane lane = 0; lane < FLOW_CLASSES && braid->client; lane++) {
        size_t credit_bytes = strands_take_credit(&braid->strands, lane);
        if (credit_bytes && braid->in[lane])
            quic_stream_consumed(braid->in[lane], credit_bytes);
    }
    return bytes;
}

bool braid_has_waiting(const struct braid *braid)
{
    const struct strand *strands = braid->strands.strands;
    return strands[FLOW_URGENT].waiting.length || strands[FLOW_LIVE].waiting.length ||
           strands[FLOW_BULK].waiting.length;
}
