/* Brings spooled payloads back for the sessions that are to be sent them. */
#include <utlist.h>

#include "memory/host/private.h"

/* Bounds the work of one look through a queue of short messages. */
#define MOST_MESSAGES_AHEAD 2048

static void wake_later(struct session *session)
{
    if (!session->memory->reader_prev)
        DL_APPEND2(session->lanes->memory->readers, session->memory, reader_prev, reader_next);
}

static void stop_waiting(struct session *session)
{
    if (session->memory->reader_prev) {
        DL_DELETE2(session->lanes->memory->readers, session->memory, reader_prev, reader_next);
        session->memory->reader_prev = NULL;
    }
}

static struct payload_span span_of(const struct mosquitto_base_msg *message)
{
    return (struct payload_span){message->payload, message->payloadlen};
}

static struct reader *reader_of(struct session *session)
{
    struct reader *reader = &session->memory->reading.reader;
    reader_follow_socket(reader, &session->lanes->memory->spool->cache,
                         mosquitto_client_bytes_written(session->client));
    return reader;
}

int64_t payloads_read(void *lanes, void *reader, const struct mosquitto_base_msg *message, uint32_t offset,
                      const void **bytes)
{
    if (!bytes)
        return payloads_prepare(reader, message);
    struct reader leaving = {0};
    struct reader *own = reader ? reader_of(reader) : &leaving;
    ptrdiff_t result =
        reader_read(own, &((struct lanes *)lanes)->memory->spool->cache, span_of(message), offset, bytes);
    if (reader && result == CACHE_NOT_YET && reader_starves(own))
        wake_later(reader);
    return result;
}

bool payloads_check(void *lanes, const struct mosquitto_base_msg *message)
{
    payloads_saving(((struct lanes *)lanes)->memory, message);
    return cache_check_now(&((struct lanes *)lanes)->memory->spool->cache, message->payload, message->payloadlen);
}

/* Returns how many bytes from `first` on are in RAM or on their way. */
static size_t expect_from(struct session *session, const struct queue_entry *first, size_t span_bytes)
{
    struct cache *cache = &session->lanes->memory->spool->cache;
    size_t bytes = 0;
    for (int count = 0; first && bytes < span_bytes && count < MOST_MESSAGES_AHEAD; first = first->next, count++) {
        const struct mosquitto_base_msg *message = queued_message(first);
        if (message->paged &&
            !reader_expect(&session->memory->reading.reader, cache, span_of(message), span_bytes - bytes))
            break;
        bytes += least(message->payloadlen, span_bytes - bytes);
    }
    return bytes;
}

/* Asks for what the session's queue will want next, and looks again when half of that has gone. */
static void look_ahead(struct session *session)
{
    struct cache *cache = &session->lanes->memory->spool->cache;
    const struct queue *queue = &session->sched->queue;
    const struct queue_entry *lists[] = {queue->plain, queue->tied, queue->large};
    size_t span_bytes = reader_span_bytes(cache) / most(!!queue->plain + !!queue->tied + !!queue->large, 1);
    size_t bytes = 0;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) // NOLINT(bugprone-sizeof-expression): of pointers
        bytes += expect_from(session, lists[i], span_bytes);
    cache_submit(cache);
    session->memory->reading.until_next_look_bytes = (int64_t)(bytes / 2);
}

ptrdiff_t payloads_prepare(struct session *reader, const struct mosquitto_base_msg *message)
{
    /* One that has expired is discarded unread. */
    if (!message->paged || (message->expiry_time && message->expiry_time + 1 < time(NULL)))
        return 1;
    struct reading *reading = &reader->memory->reading;
    bool is_new = reading->reader.begun != message->payload;
    ptrdiff_t result = reader_prepare(reader_of(reader), &reader->lanes->memory->spool->cache, span_of(message));
    if (result == CACHE_NOT_YET)
        wake_later(reader);
    reading->until_next_look_bytes -= is_new ? message->payloadlen : 0;
    if (is_new && (result == CACHE_NOT_YET || reading->until_next_look_bytes <= 0))
        look_ahead(reader);
    return result;
}

void payloads_forget_reader(struct session *reader)
{
    stop_waiting(reader);
    reader->memory->reading = (struct reading){0};
}

void payloads_wake_readers(struct memory *memory)
{
    for (struct memory_part *first; (first = memory->readers);) {
        struct session *reader = first->session;
        stop_waiting(reader);
        mosquitto_client_wake(reader->client);
    }
}
