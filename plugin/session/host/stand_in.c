#include "session/host/stand_in.h"

#include <stdlib.h>
#include <string.h>

/* By descriptor, and so one for the process. */
static struct place {
    struct stand_in *stand_in;
} * places;
static size_t place_count, used_count;

struct stand_in *stand_in_of(int fd)
{
    return fd >= 0 && (size_t)fd < place_count ? places[fd].stand_in : NULL;
}

static bool grow(size_t count)
{
    struct place *more = realloc(places, count * sizeof *more);
    if (!more)
        return false;
    memset(more + place_count, 0, (count - place_count) * sizeof *more);
    places = more;
    place_count = count;
    return true;
}

bool stand_in_set(int fd, struct stand_in *stand_in)
{
    if ((size_t)fd >= place_count && (!stand_in || !grow(2 * (size_t)fd + 1)))
        return !stand_in;
    used_count += (size_t)(stand_in != NULL) - (size_t)(places[fd].stand_in != NULL);
    places[fd].stand_in = stand_in;
    if (used_count == 0) {
        free(places);
        places = NULL;
        place_count = 0;
    }
    return true;
}
