#include "transport/routes.h"

#include <string.h>
#include <uthash.h>
#include <utlist.h>

#include "base/filter.h"

#define SHARE_PREFIX "$share/"
/* In a question's key: the broker asked it. */
#define TO_CLIENT (1U << 17)

struct question {
    UT_hash_handle hh;
    uint32_t key;
    bool doubted;
    int64_t stream;
};

struct route {
    struct route *prev, *next;
    int64_t stream;
    const char *matching; /* The filter without its share */
    char filter[];
};

/* Each side numbers its own packets. Only a client's PUBREC, and our PUBREL, bear our numbers. */
static uint32_t key_of(bool ours, uint16_t id)
{
    return (uint32_t)ours << 16 | id;
}

static struct question *find_question(const struct routes *routes, uint32_t key)
{
    struct question *question;
    HASH_FIND(hh, routes->questions, &key, sizeof key, question);
    return question;
}

static void remove_question(struct routes *routes, struct question *question)
{
    if (question) {
        routes->doubts -= question->doubted;
        HASH_DEL(routes->questions, question); // NOLINT(clang-analyzer-unix.Malloc): uthash
        quic_release(routes->account, QUIC_STATE, question);
    }
}

static bool put_question(struct routes *routes, uint32_t key, int64_t stream)
{
    remove_question(routes, find_question(routes, key));
    if (stream == CONTROL_STREAM)
        return true;
    struct question *question = quic_reallocate(routes->account, QUIC_STATE, NULL, sizeof *question);
    if (!question)
        return false;
    *question = (struct question){.key = key, .stream = stream};
    HASH_ADD(hh, routes->questions, key, sizeof key, question);
    if (question->hh.tbl)
        return true;
    quic_release(routes->account, QUIC_STATE, question);
    return false;
}

static bool wants_no_answer(enum packet_type type)
{
    return type == PACKET_PUBACK || type == PACKET_PUBCOMP || type == PACKET_SUBACK || type == PACKET_UNSUBACK;
}

bool routes_note_question(struct routes *routes, enum packet_type type, uint16_t id, int64_t stream)
{
    if (type == PACKET_PUBACK || type == PACKET_PUBREC || type == PACKET_PUBCOMP)
        remove_question(routes, find_question(routes, TO_CLIENT | id));
    return wants_no_answer(type) || put_question(routes, key_of(type == PACKET_PUBREC, id), stream);
}

bool routes_await_answer(struct routes *routes, uint16_t id, int64_t stream)
{
    return put_question(routes, TO_CLIENT | id, stream);
}

void routes_forget_question(struct routes *routes, enum packet_type type, uint16_t id)
{
    if (!wants_no_answer(type))
        remove_question(routes, find_question(routes, key_of(type == PACKET_PUBREC, id)));
}

int64_t routes_of_answer(const struct routes *routes, enum packet_type type, uint16_t id)
{
    const struct question *question = find_question(routes, key_of(type == PACKET_PUBREL, id));
    return question ? question->stream : CONTROL_STREAM;
}

void routes_answered(struct routes *routes, enum packet_type type, uint16_t id)
{
    remove_question(routes, find_question(routes, key_of(type == PACKET_PUBREL, id)));
}

static void remove_route(struct routes *routes, struct route *route)
{
    DL_DELETE(routes->subscriptions, route); // NOLINT(clang-analyzer-core.NullDereference): utlist
    quic_release(routes->account, QUIC_STATE, route);
    routes->subscription_count--;
    routes->changes++;
}

void routes_unsubscribe(struct routes *routes, const char *filter)
{
    struct route *route = routes->subscriptions;
    while (route && strcmp(route->filter, filter) != 0)
        route = route->next;
    if (route)
        remove_route(routes, route);
}

bool routes_subscribe(struct routes *routes, const char *filter, int64_t stream)
{
    routes_unsubscribe(routes, filter);
    if (stream == CONTROL_STREAM || routes->subscription_count == MOST_ROUTED_SUBSCRIPTIONS)
        return true;
    size_t bytes = strlen(filter) + 1;
    struct route *route = quic_reallocate(routes->account, QUIC_STATE, NULL, sizeof *route + bytes);
    if (!route)
        return false;
    route->stream = stream;
    route->matching = memcpy(route->filter, filter, bytes);
    bool shared = strncmp(filter, SHARE_PREFIX, strlen(SHARE_PREFIX)) == 0;
    const char *share_end = shared ? strchr(route->filter + strlen(SHARE_PREFIX), '/') : NULL;
    if (share_end)
        route->matching = share_end + 1;
    DL_APPEND(routes->subscriptions, route);
    routes->subscription_count++;
    routes->changes++;
    return true;
}

int64_t routes_of_topic(const struct routes *routes, const char *topic)
{
    for (const struct route *route = routes->subscriptions; route; route = route->next)
        if (filter_matches(route->matching, topic))
            return route->stream;
    return CONTROL_STREAM;
}

bool routes_lead_to(const struct routes *routes, int64_t stream)
{
    for (const struct route *route = routes->subscriptions; route; route = route->next)
        if (route->stream == stream)
            return true;
    for (const struct question *question = routes->questions; question; question = question->hh.next)
        if (question->stream == stream)
            return true;
    return false;
}

void routes_close(struct routes *routes, int64_t stream)
{
    struct route *route, *next;
    DL_FOREACH_SAFE (routes->subscriptions, route, next)
        if (route->stream == stream)
            remove_route(routes, route);
    for (struct question *question = routes->questions; question; question = question->hh.next) {
        if (question->stream == stream && question->key & TO_CLIENT && !question->doubted) {
            question->doubted = true;
            routes->doubts++;
        }
    }
}

void routes_free(struct routes *routes)
{
    while (routes->questions)
        remove_question(routes, routes->questions);
    while (routes->subscriptions)
        remove_route(routes, routes->subscriptions);
}
