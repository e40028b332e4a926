/* An intake's lifetime, its room, and what the journal keeps of it. */
#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>
#include <xxhash.h>

#include "transform/host/transform.h"

/* In the flags of its JOURNAL_BRIDGE_FACT. The other values are its port and whether it is a bridge's. The text is its
 * key:  i or o, for the direction;  c for a connection block, u for a user or else a;  then the client id, a line
 * feed and the user's name. */
#define JOURNAL_INTAKE_ACCOUNT 0x40
#define INTAKE_BYTES (sizeof(struct intake) + 1024)
/* A topic with more than this waiting takes turns with the others. */
#define LIVE_FLOW_BYTES (32 << 10)
/* So much always has room, for it is soon done with. Beyond it, intakes share a part of the journal's. */
#define SHORT_BYTES (256 << 10)
#define ROOM_PART 4
#define LAST_PART 16
#define SWEEP_INTERVAL (10 * SECOND)

static struct intake *intake_of(struct keeper *keeper)
{
    return container_of(keeper, struct intake, keeper);
}

static struct lanes *lanes_of(struct keeper *keeper)
{
    return intake_of(keeper)->transforms->lanes;
}

void intake_wake(struct intake *intake)
{
    struct transforms *transforms = intake->transforms;
    if (intake->ready_prev)
        return;
    DL_APPEND2(transforms->ready, intake, ready_prev, ready_next);
    timer_set_by(&transforms->lanes->timers, &transforms->pump_timer, transforms->lanes->now);
}

void intake_rest(struct intake *intake)
{
    if (intake->ready_prev)
        DL_DELETE2(intake->transforms->ready, intake, ready_prev, ready_next);
    intake->ready_prev = NULL;
}

void intake_wake_after(struct intake *intake, duration_t wait)
{
    struct lanes *lanes = intake->transforms->lanes;
    timer_set_by(&lanes->timers, &intake->timer, lanes->now + wait);
}

static void on_timer(struct timer *timer)
{
    struct intake *intake = container_of(timer, struct intake, timer);
    intake->keeper.outbox.starved = false;
    intake_wake(intake);
}

void intake_count_discards(struct intake *intake, enum discard_reason reason, uint64_t count)
{
    struct lanes *lanes = intake->transforms->lanes;
    struct session *session = count > 0 && intake_client(intake) ? session_by_id(intake->client_id) : NULL;
    lanes->counters.offered += count;
    if (session) {
        session->counters.offered += count;
        session_count_discards(session, reason, count);
    } else {
        lanes->counters.discarded[reason] += count;
    }
}

/* Call after anything that may have changed what its outbox holds. */
static void recount(struct intake *intake)
{
    struct transforms *transforms = intake->transforms;
    lose(&transforms->waiting, intake->counted);
    gain(&transforms->waiting, intake->counted = intake->keeper.outbox.all);
    const struct tally *waiting = intake->keeper.outbox.waiting;
    intake->has_backlog &= waiting[FLOW_LIVE].messages + waiting[FLOW_BULK].messages > 0;
    if (intake->has_paused_publishers && intake_has_room(intake, SHORT_BYTES / 2)) {
        intake->has_paused_publishers = false;
        memory_resume_for_bridge(transforms->lanes->memory, intake);
    }
}

void intake_count_removed(struct intake *intake, enum discard_reason reason, uint64_t count)
{
    intake_count_discards(intake, reason, count);
    recount(intake);
    intake_wake(intake);
}

bool intake_has_room(const struct intake *intake, uint64_t bytes)
{
    const struct outbox *outbox = &intake->keeper.outbox;
    const struct scribe *scribe = intake->transforms->lanes->scribe;
    if (outbox->all.messages == 0 || outbox->all.bytes + bytes <= SHORT_BYTES)
        return true;
    uint64_t limit = scribe_limit_bytes(scribe);
    return intake->transforms->waiting.bytes + bytes <= limit / ROOM_PART &&
           scribe_room_bytes(scribe) >= bytes + limit / LAST_PART && scribe_can_index(scribe, false);
}

static void on_adding(struct keeper *keeper)
{
    scribe_look_soon(lanes_of(keeper)->scribe);
}

static void on_read(struct keeper *keeper, struct window *window)
{
    keeper_read(lanes_of(keeper), window);
}

static bool on_can_spare(struct keeper *keeper, size_t bytes, enum need need)
{
    /* A program needs its payload whole, however small the budget. */
    return outboxes_can_spare(lanes_of(keeper), need == NEED_USEFUL ? bytes : least(bytes, JOURNAL_CHUNK_BYTES), need);
}

static void on_fetched(struct keeper *keeper, uint64_t expired, uint64_t damaged)
{
    intake_count_discards(intake_of(keeper), DISCARD_EXPIRED, expired);
    intake_count_removed(intake_of(keeper), DISCARD_DAMAGED, damaged);
}

static int64_t on_now_s(struct keeper *keeper)
{
    (void)keeper;
    return time(NULL);
}

static const struct keeper_hooks keeper_hooks = {on_adding, on_read, on_can_spare, on_fetched, on_now_s};

static struct intake *intake_new(struct transforms *transforms, const char *key, uint64_t number)
{
    struct lanes *lanes = transforms->lanes;
    size_t bytes = strlen(key) + 1;
    struct intake *intake = bytes > 3 && strchr(key + 2, '\n') ? calloc(1, sizeof(*intake) + 2 * bytes) : NULL;
    if (!intake)
        return NULL;
    char *names = mempcpy(intake->key, key, bytes), *second = memcpy(names, key + 2, bytes - 2);
    intake->client_id = strsep(&second, "\n");
    intake->outgoing = key[1] == 'c';
    intake->username = key[1] == 'u' ? second : NULL;
    intake->direction = key[0] == 'i' ? DIRECTION_IN : DIRECTION_OUT;
    intake->owner = XXH3_64bits(key, bytes) >> (64 - ASIDE_OWNER_BITS) | 1;
    intake->transforms = transforms;
    intake->timer.fire = on_timer;
    intake->keeper =
        (struct keeper){&keeper_hooks, &lanes->scribe->journal, number, .total_bytes = &lanes->memory->bridge_bytes};
    intake->keeper.outbox = (struct outbox){&keeper_shelf,
                                            &intake->keeper,
                                            .online = true,
                                            .purse = &lanes->scribe->state,
                                            .live_flow_bytes = LIVE_FLOW_BYTES,
                                            .live_bytes = SHORT_BYTES};
    HASH_ADD_KEYPTR(by_key, transforms->by_key, intake->key, bytes - 1, intake);
    if (intake->by_key.tbl)
        HASH_ADD(by_number, transforms->by_number, keeper.number, sizeof(number), intake);
    if (!intake->by_number.tbl) {
        if (intake->by_key.tbl)
            HASH_DELETE(by_key, transforms->by_key, intake);
        free(intake);
        return NULL;
    }
    purse_charge(&lanes->scribe->state, INTAKE_BYTES + 2 * bytes);
    timer_set_by(&lanes->timers, &transforms->sweep_timer, lanes->now + SWEEP_INTERVAL);
    return intake;
}

static void intake_free(struct intake *intake)
{
    struct transforms *transforms = intake->transforms;
    struct lanes *lanes = transforms->lanes;
    backlog_end_all(&intake->walks);
    if (intake->settling)
        DL_DELETE2(transforms->settling, intake, settling_prev, settling_next);
    for (struct task *task; (task = intake->settling); free(task)) {
        intake->settling = task->next;
        parcel_free(task->parcel);
    }
    pacing_release(transforms, NULL, intake);
    keeper_let_go(&intake->keeper);
    retained_clear(&intake->failed_retained, &lanes->scribe->state);
    recount(intake);
    intake_rest(intake);
    timer_cancel(&lanes->timers, &intake->timer);
    purse_refund(&lanes->scribe->state, INTAKE_BYTES + 2 * (strlen(intake->key) + 1));
    HASH_DELETE(by_key, transforms->by_key, intake);
    HASH_DELETE(by_number, transforms->by_number, intake);
    free(intake);
}

void intakes_free(struct transforms *transforms)
{
    while (transforms->by_key)
        intake_free(transforms->by_key); // NOLINT(clang-analyzer-unix.Malloc): a freed one has left the table
}

/* One with set-aside messages stays, so that they can be run again while its client is away. */
void intakes_sweep(struct timer *timer)
{
    struct transforms *transforms = container_of(timer, struct transforms, sweep_timer);
    struct lanes *lanes = transforms->lanes;
    struct intake *intake, *next;
    HASH_ITER (by_key, transforms->by_key, intake, next) {
        const struct drawer *drawer = aside_drawer(lanes->aside, intake->client_id);
        if (intake->sessions || intake->walks || intake->keeper.outbox.flows || (drawer && drawer->held.messages))
            continue;
        keeper_clear_facts(&intake->keeper, JOURNAL_ALL_FACTS, 0);
        intake_free(intake);
    }
    if (transforms->by_key)
        timer_set(&lanes->timers, timer, lanes->now + SWEEP_INTERVAL);
}

/* The caller frees it. */
static char *key_of(const struct mosquitto *client, enum direction direction)
{
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(client, &terms);
    const char *username = terms.bridge_name ? NULL : mosquitto_client_username(client);
    const char *kind = terms.bridge_name ? "c" : username ? "u" : "a";
    char *key = NULL;
    int bytes = asprintf(&key, "%c%s%s\n%s", *direction_name(direction), kind, mosquitto_client_id(client),
                         username ? username : "");
    return bytes < 0 ? NULL : key;
}

struct intake *intake_find(struct transforms *transforms, const struct mosquitto *client, enum direction direction)
{
    struct intake *intake = NULL;
    char *key = transforms->by_key ? key_of(client, direction) : NULL;
    if (key)
        HASH_FIND(by_key, transforms->by_key, key, strlen(key), intake);
    free(key);
    return intake;
}

struct intake *intake_open(struct transforms *transforms, const struct mosquitto *client, enum direction direction)
{
    struct lanes *lanes = transforms->lanes;
    struct intake *intake = intake_find(transforms, client, direction);
    if (intake || (!lanes->scribe->journal && !transforms->open_journal(lanes)))
        return intake;
    char *key = key_of(client, direction);
    if (key && (intake = intake_new(transforms, key, ++lanes->outlets->last_number)))
        intake->unsaved = true;
    free(key);
    return intake;
}

void intake_describe(struct intake *intake, const struct mosquitto *client, bool is_bridge)
{
    uint16_t port = (uint16_t)mosquitto_client_port(client);
    intake->unsaved |= port != intake->port || is_bridge != intake->is_bridge;
    intake->port = port;
    intake->is_bridge = is_bridge;
}

struct mosquitto *intake_client(const struct intake *intake)
{
    struct mosquitto_client_terms terms;
    struct mosquitto *client = mosquitto_client(intake->client_id);
    if (!client)
        return NULL;
    mosquitto_client_terms(client, &terms);
    if (intake->outgoing || terms.bridge_name)
        return intake->outgoing && terms.bridge_name ? client : NULL;
    const char *username = mosquitto_client_username(client);
    bool same = username && intake->username ? strcmp(username, intake->username) == 0 : username == intake->username;
    return same ? client : NULL;
}

bool intake_can_emit(const struct intake *intake)
{
    return intake->direction == DIRECTION_IN || intake_client(intake);
}

/* A connection block that is renamed keeps what waits, if it keeps its client id. */
struct party intake_party(const struct intake *intake)
{
    struct mosquitto_client_terms terms = {0};
    const struct mosquitto *client = intake->outgoing ? mosquitto_client(intake->client_id) : NULL;
    if (client)
        mosquitto_client_terms(client, &terms);
    return (struct party){terms.bridge_name ? terms.bridge_name : intake->client_id, intake->is_bridge};
}

bool intake_add(struct intake *intake, struct parcel *parcel, const struct arrival *arrival)
{
    struct journal_fact fact = {0, JOURNAL_BRIDGE_FACT,
                                .values = {intake->port, intake->is_bridge, 0, JOURNAL_INTAKE_ACCOUNT}};
    if (intake->unsaved &&
        !keeper_note(&intake->keeper, (struct journal_step){JOURNAL_SET, JOURNAL_PROMPT, .fact = fact}, intake->key))
        return false;
    intake->unsaved = false;
    bool added = outbox_add(&intake->keeper.outbox, parcel, arrival) >= 0;
    recount(intake);
    intake_wake(intake);
    return added;
}

static void finish_now(struct task *task)
{
    outbox_finish(&task->intake->keeper.outbox, task->parcel);
    recount(task->intake);
    free(task);
}

void intake_finish(struct task *task, bool journaled)
{
    struct intake *intake = task->intake;
    intake_wake(intake);
    windows_drop(task->parcel->body);
    if (!journaled || !task->parcel->stored || task->parcel->qos == 0 || !intake->keeper.durable) {
        finish_now(task);
        return;
    }
    task->commit = journal_status(*intake->keeper.journal)->gathering;
    if (!intake->settling)
        DL_APPEND2(intake->transforms->settling, intake, settling_prev, settling_next);
    DL_APPEND(intake->settling, task);
    intake->settling_bytes += sizeof(*task) + task->parcel->body->held_bytes;
}

/* On a full disk the message itself may be what keeps the commit back, so look at what is unwritten. */
static bool is_settled(const struct task *task)
{
    const struct journal *journal = *task->intake->keeper.journal;
    if (task->commit <= journal_status(journal)->committed)
        return true;
    const struct journal_step *put = journal_unwritten(journal);
    if (task->commit > journal_status(journal)->worked || !put)
        return false;
    while (put && (put->label.author != task->parcel->author || put->label.bridge == task->intake->keeper.number))
        put = put->next;
    return !put;
}

static void settle(struct intake *intake)
{
    if (!is_settled(intake->settling))
        return;
    for (struct task *task; (task = intake->settling) && is_settled(task); finish_now(task)) {
        DL_DELETE(intake->settling, task);
        intake->settling_bytes -= sizeof(*task) + task->parcel->body->held_bytes;
    }
    /* An erasure waits for company, and until it is written a kill doubles its message. This one erases nothing. */
    keeper_add(&intake->keeper,
               (struct journal_step){JOURNAL_ERASE, JOURNAL_PROMPT, .range.bridge = intake->keeper.number}, NULL);
    if (!intake->settling)
        DL_DELETE2(intake->transforms->settling, intake, settling_prev, settling_next);
    intake_wake(intake);
}

void intakes_settle(struct lanes *lanes, uint64_t commit)
{
    (void)commit;
    for (struct intake *intake = lanes->transforms->settling, *next; intake; intake = next) {
        next = intake->settling_next;
        settle(intake);
    }
}

void intake_discard_all(struct intake *intake)
{
    backlog_end_all(&intake->walks);
    uint64_t count = intake->keeper.outbox.all.messages;
    intake_count_discards(intake, DISCARD_SESSION_ENDED, count);
    pacing_release(intake->transforms, NULL, intake);
    keeper_discard_all(&intake->keeper);
    recount(intake);
    lanes_log(MOSQ_LOG_NOTICE, "Bridge %s is gone, and with it %" PRIu64 " message(s) that waited for a transform.",
              intake_party(intake).name, count);
}

struct intake *intake_numbered(const struct transforms *transforms, uint64_t number)
{
    struct intake *intake = NULL;
    HASH_FIND(by_number, transforms->by_number, &number, sizeof(number), intake);
    return intake;
}

bool intakes_found_fact(struct transforms *transforms, const struct journal_fact *fact, const char *text, bool *taken)
{
    struct intake *intake = intake_numbered(transforms, fact->bridge);
    if (intake && fact->kind == JOURNAL_RETAINED_FACT)
        latest_found(intake, fact);
    if (fact->kind != JOURNAL_BRIDGE_FACT || !(fact->values[3] & JOURNAL_INTAKE_ACCOUNT))
        return (*taken = intake);
    intake = intake_new(transforms, text, fact->bridge);
    if (intake) {
        intake->port = (uint16_t)fact->values[0];
        intake->is_bridge = fact->values[1];
        intake->keeper.durable = true;
    }
    *taken = intake;
    return true;
}

bool intakes_found_flow(struct transforms *transforms, const struct journal_flow *flow, bool *taken)
{
    struct intake *intake = intake_numbered(transforms, flow->bridge);
    if (!intake)
        return false;
    *taken = keeper_restore(&intake->keeper, flow);
    intake->has_backlog = true;
    recount(intake);
    intake_wake(intake);
    return true;
}
