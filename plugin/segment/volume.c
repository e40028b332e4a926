#include "segment/volume.h"

#include <errno.h>

static int any_segment(void *context, uint64_t name, uint64_t bytes)
{
    (void)context, (void)name, (void)bytes;
    return -EEXIST;
}

bool volume_has_segments(struct volume *volume)
{
    return volume->list(volume, any_segment, NULL) == -EEXIST;
}

static int remove_segment(void *context, uint64_t name, uint64_t bytes)
{
    struct volume *volume = context;
    (void)bytes;
    volume->remove(volume, name);
    return 0;
}

int volume_remove_all(struct volume *volume)
{
    return volume->list(volume, remove_segment, volume);
}
