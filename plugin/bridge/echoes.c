#include "bridge/echoes.h"

#include <stdlib.h>
#include <xxhash.h>

#define MOST_ECHOES 65536
#define ECHO_BYTES (sizeof(struct echo) + 32)
/* A longer one may lie on disk, and is never taken for an echo. */
#define ECHO_MAX_BYTES (1 << 20)
/* A publisher's two copies come about together. One that comes later than this is the command given again. */
#define ECHO_DELAY (10 * SECOND)

static uint64_t digest_of(const struct carried_message *message)
{
    return XXH3_64bits_withSeed(message->payload.at, message->payload.bytes,
                                XXH3_64bits(message->topic.at, message->topic.bytes));
}

static void forget(struct echo **echoes, struct purse *purse, struct echo *echo)
{
    HASH_DELETE(hh, *echoes, echo);
    purse_refund(purse, ECHO_BYTES);
    free(echo);
}

bool echoes_hear(struct echo **echoes, struct purse *purse, const struct carried_message *message,
                 const struct hearing *hearing)
{
    if (message->payload.bytes > ECHO_MAX_BYTES)
        return false;
    uint64_t digest = digest_of(message), stream = hearing->stream;
    struct echo *echo;
    HASH_FIND(hh, *echoes, &digest, sizeof(digest), echo);
    if (echo && hearing->taken_at <= echo->heard_at + ECHO_DELAY && echo->stream != stream &&
        echo->address != hearing->address) {
        if (--echo->count == 0)
            forget(echoes, purse, echo);
        return true;
    }
    uint64_t count = echo && echo->stream == stream ? echo->count + 1 : 1;
    bool crowded = HASH_COUNT(*echoes) >= MOST_ECHOES || !purse_can_pay(purse, purse->limit_bytes / 2);
    if (echo || (crowded && *echoes))
        forget(echoes, purse, echo ? echo : *echoes);
    if (!(echo = malloc(sizeof(*echo))))
        return false;
    *echo = (struct echo){digest, stream, count, hearing->now, .address = hearing->address};
    HASH_ADD(hh, *echoes, digest, sizeof(digest), echo); // NOLINT(clang-analyzer-unix.Malloc): the freed one has left
    if (echo->hh.tbl)
        purse_charge(purse, ECHO_BYTES);
    else
        free(echo);
    return false;
}

void echoes_clear(struct echo **echoes, struct purse *purse)
{
    while (*echoes)
        forget(echoes, purse, *echoes); // NOLINT(clang-analyzer-unix.Malloc): the freed one has left the table
}
