/* bridge_rate and bridge_quota, for any connection that they name.
 *
 *   tap.c     counts one bridge's bytes, and sets the gate in its session that every sender asks
 *   saving.c  when quotas are written to disk
 *   module.c  which connections have a tap */
#pragma once

#include <uthash.h>

#include "journal/host/scribe.h"
#include "tariff/book.h"
#include "tariff/cap.h"
#include "tariff/host/traffic.h"
#include "tariff/options.h"

/* It outlasts connections and sessions. */
struct tap {
    struct lanes *lanes;
    struct session *session; /* While it is connected */
    bool outgoing;
    bool is_bridge; /* Or else a client that is metered only by its name */

    struct cap cap;
    struct quota quota;
    enum clearance ration; /* What the quota allows */
    uint64_t saved_bytes;

    struct traffic_mark mark;
    uint64_t ahead_bytes; /* Handed over, and not yet seen to leave */
    uint64_t read_in_turn;
    instant_t advanced_at;
    struct timer timer;

    UT_hash_handle hh;
    char name[];
};

struct tariff {
    struct tariff_options options;
    struct lanes *lanes;
    struct tap *taps[2]; /* By `outgoing`, and then by name */
    uint64_t turn;

    struct worker writer;
    struct book book;
    struct timer save_timer;
    instant_t started_at, saved_at;
    duration_t rest; /* After each write */
    bool unsaved, logged_failure, logged_no_folder;
};

extern const struct module tariff_module;

/* tap.c: both return NULL if there is none. */
struct tap *tap_find(struct lanes *lanes, bool outgoing, const char *name);
struct tap *tap_new(struct lanes *lanes, bool outgoing, const char *name);
void tap_free(struct tap *tap);
void tap_set_terms(struct tap *tap, struct tariff_terms terms);
void tap_attach(struct tap *tap, struct session *session);
void tap_detach(struct tap *tap);
void tap_count(struct tap *tap, const struct traffic *traffic);
/* Brings the count and the period up to date. */
void tap_update(struct tap *tap);
/* Sets the gate, just before senders are asked. */
void tap_clear(struct tap *tap);

/* saving.c */
bool quotas_load(struct tariff *tariff);
void quotas_changed(struct tariff *tariff, const struct tap *tap);
void quotas_collect(struct tariff *tariff);
void quotas_save_last(struct tariff *tariff);

static inline struct tap *tap_first(const struct tariff *tariff)
{
    return tariff->taps[false] ? tariff->taps[false] : tariff->taps[true];
}

/* NULL after the last. */
static inline struct tap *tap_next(const struct tap *tap)
{
    return tap->hh.next || tap->outgoing ? tap->hh.next : tap->lanes->tariff->taps[true];
}
