/* A session's parked runs: their accounts, their end, and their saving. */
#include <stdlib.h>
#include <utlist.h>

#include "delivery/host/parking.h"

static void unlink_run(struct parked_run *run)
{
    struct parking_part *part = run->session->parking;
    DL_DELETE(part->lines[run->line], run);
    run->session->lanes->parking->session_count -= !parking_has_runs(part);
}

struct parked_run *parked_run_new(struct session *session, enum line line, size_t bytes, bool front)
{
    struct parking_part *part = session->parking;
    struct parked_run *run = calloc(1, sizeof *run);
    if (!run)
        return NULL;
    if (!run_reserve(&session->lanes->memory->runs, &run->run, bytes)) {
        run_free(&run->run);
        return NULL;
    }
    run->session = session;
    run->line = (uint8_t)line;
    session->lanes->parking->session_count += !parking_has_runs(part);
    if (front)
        DL_PREPEND(part->lines[line], run);
    else
        DL_APPEND(part->lines[line], run);
    return run;
}

void parked_run_count(struct parked_run *run, const struct entry *entry, bool in)
{
    void (*change)(struct tally *, struct tally) = in ? gain : lose;
    struct tally one = {1, entry->queued.bytes};
    int step = in ? 1 : -1;
    change(&run->accounts[entry->account], (struct tally){1, entry->charged_bytes});
    change(&run->lanes[entry->queued.lane], one);
    change(&run->session->sched->parked[entry->queued.lane], one);
    if (entry->at_most_once)
        change(&run->qos0, one);
    if (entry->queued.urgent)
        change(&run->urgent, one);
    if (entry->queued.keep_newest) {
        run->keep_newest += (uint32_t)step;
        run->keep_newest_bytes += in ? one.bytes : -one.bytes;
    }
    run->latest_only += (uint32_t)(step * entry->latest_only);
    run->session->parking->latest_only += (uint32_t)(step * entry->latest_only);
    backlog_count_in_ram(run->session->lanes->memory, -step);
}

uint64_t parked_run_drop(struct parked_run *run)
{
    struct session *session = run->session;
    struct tally all = {0};
    for (enum account account = 0; account < ACCOUNT_COUNT; account++)
        lose(&session->sched->allowance.accounts[account], run->accounts[account]);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        lose(&session->sched->parked[lane], run->lanes[lane]);
        lose(&session->lanes->delivery->waiting[lane], run->lanes[lane]);
        gain(&all, run->lanes[lane]);
    }
    backlog_forget(session, all, run->qos0, run->lanes[LANE_LARGE], run->urgent);
    admission_forget_kinds(session, run->urgent, (struct tally){run->keep_newest, run->keep_newest_bytes});
    session->parking->latest_only -= run->latest_only;
    session->parking->cursors -= run->cursor != NULL;
    if (run->cursor)
        mosquitto_retained_free(run->cursor);
    unlink_run(run);
    run->session = NULL;
    if (run->holds && all.messages > 0) {
        DL_APPEND(session->lanes->parking->orphans, run);
        session->lanes->memory->releasing = true;
    } else {
        run_free(&run->run);
    }
    return all.messages;
}

uint64_t parked_run_shed(struct parked_run *run)
{
    run->shed_from = run->session;
    run->session->parking->has_shed = true;
    mosquitto_client_wake(run->session->client);
    return parked_run_drop(run);
}

#define FOR_EACH_RECORD(run, bytes, record)                                                   \
    for (const struct record *(record) = (const struct record *)&(bytes)[(run)->taken_bytes]; \
         (const uint8_t *)(record) < &(bytes)[(run)->run.length];                             \
         (record) = (const struct record *)((const uint8_t *)(record) + (record)->length))

/* What a damaged run refers to cannot be found, and stays until the broker ends. */
bool parking_release_orphans(struct parking *parking)
{
    struct parked_run *run = parking->orphans;
    if (run && run->run.state == RUN_STORED)
        run_read(&run->run);
    if (!run || run->run.state == RUN_STORED || run->run.state == RUN_READING)
        return false;
    if (run->run.bytes)
        FOR_EACH_RECORD (run, run->run.bytes, record)
            mosquitto_parked_release(run->shed_from ? run->shed_from->client : NULL, record + 1);
    DL_DELETE(parking->orphans, run);
    run_free(&run->run);
    parking->lanes->memory->releasing = parking->orphans != NULL;
    /* After the last, shedding may have to go on. */
    return true;
}

/* As with a payload, what is damaged is not saved. */
static int save_run(const struct parked_run *run, void *saver)
{
    bool stored = run->run.state == RUN_STORED || run->run.state == RUN_READING;
    uint8_t *copy = stored ? malloc(run->run.length) : NULL;
    const uint8_t *bytes = stored ? copy : run->run.bytes;
    int error = stored && !copy ? MOSQ_ERR_NOMEM : MOSQ_ERR_SUCCESS;
    if (bytes && (!stored || run_read_now(&run->run, copy) == 0))
        FOR_EACH_RECORD (run, bytes, record)
            error = error ? error : mosquitto_parked_save(saver, record + 1);
    free(copy);
    return error;
}

static int save_line(struct session *session, enum line line, void *saver)
{
    int error = MOSQ_ERR_SUCCESS;
    for (struct parked_run *run = session->parking->lines[line], *next; run && !error; run = next) {
        next = run->next;
        error = save_run(run, saver);
        if (session->lanes->memory->saving_last) {
            run->holds = false;
            parked_run_drop(run);
            payloads_return_room(session->lanes->memory);
        }
    }
    return error;
}

int parking_save(void *session, void *saver)
{
    int error = MOSQ_ERR_SUCCESS;
    for (enum line line = 0; line < LINE_COUNT && !error; line++)
        error = save_line(session, line, saver);
    return error;
}
