#include "catchup/cursors.h"

#include <endian.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uthash.h>

#include "disk/worker.h"

#define FORMAT_VERSION 1

/* Small pages, since each commit writes a whole one for a row of some tens of bytes, often to an SD card.
 * A replaced row gets the highest rowid, so rowids give the order of the last change. */
static const char SCHEMA[] = "PRAGMA page_size = 1024;"
                             "PRAGMA journal_mode = WAL;"
                             "PRAGMA synchronous = NORMAL;"
                             "BEGIN;"
                             "CREATE TABLE IF NOT EXISTS cursors (username TEXT NOT NULL, client_id TEXT NOT NULL,"
                             " history INTEGER NOT NULL, bounds BLOB NOT NULL, UNIQUE (username, client_id));"
                             "PRAGMA user_version = 1;"
                             "COMMIT;";

struct row {
    UT_hash_handle hh;
    uint64_t history;
    size_t bound_count;
    const char *username; /* The key is this, its terminator and the client id */
    const char *client_id;
    uint64_t bounds[]; /* Big-endian, followed by the texts */
};

struct cursors {
    struct job job;
    struct worker worker;
    char *path;
    struct row *pending; /* The newest of each device */
    const char *error;

    /* The worker's, until its job is collected. */
    sqlite3 *db;
    struct row *writing;
    int result;
};

static bool fail(char error[CURSORS_ERROR_BYTES], const char *text)
{
    snprintf(error, CURSORS_ERROR_BYTES, "%s", text);
    return false;
}

static bool visit_row(sqlite3_stmt *select, cursor_visit visit, void *context, char error[CURSORS_ERROR_BYTES])
{
    const uint8_t *blob = sqlite3_column_blob(select, 3);
    size_t size = (size_t)sqlite3_column_bytes(select, 3);
    struct cursor cursor = {
        .username = (const char *)sqlite3_column_text(select, 0),
        .client_id = (const char *)sqlite3_column_text(select, 1),
        .history = (uint64_t)sqlite3_column_int64(select, 2),
        .bound_count = size / sizeof(uint64_t),
    };
    if (!cursor.username || !cursor.client_id || size == 0 || size % (2 * sizeof(uint64_t)))
        return fail(error, "a row is damaged");

    uint64_t *bounds = malloc(size);
    if (!bounds)
        return fail(error, "out of memory");
    memcpy(bounds, blob, size);
    bool rising = true;
    for (size_t i = 0; i < cursor.bound_count; i++) {
        bounds[i] = be64toh(bounds[i]);
        rising &= i == 0 || bounds[i] > bounds[i - 1];
    }
    cursor.bounds = bounds;
    bool visited = rising && visit(context, &cursor);
    free(bounds);
    return visited || fail(error, rising ? "out of memory" : "a row is damaged");
}

static bool load_rows(sqlite3 *db, cursor_visit visit, void *context, char error[CURSORS_ERROR_BYTES])
{
    sqlite3_stmt *select;
    if (sqlite3_prepare_v2(db, "SELECT username, client_id, history, bounds FROM cursors ORDER BY rowid", -1, &select,
                           NULL) != SQLITE_OK)
        return fail(error, sqlite3_errmsg(db));
    int status;
    while ((status = sqlite3_step(select)) == SQLITE_ROW && visit_row(select, visit, context, error))
        continue;
    if (status != SQLITE_DONE && status != SQLITE_ROW)
        fail(error, sqlite3_errmsg(db));
    sqlite3_finalize(select);
    return status == SQLITE_DONE;
}

static bool load(const char *path, cursor_visit visit, void *context, char error[CURSORS_ERROR_BYTES])
{
    /* A folder that cannot be used is reported by the first write: most brokers have no devices. */
    if (access(path, F_OK) != 0)
        return true;

    sqlite3 *db;
    sqlite3_stmt *pragma = NULL;
    int version = -1;
    if (sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
        sqlite3_prepare_v2(db, "PRAGMA user_version", -1, &pragma, NULL) == SQLITE_OK &&
        sqlite3_step(pragma) == SQLITE_ROW)
        version = sqlite3_column_int(pragma, 0);
    else
        fail(error, sqlite3_errmsg(db));
    sqlite3_finalize(pragma);

    if (version > FORMAT_VERSION)
        snprintf(error, CURSORS_ERROR_BYTES, "its format is version %d, and this release reads version %d", version,
                 FORMAT_VERSION);
    /* Version 0 is a file whose first write never finished. */
    bool loaded = version == 0 || (version == FORMAT_VERSION && load_rows(db, visit, context, error));
    sqlite3_close(db);
    return loaded;
}

struct cursors *cursors_open(const char *path, cursor_visit visit, void *context, char error[CURSORS_ERROR_BYTES])
{
    if (!load(path, visit, context, error))
        return NULL;
    struct cursors *cursors = calloc(1, sizeof(*cursors));
    if (!cursors || !(cursors->path = strdup(path))) {
        free(cursors);
        fail(error, "out of memory");
        return NULL;
    }
    return cursors;
}

static bool write_rows(sqlite3 *db, const struct row *rows)
{
    sqlite3_stmt *replace = NULL;
    sqlite3_stmt *erase = NULL;
    bool ok = sqlite3_exec(db, "BEGIN", NULL, NULL, NULL) == SQLITE_OK &&
              sqlite3_prepare_v2(db, "REPLACE INTO cursors VALUES (?, ?, ?, ?)", -1, &replace, NULL) == SQLITE_OK &&
              sqlite3_prepare_v2(db, "DELETE FROM cursors WHERE username = ? AND client_id = ?", -1, &erase, NULL) ==
                  SQLITE_OK;
    for (const struct row *row = rows; ok && row; row = row->hh.next) {
        sqlite3_stmt *statement = row->bound_count ? replace : erase;
        sqlite3_bind_text(statement, 1, row->username, -1, SQLITE_STATIC);
        sqlite3_bind_text(statement, 2, row->client_id, -1, SQLITE_STATIC);
        if (row->bound_count) {
            sqlite3_bind_int64(statement, 3, (sqlite3_int64)row->history);
            sqlite3_bind_blob64(statement, 4, row->bounds, row->bound_count * sizeof(uint64_t), SQLITE_STATIC);
        }
        sqlite3_step(statement);
        ok = sqlite3_reset(statement) == SQLITE_OK;
    }
    sqlite3_finalize(erase);
    sqlite3_finalize(replace);
    return ok && sqlite3_exec(db, "COMMIT", NULL, NULL, NULL) == SQLITE_OK;
}

static bool open_for_writing(struct cursors *cursors)
{
    /* User names are in it, so it is as private as mosquitto.db. SQLite gives its other files the same mode. */
    int file = open(cursors->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0)
        close(file);
    return sqlite3_open(cursors->path, &cursors->db) == SQLITE_OK &&
           sqlite3_exec(cursors->db, SCHEMA, NULL, NULL, NULL) == SQLITE_OK;
}

static void commit(struct job *job)
{
    struct cursors *cursors = (struct cursors *)job;
    cursors->result = SQLITE_OK;
    if ((cursors->db || open_for_writing(cursors)) && write_rows(cursors->db, cursors->writing))
        return;
    cursors->result = sqlite3_errcode(cursors->db) ? sqlite3_errcode(cursors->db) : SQLITE_ERROR;
    sqlite3_close(cursors->db);
    cursors->db = NULL;
}

static void free_rows(struct row **rows)
{
    struct row *row = *rows;
    HASH_CLEAR(hh, *rows);
    for (struct row *next; row; row = next) {
        next = row->hh.next;
        free(row);
    }
}

bool cursors_put(struct cursors *cursors, const struct cursor *cursor)
{
    size_t username_size = strlen(cursor->username) + 1;
    size_t client_id_size = strlen(cursor->client_id) + 1;
    struct row *row = malloc(sizeof(*row) + cursor->bound_count * sizeof(uint64_t) + username_size + client_id_size);
    if (!row)
        return false;
    char *texts = (char *)&row->bounds[cursor->bound_count];
    row->history = cursor->history;
    row->bound_count = cursor->bound_count;
    row->username = memcpy(texts, cursor->username, username_size);
    row->client_id = memcpy(texts + username_size, cursor->client_id, client_id_size);
    for (size_t i = 0; i < cursor->bound_count; i++)
        row->bounds[i] = htobe64(cursor->bounds[i]);

    struct row *older;
    HASH_REPLACE(hh, cursors->pending, username[0], username_size + client_id_size, row, older);
    free(older);
    if (row->hh.tbl)
        return true;
    free(row);
    return false;
}

static void collect(struct cursors *cursors)
{
    if (!worker_collect(&cursors->worker))
        return;
    cursors->error = cursors->result == SQLITE_OK ? NULL : sqlite3_errstr(cursors->result);
    if (!cursors->error)
        free_rows(&cursors->writing);
}

/* Rows that failed are tried again before any that are newer. */
bool cursors_write(struct cursors *cursors)
{
    collect(cursors);
    if (!cursors->writing) {
        cursors->writing = cursors->pending;
        cursors->pending = NULL;
    }
    if (cursors->writing && cursors->worker.uncollected == 0) {
        cursors->job.run = commit;
        worker_submit(&cursors->worker, &cursors->job);
    }
    return cursors->writing != NULL;
}

const char *cursors_error(const struct cursors *cursors)
{
    return cursors->error;
}

bool cursors_close(struct cursors *cursors, char error[CURSORS_ERROR_BYTES])
{
    /* The write under way, one more try at it, and what has gathered since. */
    for (int tries = 0; tries < 3 && cursors_write(cursors); tries++)
        worker_wait(&cursors->worker);
    collect(cursors);
    bool written = !cursors->error || fail(error, cursors->error);
    worker_stop(&cursors->worker);
    free_rows(&cursors->writing);
    free_rows(&cursors->pending);
    sqlite3_close(cursors->db);
    free(cursors->path);
    free(cursors);
    return written;
}
