#include "tariff/book.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION 1
#define HEADING "lanes-quota "
#define PATH_BYTES (PATH_MAX + 32)
/* Far beyond what is real, and far from overflowing. */
#define MOST_BYTES (INT64_C(1) << 60)
#define MOST_PERIODS INT32_MAX
#define MOST_SECONDS INT32_MAX

static bool take_word(char **rest, const char *word)
{
    size_t length = strlen(word);
    bool taken = strncmp(*rest, word, length) == 0 && (*rest)[length] == ' ';
    *rest += taken ? length + 1 : 0;
    return taken;
}

static bool take_number(char **rest, int64_t least, int64_t most, int64_t *number)
{
    char *end;
    *number = strtoll(*rest, &end, 10);
    bool taken = end > *rest && *end == ' ' && *number >= least && *number <= most;
    *rest = end + taken;
    return taken;
}

static bool parse_entry(char *line, struct book_entry *entry)
{
    struct quota *quota = &entry->quota;
    int64_t used_bytes, ran_s;
    line[strcspn(line, "\r\n")] = 0;
    *entry = (struct book_entry){take_word(&line, "out"), .quota.limit.bytes = 1};
    if (!entry->outgoing && !take_word(&line, "in"))
        return false;
    quota->limit.span = take_word(&line, quota_span_name(QUOTA_MONTH)) ? QUOTA_MONTH : QUOTA_DAY;
    if ((quota->limit.span == QUOTA_DAY && !take_word(&line, quota_span_name(QUOTA_DAY))) ||
        !take_number(&line, 0, MOST_BYTES, &used_bytes) ||
        !take_number(&line, -MOST_PERIODS, MOST_PERIODS, &quota->period) ||
        !take_number(&line, -MOST_PERIODS, MOST_PERIODS, &quota->seen_period) ||
        !take_number(&line, 0, MOST_SECONDS, &ran_s))
        return false;
    entry->name = line;
    quota->used_bytes = (uint64_t)used_bytes;
    quota->ran = ran_s * SECOND;
    return true;
}

enum book_state book_read(const char *folder, void (*found)(void *context, const struct book_entry *entry),
                          void *context)
{
    char path[PATH_BYTES], *line = NULL;
    size_t capacity = 0;
    snprintf(path, sizeof(path), "%s/" BOOK_FILE, folder);
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? BOOK_SOUND : BOOK_DAMAGED;
    bool has_heading = getline(&line, &capacity, file) > 0 && strncmp(line, HEADING, strlen(HEADING)) == 0;
    long version = has_heading ? strtol(line + strlen(HEADING), NULL, 10) : 0;
    enum book_state state = version > VERSION ? BOOK_LATER_VERSION : version == VERSION ? BOOK_SOUND : BOOK_DAMAGED;
    while (state != BOOK_LATER_VERSION && getline(&line, &capacity, file) > 0) {
        struct book_entry entry;
        if (parse_entry(line, &entry))
            found(context, &entry);
        else if (*line)
            state = BOOK_DAMAGED;
    }
    free(line);
    (void)fclose(file);
    return state;
}

static int write_file(const char *path, int flags, const struct book *book)
{
    int file = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    if (file < 0)
        return errno;
    errno = ENOSPC; /* For a short write */
    bool written = write(file, book->text, book->bytes) == (ssize_t)book->bytes &&
                   ftruncate(file, (off_t)book->bytes) == 0 && fdatasync(file) == 0;
    int error = written ? 0 : errno;
    close(file);
    return error;
}

static void write_book(struct job *job)
{
    struct book *book = (struct book *)job;
    char path[PATH_BYTES], new_path[PATH_BYTES];
    snprintf(path, sizeof(path), "%s/" BOOK_FILE, book->folder);
    snprintf(new_path, sizeof(new_path), "%s/" BOOK_FILE ".new", book->folder);
    book->error = write_file(new_path, O_CREAT, book);
    if (!book->error && rename(new_path, path) != 0)
        book->error = errno;
    if (book->error)
        unlink(new_path);
    /* A full disk still has the old file's blocks. */
    if ((book->error == ENOSPC || book->error == EDQUOT) && write_file(path, 0, book) == 0)
        book->error = 0;
}

bool book_begin(struct book *book, const char *folder)
{
    *book = (struct book){{.run = write_book}, .folder = folder};
    book->stream = open_memstream(&book->text, &book->bytes);
    if (book->stream)
        (void)fprintf(book->stream, HEADING "%d\n", VERSION);
    return book->stream;
}

/* Mosquitto allows no line break in a name. */
void book_add(struct book *book, const struct book_entry *entry)
{
    const struct quota *quota = &entry->quota;
    (void)fprintf(book->stream, "%s %s %" PRIu64 " %" PRId64 " %" PRId64 " %" PRId64 " %s\n",
                  entry->outgoing ? "out" : "in", quota_span_name(quota->limit.span), quota->used_bytes, quota->period,
                  quota->seen_period, quota->ran / SECOND, entry->name);
}

bool book_end(struct book *book)
{
    bool sound = !ferror(book->stream);
    return fclose(book->stream) == 0 && sound;
}
