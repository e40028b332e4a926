#include "quic/host/driver.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "base/numbers.h"

/* One connection's share of a loop turn, and one socket's. */
#define BURSTS_PER_TURN 16
#define DATAGRAMS_PER_READ 32
#define READS_PER_TURN 16
#define DATAGRAM_BYTES 1536
/* A listener's clients share one socket. Without privilege, net.core.rmem_max and wmem_max limit this. */
#define SOCKET_BUFFER_BYTES (4 * 1024 * 1024)

struct control {
    alignas(struct cmsghdr) uint8_t bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) + CMSG_SPACE(sizeof(uint16_t))];
};

instant_t quic_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

static socklen_t length_of(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

bool quic_socket_adopt(struct quic_socket *socket, int fd)
{
    socklen_t length = sizeof socket->local;
    int segment_bytes;
    socket->fd = fd;
    socket->connected = false;
    socket->error = 0;
    if (getsockname(fd, &socket->local.sa, &length) != 0)
        return false;
    length = sizeof segment_bytes;
    socket->cannot_segment = getsockopt(fd, SOL_UDP, UDP_SEGMENT, &segment_bytes, &length) != 0;
    if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER_BYTES))
        set_option(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BUFFER_BYTES);
    if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER_BYTES))
        set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
    /* A machine with several addresses must answer from the one that was asked. */
    if (socket->local.sa.sa_family == AF_INET)
        return set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
    return set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
}

bool quic_socket_dial(struct quic_socket *own, const struct sockaddr *remote, const struct sockaddr *from,
                      struct quic_path *path)
{
    int fd = socket(remote->sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if ((from && bind(fd, from, length_of(from)) != 0) || connect(fd, remote, length_of(remote)) != 0 ||
        !quic_socket_adopt(own, fd)) {
        int error = errno;
        close(fd);
        own->fd = -1;
        errno = error;
        return false;
    }
    own->connected = true;
    *path = (struct quic_path){.local = own->local, .socket = own};
    memcpy(&path->remote, remote, length_of(remote));
    return true;
}

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t length)
{
    struct cmsghdr header = {.cmsg_len = CMSG_LEN(length), .cmsg_level = level, .cmsg_type = type};
    uint8_t *place = (uint8_t *)message->msg_control + message->msg_controllen;
    memcpy(place, &header, sizeof header);
    memcpy(place + CMSG_LEN(0), value, length);
    message->msg_controllen += CMSG_SPACE(length);
}

static bool send_once(const struct quic_path *path, const uint8_t *bytes, size_t length, uint16_t segment_bytes)
{
    struct quic_socket *socket = path->socket;
    struct control control = {0};
    struct iovec part = {(void *)bytes, length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control};
    if (!socket->connected) {
        message.msg_name = (void *)&path->remote;
        message.msg_namelen = length_of(&path->remote.sa);
        if (path->local.sa.sa_family == AF_INET)
            add_control(&message, IPPROTO_IP, IP_PKTINFO, &(struct in_pktinfo){.ipi_spec_dst = path->local.in.sin_addr},
                        sizeof(struct in_pktinfo));
        else
            add_control(&message, IPPROTO_IPV6, IPV6_PKTINFO,
                        &(struct in6_pktinfo){.ipi6_addr = path->local.in6.sin6_addr}, sizeof(struct in6_pktinfo));
    }
    if (length > segment_bytes)
        add_control(&message, SOL_UDP, UDP_SEGMENT, &segment_bytes, sizeof segment_bytes);
    if (sendmsg(socket->fd, &message, MSG_DONTWAIT) >= 0)
        return true;
    socket->error = errno;
    return false;
}

/* What the kernel does not take is lost like any other packet, and sent again. */
static void send_burst(const struct quic_burst *burst)
{
    struct quic_socket *socket = burst->path.socket;
    if (burst->length > burst->segment_bytes && !socket->cannot_segment) {
        if (send_once(&burst->path, burst->bytes, burst->length, (uint16_t)burst->segment_bytes) ||
            (errno != EIO && errno != EINVAL && errno != EMSGSIZE))
            return;
        /* The device cannot do checksums. The other two are about this one route. */
        socket->cannot_segment = errno == EIO;
    }
    for (size_t at = 0; at < burst->length; at += burst->segment_bytes)
        send_once(&burst->path, burst->bytes + at, least(burst->segment_bytes, burst->length - at), UINT16_MAX);
}

static void find_local_address(struct msghdr *message, ngtcp2_sockaddr_union *local)
{
    for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header; header = CMSG_NXTHDR(message, header)) {
        const uint8_t *value = CMSG_DATA(header);
        if (header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_PKTINFO)
            memcpy(&local->in.sin_addr, value + offsetof(struct in_pktinfo, ipi_addr), sizeof local->in.sin_addr);
        else if (header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_PKTINFO)
            memcpy(&local->in6.sin6_addr, value, sizeof local->in6.sin6_addr);
    }
}

static void deliver(struct quic_socket *socket, struct mmsghdr *datagram, instant_t now)
{
    struct msghdr *message = &datagram->msg_hdr;
    struct quic_path path = {socket->local, *(ngtcp2_sockaddr_union *)message->msg_name, socket};
    const uint8_t *bytes = message->msg_iov->iov_base;
    if (message->msg_flags & MSG_TRUNC)
        return;
    if (!socket->connected)
        find_local_address(message, &path.local);
    if (socket->server) {
        uint8_t reply[QUIC_PACKET_BYTES];
        size_t length = quic_server_receive(socket->server, &path, bytes, datagram->msg_len, reply, now);
        if (length > 0)
            send_once(&path, reply, length, UINT16_MAX);
    } else if (socket->connection) {
        quic_connection_receive(socket->connection, &path, bytes, datagram->msg_len, now);
    }
}

void quic_socket_read(struct quic_socket *socket)
{
    uint8_t bytes[DATAGRAMS_PER_READ][DATAGRAM_BYTES];
    ngtcp2_sockaddr_union senders[DATAGRAMS_PER_READ];
    struct control controls[DATAGRAMS_PER_READ];
    struct iovec parts[DATAGRAMS_PER_READ];
    struct mmsghdr datagrams[DATAGRAMS_PER_READ];
    for (int reads = 0, count = DATAGRAMS_PER_READ; reads < READS_PER_TURN && count == DATAGRAMS_PER_READ; reads++) {
        for (int i = 0; i < DATAGRAMS_PER_READ; i++) {
            parts[i] = (struct iovec){bytes[i], DATAGRAM_BYTES};
            datagrams[i].msg_hdr = (struct msghdr){.msg_name = &senders[i],
                                                   .msg_namelen = sizeof senders[i],
                                                   .msg_iov = &parts[i],
                                                   .msg_iovlen = 1,
                                                   .msg_control = &controls[i],
                                                   .msg_controllen = sizeof controls[i]};
        }
        count = recvmmsg(socket->fd, datagrams, DATAGRAMS_PER_READ, MSG_DONTWAIT, NULL);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            socket->error = errno;
        for (int i = 0; i < count; i++)
            deliver(socket, &datagrams[i], quic_clock());
    }
}

static void wake(struct quic_context *context, struct quic_connection *connection)
{
    struct quic_driver *driver = container_of(context, struct quic_driver, context);
    if (connection->woken_prev)
        return;
    if (!driver->woken)
        timer_set(driver->timers, &driver->reminder, 0);
    DL_APPEND2(driver->woken, connection, woken_prev, woken_next);
}

static void unwake(struct quic_driver *driver, struct quic_connection *connection)
{
    if (connection->woken_prev)
        DL_DELETE2(driver->woken, connection, woken_prev, woken_next); // NOLINT(clang-analyzer-core.NullDereference)
    connection->woken_prev = NULL;
}

static void remind(struct timer *timer)
{
    struct quic_driver *driver = container_of(timer, struct quic_driver, reminder);
    if (driver->woken)
        timer_set(driver->timers, timer, 0);
}

static void deadline_due(struct timer *timer)
{
    quic_connection_wake(container_of(timer, struct quic_connection, timer));
}

void quic_driver_init(struct quic_driver *driver, struct timers *timers, uint64_t budget_bytes)
{
    *driver = (struct quic_driver){
        .context = {.pool.budget_bytes = budget_bytes, .wake = wake}, .timers = timers, .reminder.fire = remind};
}

static void serve(struct quic_driver *driver, struct quic_connection *connection, struct quic_burst *burst)
{
    for (int count = 0; count < BURSTS_PER_TURN; count++) {
        /* Its events may wake it again. That needs no other turn, unless it happened in the last call. */
        unwake(driver, connection);
        if (quic_connection_send(connection, burst, quic_clock())) {
            send_burst(burst);
        } else if (connection->end && !connection->owes_close) {
            timer_cancel(driver->timers, &connection->timer);
            unwake(driver, connection);
            connection->woken_prev = connection; /* Nothing may list it now. */
            quic_connection_free(connection);
            return;
        } else {
            connection->timer.fire = deadline_due;
            timer_set(driver->timers, &connection->timer, quic_connection_deadline(connection));
            return;
        }
    }
    quic_connection_wake(connection);
}

void quic_driver_flush(struct quic_driver *driver)
{
    if (!driver->woken)
        return;
    struct quic_burst burst;
    struct quic_connection *connection;
    size_t count;
    DL_COUNT2(driver->woken, connection, count, woken_next);
    while (count-- > 0 && driver->woken)
        serve(driver, driver->woken, &burst);
    if (!driver->woken)
        timer_cancel(driver->timers, &driver->reminder);
}
