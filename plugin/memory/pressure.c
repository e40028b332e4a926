#include "memory/pressure.h"

void pressure_set(struct pressure *pressure, unsigned causes, bool present)
{
    pressure->causes = present ? pressure->causes | causes : pressure->causes & ~causes;
    if (pressure_gives_way(pressure))
        return;
    if (!pressure_withholds_acks(pressure))
        pressure->state = PRESSURE_FLOWING;
    else if (pressure->state == PRESSURE_FLOWING)
        pressure->state = PRESSURE_PAUSED;
}

void pressure_hear(struct pressure *pressure, enum pressure_event event)
{
    enum pressure_state state = pressure->state;
    if (event == PRESSURE_PUBLISHES && state == PRESSURE_PAUSED)
        pressure->state = PRESSURE_INSISTING;
    else if (event == PRESSURE_OVERRUNS && (state == PRESSURE_PAUSED || state == PRESSURE_INSISTING))
        pressure->state = PRESSURE_STOPPED;
    else if (event == PRESSURE_DEADLOCK && state != PRESSURE_REFUSING)
        pressure->state = PRESSURE_UNBLOCKED;
    else if (event == PRESSURE_UNTANGLED && state == PRESSURE_UNBLOCKED)
        pressure->state = pressure_withholds_acks(pressure) ? PRESSURE_INSISTING : PRESSURE_FLOWING;
    else if (event == PRESSURE_NO_ROOM)
        pressure->state = PRESSURE_REFUSING;
}
