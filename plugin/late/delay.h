/* What a message can spend its time waiting for. */
#pragma once

enum delay {
    DELAY_SOCKET, /* First, because it is also the cause while nothing else is known to be */
    DELAY_OFFLINE,
    DELAY_CONGESTION,
    DELAY_PROBE,
    DELAY_SITE,
    DELAY_WINDOW,
    DELAY_ORDER,
    DELAY_SPOOL,
    DELAY_LINK, /* A bridge's */
    DELAY_PAUSED,
    DELAY_RATE,
    DELAY_QUOTA,
    DELAY_UNKNOWN,
    DELAY_COUNT,
};

/* As the `reason` of a subscriber's figures. */
const char *delay_name(enum delay delay);
/* For the log, after a time. */
const char *delay_text(enum delay delay);
