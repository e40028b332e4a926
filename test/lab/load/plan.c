/* Reads the JSON plan that plan.py writes from a checked scenario. Its strings live as long as the process. */
#include "load.h"

#include <cjson/cJSON.h>
#include <stdlib.h>
#include <string.h>

static const cJSON *member(const cJSON *object, const char *key)
{
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!value)
        die("the plan lacks %s", key);
    return value;
}

static const char *text(const cJSON *object, const char *key)
{
    return member(object, key)->valuestring;
}

static bool flag(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(member(object, key));
}

static uint32_t whole(const cJSON *object, const char *key)
{
    return (uint32_t)member(object, key)->valuedouble;
}

/* Rounded, so that ten intervals of 0.1 s are exactly a second. */
static int64_t time_ns(const cJSON *object, const char *key)
{
    double ns = member(object, key)->valuedouble * NS_PER_S;
    return (int64_t)(ns < 0 ? ns - 0.5 : ns + 0.5);
}

static struct client read_client(struct load *load, const cJSON *plan, const struct role *role, SSL_CTX *tls)
{
    return (struct client){
        .load = load,
        .role = role,
        .id = text(plan, "id"),
        .endpoint = {.namespace_path = text(plan, "namespace"),
                     .source_address = text(plan, "source_address"),
                     .address = text(plan, "address"),
                     .port = (uint16_t)whole(plan, "port"),
                     .tls = flag(plan, "tls") ? tls : NULL,
                     .quic = flag(plan, "quic"),
                     .websockets = flag(plan, "websockets")},
        .session = {.version_5 = flag(plan, "version_5"),
                    .keepalive_s = (uint16_t)whole(plan, "keepalive_s"),
                    .threshold_l = ""},
    };
}

static void read_publisher(struct publisher *publisher, const cJSON *plan)
{
    publisher->topic = text(plan, "topic");
    publisher->topic_length = strlen(publisher->topic);
    publisher->payload_bytes = whole(plan, "payload_bytes");
    publisher->qos = (int)whole(plan, "qos");
    publisher->start_ns = time_ns(plan, "start_s");
    publisher->stop_ns = time_ns(plan, "stop_s");
    publisher->interval_ns = time_ns(plan, "interval_s");
    publisher->batch = whole(plan, "batch");
    publisher->count = whole(plan, "count");
    publisher->window = whole(plan, "window");
    publisher->record_every = whole(plan, "record_every");
    publisher->closed_loop = whole(plan, "closed_loop");
    publisher->arrivals = allocate(publisher->closed_loop, sizeof *publisher->arrivals);
    publisher->connects_per_message = flag(plan, "connects_per_message");
    /* Or the next connection would take over the last one while its message is still on the way. */
    publisher->client.fresh_id = publisher->connects_per_message;
    if (!cJSON_IsNull(member(plan, "along")))
        publisher->along = &publisher->client.load->publishers[whole(plan, "along")];
}

static void read_subscriber(struct subscriber *subscriber, const cJSON *plan)
{
    struct load *load = subscriber->client.load;
    subscriber->client.session.persistent = flag(plan, "persistent");
    subscriber->client.session.receive_maximum = (uint16_t)whole(plan, "receive_maximum");
    subscriber->client.session.threshold_l = text(plan, "threshold_l");
    subscriber->qos = (int)whole(plan, "qos");
    subscriber->probe_topic = text(plan, "probe_topic");
    subscriber->pause_ns = time_ns(plan, "pause_s");
    subscriber->resume_ns = time_ns(plan, "resume_s");
    subscriber->pauses_offline = flag(plan, "pauses_offline");

    const cJSON *filters = member(plan, "filters");
    subscriber->filters = allocate((size_t)cJSON_GetArraySize(filters), sizeof *subscriber->filters);
    for (const cJSON *filter = filters->child; filter; filter = filter->next)
        subscriber->filters[subscriber->filter_count++] = filter->valuestring;

    subscriber->tallies = allocate(load->publisher_count, sizeof *subscriber->tallies);
    for (const cJSON *index = member(plan, "publishers")->child; index; index = index->next) {
        subscriber->tallies[index->valueint].expected = true;
        load->publishers[index->valueint].audience++;
        subscriber->client.acks_at_once |= load->publishers[index->valueint].closed_loop > 0;
    }
}

static const cJSON *parse_file(const char *path)
{
    FILE *file = fopen(path, "re");
    char *content = NULL;
    size_t capacity = 0;
    if (!file || getdelim(&content, &capacity, '\0', file) < 0)
        die("cannot read %s: %m", path);
    (void)fclose(file);
    const cJSON *plan = cJSON_Parse(content);
    free(content);
    if (!plan)
        die("%s is not JSON", path);
    return plan;
}

void plan_read(struct load *load, const char *path)
{
    static const cJSON *plan;
    plan = parse_file(path);
    payload_init(whole(plan, "seed"));
    load->settle_ns = time_ns(plan, "settle_s");
    load->duration_ns = time_ns(plan, "duration_s");
    load->drain_ns = time_ns(plan, "drain_s");
    load->records = fopen(text(plan, "records"), "we");
    if (!load->records)
        die("cannot write %s: %m", text(plan, "records"));
    SSL_CTX *tls = *text(plan, "certificate") ? transport_tls_context(text(plan, "certificate")) : NULL;

    const cJSON *publishers = member(plan, "publishers");
    load->publishers = allocate((size_t)cJSON_GetArraySize(publishers), sizeof *load->publishers);
    for (const cJSON *item = publishers->child; item; item = item->next) {
        struct publisher *publisher = &load->publishers[load->publisher_count++];
        publisher->client = read_client(load, item, &publisher_role, tls);
        read_publisher(publisher, item);
    }

    const cJSON *subscribers = member(plan, "subscribers");
    load->subscribers = allocate((size_t)cJSON_GetArraySize(subscribers), sizeof *load->subscribers);
    for (const cJSON *item = subscribers->child; item; item = item->next) {
        struct subscriber *subscriber = &load->subscribers[load->subscriber_count++];
        subscriber->client = read_client(load, item, &subscriber_role, tls);
        read_subscriber(subscriber, item);
    }
}
