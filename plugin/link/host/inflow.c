#include "link/host/inflow.h"

#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "session/host/stand_in.h"

/* A sender that finds the window shut knocks with probes. BSD's first takes 5 s, of which the keepalive covers one. */
#define FIRST_KNOCK (4 * SECOND)
/* Linux backs off to one in two minutes, and Windows to one in four. */
#define LONGEST_KNOCK_INTERVAL (300 * SECOND)

/* Linux shuts the window only with over half of the buffer used, and what is left a sixteenth or under a segment. It
 * reckons that room at about half of its size, for overhead. */
static bool window_may_be_shut(int fd, uint32_t segment_bytes)
{
    uint32_t memory[SK_MEMINFO_VARS];
    socklen_t size = sizeof memory;
    if (getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size) != 0)
        return socket_has_unread(fd);
    uint64_t used = memory[SK_MEMINFO_RMEM_ALLOC], limit = memory[SK_MEMINFO_RCVBUF];
    return used >= limit / 2 && used + limit / 8 + 4 * (uint64_t)segment_bytes >= limit;
}

duration_t inflow_silence(struct inflow *inflow, int fd, instant_t now)
{
    const struct stand_in *stand_in = stand_in_of(fd);
    if (stand_in)
        return stand_in->calls->silence(stand_in, now);
    struct tcp_info tcp = {0};
    socklen_t size = sizeof tcp;
    /* A Unix socket does not show whether its sender is blocked. */
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &size) != 0)
        return socket_has_unread(fd) ? 0 : NEVER;

    if (tcp.tcpi_bytes_received != inflow->received_bytes)
        inflow->knocked_at = 0;
    else if (tcp.tcpi_segs_in != inflow->segments)
        inflow->knocked_at = now;
    inflow->received_bytes = tcp.tcpi_bytes_received;
    inflow->segments = tcp.tcpi_segs_in;

    duration_t silence = tcp.tcpi_last_data_recv * MILLISECOND;
    if (!window_may_be_shut(fd, tcp.tcpi_rcv_mss))
        return silence;
    bool knocks = inflow->knocked_at && now - inflow->knocked_at < LONGEST_KNOCK_INTERVAL;
    return knocks ? 0 : later(silence - FIRST_KNOCK, 0);
}
