#include "late/delay.h"

static const struct {
    const char *name, *text;
} delays[DELAY_COUNT] = {
    [DELAY_SOCKET] = {"socket", "behind earlier data in the socket"},
    [DELAY_OFFLINE] = {"offline", "offline"},
    [DELAY_CONGESTION] = {"congestion", "held for congestion"},
    [DELAY_PROBE] = {"probe", "held for a probe"},
    [DELAY_SITE] = {"site", "waiting for a turn at its site"},
    [DELAY_WINDOW] = {"window", "waiting for acks, with the window full"},
    [DELAY_ORDER] = {"order", "behind smaller messages in the order"},
    [DELAY_SPOOL] = {"spool", "being read from the spool"},
    [DELAY_LINK] = {"link", "on the link or behind earlier messages"},
    [DELAY_PAUSED] = {"paused", "while a command had paused some or all topics"},
    [DELAY_RATE] = {"rate", "held by bridge_rate"},
    [DELAY_QUOTA] = {"quota", "held by bridge_quota"},
    [DELAY_UNKNOWN] = {"unknown", "before late_after was set"},
};

const char *delay_name(enum delay delay)
{
    return delays[delay].name;
}

const char *delay_text(enum delay delay)
{
    return delays[delay].text;
}
