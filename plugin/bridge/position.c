#include "bridge/position.h"

#include <endian.h>
#include <string.h>

#include "base/numbers.h"

/* What is shorter, or whole this soon, is not worth writing twice. What is longer than the last is written at once,
 * since its start would have left RAM by then. */
#define KEPT_MIN_BYTES (64 << 10)
#define KEEP_AFTER (20 * MILLISECOND)
#define KEEP_AT_ONCE_BYTES (2 << 20)
#define PIECE_BYTES (128 << 10)
#define RESTORE_BYTES (1 << 20)

/* What comes before a piece's bytes, each lowest first. */
enum {
    PIECE_STREAM,
    PIECE_CONNECTION,
    PIECE_ID,
    PIECE_EDITION,
    PIECE_TOTAL,
    PIECE_OFFSET,
    PIECE_NUMBERS
};

bool position_is_rewound(const struct position *position, const struct wire_hello *hello, uint64_t stream)
{
    uint64_t connection = hello->known_stream == stream ? hello->known_connection : 0;
    if (connection && connection == position->sender->connection && hello->settled > position->sender->sent)
        return true;
    for (int i = 0; i < WIRE_KNOWN_STREAMS - 1; i++)
        connection = hello->others[i].stream == stream ? hello->others[i].connection : connection;
    return connection && !journal_made_connection(*position->keeper->journal, connection);
}

/* A mark need not outlast the power: once it is settled, the sender forgets the message. */
void position_store_mark(struct position *position, uint32_t flow, uint64_t id)
{
    const struct positions *known = position->receiver->known;
    struct journal_fact mark = {0, JOURNAL_MARK_FACT, known->stream + flow,
                                .values = {known->stream, id, known->connection}};
    keeper_note(position->keeper, (struct journal_step){JOURNAL_SET, JOURNAL_PROMPT, .after_puts = true, .fact = mark},
                NULL);
}

void position_found_mark(struct position *position, const struct journal_fact *fact)
{
    receiver_restore(position->receiver, fact->values[0], fact->values[2], fact->key - fact->values[0],
                     fact->values[1]);
}

static bool keep_piece(struct position *position, enum flow_lane lane)
{
    const struct assembly *assembly = &position->receiver->assemblies[lane];
    const struct positions *known = position->receiver->known;
    struct kept_part *part = &position->parts[lane];
    struct keeper *keeper = position->keeper;
    const uint64_t numbers[PIECE_NUMBERS] = {htole64(known->stream),
                                             htole64(known->connection),
                                             htole64(part->position.id),
                                             htole64(part->position.edition),
                                             htole64(assembly->message.payload.bytes),
                                             htole64(part->position.offset)};
    size_t bytes = least(assembly->position.offset - part->position.offset, PIECE_BYTES);
    struct body *body = body_new(keeper->total_bytes, sizeof(numbers) + bytes);
    if (!body)
        return false;
    memcpy(mempcpy(body->data, numbers, sizeof(numbers)), assembly->payload + part->position.offset, bytes);
    part->last_id = journal_new_id(*keeper->journal);
    part->position.offset += bytes;
    struct journal_label label = {keeper->number, FLOW_NUMBERS + lane, .id = part->last_id};
    bool added = keeper_add(keeper, (struct journal_step){JOURNAL_PUT, JOURNAL_PROMPT, .label = label}, body);
    body_release(body);
    return added;
}

static instant_t keep_part(struct position *position, enum flow_lane lane, bool room, instant_t now)
{
    const struct assembly *assembly = &position->receiver->assemblies[lane];
    struct kept_part *part = &position->parts[lane];
    if (part->restoring)
        return NEVER;
    if (!assembly->payload || assembly->position.id != part->position.id ||
        assembly->position.edition != part->position.edition || assembly->position.offset < part->position.offset) {
        if (part->last_id)
            keeper_erase(position->keeper, FLOW_NUMBERS + lane, 0, part->last_id);
        *part = (struct kept_part){.position = {assembly->position.id, assembly->position.edition, 0}};
    }
    size_t bytes = assembly->payload ? assembly->message.payload.bytes : 0;
    if (bytes < KEPT_MIN_BYTES || part->given_up || assembly->position.offset == part->position.offset)
        return NEVER;
    if (bytes < KEEP_AT_ONCE_BYTES && now < assembly->opened + KEEP_AFTER)
        return assembly->opened + KEEP_AFTER;
    while (!part->given_up && part->position.offset < assembly->position.offset)
        part->given_up = !room || !keep_piece(position, lane);
    return NEVER;
}

instant_t position_keep_parts(struct position *position, bool room, instant_t now)
{
    instant_t due = keep_part(position, FLOW_LIVE, room, now);
    return earlier(due, keep_part(position, FLOW_BULK, room, now));
}

bool position_found_flow(struct position *position, const struct journal_flow *flow)
{
    if (flow->number - FLOW_NUMBERS >= FLOW_LANES)
        return false;
    position->parts[flow->number - FLOW_NUMBERS] = (struct kept_part){.last_id = flow->last_id, .restoring = true};
    return true;
}

/* Returns false if it does not go on from the one before. */
static bool restore_piece(struct position *position, enum flow_lane lane, const struct journal_row *row)
{
    struct receiver *receiver = position->receiver;
    struct assembly *assembly = &receiver->assemblies[lane];
    uint64_t numbers[PIECE_NUMBERS];
    if (row->data_bytes < sizeof(numbers))
        return false;
    memcpy(numbers, row->data, sizeof(numbers));
    for (int i = 0; i < PIECE_NUMBERS; i++)
        numbers[i] = le64toh(numbers[i]);
    size_t bytes = row->data_bytes - sizeof(numbers);
    if (!assembly->payload && numbers[PIECE_OFFSET] == 0 && numbers[PIECE_STREAM] == receiver->known->stream &&
        (assembly->payload = receiver->hooks->allocate(receiver->context, lane, numbers[PIECE_TOTAL]))) {
        assembly->position = (struct wire_position){numbers[PIECE_ID], numbers[PIECE_EDITION], 0};
        assembly->message.payload.bytes = numbers[PIECE_TOTAL];
        receiver_restore(receiver, numbers[PIECE_STREAM], numbers[PIECE_CONNECTION], FLOW_NUMBERS, numbers[PIECE_ID]);
    }
    if (!assembly->payload || assembly->position.id != numbers[PIECE_ID] ||
        assembly->position.edition != numbers[PIECE_EDITION] || assembly->position.offset != numbers[PIECE_OFFSET] ||
        bytes >= assembly->message.payload.bytes - assembly->position.offset)
        return false;
    memcpy(assembly->payload + assembly->position.offset, row->data + sizeof(numbers), bytes);
    assembly->position.offset += bytes;
    position->parts[lane].position = assembly->position;
    position->parts[lane].restored_id = row->label.id;
    return true;
}

static void stop_restoring(struct position *position, enum flow_lane lane)
{
    struct kept_part *part = &position->parts[lane];
    if (part->fetch)
        part->fetch->owner = NULL;
    if (part->restoring && part->restored_id < part->last_id)
        keeper_erase(position->keeper, FLOW_NUMBERS + lane, part->restored_id, part->last_id);
    part->fetch = NULL;
    part->restoring = false;
}

static void take_pieces(struct journal_step *step)
{
    struct position *position = step->owner;
    enum flow_lane lane = (enum flow_lane)(step->range.flow - FLOW_NUMBERS);
    const struct journal_row *row = step->answer.rows;
    while (row && restore_piece(position, lane, row))
        row = row->next;
    position->parts[lane].fetch = NULL;
    if (row || step->answer.exhausted)
        stop_restoring(position, lane);
}

bool position_restore_parts(struct position *position, bool room)
{
    struct keeper *keeper = position->keeper;
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++) {
        struct kept_part *part = &position->parts[lane];
        struct journal_range range = {keeper->number, FLOW_NUMBERS + lane, part->restored_id, part->last_id,
                                      .wanted_bytes = RESTORE_BYTES};
        if (!part->restoring || part->fetch || !room)
            continue;
        keeper->hooks->adding(keeper);
        part->fetch =
            journal_add(*keeper->journal, &(struct journal_step){JOURNAL_FETCH, JOURNAL_PROMPT, .range = range,
                                                                 .done = take_pieces, .owner = position});
    }
    return position->parts[FLOW_LIVE].restoring || position->parts[FLOW_BULK].restoring;
}

void position_stop_restoring(struct position *position)
{
    stop_restoring(position, FLOW_LIVE);
    stop_restoring(position, FLOW_BULK);
}
