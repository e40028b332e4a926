#include "journal/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define APPLICATION_ID 0x4C4E534A /* "LNSJ" */
/* Seven records of 1 KB fill a page to 90%; with SQLite's default, three fill one to 75%. */
#define PAGE_BYTES 8192
/* A larger body is streamed, or SQLite would hold a second copy of it. */
#define STREAMED_BYTES (256 << 10)
/* Free pages are used again. The file shrinks only when more than 16 MB is free and less than 4 MB is in use, since
 * all of that is copied. Shrinking it page by page slowed the last tenth of a 1.2 GB backlog threefold. */
#define SHRINK_FREE_PAGES 2048
#define SHRINK_USED_PAGES 512
/* Ids must never repeat. A run starts above those reserved, which holds if the clock is set back, and no lower than
 * the clock, which holds if the file is an old copy. */
#define IDS_PER_MILLISECOND (INT64_C(1) << 18)

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)

static const char schema[] = "PRAGMA application_id = " TEXT(APPLICATION_ID) "; PRAGMA user_version = " TEXT(
    FORMAT_VERSION) ";"
                    "CREATE TABLE runs(reserved_id, crashes, running); INSERT INTO runs VALUES(0, 0, 0);"
                    "CREATE TABLE peers(peer INTEGER PRIMARY KEY, stream, far_stream, far_run, flags, seen_at, "
                    "expiry, client_id UNIQUE);"
                    "CREATE TABLE sessions(peer INTEGER PRIMARY KEY, listener_port, has_username, username);"
                    "CREATE TABLE subscriptions(peer, options, identifier, filter, PRIMARY KEY(peer, filter)) "
                    "WITHOUT ROWID;"
                    "CREATE TABLE messages(id INTEGER PRIMARY KEY, peer, flow, key, flags, expires_at, after_id, "
                    "bytes, body);"
                    "CREATE INDEX flows ON messages(peer, flow, id, bytes);"
                    "CREATE TABLE marks(peer, flow, id, PRIMARY KEY(peer, flow)) WITHOUT ROWID;"
                    "CREATE TABLE retained(peer, key, id, store_id, PRIMARY KEY(peer, key)) WITHOUT ROWID;"
                    "CREATE TABLE set_aside(number INTEGER PRIMARY KEY, client_id, id, reason, at, body);"
                    "CREATE TRIGGER newest_hundred AFTER INSERT ON set_aside "
                    "BEGIN DELETE FROM set_aside WHERE number <= new.number - 100; END;";

/* A step's values are ?1 to ?7, its bytes ?8 and their length ?9. */
enum {
    BYTES_PARAMETER = JOURNAL_STEP_VALUES + 1,
    LENGTH_PARAMETER
};
static const char *const step_sql[JOURNAL_STEP_KINDS] = {
    [JOURNAL_PUT] = "INSERT INTO messages VALUES(?2, ?1, ?3, ?4, ?5, ?6, ?7, ?9, ?8)",
    [JOURNAL_ERASE] = "DELETE FROM messages WHERE id = ?1",
    [JOURNAL_ERASE_AFTER] = "DELETE FROM messages WHERE peer = ?1 AND flow = ?2 AND id > ?3",
    [JOURNAL_FETCH] = ("SELECT id, flags, expires_at, after_id, bytes, CASE WHEN bytes <= ?5 THEN body END "
                       "FROM messages WHERE peer = ?1 AND flow = ?2 AND id > ?3 ORDER BY id"),
    [JOURNAL_SET_ASIDE] = "INSERT INTO set_aside SELECT NULL, client_id, ?2, ?3, ?4, ?8 FROM peers WHERE peer = ?1",
    [JOURNAL_BRIDGE] = "REPLACE INTO peers VALUES(?1, ?2, ?3, ?4, ?5, ?6, ?7, CAST(?8 AS TEXT))",
    [JOURNAL_SESSION] = "REPLACE INTO sessions VALUES(?1, ?2, ?3, CAST(?8 AS TEXT))",
    [JOURNAL_SUBSCRIBE] = "REPLACE INTO subscriptions VALUES(?1, ?2, ?3, CAST(?8 AS TEXT))",
    [JOURNAL_UNSUBSCRIBE] = "DELETE FROM subscriptions WHERE peer = ?1 AND filter = CAST(?8 AS TEXT)",
    [JOURNAL_MARK] = "REPLACE INTO marks VALUES(?1, ?2, ?3)",
    [JOURNAL_RETAINED] = "REPLACE INTO retained VALUES(?1, ?2, ?3, ?4)",
    [JOURNAL_ERASE_RETAINED] = "DELETE FROM retained WHERE peer = ?1 AND key = ?2",
    [JOURNAL_RESERVE_IDS] = "UPDATE runs SET reserved_id = ?1",
    [JOURNAL_CLEAR_MARKS] = "DELETE FROM marks WHERE peer = ?1",
    [JOURNAL_CLEAR_RETAINED] = "DELETE FROM retained WHERE peer = ?1",
    [JOURNAL_CLEAR_MESSAGES] = "DELETE FROM messages WHERE peer = ?1",
    [JOURNAL_CLEAR_SUBSCRIPTIONS] = "DELETE FROM subscriptions WHERE peer = ?1",
    [JOURNAL_ERASE_SESSION] = "DELETE FROM sessions WHERE peer = ?1",
    [JOURNAL_ERASE_BRIDGE] = "DELETE FROM peers WHERE peer = ?1",
};

/* A record's text, if it has one, is its last column. */
static const char *const record_sql[JOURNAL_RECORD_KINDS] = {
    [JOURNAL_FOUND_BRIDGE] = "SELECT * FROM peers",
    [JOURNAL_FOUND_FLOW] = ("SELECT peer, flow, (SELECT key FROM messages WHERE id = newest), count, total FROM "
                            "(SELECT peer, flow, max(id) newest, count(*) count, sum(bytes) total "
                            "FROM messages GROUP BY peer, flow)"),
    [JOURNAL_FOUND_MARK] = "SELECT * FROM marks",
    [JOURNAL_FOUND_RETAINED] = "SELECT * FROM retained",
    [JOURNAL_FOUND_SESSION] = "SELECT * FROM sessions",
    [JOURNAL_FOUND_SUBSCRIPTION] = "SELECT * FROM subscriptions",
};

struct journal_file {
    sqlite3 *db;
    sqlite3_stmt *steps[JOURNAL_STEP_KINDS];
    size_t headroom_bytes;
    bool durable, synced;
    char path[PATH_MAX];
};

static bool run(struct journal_file *file, const char *sql)
{
    return sqlite3_exec(file->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* Returns -1 on failure. */
static int64_t ask(struct journal_file *file, const char *sql)
{
    sqlite3_stmt *query = NULL;
    int64_t answer = -1;
    if (sqlite3_prepare_v2(file->db, sql, -1, &query, NULL) == SQLITE_OK && sqlite3_step(query) == SQLITE_ROW)
        answer = sqlite3_column_int64(query, 0);
    sqlite3_finalize(query);
    return answer;
}

static bool fail(const struct journal_file *file, const char *cause, char error[JOURNAL_ERROR_BYTES])
{
    if (!cause && sqlite3_errcode(file->db) == SQLITE_BUSY)
        cause = "another program is using it; each broker needs a spool_dir of its own";
    else if (!cause)
        cause = sqlite3_errcode(file->db) == SQLITE_OK ? "out of memory" : sqlite3_errmsg(file->db);
    snprintf(error, JOURNAL_ERROR_BYTES, "%.300s: %.200s", file->path, cause);
    return false;
}

static bool connect_file(struct journal_file *file, const char *folder, char error[JOURNAL_ERROR_BYTES])
{
    if (!folder)
        return (sqlite3_open(":memory:", &file->db) == SQLITE_OK &&
                run(file, "PRAGMA page_size = " TEXT(PAGE_BYTES))) ||
               fail(file, NULL, error);
    snprintf(file->path, sizeof(file->path), "%s/%s", folder, file->durable ? JOURNAL_FILE : "lanes-backlog-XXXXXX");
    /* Made here so that only the broker's user can read it; SQLite gives its log the same mode. */
    int fd = file->durable ? open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : mkostemp(file->path, O_CLOEXEC);
    if (fd < 0)
        return fail(file, strerror(errno), error);
    close(fd);
    bool opened =
        sqlite3_open_v2(file->path, &file->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) == SQLITE_OK &&
        run(file,
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA secure_delete = OFF; PRAGMA page_size = " TEXT(PAGE_BYTES)) &&
        (file->durable || run(file, "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF"));
    if (!file->durable)
        unlink(file->path);
    return opened || fail(file, NULL, error);
}

static bool check_format(struct journal_file *file, char error[JOURNAL_ERROR_BYTES])
{
    int64_t tables = ask(file, "SELECT count(*) FROM sqlite_schema");
    if (tables < 0)
        return fail(file, NULL, error);
    if (tables > 0 && ask(file, "PRAGMA application_id") != APPLICATION_ID)
        return fail(file, "it is not a bridge journal", error);
    if (tables > 0 && ask(file, "PRAGMA user_version") != FORMAT_VERSION)
        return fail(file, "its format is not version " TEXT(FORMAT_VERSION) ", the one that this release reads", error);
    file->synced = file->durable;
    bool ready =
        (!file->durable || run(file, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                                     "PRAGMA wal_autocheckpoint = 512; PRAGMA journal_size_limit = 4194304")) &&
        run(file, "BEGIN IMMEDIATE") && (tables > 0 || run(file, schema));
    for (int kind = 0; ready && kind < JOURNAL_STEP_KINDS; kind++)
        ready = sqlite3_prepare_v2(file->db, step_sql[kind], -1, &file->steps[kind], NULL) == SQLITE_OK;
    return ready || fail(file, NULL, error);
}

static bool read_back(struct journal_file *file, const struct journal_settings *settings,
                      char error[JOURNAL_ERROR_BYTES])
{
    for (enum journal_record_kind kind = 0; kind < JOURNAL_RECORD_KINDS; kind++) {
        sqlite3_stmt *query = NULL;
        if (sqlite3_prepare_v2(file->db, record_sql[kind], -1, &query, NULL) != SQLITE_OK)
            return fail(file, NULL, error);
        int result;
        while ((result = sqlite3_step(query)) == SQLITE_ROW) {
            int64_t values[JOURNAL_STEP_VALUES] = {0};
            for (int i = 0; i < JOURNAL_STEP_VALUES && i < sqlite3_column_count(query); i++)
                values[i] = sqlite3_column_int64(query, i);
            const unsigned char *text = sqlite3_column_text(query, sqlite3_column_count(query) - 1);
            if (!settings->found(settings->context, kind, values, text ? (const char *)text : ""))
                break;
        }
        if (result != SQLITE_DONE)
            fail(file, result == SQLITE_ROW ? "a record in it is damaged, or memory is out" : NULL, error);
        sqlite3_finalize(query);
        if (result != SQLITE_DONE)
            return false;
    }
    return true;
}

static bool begin_run(struct journal_file *file, int64_t now_ms, struct journal_status *status)
{
    char sql[256];
    snprintf(sql, sizeof(sql),
             "UPDATE runs SET crashes = crashes + running, running = 1, reserved_id = %d + "
             "max(%lld, reserved_id, (SELECT ifnull(max(id), 0) + 1 FROM messages)); COMMIT",
             JOURNAL_RESERVED_IDS, (long long)now_ms * IDS_PER_MILLISECOND);
    if (!run(file, sql))
        return false;
    int64_t first_id = ask(file, "SELECT reserved_id FROM runs") - JOURNAL_RESERVED_IDS;
    status->first_id = (uint64_t)first_id;
    status->crashes = (uint64_t)ask(file, "SELECT crashes FROM runs");
    status->disk_bytes = journal_file_bytes(file);
    return first_id > 0;
}

struct journal_file *journal_file_open(const struct journal_settings *settings, struct journal_status *status,
                                       char error[JOURNAL_ERROR_BYTES])
{
    struct journal_file *file = calloc(1, sizeof(*file));
    if (!file) {
        snprintf(error, JOURNAL_ERROR_BYTES, "out of memory");
        return NULL;
    }
    file->durable = settings->durable;
    file->headroom_bytes = settings->headroom_bytes;
    if (connect_file(file, settings->folder, error) && check_format(file, error) && read_back(file, settings, error) &&
        (begin_run(file, settings->now_ms, status) || fail(file, NULL, error)))
        return file;
    journal_file_close(file, false);
    return NULL;
}

void journal_file_close(struct journal_file *file, bool clean)
{
    if (clean && file->durable)
        run(file, "PRAGMA synchronous = FULL; UPDATE runs SET running = 0");
    for (int kind = 0; kind < JOURNAL_STEP_KINDS; kind++)
        sqlite3_finalize(file->steps[kind]);
    sqlite3_close(file->db);
    free(file);
}

static bool stream_body(struct journal_file *file, int64_t id, const void *from, void *to, size_t bytes)
{
    sqlite3_blob *blob = NULL;
    int result = sqlite3_blob_open(file->db, "main", "messages", "body", id, from != NULL, &blob);
    if (result == SQLITE_OK)
        result = from ? sqlite3_blob_write(blob, from, (int)bytes, 0) : sqlite3_blob_read(blob, to, (int)bytes, 0);
    return sqlite3_blob_close(blob) == SQLITE_OK && result == SQLITE_OK;
}

static bool read_row(struct journal_file *file, sqlite3_stmt *query, struct journal_row *row)
{
    row->id = sqlite3_column_int64(query, 0);
    row->flags = sqlite3_column_int64(query, 1);
    row->expires_at = sqlite3_column_int64(query, 2);
    row->after_id = sqlite3_column_int64(query, 3);
    row->block = malloc(file->headroom_bytes + row->bytes + 1);
    if (!row->block)
        return false;
    uint8_t *to = (uint8_t *)row->block + file->headroom_bytes;
    const void *body = sqlite3_column_blob(query, 5);
    if (!body)
        return stream_body(file, row->id, NULL, to, row->bytes);
    if ((size_t)sqlite3_column_bytes(query, 5) == row->bytes)
        memcpy(to, body, row->bytes);
    else
        memset(to, 0, row->bytes); /* Which reads as damaged */
    return true;
}

static bool fetch(struct journal_file *file, sqlite3_stmt *query, struct journal_step *step)
{
    int64_t wanted_bytes = step->values[3];
    struct journal_row **last = &step->rows;
    int result;
    while ((result = sqlite3_step(query)) == SQLITE_ROW) {
        int64_t bytes = (uint32_t)sqlite3_column_int64(query, 4);
        bool big = bytes > step->values[4];
        step->end = big ? JOURNAL_BIG_NEXT : JOURNAL_MORE;
        if (wanted_bytes <= 0 || (big && (step->rows || !step->values[5])))
            return true;
        if (!(*last = calloc(1, sizeof(**last))))
            return false;
        (*last)->bytes = (size_t)bytes;
        if (!read_row(file, query, *last))
            return false;
        wanted_bytes -= big ? wanted_bytes : bytes + (int64_t)(sizeof(**last) + file->headroom_bytes);
        last = &(*last)->next;
    }
    step->end = JOURNAL_EXHAUSTED;
    return result == SQLITE_DONE;
}

static bool carry_out(struct journal_file *file, struct journal_step *step, char error[JOURNAL_ERROR_BYTES])
{
    sqlite3_stmt *statement = file->steps[step->kind];
    int parameters = sqlite3_bind_parameter_count(statement);
    bool streamed = step->kind == JOURNAL_PUT && step->length > STREAMED_BYTES;
    for (int i = 0; i < parameters && i < JOURNAL_STEP_VALUES; i++)
        sqlite3_bind_int64(statement, i + 1, step->values[i]);
    if (streamed)
        sqlite3_bind_zeroblob64(statement, BYTES_PARAMETER, step->length);
    else if (parameters >= BYTES_PARAMETER)
        sqlite3_bind_blob64(statement, BYTES_PARAMETER, step->bytes, step->length, SQLITE_STATIC);
    if (parameters >= LENGTH_PARAMETER)
        sqlite3_bind_int64(statement, LENGTH_PARAMETER, (int64_t)step->length);

    bool done = step->kind == JOURNAL_FETCH ? fetch(file, statement, step) : sqlite3_step(statement) == SQLITE_DONE;
    if (!done)
        fail(file, NULL, error);
    sqlite3_reset(statement);
    if (done && streamed)
        done = stream_body(file, step->values[1], step->bytes, NULL, step->length) || fail(file, NULL, error);
    return done;
}

void journal_free_rows(struct journal_step *step)
{
    while (step->rows) {
        struct journal_row *row = step->rows;
        step->rows = row->next;
        free(row->block);
        free(row);
    }
}

/* If it fails, the file is as it was. */
static void shrink(struct journal_file *file)
{
    int64_t free_pages = ask(file, "PRAGMA freelist_count");
    if (free_pages > SHRINK_FREE_PAGES && ask(file, "PRAGMA page_count") - free_pages < SHRINK_USED_PAGES)
        run(file, "PRAGMA temp_store = MEMORY; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
}

bool journal_file_commit(struct journal_file *file, struct journal_step *steps, size_t count, bool synced,
                         char error[JOURNAL_ERROR_BYTES])
{
    if (file->durable && synced != file->synced) {
        if (!run(file, synced ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL"))
            return fail(file, NULL, error);
        file->synced = synced;
    }
    bool done = run(file, "BEGIN") || fail(file, NULL, error);
    for (size_t i = 0; done && i < count; i++)
        done = carry_out(file, &steps[i], error);
    if (done && (run(file, "COMMIT") || fail(file, NULL, error))) {
        shrink(file);
        return true;
    }
    run(file, "ROLLBACK");
    for (size_t i = 0; i < count; i++)
        journal_free_rows(&steps[i]);
    return false;
}

uint64_t journal_file_bytes(struct journal_file *file)
{
    int64_t pages = ask(file, "PRAGMA page_count") - ask(file, "PRAGMA freelist_count");
    return pages > 0 ? (uint64_t)pages * PAGE_BYTES : 0;
}
