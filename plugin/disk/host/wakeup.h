/* Has a worker's result end the sleep of the broker's loop, so that nothing polls for it. */
#pragma once

/* Call in the first loop turn. Returns an eventfd for wakeup_close(), or -1 with errno set. */
int wakeup_open(void);
/* Once every worker has stopped. */
void wakeup_close(int eventfd);
