#include "plain/host/persistence.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/host/mosquitto_api.h"
#include "segment/database.h"

const char *database_name(void)
{
    return sqlite_store_bytes() ? "the SQLite database" : "mosquitto.db";
}

bool disk_has_room(const char *folder, uint64_t bytes)
{
    struct statvfs disk;
    return statvfs(folder, &disk) == 0 && (uint64_t)disk.f_bavail * disk.f_frsize >= bytes;
}

/* A save writes a new file and renames it. */
uint64_t database_version(void)
{
    struct stat about;
    return mosquitto_persistence_file() && stat(mosquitto_persistence_file(), &about) == 0 ? about.st_ino : 0;
}

/* As the SQLite plugin chooses it. */
static bool find_file(char path[PATH_MAX])
{
    const char *location = mosquitto_persistence_location(), *file = mosquitto_persistence_plugin_file();
    if (!file || mosquitto_persistence_enabled())
        return false;
    return snprintf(path, PATH_MAX, location ? "%s/mosquitto.sqlite3" : "%s", location ? location : file) < PATH_MAX;
}

uint64_t sqlite_store_bytes(void)
{
    char path[PATH_MAX];
    struct stat about;
    return find_file(path) && stat(path, &about) == 0 ? (uint64_t)about.st_size : 0;
}

int64_t sqlite_store_count(const char *client_id)
{
    char path[PATH_MAX];
    sqlite3 *db = NULL;
    char *question = sqlite3_mprintf("SELECT count(*) FROM client_msgs JOIN base_msgs USING (store_id) "
                                     "WHERE client_id = %Q AND direction = 1",
                                     client_id);
    /* By default a commit is synced only by the next checkpoint. */
    bool is_open = question && find_file(path) &&
                   sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
                   database_run(db, "PRAGMA wal_checkpoint");
    int64_t count = is_open ? database_ask(db, question) : -1;
    sqlite3_free(question);
    sqlite3_close(db);
    return count;
}
