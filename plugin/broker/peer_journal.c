#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "broker/acks.h"
#include "broker/memory.h"
#include "broker/peer.h"

/* The loop cannot be woken by a thread, and sleeps in whole milliseconds. */
#define POLL_INTERVAL MILLISECOND
#define FAILING_POLL_INTERVAL (100 * MILLISECOND)
/* Erasures wait this long for a commit that is needed anyway. */
#define LAZY_DELAY (200 * MILLISECOND)

/* The parts of memory_budget for messages that are kept ready to send, and for those that wait to be written. */
#define READY_PART 4
#define LAG_PART 16
#define LAG_MAX_BYTES (32 << 20)

enum {
    STORED_QOS = 0x03,
    STORED_RETAIN = 0x04
};

enum {
    PEER_ORDINARY = 0x01,
    PEER_OUTGOING = 0x02
};

size_t *peer_journal_memory(struct bridges *bridges)
{
    return &bridges->lanes->memory->bridge_bytes;
}

static bool has_disk(const struct memory *memory)
{
    return memory->spool->limit_bytes > 0 && *memory->spool_folder;
}

/* SQLite persistence would have kept a bridge's queue, and does not allow `persistence true` beside it. */
const char *peer_journal_folder(const struct lanes *lanes)
{
    const char *folder = memory_journal_folder(lanes);
    char path[PATH_MAX + 32];
    snprintf(path, sizeof(path), "%s/mosquitto.sqlite3", lanes->memory->spool_folder);
    return !folder && access(path, F_OK) == 0 ? lanes->memory->spool_folder : folder;
}

bool peer_journal_has_room(const struct bridges *bridges, size_t bytes)
{
    const struct memory *memory = bridges->lanes->memory;
    if (has_disk(memory))
        return memory_spool_has_room(bridges->lanes, bytes);
    return memory_used(memory) + bytes < memory->budget.spill_bytes;
}

bool peer_journal_lags(const struct bridges *bridges)
{
    uint64_t pending_bytes = journal_status(bridges->journal)->pending_bytes;
    return pending_bytes > LAG_MAX_BYTES || pending_bytes > bridges->lanes->memory->budget.budget_bytes / LAG_PART;
}

static void charge(struct bridges *bridges, const struct journal_status *status)
{
    struct memory *memory = bridges->lanes->memory;
    if (has_disk(memory)) {
        memory_set_journal_bytes(bridges->lanes, status->disk_bytes + status->pending_bytes);
        return;
    }
    memory->bridge_bytes += status->disk_bytes - bridges->shelf_in_memory_bytes;
    bridges->shelf_in_memory_bytes = status->disk_bytes;
}

void peer_journal_soon(struct bridges *bridges)
{
    timer_set(&bridges->lanes->timers, &bridges->journal_timer, bridges->lanes->now);
}

/* To go on would be to acknowledge what was not stored. The journal is made for a sudden end. */
static _Noreturn void give_up(void)
{
    fputs("lanes: No memory is left for the bridge journal.\n", stderr);
    _Exit(EXIT_FAILURE);
}

uint64_t peer_journal_add(struct bridges *bridges, struct journal_step step, struct body *body,
                          enum journal_urgency urgency)
{
    if (body) {
        step.bytes = body->data;
        step.length = body->bytes;
        step.owner = body_hold(body);
    }
    if (!journal_add(bridges->journal, &step, urgency))
        give_up();
    if (!bridges->journal_timer_is_soon)
        peer_journal_soon(bridges);
    bridges->journal_timer_is_soon = true;
    return journal_status(bridges->journal)->gathering;
}

void peer_journal_add_text(struct bridges *bridges, struct journal_step step, const char *text,
                           enum journal_urgency urgency)
{
    size_t length = strlen(text);
    struct body *body = body_adopt(peer_journal_memory(bridges), malloc(sizeof(*body) + length + 1), length);
    if (!body)
        give_up();
    memcpy(body->data, text, length + 1);
    peer_journal_add(bridges, step, body, urgency);
    body_release(body);
}

uint64_t peer_journal_new_id(struct bridges *bridges)
{
    uint64_t id = bridges->next_id++;
    struct journal_step step = {JOURNAL_RESERVE_IDS, .values = {(int64_t)id + JOURNAL_RESERVED_IDS}};
    if (id % (JOURNAL_RESERVED_IDS / 4) == JOURNAL_RESERVED_IDS / 4 - 1)
        peer_journal_add(bridges, step, NULL, JOURNAL_SYNCED);
    return id;
}

void peer_journal_clear(struct peer *peer, enum journal_step_kind kind)
{
    peer_journal_add(peer->bridges, (struct journal_step){kind, .values = {peer->number}}, NULL, JOURNAL_PROMPT);
}

void peer_journal_save(struct peer *peer)
{
    struct bridges *bridges = peer->bridges;
    if (!bridges->durable || !bridges->journal)
        return;
    struct journal_step step = {
        JOURNAL_PEER,
        .values = {peer->number, (int64_t)peer->stream, (int64_t)peer->receiver.stream, (int64_t)peer->far_run,
                   (peer->ordinary ? PEER_ORDINARY : 0) | (peer->outgoing ? PEER_OUTGOING : 0), peer->seen_at_s,
                   peer->keep_s},
    };
    peer_journal_add_text(bridges, step, peer->client_id, JOURNAL_PROMPT);
}

static void put(void *context, const struct parcel *parcel)
{
    struct peer *peer = context;
    struct journal_step step = {
        JOURNAL_PUT,
        .values = {peer->number, (int64_t)parcel->id, parcel->flow->number, (int64_t)parcel->flow->key,
                   parcel->qos | (parcel->retain ? STORED_RETAIN : 0), parcel->expires_at_s, (int64_t)parcel->after_id},
    };
    bool synced = parcel->qos > 0 && peer_is_journaled(peer);
    peer_journal_add(peer->bridges, step, parcel->body, synced ? JOURNAL_SYNCED : JOURNAL_PROMPT);
}

static void erase(void *context, uint64_t id)
{
    struct peer *peer = context;
    peer_journal_add(peer->bridges, (struct journal_step){JOURNAL_ERASE, .values = {(int64_t)id}}, NULL, JOURNAL_LAZY);
}

static void erase_after(void *context, uint32_t flow, uint64_t id)
{
    struct peer *peer = context;
    struct journal_step step = {JOURNAL_ERASE_AFTER, .values = {peer->number, flow, (int64_t)id}};
    peer_journal_add(peer->bridges, step, NULL, JOURNAL_LAZY);
}

static void fetch(void *context, uint32_t flow, uint64_t id, size_t bytes, bool big)
{
    struct peer *peer = context;
    struct journal_step step = {
        JOURNAL_FETCH,
        .values = {peer->number, flow, (int64_t)id, (int64_t)bytes, OUTBOX_BIG_BYTES, big, peer->generation},
        .owner = peer->bridges,
    };
    peer_journal_add(peer->bridges, step, NULL, JOURNAL_PROMPT);
}

static bool memory_to_spare(void *context)
{
    const struct memory *memory = ((struct peer *)context)->bridges->lanes->memory;
    return memory->bridge_bytes < memory->budget.budget_bytes / READY_PART &&
           memory_used(memory) < memory->budget.spill_bytes;
}

const struct shelf peer_shelf = {put, erase, erase_after, fetch, memory_to_spare};

static void take_fetched(struct peer *peer, struct journal_step *step)
{
    static const enum fetch_end ends[] = {
        [JOURNAL_MORE] = FETCH_MORE, [JOURNAL_BIG_NEXT] = FETCH_BIG_NEXT, [JOURNAL_EXHAUSTED] = FETCH_EXHAUSTED};
    uint32_t flow = (uint32_t)step->values[1];
    enum fetch_end end = ends[step->end];
    for (struct journal_row *row = step->rows; row; row = row->next) {
        struct parcel *parcel = malloc(sizeof(*parcel));
        if (!parcel) {
            end = FETCH_MORE;
            break;
        }
        *parcel = (struct parcel){
            .id = (uint64_t)row->id,
            .after_id = (uint64_t)row->after_id,
            .expires_at_s = row->expires_at,
            .body = body_adopt(peer_journal_memory(peer->bridges), row->block, row->bytes),
            .qos = row->flags & STORED_QOS,
            .retain = row->flags & STORED_RETAIN,
        };
        row->block = NULL;
        outbox_fetched(&peer->outbox, flow, parcel);
    }
    peer_count_discards(peer, DISCARD_DAMAGED, outbox_fetch_ended(&peer->outbox, flow, end));
    if (peer->online)
        mosquitto_client_wake(peer->subscriber->client);
}

static void step_done(void *context, struct journal_step *step)
{
    if (step->kind != JOURNAL_FETCH) {
        body_release(step->owner);
        return;
    }
    struct peer *peer = peer_numbered(context, step->values[0]);
    if (peer && peer->generation == step->values[6])
        take_fetched(peer, step);
}

static bool restore_peer(struct bridges *bridges, const int64_t *values, const char *client_id)
{
    struct peer *peer = peer_new(bridges, client_id, values[0]);
    if (!peer)
        return false;
    peer->stream = (uint64_t)values[1];
    peer->receiver.stream = (uint64_t)values[2];
    peer->far_run = (uint64_t)values[3];
    peer->seen_at_s = values[5];
    peer->outgoing = values[4] & PEER_OUTGOING;
    peer_set_terms(peer, values[4] & PEER_ORDINARY, values[6]);
    return peer->stream != 0;
}

static bool found(void *context, enum journal_record_kind kind, const int64_t *values, const char *text)
{
    struct bridges *bridges = context;
    if (kind == JOURNAL_FOUND_PEER)
        return restore_peer(bridges, values, text);
    struct peer *peer = peer_numbered(bridges, values[0]);
    if (!peer)
        return false;
    if (kind == JOURNAL_FOUND_SESSION)
        return peer_session_found(peer, values, text);
    if (kind == JOURNAL_FOUND_SUBSCRIPTION)
        return peer_session_found_subscription(peer, values, text);
    if (kind == JOURNAL_FOUND_MARK)
        return receiver_restore_mark(&peer->receiver, (uint32_t)values[1], (uint64_t)values[2]);
    if (kind == JOURNAL_FOUND_FLOW) {
        struct tally shelved = {(uint64_t)values[3], (uint64_t)values[4]};
        bridges->lanes->counters.offered += shelved.messages;
        peer->added_bytes += shelved.bytes;
        return outbox_restore(&peer->outbox, (uint32_t)values[1], (uint64_t)values[2], shelved);
    }
    struct retained *entry = retained_find_or_add(&peer->retained, (uint64_t)values[1]);
    if (entry) {
        entry->id = (uint64_t)values[2];
        entry->store_id = (uint64_t)values[3];
    }
    return true;
}

bool peer_journal_open(struct bridges *bridges)
{
    const struct memory *memory = bridges->lanes->memory;
    const char *spool_folder = has_disk(memory) ? memory->spool_folder : NULL;
    const char *folder = peer_journal_folder(bridges->lanes);
    if (folder && !spool_folder && !journal_exists(folder))
        folder = NULL;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct journal_settings settings = {
        .folder = folder ? folder : spool_folder,
        .durable = bridges->durable = folder != NULL,
        .headroom_bytes = offsetof(struct body, data),
        .now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000,
        .context = bridges,
        .found = found,
        .done = step_done,
    };
    *bridges->open_error = 0;
    bridges->logged_open = false;
    peer_journal_soon(bridges);
    bridges->frame = bridges->frame ? bridges->frame : malloc(WIRE_FRAME_MAX_BYTES);
    bridges->journal = bridges->frame ? journal_open(&settings, bridges->open_error) : NULL;
    if (!bridges->journal) {
        while (bridges->by_id)
            peer_free(bridges->by_id); // NOLINT(clang-analyzer-unix.Malloc): it takes the peer off the table
        return false;
    }
    bridges->next_id = journal_status(bridges->journal)->first_id;
    /* It is not stored who published what, so a Will waits for all of it. */
    for (struct peer *peer = bridges->by_id; peer; peer = peer->by_id.next) {
        for (size_t i = 0; i < PUBLISHER_BUCKETS && peer->outbox.flows; i++)
            peer->last_ids[i] = bridges->next_id - 1;
    }
    return true;
}

static void log_state(struct bridges *bridges)
{
    const char *folder = peer_journal_folder(bridges->lanes);
    if (!bridges->logged_open) {
        bridges->logged_open = true;
        if (!bridges->journal)
            lanes_log(MOSQ_LOG_ERR, "Bridges are ordinary ones, for their journal cannot be opened: %s.",
                      bridges->open_error);
        else if (bridges->durable)
            lanes_log(MOSQ_LOG_INFO, "Bridges keep their journal in %s/" JOURNAL_FILE ".", folder);
        else
            lanes_log(MOSQ_LOG_INFO, "Bridges have no journal, and lose what waits at a restart. "
                                     "Set plugin_opt_spool_dir, or persistence true.");
    }
    const char *error = bridges->journal ? journal_status(bridges->journal)->error : NULL;
    if (bridges->logged_failure == (error != NULL))
        return;
    bridges->logged_failure = error != NULL;
    if (error)
        lanes_log(MOSQ_LOG_ERR, "Cannot write the bridge journal %s. Its publishers wait until it can be.", error);
    else
        lanes_log(MOSQ_LOG_NOTICE, "The bridge journal can be written again.");
}

static void poll_journal(struct timer *timer)
{
    struct bridges *bridges = container_of(timer, struct bridges, journal_timer);
    struct lanes *lanes = bridges->lanes;
    body_release(bridges->last_body);
    bridges->last_body = NULL;
    bridges->journal_timer_is_soon = false;
    if (!bridges->journal) {
        log_state(bridges);
        return;
    }
    const struct journal_status *status = journal_status(bridges->journal);
    journal_poll(bridges->journal, bridges->lazy_since && lanes->now >= bridges->lazy_since + LAZY_DELAY);
    bridges->lazy_since = !status->lazy ? 0 : bridges->lazy_since ? bridges->lazy_since : lanes->now;
    if (status->busy)
        timer_set(&lanes->timers, timer, lanes->now + (status->error ? FAILING_POLL_INTERVAL : POLL_INTERVAL));
    else if (status->lazy)
        timer_set(&lanes->timers, timer, bridges->lazy_since + LAZY_DELAY);

    charge(bridges, status);
    if (status->committed > bridges->known_commit) {
        bridges->known_commit = status->committed;
        acks_committed(lanes, status->committed);
        for (struct peer *peer = bridges->settling; peer; peer = peer->settling_next)
            peer_review_soon(peer);
    }
    log_state(bridges);
}

void peer_journal_prepare(struct bridges *bridges)
{
    bridges->journal_timer.fire = poll_journal;
    bridges->logged_open = true;
}

void peer_journal_close(struct bridges *bridges)
{
    if (bridges->journal && !journal_close(bridges->journal))
        lanes_log(MOSQ_LOG_ERR, "Cannot write the bridge journal. What it lacks was not acknowledged.");
    timer_cancel(&bridges->lanes->timers, &bridges->journal_timer);
    body_release(bridges->last_body);
    free(bridges->frame);
}
