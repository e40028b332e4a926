/* Preloaded into a broker, so that the calendar by which things expire moves only when a script says so. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static _Atomic int64_t *now_s;

static void map_clock(void)
{
    const char *path = getenv("LANES_CLOCK");
    int file = path ? open(path, O_RDONLY) : -1;
    if (file < 0)
        abort();
    now_s = mmap(NULL, sizeof(*now_s), PROT_READ, MAP_SHARED, file, 0);
    if (now_s == MAP_FAILED)
        abort();
    close(file);
}

time_t time(time_t *result)
{
    /* The first call comes before there is a second thread. */
    if (!now_s)
        map_clock();
    time_t now = (time_t)atomic_load(now_s);
    if (result)
        *result = now;
    return now;
}
