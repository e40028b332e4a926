#include "program/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "program/exchange.h"

static const char *read_open(struct source *source, int file)
{
    struct stat about;
    if (fstat(file, &about) != 0)
        return strerror(errno);
    if (!S_ISREG(about.st_mode))
        return "it is not a regular file";
    if (about.st_size > TRANSFORM_SOURCE_BYTES)
        return "it is larger than " LIMIT_TEXT(TRANSFORM_SOURCE_KB) " KB";
    uint8_t *bytes = malloc((size_t)about.st_size + 1);
    ssize_t count = bytes ? read(file, bytes, (size_t)about.st_size) : -1;
    if (count <= 0) {
        free(bytes);
        return count == 0 ? "it is empty" : strerror(errno);
    }
    /* Some editors begin a file with a byte order mark. */
    if (count >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0)
        memset(bytes, ' ', 3);
    *source = (struct source){bytes, (size_t)count};
    return NULL;
}

const char *source_read(struct source *source, const char *path)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return strerror(errno);
    const char *problem = read_open(source, file);
    close(file);
    return problem;
}
