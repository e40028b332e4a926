#include "outbox/host/outlet.h"

/* A flow that has this many small messages' worth waiting is a backlog. */
#define LIVE_FLOW_MIN_BYTES (32 << 10)
/* Looking for what has expired walks the whole backlog, so it rests for a second, and as long again for so many. */
#define MESSAGES_PER_REST 100000
/* In case the clock is set. */
#define LONGEST_EXPIRY_WAIT_S 60
/* Paused publishers go on when the bridge has room for this part of the limit. */
#define RESUME_PART 64

static struct outlet *outlet_of(struct keeper *keeper)
{
    return container_of(keeper, struct outlet, keeper);
}

static void wake(struct outlet *outlet)
{
    if (outlet->keeper.outbox.online)
        mosquitto_client_wake(outlet->session->client);
}

static void on_adding(struct keeper *keeper)
{
    scribe_look_soon(outlet_of(keeper)->lanes->scribe);
}

static void on_read_done(struct job *job)
{
    struct outbox *outbox = window_done((struct window *)job);
    struct keeper *keeper = outbox ? outbox->context : NULL;
    if (keeper)
        keeper->hooks->fetched(keeper, 0, 0);
}

void keeper_read(struct lanes *lanes, struct window *window)
{
    lanes->scribe->read_done = on_read_done;
    scribe_read(lanes->scribe, &window->job, window->failures > 0);
}

static void on_read(struct keeper *keeper, struct window *window)
{
    keeper_read(outlet_of(keeper)->lanes, window);
}

static bool on_can_spare(struct keeper *keeper, size_t bytes, enum need need)
{
    /* A piece that is longer than any budget is one whole message, for an ordinary far end. */
    return outlet_can_spare(outlet_of(keeper), need == NEED_USEFUL ? bytes : least(bytes, JOURNAL_CHUNK_BYTES), need);
}

static void on_fetched(struct keeper *keeper, uint64_t expired, uint64_t damaged)
{
    struct outlet *outlet = outlet_of(keeper);
    outlet_count_discards(outlet, DISCARD_EXPIRED, expired);
    outlet_count_discards(outlet, DISCARD_DAMAGED, damaged);
    outlet_count_shed(outlet);
    outlet_expire_soon(outlet);
    wake(outlet);
}

static int64_t on_now_s(struct keeper *keeper)
{
    (void)keeper;
    return time(NULL);
}

static const struct keeper_hooks keeper_hooks = {on_adding, on_read, on_can_spare, on_fetched, on_now_s};

void outlet_expire_soon(struct outlet *outlet)
{
    struct lanes *lanes = outlet->lanes;
    int64_t expiry_s = outlet->keeper.outbox.next_expiry_s;
    if (expiry_s == 0)
        return;
    duration_t wait = earlier(later(expiry_s + 1 - time(NULL), 0), LONGEST_EXPIRY_WAIT_S) * SECOND;
    timer_set_by(&lanes->timers, &outlet->expiry_timer, later(lanes->now + wait, outlet->expiry_rests_until));
}

static void expire(struct timer *timer)
{
    struct outlet *outlet = container_of(timer, struct outlet, expiry_timer);
    struct outbox *outbox = &outlet->keeper.outbox;
    outlet->expiry_rests_until =
        outlet->lanes->now + SECOND + (duration_t)outbox->all.messages * SECOND / MESSAGES_PER_REST;
    outbox_expire(outbox, time(NULL));
    outlet_expire_soon(outlet);
}

void outlet_resume_publishers(struct outlet *outlet, bool anyway)
{
    const struct outbox *outbox = &outlet->keeper.outbox;
    if (!outlet->full_at_bytes || !(anyway || outbox->all.bytes < outbox->live_bytes ||
                                    outlet_has_room(outlet, scribe_limit_bytes(outlet->lanes->scribe) / RESUME_PART)))
        return;
    outlet->full_at_bytes = 0;
    if (outlet->has_paused_publishers)
        memory_resume_for_bridge(outlet->lanes->memory, outlet);
    outlet->has_paused_publishers = false;
}

struct outlet *outlet_find(const struct outlets *outlets, const char *client_id)
{
    struct outlet *outlet = NULL;
    HASH_FIND(by_id, outlets->by_id, client_id, strlen(client_id), outlet);
    return outlet;
}

struct outlet *outlet_numbered(const struct outlets *outlets, uint64_t number)
{
    struct outlet *outlet = NULL;
    HASH_FIND(by_number, outlets->by_number, &number, sizeof(number), outlet);
    return outlet;
}

bool outlet_open(struct outlet *outlet, struct lanes *lanes, const char *client_id, uint64_t number)
{
    struct outlets *outlets = lanes->outlets;
    outlet->lanes = lanes;
    outlet->client_id = strdup(client_id);
    outlet->seen_at_s = time(NULL);
    outlet->keeper =
        (struct keeper){&keeper_hooks, &lanes->scribe->journal, number, .total_bytes = &lanes->memory->bridge_bytes};
    outlet->keeper.outbox =
        (struct outbox){&keeper_shelf, &outlet->keeper, .purse = &lanes->scribe->state,
                        .live_flow_bytes = LIVE_FLOW_MIN_BYTES, .live_bytes = 2 * LIVE_FLOW_MIN_BYTES};
    outlet->expiry_timer.fire = expire;
    outlets->last_number = most(outlets->last_number, number);
    if (outlet->client_id)
        HASH_ADD_KEYPTR(by_id, outlets->by_id, outlet->client_id, strlen(client_id), outlet);
    if (outlet->by_id.tbl)
        HASH_ADD(by_number, outlets->by_number, keeper.number, sizeof(number), outlet);
    if (outlet->by_number.tbl)
        return true;
    if (outlet->by_id.tbl)
        HASH_DELETE(by_id, outlets->by_id, outlet);
    free(outlet->client_id);
    return false;
}

void outlet_close(struct outlet *outlet)
{
    struct outlets *outlets = outlet->lanes->outlets;
    outlet_attach(outlet, NULL);
    outlet_set_terms(outlet, true, 0);
    outlet_resume_publishers(outlet, true);
    timer_cancel(&outlet->lanes->timers, &outlet->expiry_timer);
    keeper_let_go(&outlet->keeper);
    subscriptions_free_found(outlet);
    retained_clear(&outlet->retained, &outlet->lanes->scribe->state);
    HASH_DELETE(by_id, outlets->by_id, outlet);
    HASH_DELETE(by_number, outlets->by_number, outlet);
    free(outlet->client_id);
}

void outlet_attach(struct outlet *outlet, struct session *session)
{
    if (outlet->session == session)
        return;
    if (outlet->session)
        outlet->session->outlet = NULL;
    outlet->session = session;
    if (session) {
        session->outlet = outlet;
        session->counters.offered += outlet->keeper.outbox.all.messages;
    }
}

const char *outlet_bridge_name(const struct outlet *outlet)
{
    struct mosquitto_client_terms terms = {0};
    const struct mosquitto *client = outlet->session ? outlet->session->client : mosquitto_client(outlet->client_id);
    if (client)
        mosquitto_client_terms(client, &terms);
    return terms.bridge_name;
}

bool outlet_is_journaled(const struct outlet *outlet)
{
    return outlet->lanes->scribe->durable && outlet->keep_s > 0 && !outlet->ordinary;
}

void outlet_set_terms(struct outlet *outlet, bool ordinary, int64_t keep_s)
{
    outlet->lanes->outlets->journaled_count -= outlet->keeper.durable;
    outlet->ordinary = ordinary;
    outlet->keep_s = keep_s;
    outlet->keeper.durable = outlet_is_journaled(outlet);
    outlet->lanes->outlets->journaled_count += outlet->keeper.durable;
}

void outlet_count_discards(struct outlet *outlet, enum discard_reason reason, uint64_t count)
{
    /* The bridge counts refusals by themselves. */
    outlet->discarded_messages += reason == DISCARD_REFUSED ? 0 : count;
    if (outlet->session && count > 0) {
        session_count_discards(outlet->session, reason, count);
        return;
    }
    outlet->lanes->counters.discarded[reason] += count;
    discards_note(&outlet->lanes->discards, &(struct discard){outlet, outlet->client_id, NULL, true, reason, count},
                  outlet->lanes->now);
}

void outlet_discard_all(struct outlet *outlet, enum discard_reason reason)
{
    outlet_count_discards(outlet, reason, outlet->keeper.outbox.all.messages);
    keeper_discard_all(&outlet->keeper);
    outlet_clear_retained(outlet);
}

static void release_body(struct lanes *lanes)
{
    body_release(lanes->publish.body);
}

/* A message that a full disk cannot take may wait long for its bridge, and must hold up no publisher but its own. */
static void pass_unwritten(struct lanes *lanes, uint64_t commit)
{
    (void)commit;
    const struct journal_step *puts = journal_unwritten(lanes->scribe->journal);
    size_t count = 0;
    for (const struct journal_step *put = puts; put; put = put->next)
        count++;
    struct unwritten unwritten = {.authors = count ? malloc(count * sizeof(uint32_t)) : NULL};
    for (const struct journal_step *put = unwritten.authors ? puts : NULL; put; put = put->next)
        if (put == puts || put->label.author != put->prev->label.author)
            unwritten.authors[unwritten.count++] = (uint32_t)put->label.author;
    unwritten.commit = unwritten.authors ? journal_status(lanes->scribe->journal)->worked : 0;
    acks_pass_unwritten(lanes, unwritten);
}

const struct module outbox_module = {
    .state = SLOT(lanes, outlets),
    .options = outbox_options,
    .published = release_body,
    .committed = pass_unwritten,
    .subscribes = subscriptions_change,
};
