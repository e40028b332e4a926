/* Whether what is sent to a subscriber is getting anywhere: for its keepalive, and to report it as stalled. */
#ifndef LANES_BROKER_PROGRESS_H
#define LANES_BROKER_PROGRESS_H

#include "broker/subscriber.h"

void progress_connected(struct subscriber *subscriber);
void progress_disconnected(struct subscriber *subscriber);
void progress_start_watching(struct subscriber *subscriber);

/* Something may be about to be sent. */
static inline void progress_watch(struct subscriber *subscriber)
{
    if (!subscriber->memory.watched)
        progress_start_watching(subscriber);
}

/* Since its last download or upload moved, or since its pause ended; -1 if there was none. */
int progress_idle_seconds(void *session);

#endif
