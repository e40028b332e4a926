/* The file in which quotas outlast a restart: a line with its version, and a line of text for each bridge.
 *
 *     out|in day|month USED_BYTES PERIOD SEEN_PERIOD RAN_SECONDS NAME */
#pragma once

#include <stdio.h>

#include "disk/worker.h"
#include "tariff/quota.h"

#define BOOK_FILE "lanes-quota"

struct book_entry {
    bool outgoing;
    const char *name;
    struct quota quota; /* Of its limit, only the span is kept */
};

enum book_state {
    BOOK_SOUND, /* Or there is none */
    BOOK_DAMAGED,
    BOOK_LATER_VERSION,
};

/* Passes on each entry that can be read. */
enum book_state book_read(const char *folder, void (*found)(void *context, const struct book_entry *entry),
                          void *context);

/* The whole file, gathered in memory and then written by `job`. */
struct book {
    struct job job;
    const char *folder;
    FILE *stream;
    char *text;
    size_t bytes;
    int error; /* Of the job */
};

/* These two return false if memory is out. Free `text` afterwards. */
bool book_begin(struct book *book, const char *folder);
bool book_end(struct book *book);
void book_add(struct book *book, const struct book_entry *entry);
