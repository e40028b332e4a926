/* What can be seen from outside of Mosquitto's own persistence: mosquitto.db, or the SQLite plugin's database. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For the log. */
const char *database_name(void);
bool disk_has_room(const char *folder, uint64_t bytes);
/* Each save of mosquitto.db changes this. */
uint64_t database_version(void);
/* Returns 0 if that is not the broker's persistence. */
uint64_t sqlite_store_bytes(void);
/* The messages that are safely stored for a session, or -1. That plugin tells nobody of a write that has failed. */
int64_t sqlite_store_count(const char *client_id);
