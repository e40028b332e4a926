/* Runs the journal from the broker's loop: opens it, polls it, charges it to the spool, and announces its commits. */
#pragma once

#include "journal/journal.h"
#include "memory/host/memory.h"

struct scribe {
    struct lanes *lanes;
    struct journal *journal; /* NULL until there is a bridge */
    bool durable;
    uint64_t next_id;
    uint64_t known_commit;
    size_t in_memory_bytes; /* With no spool */
    instant_t lazy_since;
    struct timer timer;
    char open_error[JOURNAL_ERROR_BYTES];
    bool open_is_news, logged_failure;
};

extern const struct module journal_module;

/* Whether an earlier run left a journal. */
bool scribe_has_file(const struct scribe *scribe);
/* Of `settings`, give the headroom and the callbacks. On failure `open_error` says why. */
bool scribe_open(struct scribe *scribe, struct journal_settings settings);

/* Returns the commit that the step belongs to. */
uint64_t scribe_add(struct scribe *scribe, const struct journal_step *step, enum journal_urgency urgency);
_Noreturn void scribe_give_up(void);
uint64_t scribe_new_id(struct scribe *scribe);

bool scribe_has_room(const struct scribe *scribe, size_t bytes);
/* Whether so much waits to be written that publishers must not be read from. */
bool scribe_lags(const struct scribe *scribe);
