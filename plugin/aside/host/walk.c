/* Reads the drawers back, a page at a time. */
#include <utlist.h>

#include "aside/host/aside.h"

#define PAGE_BYTES (256 << 10)

/* Neighbours in the drawer that is being walked, to be erased. */
struct removal {
    uint64_t after_id, through_id;
    struct removal *next;
};

static void go_on_soon(struct aside *aside)
{
    timer_set(&aside->lanes->timers, &aside->timer, aside->lanes->now);
}

static void enter(struct aside *aside, struct drawer *drawer)
{
    uint64_t key = aside->walks->key;
    while (drawer && (drawer->held.messages == 0 || (key && drawer->key != key)))
        drawer = drawer->hh.next;
    aside->drawer = drawer;
    aside->after_id = 0;
    aside->through_id = drawer ? drawer->last_id : 0;
}

static void begin(struct aside *aside)
{
    aside->stopping_walk = false;
    enter(aside, aside->drawers);
    go_on_soon(aside);
}

void aside_walk(struct aside *aside, struct aside_walk *walk)
{
    DL_APPEND(aside->walks, walk);
    if (aside->walks == walk)
        begin(aside);
}

static void end(struct aside *aside, bool whole)
{
    struct aside_walk *walk = aside->walks;
    DL_DELETE(aside->walks, walk);
    if (aside->walks)
        begin(aside);
    walk->ended(walk, whole);
}

static void forget(struct aside *aside, struct tally gone)
{
    struct drawer *drawer = aside->drawer;
    gone = (struct tally){least(gone.messages, drawer->held.messages), least(gone.bytes, drawer->held.bytes)};
    lose(&drawer->held, gone);
    lose(&aside->held, gone);
}

/* With no memory to note it, the message is found again by the next walk. */
static void remove_later(struct aside *aside, const struct journal_row *row)
{
    struct removal *removal = aside->removals;
    if (!removal || removal->through_id != aside->after_id) {
        if (!(removal = malloc(sizeof(*removal))))
            return;
        *removal = (struct removal){aside->after_id, .next = aside->removals};
        aside->removals = removal;
    }
    removal->through_id = row->label.id;
    forget(aside, (struct tally){1, row->bytes});
}

static void erase_removals(struct aside *aside, bool may)
{
    for (struct removal *removal; (removal = aside->removals); free(removal)) {
        aside->removals = removal->next;
        struct journal_range range = {aside->number, aside->drawer->flow, removal->after_id,
                                      .through_id = removal->through_id};
        if (may)
            journal_add(aside->lanes->scribe->journal,
                        &(struct journal_step){JOURNAL_ERASE, JOURNAL_PROMPT, .range = range});
        scribe_look_soon(aside->lanes->scribe);
    }
}

static void take_page(struct journal_step *step)
{
    struct aside *aside = step->owner;
    struct aside_walk *walk = aside->walks;
    const struct journal_status *status = journal_status(aside->lanes->scribe->journal);
    uint64_t pending_bytes = status->pending_bytes;
    aside->fetch = NULL;
    aside->drawer->forgotten_messages += step->answer.damaged.messages;
    forget(aside, step->answer.damaged);
    for (struct journal_row *row = step->answer.rows; row && !aside->stopping_walk; row = row->next) {
        struct aside_message message;
        enum aside_verdict verdict = aside_read(row, &message) ? walk->visit(walk, &message) : ASIDE_REMOVE;
        if (verdict == ASIDE_REMOVE)
            remove_later(aside, row);
        aside->stopping_walk = verdict == ASIDE_STOP;
        aside->after_id = row->label.id;
    }
    /* What the journal has lost by itself would otherwise be counted for ever. */
    if (step->answer.exhausted && !step->answer.rows && step->range.after_id == 0 &&
        aside->drawer->last_id == aside->through_id)
        forget(aside, aside->drawer->held);
    if (step->answer.exhausted)
        aside->after_id = aside->through_id;
    /* A removal that waits for nothing must go ahead on a full disk, to which it gives room. */
    aside->removal_commit = status->pending_bytes > pending_bytes ? status->gathering : 0;
    go_on_soon(aside);
}

void walk_go_on(struct timer *timer)
{
    struct aside *aside = container_of(timer, struct aside, timer);
    struct scribe *scribe = aside->lanes->scribe;
    if (!aside->walks || aside->fetch ||
        (aside->removals && journal_status(scribe->journal)->committed < aside->removal_commit))
        return;
    erase_removals(aside, true);
    if (aside->drawer && aside->after_id >= aside->through_id)
        enter(aside, aside->drawer->hh.next);
    if (!aside->drawer || aside->stopping_walk) {
        end(aside, true);
        return;
    }
    struct journal_range range = {aside->number, aside->drawer->flow, aside->after_id, aside->through_id,
                                  .wanted_bytes = PAGE_BYTES};
    aside->fetch = journal_add(scribe->journal, &(struct journal_step){JOURNAL_FETCH, JOURNAL_PROMPT, .range = range,
                                                                       .done = take_page, .owner = aside});
    scribe_look_soon(scribe);
    if (!aside->fetch)
        end(aside, false);
}

void walk_committed(struct lanes *lanes, uint64_t commit)
{
    (void)commit;
    if (lanes->aside->removals)
        go_on_soon(lanes->aside);
}

void walk_stop_all(struct aside *aside)
{
    if (aside->fetch)
        aside->fetch->owner = NULL;
    aside->fetch = NULL;
    if (aside->removals)
        erase_removals(aside, scribe_finish(aside->lanes->scribe) >= aside->removal_commit);
    while (aside->walks)
        end(aside, false);
    timer_cancel(&aside->lanes->timers, &aside->timer);
}
