#include "journal/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "journal/store.h"
#include "segment/database.h"

#define FORMAT_VERSION 2
#define APPLICATION_ID 0x4C4E534A /* "LNSJ" */
#define CURSORS_FILE "lanes-cursors.db"
#define LOCK_FILE "lanes-journal.lock"
#define NEW_FILE JOURNAL_FILE ".new"
#define FULL_PATH_BYTES (PATH_MAX + 64)
#define IN_USE "another program is using it; each broker needs a spool_dir of its own"

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)

static const char schema[] =
    "PRAGMA page_size = 1024; PRAGMA journal_mode = OFF; BEGIN;"
    "PRAGMA application_id = " TEXT(APPLICATION_ID) "; PRAGMA user_version = " TEXT(
        FORMAT_VERSION) ";"
                        "CREATE TABLE set_aside(number INTEGER PRIMARY KEY, client_id, id, reason, at, body);"
                        "CREATE TRIGGER newest_hundred AFTER INSERT ON set_aside "
                        "BEGIN DELETE FROM set_aside WHERE number <= new.number - 100; END; COMMIT";
static const char insert_sql[] = "INSERT INTO set_aside VALUES(NULL, ?1, ?2, ?3, ?4, ?5)";

struct catalog {
    int lock; /* -1 until it is held */
    bool made;
    char folder[PATH_MAX];
};

static char *path_in(const char *folder, const char *file, char path[FULL_PATH_BYTES])
{
    snprintf(path, FULL_PATH_BYTES, "%s/%s", folder, file);
    return path;
}

bool journal_exists(const char *folder)
{
    char path[FULL_PATH_BYTES];
    struct volume *volume = folder_volume(folder, false);
    bool exists = access(path_in(folder, JOURNAL_FILE, path), F_OK) == 0 || (volume && volume_has_segments(volume));
    if (volume)
        volume->destroy(volume);
    return exists;
}

struct catalog *catalog_new(const char *folder)
{
    struct catalog *catalog = malloc(sizeof(*catalog));
    if (catalog) {
        *catalog = (struct catalog){.lock = -1};
        snprintf(catalog->folder, sizeof(catalog->folder), "%s", folder);
    }
    return catalog;
}

void catalog_close(struct catalog *catalog)
{
    if (catalog && catalog->lock >= 0)
        close(catalog->lock);
    free(catalog);
}

/* Returns 0 or an errno. A file system with no locks is trusted. */
static int take_lock(struct catalog *catalog)
{
    char path[FULL_PATH_BYTES];
    int file = open(path_in(catalog->folder, LOCK_FILE, path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        return errno;
    if (flock(file, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        close(file);
        return EWOULDBLOCK;
    }
    catalog->lock = file;
    return 0;
}

static bool is_full(int error)
{
    return error == ENOSPC || error == EDQUOT;
}

static bool connect_to(const char *folder, const char *file, sqlite3 **db)
{
    char path[FULL_PATH_BYTES];
    return sqlite3_open_v2(path_in(folder, file, path), db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK;
}

/* Made here so that only the broker's user can read it. */
static int create_empty(const char *folder, const char *name)
{
    char path[FULL_PATH_BYTES];
    int file = open(path_in(folder, name, path), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return file < 0 ? errno : close(file);
}

static void copy_set_aside(sqlite3 *from, sqlite3 *to)
{
    sqlite3_stmt *query = NULL, *insert = NULL;
    sqlite3_prepare_v2(from, "SELECT client_id, id, reason, at, body FROM set_aside ORDER BY number", -1, &query, NULL);
    sqlite3_prepare_v2(to, insert_sql, -1, &insert, NULL);
    database_run(to, "BEGIN");
    while (query && insert && sqlite3_step(query) == SQLITE_ROW) {
        for (int i = 0; i < sqlite3_column_count(query); i++)
            sqlite3_bind_value(insert, i + 1, sqlite3_column_value(query, i));
        sqlite3_step(insert);
        sqlite3_reset(insert);
    }
    sqlite3_finalize(query);
    sqlite3_finalize(insert);
    database_run(to, "COMMIT");
}

/* Writes NEW_FILE, with what `old` has set aside. Returns 0 or an errno. */
static int write_new(const char *folder, sqlite3 *old)
{
    sqlite3 *db = NULL;
    int error = create_empty(folder, NEW_FILE);
    if (!error && !(connect_to(folder, NEW_FILE, &db) && database_run(db, schema)))
        error = database_errno(db);
    if (!error && old)
        copy_set_aside(old, db);
    sqlite3_close(db);
    return error;
}

static int install_new(const char *folder)
{
    char from[FULL_PATH_BYTES], to[FULL_PATH_BYTES];
    unlink(path_in(folder, JOURNAL_FILE "-wal", to));
    unlink(path_in(folder, JOURNAL_FILE "-journal", to));
    return rename(path_in(folder, NEW_FILE, from), path_in(folder, JOURNAL_FILE, to)) < 0 ? errno : 0;
}

bool catalog_make(struct catalog *catalog)
{
    if (catalog->made)
        return true;
    if (catalog->lock < 0) {
        int error = take_lock(catalog);
        if (error)
            return is_full(error) || error == EMFILE || error == ENOMEM;
    }
    catalog->made = write_new(catalog->folder, NULL) == 0 && install_new(catalog->folder) == 0;
    return true;
}

/* Until the new file takes the old one's name, the journal is of version 1, and segments are what a kill left. */
static const char *migrate(struct catalog *catalog, sqlite3 **db, struct store *store)
{
    struct volume *volume = store->volume;
    int error = -volume_remove_all(volume);
    if (!error && !(error = migrate_version_1(*db, store)) && !(error = write_new(catalog->folder, *db)) &&
        sqlite3_wal_checkpoint_v2(*db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) == SQLITE_FULL)
        error = ENOSPC;
    sqlite3_close(*db);
    *db = NULL;
    if (error || (error = install_new(catalog->folder))) {
        volume_remove_all(volume);
        return is_full(error) ? "converting it from version 1 needs as much free disk as its messages take"
                              : strerror(error);
    }
    catalog->made = true;
    error = -volume->flush_names(volume);
    return error ? strerror(error) : NULL;
}

static const char *check(struct catalog *catalog, sqlite3 **db, struct store *store)
{
    char path[FULL_PATH_BYTES];
    if (access(path_in(catalog->folder, JOURNAL_FILE, path), F_OK) != 0)
        return NULL;
    /* The lock of a release that keeps version 1 is SQLite's. */
    bool opened = connect_to(catalog->folder, JOURNAL_FILE, db) && database_run(*db, "PRAGMA locking_mode = EXCLUSIVE");
    int64_t tables = opened ? database_ask(*db, "SELECT count(*) FROM sqlite_schema") : -1;
    int code = sqlite3_errcode(*db);
    /* The segments do not need it. */
    if (tables == 0 || ((code == SQLITE_CORRUPT || code == SQLITE_NOTADB) && volume_has_segments(store->volume)))
        return NULL;
    if (tables < 0)
        return code == SQLITE_BUSY ? IN_USE : sqlite3_errstr(code);
    if (database_ask(*db, "PRAGMA application_id") != APPLICATION_ID)
        return "it is not a bridge journal";
    int64_t version = database_ask(*db, "PRAGMA user_version");
    catalog->made = version == FORMAT_VERSION;
    if (version == 1)
        return migrate(catalog, db, store);
    return catalog->made ? NULL : "its format is not version 1 or " TEXT(FORMAT_VERSION) ", which this release reads";
}

bool catalog_open(struct catalog *catalog, struct store *store, char error[JOURNAL_ERROR_BYTES])
{
    sqlite3 *db = NULL;
    int locked = take_lock(catalog);
    const char *cause = locked == EWOULDBLOCK        ? IN_USE
                        : locked && !is_full(locked) ? strerror(locked)
                                                     : check(catalog, &db, store);
    sqlite3_close(db);
    if (cause)
        snprintf(error, JOURNAL_ERROR_BYTES, "%.300s/" JOURNAL_FILE ": %.150s", catalog->folder, cause);
    return !cause;
}

void catalog_set_aside(struct catalog *catalog, const struct journal_step *steps)
{
    sqlite3 *db = NULL;
    sqlite3_stmt *insert = NULL;
    if (connect_to(catalog->folder, JOURNAL_FILE, &db) && database_run(db, "BEGIN"))
        sqlite3_prepare_v2(db, insert_sql, -1, &insert, NULL);
    for (const struct journal_step *step = steps; step && insert; step = step->next) {
        size_t name_bytes = step->fact.values[3];
        sqlite3_bind_text(insert, 1, (const char *)step->bytes, (int)name_bytes, SQLITE_STATIC);
        for (int i = 0; i < 3; i++)
            sqlite3_bind_int64(insert, i + 2, (int64_t)step->fact.values[i]);
        sqlite3_bind_blob64(insert, 5, step->bytes + name_bytes, step->length - name_bytes, SQLITE_STATIC);
        sqlite3_step(insert);
        sqlite3_reset(insert);
    }
    sqlite3_finalize(insert);
    database_run(db, "COMMIT");
    sqlite3_close(db);
}

static int copy_database(const char *from_folder, const char *to_folder, const char *name)
{
    sqlite3 *from = NULL, *to = NULL;
    int error = create_empty(to_folder, name);
    if (!error && !(connect_to(from_folder, name, &from) && connect_to(to_folder, name, &to)))
        error = EIO;
    sqlite3_backup *backup = error ? NULL : sqlite3_backup_init(to, "main", from, "main");
    int result = backup ? sqlite3_backup_step(backup, -1) : SQLITE_ERROR;
    sqlite3_backup_finish(backup);
    if (!error && result != SQLITE_DONE)
        error = result == SQLITE_FULL ? ENOSPC : result == SQLITE_BUSY ? EBUSY : EIO;
    sqlite3_close(from);
    sqlite3_close(to);
    return error;
}

int catalog_begin_backup(struct catalog *catalog, const char *folder)
{
    char path[FULL_PATH_BYTES];
    if (mkdir(folder, 0700) < 0 && errno != EEXIST)
        return errno;
    if (journal_exists(folder) || access(path_in(folder, CURSORS_FILE, path), F_OK) == 0)
        return EEXIST;
    bool has_cursors = access(path_in(catalog->folder, CURSORS_FILE, path), F_OK) == 0;
    int error = has_cursors ? copy_database(catalog->folder, folder, CURSORS_FILE) : 0;
    if (error)
        catalog_undo_backup(folder);
    return error;
}

void catalog_undo_backup(const char *folder)
{
    char path[FULL_PATH_BYTES];
    unlink(path_in(folder, JOURNAL_FILE, path));
    unlink(path_in(folder, NEW_FILE, path));
    unlink(path_in(folder, CURSORS_FILE, path));
}

int catalog_end_backup(struct catalog *catalog, const char *folder)
{
    sqlite3 *db = NULL;
    int error = write_new(folder, connect_to(catalog->folder, JOURNAL_FILE, &db) ? db : NULL);
    sqlite3_close(db);
    return error ? error : install_new(folder);
}
