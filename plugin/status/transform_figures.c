#include "status/figures.h"
#include "transform/figures.h"

#define COUNTER(member) offsetof(struct transform_figures, counters.member)

const struct figure transform_table[] = {
    {"in/messages", FIGURE_COUNT, COUNTER(in_messages), "lanes_transform_in_messages_total", NULL,
     "Messages that it has run on."},
    {"out/messages", FIGURE_COUNT, COUNTER(out_messages), "lanes_transform_out_messages_total", NULL,
     "Outputs that it has made."},
    {"dropped/messages", FIGURE_COUNT, COUNTER(dropped_messages), "lanes_transform_dropped_messages_total", NULL,
     "Messages that had no output."},
    {"failed/messages", FIGURE_COUNT, COUNTER(failed_messages), "lanes_transform_failed_messages_total", NULL,
     "Messages that were set aside."},
    {"time/seconds", FIGURE_DURATION, COUNTER(time), "lanes_transform_seconds_total", NULL,
     "Time that the program has taken."},
    {0},
};
