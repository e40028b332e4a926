#include "session/host/socket.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/units.h"
#include "session/host/stand_in.h"

/* The socket is writable again at half of this: 65 ms of a 1 Mbit/s link, and time enough to refill a fast one. */
#define UNSENT_BYTES 16384
/* Linux's default for the last field of net.ipv4.tcp_wmem. */
#define USUAL_BUFFER_BYTES (4 * MEGABYTE)

void socket_prepare(int fd)
{
    const int unsent = UNSENT_BYTES, on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof unsent);
    /* Writes are already gathered per loop turn, so Nagle's algorithm could only add delay. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

bool socket_read_state(int fd, struct socket_state *state)
{
    const struct stand_in *stand_in = stand_in_of(fd);
    if (stand_in)
        return stand_in->calls->read_state(stand_in, state);
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    int outstanding;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || ioctl(fd, SIOCOUTQ, &outstanding) != 0)
        return false;
    *state = (struct socket_state){
        .acked_bytes = info.tcpi_bytes_acked,
        .outstanding_bytes = (uint32_t)outstanding,
        .unsent_bytes = info.tcpi_notsent_bytes,
        .segments = info.tcpi_data_segs_out,
        .retransmits = info.tcpi_total_retrans,
        .delivery_bytes_per_s = info.tcpi_delivery_rate,
        .round_trip = info.tcpi_rtt,
        .least_round_trip = info.tcpi_min_rtt == UINT32_MAX ? info.tcpi_rtt : info.tcpi_min_rtt,
        .sacked_bytes = (uint64_t)info.tcpi_sacked * info.tcpi_snd_mss,
        .window_bytes = (uint64_t)info.tcpi_snd_cwnd * info.tcpi_snd_mss,
        .pacing_bytes_per_s = info.tcpi_pacing_rate,
        .segment_bytes = info.tcpi_snd_mss,
        .in_slow_start = info.tcpi_snd_ssthresh >= INT32_MAX,
        .busy = (duration_t)(info.tcpi_busy_time - info.tcpi_rwnd_limited),
        .since_heard = info.tcpi_last_data_recv * MILLISECOND,
        .stuck = info.tcpi_backoff > 0 ||
                 (size > offsetof(struct tcp_info, tcpi_snd_wnd) && info.tcpi_snd_wnd < info.tcpi_snd_mss),
    };
    return true;
}

void socket_limit_rate(int fd, double bytes_per_s)
{
    struct stand_in *stand_in = stand_in_of(fd);
    if (stand_in) {
        stand_in->calls->limit_rate(stand_in, bytes_per_s);
        return;
    }
    const uint32_t rate = bytes_per_s >= 1 && bytes_per_s < UINT32_MAX ? (uint32_t)bytes_per_s : UINT32_MAX;
    setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &rate, sizeof rate);
}

struct socket_algorithm socket_algorithm(int fd)
{
    struct socket_algorithm algorithm = {0};
    socklen_t size = sizeof algorithm.name - 1;
    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, algorithm.name, &size);
    return algorithm;
}

bool socket_set_algorithm(int fd, const char *name)
{
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

bool socket_restart_bbr(int fd)
{
    /* Only a change of algorithm makes the kernel begin anew, and every kernel has Reno. */
    return socket_set_algorithm(fd, "bbr") && socket_set_algorithm(fd, "reno") && socket_set_algorithm(fd, "bbr");
}

int socket_outstanding_bytes(int fd)
{
    struct socket_state state;
    int bytes = 0;
    if (stand_in_of(fd))
        return socket_read_state(fd, &state) ? (int)state.outstanding_bytes : 0;
    ioctl(fd, SIOCOUTQ, &bytes);
    return bytes;
}

bool socket_has_unread(int fd)
{
    const struct stand_in *stand_in = stand_in_of(fd);
    if (stand_in)
        return stand_in->calls->has_unread(stand_in);
    int unread;
    return ioctl(fd, SIOCINQ, &unread) == 0 && unread > 0;
}

bool socket_was_closed(int fd)
{
    const struct stand_in *stand_in = stand_in_of(fd);
    if (stand_in)
        return stand_in->calls->was_closed(stand_in);
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) == 1;
}

uint64_t socket_default_buffer_bytes(void)
{
    uint64_t bytes = USUAL_BUFFER_BYTES;
    char line[64];
    FILE *file = fopen("/proc/sys/net/ipv4/tcp_wmem", "re");
    if (!file)
        return bytes;
    if (fgets(line, sizeof line, file) && strrchr(line, '\t'))
        parse_size(strrchr(line, '\t'), &bytes);
    (void)fclose(file);
    return bytes;
}
