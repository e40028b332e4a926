/* Messages on their way into an intake. */
#include "transform/host/transform.h"

/* Urgent messages have this much room of their own. */
#define URGENT_BYTES (1 << 20)
/* As in an outbox, all grouped messages are one flow. */
#define GROUPED_KEY UINT64_MAX

struct transform_part *transform_part_of(struct session *session)
{
    if (!session->transform)
        session->transform = calloc(1, sizeof(*session->transform));
    return session->transform;
}

void transform_forget_intakes(struct session *session)
{
    struct transform_part *part = session->transform;
    for (enum direction direction = 0; part && direction < DIRECTIONS; direction++) {
        if (part->intakes[direction])
            part->intakes[direction]->sessions--;
        part->intakes[direction] = NULL;
        part->edition = 0;
    }
}

static struct party party_of(const struct session *session)
{
    struct mosquitto_client_terms terms;
    struct mosquitto_bridge_terms bridge;
    mosquitto_client_terms(session->client, &terms);
    if (terms.bridge_name)
        return (struct party){terms.bridge_name, true};
    mosquitto_client_bridge_terms(session->client, &bridge);
    return (struct party){session_id(session), session->outlet || bridge.says_bridge};
}

static struct intake *attach(struct session *session, enum direction direction, struct intake *intake)
{
    session->transform->intakes[direction] = intake;
    if (intake) {
        intake->sessions++;
        intake_describe(intake, session->client, party_of(session).is_bridge);
    }
    return intake;
}

/* Every delivery comes this way, so a session that no line names is soon passed over. */
static bool may_concern(struct session *session, enum direction direction)
{
    struct transforms *transforms = session->lanes->transforms;
    struct transform_part *part = transform_part_of(session);
    if (!part)
        return true;
    if (part->edition != transforms->edition || part->has_outlet != (session->outlet != NULL)) {
        transform_forget_intakes(session);
        part->edition = transforms->edition;
        part->has_outlet = session->outlet != NULL;
        for (enum direction each = 0; each < DIRECTIONS; each++) {
            part->named[each] = rules_find(&transforms->rules, party_of(session), each, NULL);
            attach(session, each, intake_find(transforms, session->client, each));
        }
    }
    return part->named[direction] || part->intakes[direction];
}

static struct arrival arrival_of(const struct message_class *class)
{
    return (struct arrival){
        .key = class->key.grouped ? GROUPED_KEY : class->key.topic,
        .large = class->lane == LANE_LARGE,
        .urgent = class->urgent && !class->key.grouped,
    };
}

/* A message that no line matches goes through an intake too, if it would otherwise pass one that it must follow. */
static bool is_wanted(struct session *session, enum direction direction, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = session->lanes;
    if (!may_concern(session, direction))
        return false;
    if (rules_find(&lanes->transforms->rules, party_of(session), direction, info->msg->topic))
        return true;
    const struct intake *intake = session->transform ? session->transform->intakes[direction] : NULL;
    const struct outbox *outbox = intake ? &intake->keeper.outbox : NULL;
    return outbox && outbox->flows &&
           (info->is_will || outbox_may_hold(outbox, arrival_of(class_of(lanes, info->msg)).key, UINT64_MAX));
}

static struct intake *intake_for(struct session *session, enum direction direction)
{
    struct lanes *lanes = session->lanes;
    if (!session->transform)
        return NULL;
    struct intake *intake = session->transform->intakes[direction];
    if (!intake && !(intake = attach(session, direction, intake_open(lanes->transforms, session->client, direction))))
        return NULL;
    struct mosquitto_client_terms terms;
    mosquitto_client_terms(session->client, &terms);
    bool outlasts = session->outlet ? session->outlet->keep_s > 0 : terms.session_expiry_interval > 0;
    intake->keeper.durable = lanes->scribe->durable && (direction == DIRECTION_IN || outlasts);
    return intake;
}

/* An intake always drains, so its publishers can be paused even while its bridge is away. */
static bool make_room(struct intake *intake, const struct mosquitto_entry_info *info, const struct arrival *arrival)
{
    if (intake_has_room(intake, info->msg->payloadlen) ||
        (arrival->urgent && intake->keeper.outbox.waiting[FLOW_URGENT].bytes < URGENT_BYTES))
        return true;
    if (info->qos == 0 || intake->transforms->lanes->memory->options.overflow == OVERFLOW_DROP)
        return false;
    struct session *publisher = publisher_of(info->msg);
    if (publisher)
        memory_pause_for_bridge(publisher, intake);
    intake->has_paused_publishers = true;
    return true;
}

static void count_discard(struct session *session, enum discard_reason reason)
{
    session->counters.offered++;
    session->lanes->counters.offered++;
    session_count_discards(session, reason, 1);
}

/* Returns its id, or 0 if it is discarded. In an intake, `restores` marks what a subscription has brought. */
static uint64_t take(struct session *session, enum direction direction, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = session->lanes;
    const struct mosquitto_base_msg *msg = info->msg;
    struct intake *intake = intake_for(session, direction);
    const struct message_class *class = class_of(lanes, msg);
    struct arrival arrival = arrival_of(class);
    if (!intake || !make_room(intake, info, &arrival)) {
        count_discard(session, intake ? DISCARD_OVERFLOW : DISCARD_NO_MEMORY);
        return 0;
    }
    arrival.durable = info->qos > 0 && intake->keeper.durable;
    uint64_t id = journal_new_id(lanes->scribe->journal);
    struct parcel *parcel = parcel_new(&(struct parcel){
        id, info->is_will ? id - 1 : 0, msg->expiry_time, publish_body(lanes, msg), author_of(class->key.publisher),
        .qos = info->qos, .retain = info->retain, .restores = info->on_subscribe, .taken_at_ms = calendar_ms()});
    if (!parcel || !intake_add(intake, parcel, &arrival)) {
        if (parcel)
            parcel_free(parcel);
        count_discard(session, DISCARD_NO_MEMORY);
        return 0;
    }
    if (info->retain)
        latest_replaced(intake, msg->topic);
    intake->has_backlog |= direction == DIRECTION_IN && lanes->publish.relay;
    publish_await_journal(lanes, msg, arrival.durable);
    return id;
}

/* An output stands in the order as its message did. */
static const struct mosquitto_entry_info *as_its_message(struct lanes *lanes, const struct mosquitto_entry_info *info)
{
    struct emission *emission = &lanes->transforms->emission;
    emission->expected = false;
    emission->info = *info;
    emission->info.is_will = emission->parcel->after_id != 0;
    emission->info.on_subscribe = emission->parcel->restores;
    class_of(lanes, info->msg);
    lanes->sched->class.key.publisher = emission->parcel->author;
    return &emission->info;
}

static bool has_line(struct session *session, enum direction direction, const struct mosquitto_entry_info *info)
{
    return rules_find(&session->lanes->transforms->rules, party_of(session), direction, info->msg->topic);
}

/* A retained message that came from the far end is offered to it at a connection, in case it has lost it. */
static bool is_going_back(const struct session *session, const struct mosquitto_entry_info *info)
{
    return info->on_subscribe && info->msg->source_id && strcmp(info->msg->source_id, session_id(session)) == 0 &&
           party_of(session).is_bridge;
}

const struct mosquitto_entry_info *transform_offer(struct session *session, const struct mosquitto_entry_info *info)
{
    struct lanes *lanes = session->lanes;
    struct transforms *transforms = lanes->transforms;
    if (transforms->rules.count == 0 && !transforms->by_key)
        return info;
    struct emission *emission = &transforms->emission;
    /* A further bridge takes an output with no queue in between. */
    emission->others_wait |= session->outlet && lanes->publish.relay == &transforms->relay;
    if (emission->expected && emission->intake->direction == DIRECTION_OUT && emission->client == session->client &&
        !*info->msg->source_id)
        return as_its_message(lanes, info);
    struct outlet *outlet = session->outlet;
    if (outlet && info->on_subscribe && outlet_has_retained(outlet, info->msg))
        return info;
    /* An `out` program is taken to undo an `in` one. Alone, either would be applied once more at each round. */
    if (is_going_back(session, info) && has_line(session, DIRECTION_IN, info) != has_line(session, DIRECTION_OUT, info))
        return has_line(session, DIRECTION_IN, info) ? NULL : info;
    if (!is_wanted(session, DIRECTION_OUT, info))
        return info;
    uint64_t id = take(session, DIRECTION_OUT, info);
    /* Or one that is dropped, or moves to another topic, would be run again at each connection. */
    if (id && outlet && info->retain && !filters_match(&lanes->outlets->options.live_first, info->msg->topic))
        outlet_note_retained(outlet, info->msg, id, info->qos > 0 && outlet->keeper.durable);
    return NULL;
}

bool transform_divert(void *context, const struct mosquitto_base_msg *msg, bool is_will)
{
    struct lanes *lanes = context;
    struct transforms *transforms = lanes->transforms;
    if (transforms->rules.count == 0 && !transforms->by_key)
        return false;
    struct emission *emission = &transforms->emission;
    if (emission->expected && emission->intake->direction == DIRECTION_IN &&
        strcmp(msg->source_id, emission->intake->client_id) == 0)
        return emission->expected = false;
    struct session *session = session_by_id(msg->source_id);
    struct mosquitto_entry_info info = {msg, msg->qos, msg->retain, .is_will = is_will};
    if (!session || !is_wanted(session, DIRECTION_IN, &info))
        return false;
    take(session, DIRECTION_IN, &info);
    return true;
}

/* Never another user's, whose ACLs would then apply. A message that names no owner must have only one to choose. */
static struct intake *intake_owning(struct transforms *transforms, const struct aside_message *found,
                                    enum direction direction)
{
    struct intake *candidate = NULL;
    size_t count = 0;
    for (struct intake *intake = transforms->by_key; intake; intake = intake->by_key.next) {
        if ((found->owner && intake->owner != found->owner) || intake->direction != direction ||
            strcmp(intake->client_id, found->client_id) != 0)
            continue;
        candidate = intake;
        count++;
    }
    return count == 1 ? candidate : NULL;
}

bool transform_retry(struct lanes *lanes, const struct aside_message *found, struct parcel *parcel)
{
    enum direction direction = found->origin == ASIDE_TRANSFORM_IN ? DIRECTION_IN : DIRECTION_OUT;
    /* The intake of a clean session does not outlast a restart, as its set-aside messages do. */
    struct session *session = session_by_id(found->client_id);
    if (session && may_concern(session, direction))
        intake_for(session, direction);
    struct intake *intake = intake_owning(lanes->transforms, found, direction);
    struct carried_message message;
    if (!intake || !intake_can_emit(intake) || !body_read(parcel->body, &message))
        return false;
    struct message_class class =
        classify(&lanes->sched->options.rules, (const char *)message.topic.at, NULL, (uint32_t)message.payload.bytes);
    struct arrival arrival = arrival_of(&class);
    arrival.durable = true;
    enum standing standing = parcel->retain ? latest_standing(intake, &found->message, arrival.key) : STANDING_REPLACED;
    parcel->retain = standing == STANDING_LATEST;
    return standing != STANDING_NOT_YET_KNOWN && intake_add(intake, parcel, &arrival);
}
