#include "disk/host/wakeup.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/host/mosquitto_api.h"
#include "disk/worker.h"

int wakeup_open(void)
{
    int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (descriptor >= 0 && mosquitto_wake_on(descriptor) != MOSQ_ERR_SUCCESS) {
        close(descriptor);
        return -1;
    }
    workers_signal(descriptor);
    return descriptor;
}

void wakeup_close(int eventfd)
{
    workers_signal(-1);
    if (eventfd >= 0)
        close(eventfd);
}
