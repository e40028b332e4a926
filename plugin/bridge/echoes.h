/* What a bridge with several addresses has been sent of late, and by which far end.
 *
 * Two clouds that are both given each command both keep it for a site. The site gets it from one, and later fails over
 * to the other. That names it by an id of its own, so only its content and its age show that it has been here. */
#pragma once

#include <uthash.h>

#include "base/time.h"
#include "outbox/message.h"
#include "segment/purse.h"

struct echo {
    uint64_t digest;
    uint64_t stream, count;
    instant_t heard_at;
    int address;
    UT_hash_handle hh;
};

struct hearing {
    uint64_t stream;
    int address;
    instant_t now;
    instant_t taken_at; /* By the far end. NEVER if it cannot be an echo. */
};

/* Returns true if another far end has sent it, which then accounts for this one copy and no more. Otherwise it is
 * noted. */
bool echoes_hear(struct echo **echoes, struct purse *purse, const struct carried_message *message,
                 const struct hearing *hearing);
void echoes_clear(struct echo **echoes, struct purse *purse);
