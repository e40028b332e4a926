/* Brings spooled payloads back for the sessions that are to be sent them. */
#include <utlist.h>

#include "memory/host/private.h"

static ptrdiff_t note_result(struct session *reader, ptrdiff_t result)
{
    if (result == CACHE_NOT_YET && !reader->memory->reader_prev)
        DL_APPEND2(reader->lanes->memory->readers, reader->memory, reader_prev, reader_next);
    return result;
}

int64_t payloads_read(void *lanes, void *reader, const struct mosquitto_base_msg *message, uint32_t offset,
                      const void **bytes)
{
    if (!bytes)
        return payloads_prepare(reader, message);
    struct cache *cache = &((struct lanes *)lanes)->memory->spool->cache;
    ptrdiff_t result =
        cache_read(cache, (const uint8_t *)message->payload + offset, message->payloadlen - offset, bytes);
    return reader ? note_result(reader, result) : result;
}

bool payloads_check(void *lanes, const struct mosquitto_base_msg *message)
{
    return cache_check_now(&((struct lanes *)lanes)->memory->spool->cache, message->payload, message->payloadlen);
}

ptrdiff_t payloads_prepare(struct session *reader, const struct mosquitto_base_msg *message)
{
    if (!message->paged)
        return 1;
    struct cache *cache = &reader->lanes->memory->spool->cache;
    return note_result(reader, cache_prepare(cache, message->payload, message->payloadlen));
}

void payloads_forget_reader(struct session *reader)
{
    if (reader->memory->reader_prev) {
        DL_DELETE2(reader->lanes->memory->readers, reader->memory, reader_prev, reader_next);
        reader->memory->reader_prev = NULL;
    }
}

void payloads_wake_readers(struct memory *memory)
{
    for (struct memory_part *first; (first = memory->readers);) {
        struct session *reader = first->session;
        payloads_forget_reader(reader);
        mosquitto_client_wake(reader->client);
    }
}
