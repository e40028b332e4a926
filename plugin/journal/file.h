/* The journal's SQLite file. One thread at a time may use it. */
#pragma once

#include "journal/journal.h"

struct journal_file;

/* Sets the status's first_id, crashes and disk_bytes. */
struct journal_file *journal_file_open(const struct journal_settings *settings, struct journal_status *status,
                                       char error[JOURNAL_ERROR_BYTES]);
void journal_file_close(struct journal_file *file, bool clean);
/* All of the steps, or none. */
bool journal_file_commit(struct journal_file *file, struct journal_step *steps, size_t count, bool synced,
                         char error[JOURNAL_ERROR_BYTES]);
uint64_t journal_file_bytes(struct journal_file *file);
void journal_free_rows(struct journal_step *step);
