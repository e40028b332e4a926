/* Asking SQLite simple things. */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

/* Of the last failure. */
int database_errno(sqlite3 *db);
bool database_run(sqlite3 *db, const char *sql);
/* The first number of the answer, or -1 on failure. */
int64_t database_ask(sqlite3 *db, const char *sql);
