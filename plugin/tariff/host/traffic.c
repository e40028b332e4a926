#include "tariff/host/traffic.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/numbers.h"

#define IPV4_HEADER_BYTES 20
#define IPV6_HEADER_BYTES 40
#define TCP_HEADER_BYTES 20
#define TIMESTAMP_BYTES 12
/* Each end sends a FIN and an ACK. */
#define CLOSING_SEGMENTS 2

void traffic_follow(struct traffic_mark *mark, int fd)
{
    struct stat about = {0};
    struct sockaddr_in6 own = {0};
    socklen_t size = sizeof(own);
    if (fstat(fd, &about) == 0 && about.st_ino == mark->socket)
        return;
    bool is_ipv6 = getsockname(fd, (struct sockaddr *)&own, &size) == 0 && own.sin6_family == AF_INET6 &&
                   !IN6_IS_ADDR_V4MAPPED(&own.sin6_addr);
    *mark = (struct traffic_mark){about.st_ino, .ip_header_bytes = is_ipv6 ? IPV6_HEADER_BYTES : IPV4_HEADER_BYTES};
}

bool traffic_read(struct traffic_mark *mark, int fd, bool closing, struct traffic *traffic)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return false;
    *traffic = (struct traffic){.has_unsent = info.tcpi_notsent_bytes > 0};
    if (mark->closed)
        return true;
    /* Before Linux 4.19, resends are counted only as segments. */
    uint64_t sent_bytes = size > offsetof(struct tcp_info, tcpi_bytes_sent)
                              ? info.tcpi_bytes_sent
                              : info.tcpi_bytes_acked + (uint64_t)info.tcpi_total_retrans * info.tcpi_snd_mss;
    /* A connect that has failed may have wiped the counts. */
    if (info.tcpi_segs_out == 0 && info.tcpi_segs_in == 0) {
        info.tcpi_segs_out = mark->sent_segments + !mark->sent_segments;
        info.tcpi_segs_in = mark->received_segments;
    }
    uint64_t header_bytes =
        mark->ip_header_bytes + TCP_HEADER_BYTES + (info.tcpi_options & TCPI_OPT_TIMESTAMPS ? TIMESTAMP_BYTES : 0);
    uint32_t last_segments = closing && info.tcpi_bytes_acked ? CLOSING_SEGMENTS : 0;
    traffic->sent_bytes = most(sent_bytes, mark->sent_bytes) - mark->sent_bytes +
                          header_bytes * (info.tcpi_segs_out - mark->sent_segments + last_segments);
    traffic->received_bytes = most(info.tcpi_bytes_received, mark->received_bytes) - mark->received_bytes +
                              header_bytes * (info.tcpi_segs_in - mark->received_segments + last_segments);
    mark->sent_bytes = most(sent_bytes, mark->sent_bytes);
    mark->received_bytes = most(info.tcpi_bytes_received, mark->received_bytes);
    mark->sent_segments = info.tcpi_segs_out;
    mark->received_segments = info.tcpi_segs_in;
    mark->closed = closing;
    return true;
}
