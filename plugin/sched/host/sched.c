#include "sched/host/sched.h"

#include <string.h>

#include "link/host/measure.h"

const struct message_class *class_of(struct lanes *lanes, const struct mosquitto_base_msg *msg)
{
    struct publish *publish = publish_of(lanes, msg);
    if (!publish->class) {
        lanes->sched->class = classify(&lanes->sched->options.rules, msg->topic, msg->source_id, msg->payloadlen);
        publish->class = &lanes->sched->class;
        /* Small messages that arrive in one turn can share a reading. */
        if (lanes->may_have_slept || publish->class->lane == LANE_LARGE)
            lanes_read_clock(lanes);
    }
    return publish->class;
}

struct order_key queued_key(struct queue_entry *queued)
{
    const struct mosquitto_base_msg *msg = queued_message(queued);
    return (struct order_key){order_hash(msg->topic), order_hash(msg->source_id), queued->keep_order};
}

bool session_enqueue(struct session *session, struct entry *entry, const struct queue_arrival *arrival,
                     struct queue_entry *replaces)
{
    struct queue *queue = &session->sched->queue;
    return (!arrival->class->urgent || entry->own_line || queue_tie_all(queue, queued_key)) &&
           queue_push(queue, &entry->queued, arrival, replaces);
}

void session_discard(struct session *session, struct queue_entry *queued, enum discard_reason reason)
{
    entry_of(queued)->dropped_as = (uint8_t)reason;
    mosquitto_entry_drop(session->client, entry_of(queued));
}

void sched_update_settings(struct session *session)
{
    struct sched_part *part = session->sched;
    struct policy_settings before = part->settings;
    char text[UNIT_TEXT_SIZE];
    part->settings = session->lanes->sched->options.policy;
    if (part->own_threshold_l)
        part->settings.threshold_l = part->own_threshold_l;
    for (const struct option *option = sched_options; part->overridden && option->name; option++)
        if (part->overridden & override_bit(option))
            option->type->parse(option, option_get(option, (char *)&before + option->offset, text),
                                (char *)&part->settings + option->offset);
    session->link->settings = (struct probe_settings){part->settings.threshold_l, part->settings.probe_interval,
                                                      part->settings.policy->spares_probes};
    measure_reconsider(session);
}

static void on_connected(struct session *session, const mosquitto_property *properties)
{
    char error[OPTION_ERROR_SIZE];
    session->sched->own_threshold_l = 0;
    for (char *value; (value = next_user_property(&properties, "threshold_l")); mosquitto_free(value)) {
        const struct option *option = options_find(&session->lanes->options, "threshold_l", value, error)->option;
        if (!option_set(option, &session->sched->own_threshold_l, value, error))
            lanes_log(MOSQ_LOG_WARNING, "Ignoring a CONNECT property of client %s. %s", session_id(session), error);
    }
    sched_update_settings(session);
}

static void remember_order(struct sched *sched)
{
    const struct text_list *filters = &sched->options.rules.keep_order, *ever = &sched->ever_in_order;
    for (size_t i = 0; i < filters->count; i++) {
        size_t at = 0;
        while (at < ever->count && strcmp(ever->items[at], filters->items[i]) != 0)
            at++;
        if (at == ever->count)
            option_append_text(filters->items[i], &sched->ever_in_order);
    }
}

static void stop(struct lanes *lanes)
{
    option_release_list(&lanes->sched->ever_in_order);
}

static int start(struct lanes *lanes)
{
    const struct sched_options *options = &lanes->sched->options;
    char threshold[UNIT_TEXT_SIZE];
    lanes_log(MOSQ_LOG_INFO, "Messages above %s are large, and the policy is %s.",
              format_size(threshold, options->rules.threshold_bytes), options->policy.policy->name);
    remember_order(lanes->sched);
    return MOSQ_ERR_SUCCESS;
}

static void reconfigured(struct lanes *lanes)
{
    const struct class_rules *rules = &lanes->sched->options.rules;
    bool reclassed = options_changed(&lanes->options, &rules->urgent) ||
                     options_changed(&lanes->options, &rules->keep_newest) ||
                     options_changed(&lanes->options, &rules->keep_order);
    lanes->sched->order_has_changed |= options_changed(&lanes->options, &rules->keep_order);
    remember_order(lanes->sched);
    for (struct session *each = lanes->sessions; each; each = each->next) {
        sched_update_settings(each);
        /* Any topic's waiting messages may be of another class than its next. */
        if (reclassed)
            each->sched->stray_topics = UINT64_MAX;
    }
}

const struct module sched_module = {
    .state = SLOT(lanes, sched),
    .part = SLOT(session, sched),
    .options = sched_options,
    .start = start,
    .stop = stop,
    .reconfigured = reconfigured,
    .began = sched_update_settings,
    .connected = on_connected,
};
