/* Finds the message for which a far end closes the connection, as MQTT 3 brokers do with any that they refuse.
 *
 * Each closing casts suspicion on all that was in flight. A suspect is then sent alone, on a connection that has shown
 * that it stays up by itself, and is guilty if that is closed too. Its like are tried alone at once. After a few of
 * those they are not tried for a while, provided that the far end takes other messages. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/time.h"

/* Of one message in flight. All zero is a clean record. */
struct suspicion {
    uint8_t in_company, alone;
};

enum closing {
    CLOSING_SAYS_NOTHING, /* The link went silent */
    CLOSING_LATE,         /* By the far end, but long after the message began */
    CLOSING_PROMPT,
};

enum treatment {
    TREAT_AS_USUAL,
    TREAT_ALONE,
    TREAT_AS_GUILTY,
};

/* A message, as far as two can be alike. */
struct likeness {
    uint64_t key;
    size_t bytes;
};

struct blame {
    struct likeness guilty; /* The smallest of the latest kind */
    unsigned guilty_count;
    instant_t lasts_until;
    bool takes_others;
    size_t largest_taken_bytes;
};

bool suspicion_is_strong(struct suspicion suspicion);
/* Returns whether the message is now guilty. */
bool suspicion_add(struct suspicion *suspicion, enum closing closing);

/* For a message that has not been sent yet. It sets the suspicion that it starts with. */
enum treatment blame_judge(const struct blame *blame, struct likeness message, instant_t now,
                           struct suspicion *suspicion);
void blame_convict(struct blame *blame, struct likeness message, instant_t now);
/* The far end has acknowledged it. */
void blame_acquit(struct blame *blame, struct likeness message);
