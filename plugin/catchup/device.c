#include "catchup/device.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/numbers.h"

/* Between passes. A device that keeps sending a bad batch costs one pass a minute. */
#define FIRST_REST SECOND
#define LONGEST_REST (60 * SECOND)
/* Before an unanswered request is made again. It doubles, since one huge record on a slow link looks the same. */
#define FIRST_SILENCE (30 * SECOND)
#define LONGEST_SILENCE (960 * SECOND)
/* How often a device that is up to date hears what it may delete. Links are metered. */
#define SETTLED_INTERVAL (10 * SECOND)

struct catchup_batch {
    struct catchup_batch *prev, *next;
    enum catchup_kind kind;
    struct catchup_header header;
    struct catchup_origin origin;
    struct catchup_reader reader;
    uint64_t unpacked_through;
    bool denial_sent;
    size_t size;
    uint8_t bytes[];
};

static bool is_behind(enum catchup_phase phase)
{
    return phase == CATCHUP_ASKING || phase == CATCHUP_RESTING;
}

static void enter(struct catchup_device *device, enum catchup_phase phase, instant_t deadline)
{
    struct catchup_counters *counters = &device->host->counters;
    counters->devices_online += (phase != CATCHUP_OFFLINE) - (device->phase != CATCHUP_OFFLINE);
    counters->devices_catching_up += is_behind(phase) - is_behind(device->phase);
    device->phase = phase;
    device->deadline = deadline;
}

static void count_records_left(struct catchup_device *device)
{
    uint64_t left = device->newest - least(device->newest, catchup_ledger_total(&device->ledger));
    device->host->counters.records_left += left - device->records_left;
    device->records_left = left;
}

static size_t window_bytes(const struct catchup_device *device)
{
    size_t share = device->host->budget_bytes / device->host->counters.devices_catching_up;
    return least(device->window.window_bytes, most(share, CATCHUP_WINDOW_MIN_BYTES));
}

static void send_request(struct catchup_device *device)
{
    device->request.history = device->history;
    device->request.settled = device->settled;
    device->host->send_request(device, &device->request);
}

/* Credit follows unpacking, so a device is held back by slow subscribers without its connection being paused. */
static void charge(struct catchup_host *host, size_t bytes)
{
    host->batch_bytes += bytes;
    if (host->total_bytes)
        *host->total_bytes += bytes;
}

static void grant_credit(struct catchup_device *device, instant_t now)
{
    struct catchup_request *request = &device->request;
    size_t window = window_bytes(device);
    size_t batch = least(least(device->window.batch_bytes, window / 2), request->max_batch_bytes);
    uint64_t reach = device->received_bytes + window;

    /* Steps of an eighth keep the grants few when the device's batches are tiny. */
    if (reach < request->credit_bytes + device->waiting_bytes + window / 8)
        return;
    catchup_window_granted(&device->window, request->credit_bytes, device->received_bytes, now);
    request->credit_bytes = reach - device->waiting_bytes;
    request->batch_bytes = batch;
    send_request(device);
}

static void new_request(struct catchup_device *device, struct catchup_span wanted)
{
    /* 0 stands in live messages, which answer no request. */
    if (++device->host->last_request_id == 0)
        device->host->last_request_id = 1;
    device->request.id = device->host->last_request_id;
    device->request.after = wanted.after;
    device->request.until = wanted.through;
    device->request.credit_bytes = 0;
    device->highest_when_asked = catchup_ledger_highest(&device->ledger);
    device->received_bytes = 0;
    device->has_refused = false;
    catchup_window_restart(&device->window);
}

static void ask_above(struct catchup_device *device, uint64_t after, instant_t now)
{
    enter(device, CATCHUP_ASKING, now + device->silence);
    new_request(device, catchup_ledger_gap(&device->ledger, after));
    grant_credit(device, now);
}

static void rest(struct catchup_device *device, instant_t now)
{
    enter(device, CATCHUP_RESTING, now + device->rest);
    device->rest = earlier(2 * device->rest, LONGEST_REST);
}

static bool has_gap(const struct catchup_device *device)
{
    return catchup_ledger_sure(&device->ledger) != catchup_ledger_highest(&device->ledger);
}

static void end_request(struct catchup_device *device, instant_t now)
{
    if (device->request.until != CATCHUP_NUMBER_MAX) {
        ask_above(device, device->request.until, now);
    } else if (has_gap(device) || (device->has_refused && catchup_ledger_sure(&device->ledger) < device->newest)) {
        rest(device, now);
    } else {
        uint64_t sure = catchup_ledger_sure(&device->ledger);
        enter(device, CATCHUP_CURRENT, NEVER);
        device->rest = FIRST_REST;
        new_request(device, (struct catchup_span){sure, sure});
        send_request(device);
    }
}

static void drop_batch(struct catchup_device *device, struct catchup_batch *batch)
{
    DL_DELETE(device->batches, batch);
    device->waiting_bytes -= batch->size;
    device->host->counters.waiting_bytes -= batch->size;
    charge(device->host, -(sizeof(*batch) + batch->size));
    free(batch);
}

static void drop_batches(struct catchup_device *device)
{
    while (device->batches)
        drop_batch(device, device->batches);
}

void catchup_device_open(struct catchup_device *device, size_t max_batch_bytes, instant_t now)
{
    /* A client that resumes its session and subscribes again must not send its first batches twice. */
    if (device->phase == CATCHUP_ASKING) {
        send_request(device);
        return;
    }
    catchup_window_init(&device->window, device->host->counters.devices_catching_up);
    device->request.max_batch_bytes = least(max_batch_bytes, CATCHUP_BATCH_MAX_BYTES);
    device->rest = FIRST_REST;
    device->silence = FIRST_SILENCE;
    device->next_settled_notice = now;
    ask_above(device, 0, now);
}

void catchup_device_close(struct catchup_device *device)
{
    drop_batches(device);
    enter(device, CATCHUP_OFFLINE, NEVER);
    device->newest = 0;
    count_records_left(device);
}

static bool refuse(struct catchup_device *device, const struct catchup_header *header, struct catchup_refusal refusal,
                   instant_t now)
{
    device->host->counters.batches_refused++;
    device->has_refused = true;
    device->host->send_refusal(device, &refusal, header);
    if (device->phase == CATCHUP_CURRENT)
        rest(device, now);
    return false;
}

static const struct catchup_refusal busy = {CATCHUP_BUSY, 0,
                                            "too many gaps or too little memory; it will be asked for again"};

/* Enters the numbers up to `through` in the ledger. `present` of them, 0 or 1, came with a new record. */
static void advance(struct catchup_device *device, struct catchup_batch *batch, uint64_t through, uint64_t present)
{
    uint64_t absent =
        catchup_ledger_add(&device->ledger, (struct catchup_span){batch->unpacked_through, through}) - present;
    /* What a device deleted before this broker first met it is no loss. */
    if (absent && batch->unpacked_through != 0) {
        device->host->counters.records_missing += absent;
        device->host->missing(device, absent, through);
    }
    batch->unpacked_through = through;
}

static bool unpack_record(struct catchup_device *device, struct catchup_batch *batch,
                          const struct catchup_record *record)
{
    struct catchup_host *host = device->host;
    if (!catchup_ledger_reserve(&device->ledger, (struct catchup_span){batch->unpacked_through, record->number}))
        return false;
    if (catchup_ledger_has(&device->ledger, record->number)) {
        host->counters.records_doubled++;
        advance(device, batch, record->number, 0);
        return true;
    }

    switch (host->publish(device, record, &batch->origin)) {
    case CATCHUP_FAILED:
        return false;
    case CATCHUP_PUBLISHED:
        *(batch->origin.live ? &host->counters.records_live : &host->counters.records_recovered) += 1;
        break;
    case CATCHUP_DENIED:
        /* As with a PUBLISH, only this record is lost. Refusing the batch would stop the catch-up for good. */
        host->counters.records_denied++;
        if (!batch->denial_sent) {
            struct catchup_refusal denial = {CATCHUP_NOT_AUTHORIZED, record->number,
                                             "this record is dropped, as is any later one that may not be published"};
            host->send_refusal(device, &denial, &batch->header);
        }
        batch->denial_sent = true;
        break;
    }
    advance(device, batch, record->number, 1);
    return true;
}

/* Returns false once the batch is finished with, and otherwise adds to `bytes`. */
static bool unpack_step(struct catchup_device *device, struct catchup_batch *batch, size_t *bytes, instant_t now)
{
    struct catchup_record record;
    if (catchup_read_record(&batch->reader, &record)) {
        *bytes += record.topic.size + record.properties.size + record.payload.size;
        if (!unpack_record(device, batch, &record))
            return refuse(device, &batch->header, busy, now);
        if (batch->reader.rest.size)
            return true;
    }
    if (!catchup_ledger_reserve(&device->ledger, (struct catchup_span){batch->unpacked_through, batch->header.through}))
        return refuse(device, &batch->header, busy, now);
    advance(device, batch, batch->header.through, 0);
    return false;
}

static bool answers_request(const struct catchup_device *device, enum catchup_kind kind,
                            const struct catchup_header *header)
{
    return kind != CATCHUP_LIVE && device->phase == CATCHUP_ASKING && header->request == device->request.id;
}

static void after_message(struct catchup_device *device, instant_t now)
{
    count_records_left(device);
    if (device->phase == CATCHUP_ASKING)
        grant_credit(device, now);
    else if (device->phase == CATCHUP_CURRENT && has_gap(device))
        ask_above(device, 0, now);
}

size_t catchup_device_unpack(struct catchup_device *device, instant_t now)
{
    struct catchup_batch *batch = device->batches;
    size_t bytes = 0;
    if (unpack_step(device, batch, &bytes, now))
        return bytes;

    bool ends_request = batch->kind == CATCHUP_END && answers_request(device, batch->kind, &batch->header);
    drop_batch(device, batch);
    if (ends_request)
        end_request(device, now);
    else if (device->phase == CATCHUP_ASKING)
        device->deadline = now + device->silence;
    after_message(device, now);
    return bytes;
}

static void start_history(struct catchup_device *device, uint64_t history, instant_t now)
{
    bool was_known = device->history != 0;
    device->host->history_ends(device);
    drop_batches(device);
    catchup_ledger_clear(&device->ledger);
    device->history = history;
    device->settled = 0;
    device->newest = 0;
    if (was_known)
        ask_above(device, 0, now);
}

static bool admit(struct catchup_device *device, enum catchup_kind kind, struct catchup_bytes message,
                  struct catchup_header *header, instant_t now)
{
    struct catchup_refusal refusal;
    bool valid = catchup_parse(message, kind, device->host->check_text, header, &refusal);
    if (valid && message.size > device->request.max_batch_bytes) {
        refusal = (struct catchup_refusal){CATCHUP_OVERSIZED, 0, "the message is larger than the request's max"};
        valid = false;
    }
    if (valid && header->history != device->history)
        start_history(device, header->history, now);

    bool is_answer = answers_request(device, kind, header);
    if (is_answer && kind == CATCHUP_REP) {
        catchup_window_arrived(&device->window, device->received_bytes, message.size, now);
        device->received_bytes += message.size;
    }
    if (!valid)
        return refuse(device, header, refusal, now);

    /* Only an answer was surely built after everything that the ledger held when we asked. */
    if (is_answer && header->newest < device->highest_when_asked) {
        refusal = (struct catchup_refusal){CATCHUP_HISTORY_REWOUND, device->highest_when_asked,
                                           "the broker has this record, which is above newest; start a new history"};
        rest(device, now);
        return refuse(device, header, refusal, now);
    }
    /* A device that keeps to its credit starts no batch while a whole window waits. Its end marker needs none. */
    bool is_exempt = kind == CATCHUP_LIVE || (kind == CATCHUP_END && is_answer && device->batches &&
                                              device->batches->prev->kind != CATCHUP_END);
    if (!is_exempt && device->waiting_bytes >= CATCHUP_WINDOW_MAX_BYTES) {
        refusal = (struct catchup_refusal){CATCHUP_NO_CREDIT, 0, "sent beyond the credit; it will be asked for again"};
        return refuse(device, header, refusal, now);
    }
    return true;
}

static bool keep_batch(struct catchup_device *device, const struct catchup_batch *arrived, struct catchup_bytes message,
                       instant_t now)
{
    /* Each window lets one batch more be started than it holds, and one batch is always let in. */
    const struct catchup_host *host = device->host;
    bool fits = arrived->kind == CATCHUP_END || host->batch_bytes == 0 ||
                host->batch_bytes + message.size <= 2 * host->budget_bytes;
    struct catchup_batch *batch = fits ? malloc(sizeof(*batch) + message.size) : NULL;
    if (!batch)
        return refuse(device, &arrived->header, busy, now);
    charge(device->host, sizeof(*batch) + message.size);
    *batch = *arrived;
    memcpy(batch->bytes, message.data, message.size);
    batch->reader = catchup_reader_start((struct catchup_bytes){batch->bytes, message.size});
    DL_APPEND(device->batches, batch);
    device->waiting_bytes += batch->size;
    device->host->counters.waiting_bytes += batch->size;
    return true;
}

bool catchup_device_receive(struct catchup_device *device, enum catchup_kind kind, struct catchup_bytes message,
                            uint64_t wall_ms, instant_t now)
{
    struct catchup_batch batch = {.kind = kind, .size = message.size};
    bool accepted = admit(device, kind, message, &batch.header, now);
    if (accepted) {
        const struct catchup_header *header = &batch.header;
        int64_t lead_ms = (int64_t)(most(header->clock_ms, wall_ms) - wall_ms);
        batch.origin = (struct catchup_origin){header->history, kind == CATCHUP_LIVE, lead_ms};
        batch.reader = catchup_reader_start(message);
        batch.unpacked_through = header->after;
        device->newest = most(device->newest, header->newest);

        if (kind != CATCHUP_LIVE)
            accepted = keep_batch(device, &batch, message, now);
        for (size_t bytes = 0; kind == CATCHUP_LIVE && unpack_step(device, &batch, &bytes, now);)
            continue;
    }
    after_message(device, now);
    return accepted;
}

void catchup_device_expire(struct catchup_device *device, instant_t now)
{
    switch (device->phase) {
    case CATCHUP_ASKING:
        if (device->batches) {
            device->deadline = now + device->silence;
        } else {
            device->silence = earlier(2 * device->silence, LONGEST_SILENCE);
            ask_above(device, device->request.after, now);
        }
        break;
    case CATCHUP_RESTING:
        ask_above(device, 0, now);
        break;
    case CATCHUP_CURRENT:
        device->deadline = NEVER;
        device->next_settled_notice = now + SETTLED_INTERVAL;
        send_request(device);
        break;
    case CATCHUP_OFFLINE:
        break;
    }
}

void catchup_device_settle(struct catchup_device *device, uint64_t number, instant_t now)
{
    if (number <= device->settled)
        return;
    device->settled = number;
    if (device->phase != CATCHUP_CURRENT)
        return;
    /* A device may be waiting for its last record to settle, so as to switch off. */
    bool is_last = number == catchup_ledger_highest(&device->ledger);
    device->deadline = earlier(device->deadline, is_last ? device->next_settled_notice : now + SETTLED_INTERVAL);
}
