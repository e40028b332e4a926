#include "quic/connection.h"
#include "tariff/host/traffic.h"

/* IP's header and UDP's. */
#define IPV4_HEADERS_BYTES 28
#define IPV6_HEADERS_BYTES 48

struct traffic traffic_read_quic(struct traffic_mark *mark, const struct quic_connection *connection)
{
    struct quic_figures figures = quic_connection_figures(connection);
    ngtcp2_sockaddr_union remote = quic_connection_path(connection).remote;
    bool is_ipv6 = remote.sa.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&remote.in6.sin6_addr);
    uint64_t header_bytes = is_ipv6 ? IPV6_HEADERS_BYTES : IPV4_HEADERS_BYTES;
    struct traffic_mark before = *mark;
    *mark = (struct traffic_mark){.sent_bytes = figures.sent_bytes,
                                  .received_bytes = figures.received_bytes,
                                  .sent_segments = (uint32_t)figures.sent_packets,
                                  .received_segments = (uint32_t)figures.received_packets};
    return (struct traffic){
        mark->sent_bytes - before.sent_bytes + header_bytes * (mark->sent_segments - before.sent_segments),
        mark->received_bytes - before.received_bytes +
            header_bytes * (mark->received_segments - before.received_segments),
        connection->unsent_bytes > 0,
    };
}
