/* Reads a journal of version 1, which is one SQLite database. */
#include <errno.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "journal/catalog.h"
#include "journal/store.h"

#define FRONT_MAX_BYTES (2 << 20)
#define MOVES_AT_ONCE 4096

/* Each gives bridge, key, text and values. */
static const struct {
    enum journal_fact_kind kind;
    const char *sql;
} fact_queries[] = {
    {JOURNAL_RUN_FACT, "SELECT 0, 0, '', crashes, running, 1 FROM runs"},
    {JOURNAL_ERA_FACT, "SELECT 0, 0, '', 0, reserved_id FROM runs"},
    {JOURNAL_BRIDGE_FACT, "SELECT peer, 0, client_id, stream, far_stream, far_run, flags, seen_at, expiry FROM peers"},
    {JOURNAL_OWNER_FACT, "SELECT peer, 0, username FROM sessions WHERE has_username"},
    {JOURNAL_SESSION_FACT, "SELECT peer, 0, username, listener_port, has_username FROM sessions"},
    {JOURNAL_SUBSCRIPTION_FACT, "SELECT peer, 0, filter, options, identifier FROM subscriptions"},
    {JOURNAL_MARK_FACT, "SELECT peer, flow, '', far_stream, id FROM marks JOIN peers USING(peer)"},
    {JOURNAL_RETAINED_FACT, "SELECT peer, key, '', id, store_id FROM retained"},
};

/* The index names every message, even one whose page is damaged. If it is damaged itself, the table is walked. */
static const char *const id_queries[] = {
    "SELECT id, peer FROM messages INDEXED BY flows ORDER BY peer, flow, id",
    "SELECT id, peer FROM messages NOT INDEXED ORDER BY id",
    "SELECT id, peer FROM messages NOT INDEXED ORDER BY id DESC",
};
static const char message_sql[] = "SELECT peer, flow, key, flags, expires_at, after_id FROM messages WHERE id = ?1";

struct blob_source {
    struct journal_source source;
    sqlite3_blob *blob;
    size_t front_bytes;
};

static uint64_t column(sqlite3_stmt *query, int number)
{
    return (uint64_t)sqlite3_column_int64(query, number);
}

/* Only damage may be passed over. */
static int errno_of(int result)
{
    return result == SQLITE_DONE || result == SQLITE_CORRUPT ? 0 : result == SQLITE_NOMEM ? ENOMEM : EIO;
}

static int take_facts(sqlite3 *db, struct store *store, enum journal_fact_kind kind, const char *sql)
{
    sqlite3_stmt *query = NULL;
    int result = sqlite3_prepare_v2(db, sql, -1, &query, NULL);
    while (query && (result = sqlite3_step(query)) == SQLITE_ROW) {
        struct journal_fact fact = {column(query, 0), kind, .key = column(query, 1)};
        const uint8_t *text = sqlite3_column_text(query, 2);
        size_t length = (size_t)sqlite3_column_bytes(query, 2);
        for (int i = 3; i < sqlite3_column_count(query); i++)
            fact.values[i - 3] = column(query, i);
        if (kind == JOURNAL_SUBSCRIPTION_FACT)
            fact.key = XXH3_64bits(text, length);
        fact.key += kind == JOURNAL_MARK_FACT ? fact.values[0] : 0;
        fact.values[1] += kind == JOURNAL_ERA_FACT ? SKIPPED_IDS : 0;
        if (!fact_set(store, &fact, text, length)) {
            result = SQLITE_NOMEM;
            break;
        }
    }
    sqlite3_finalize(query);
    /* Without its bridges, nothing else would be kept. */
    return kind == JOURNAL_BRIDGE_FACT && result == SQLITE_CORRUPT ? EBADMSG : errno_of(result);
}

static int read_blob(struct journal_source *source, size_t offset, uint8_t *bytes, size_t length)
{
    struct blob_source *blob = (struct blob_source *)source;
    return sqlite3_blob_read(blob->blob, bytes, (int)length, (int)(blob->front_bytes + offset)) ? EBADMSG : 0;
}

/* Its payload follows the length of its properties, those, its topic and a zero. */
static size_t front_bytes_of(const uint8_t *body, size_t length)
{
    uint64_t topic_at = length < 4 ? length : 4 + (body[0] | body[1] << 8 | body[2] << 16 | (uint64_t)body[3] << 24);
    const uint8_t *zero = topic_at < length ? memchr(body + topic_at, 0, length - topic_at) : NULL;
    return zero ? (size_t)(zero + 1 - body) : length;
}

/* Returns false if it is damaged. */
static bool take_body(sqlite3 *db, struct store *store, const struct journal_label *label)
{
    struct blob_source source = {.source = {read_blob}};
    if (sqlite3_blob_open(db, "main", "messages", "body", (int64_t)label->id, 0, &source.blob) != SQLITE_OK)
        return false;
    size_t length = (size_t)sqlite3_blob_bytes(source.blob), known = least(length, FRONT_MAX_BYTES);
    uint8_t *front = malloc(known + 1);
    struct chain *chain = chain_for(store, label->bridge, label->flow);
    struct journal_step body = {.bytes = front, .length = length, .source = known < length ? &source.source : NULL};
    bool whole = false;
    if (!front || !chain || !chain_place(store, chain, &(struct place){label->id, .at = pending_at(&body)})) {
        store->error = ENOMEM;
    } else if (read_blob(&source.source, 0, front, known) == 0) {
        source.front_bytes = front_bytes_of(front, known);
        body.payload_bytes = length - source.front_bytes;
        whole = log_message(store, label, 1, &body);
    }
    if (!whole && chain)
        chain_erase(store, chain, label->id - 1, label->id);
    sqlite3_blob_close(source.blob);
    free(front);
    return whole;
}

/* Returns false if it is damaged. */
static bool take_message(sqlite3 *db, struct store *store, sqlite3_stmt *query, uint64_t id)
{
    sqlite3_bind_int64(query, 1, (int64_t)id);
    int result = sqlite3_step(query);
    struct journal_label label = {column(query, 0),
                                  column(query, 1),
                                  id,
                                  column(query, 2),
                                  column(query, 3),
                                  .expires_at_s = column(query, 4),
                                  .after_id = column(query, 5)};
    sqlite3_reset(query);
    if (result != SQLITE_ROW) {
        store->error = errno_of(result);
        return false;
    }
    const struct chain *chain = chain_find(store, label.bridge, label.flow);
    struct place place;
    return (chain && index_find(&chain->index, id, &place)) || take_body(db, store, &label);
}

/* Returns SQLite's last result. */
static int take_messages(sqlite3 *db, struct store *store, const char *sql, bool counts_losses)
{
    sqlite3_stmt *ids = NULL, *query = NULL;
    int result = sqlite3_prepare_v2(db, sql, -1, &ids, NULL);
    if (ids)
        result = sqlite3_prepare_v2(db, message_sql, -1, &query, NULL);
    while (query && store->has_head && !store->error && (result = sqlite3_step(ids)) == SQLITE_ROW) {
        struct account *account = account_find(store, column(ids, 1));
        if (account && !take_message(db, store, query, column(ids, 0)))
            account->missing += counts_losses;
        if (store->move_count >= MOVES_AT_ONCE || head_of(store)->bytes >= segment_target_bytes(store))
            if (log_commit(store) && head_of(store)->bytes >= segment_target_bytes(store))
                log_roll(store);
    }
    sqlite3_finalize(ids);
    sqlite3_finalize(query);
    return result;
}

int migrate_version_1(sqlite3 *db, struct store *store)
{
    int error = 0, result = SQLITE_CORRUPT;
    for (size_t i = 0; !error && i < sizeof(fact_queries) / sizeof(*fact_queries); i++)
        error = take_facts(db, store, fact_queries[i].kind, fact_queries[i].sql);
    if (error)
        return error;
    log_roll(store);
    for (size_t i = 0; result == SQLITE_CORRUPT && i < sizeof(id_queries) / sizeof(*id_queries); i++)
        result = take_messages(db, store, id_queries[i], i == 0);
    /* The last tally has the damaged ones too, so that they are found missing. */
    for (struct account *account = store->accounts; account; account = account->hh.next) {
        account->writing[0] += account->missing;
        account_touch(store, account);
    }
    store->needs_flush = true;
    return log_commit(store) && !store->failure ? errno_of(result) : store->failure;
}
