/* JOURNAL_FILE: the SQLite file beside the segments. It gives the format's version, is locked by the broker that uses
 * the journal, and lists refused messages for the operator. In version 1 it held everything. */
#pragma once

#include "journal/journal.h"

struct catalog;
struct sqlite3;
struct store;

/* Touches no disk. Returns NULL if out of memory. */
struct catalog *catalog_new(const char *folder);
void catalog_close(struct catalog *catalog);
/* Locks and checks an existing journal, and moves one of version 1 into the empty store's volume. */
bool catalog_open(struct catalog *catalog, struct store *store, char error[JOURNAL_ERROR_BYTES]);
/* Makes the file if it is missing, and as soon as there is room. Returns false if the folder cannot be ours. */
bool catalog_make(struct catalog *catalog);
/* What cannot be written is left out. */
void catalog_set_aside(struct catalog *catalog, const struct journal_step *steps);

/* The first makes the folder, and copies the devices' cursors, which may lag the segments but not lead them. The
 * second copies this file, so a backup that has it is whole. Both return 0 or an errno. */
int catalog_begin_backup(struct catalog *catalog, const char *folder);
int catalog_end_backup(struct catalog *catalog, const char *folder);
void catalog_undo_backup(const char *folder);

/* migrate.c: writes all that can be read of a version 1 database to the store's volume. Returns 0 or an errno. */
int migrate_version_1(struct sqlite3 *db, struct store *store);
