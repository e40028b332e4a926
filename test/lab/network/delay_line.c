/* Delays and loses packets between two TUN or TAP devices, for kernels without netem.
 *
 *     lanes-delay tun|tap SEED FROM_NAMESPACE FROM_DEVICE TO_NAMESPACE TO_DEVICE
 *
 * It prints "ready" once both devices exist. They vanish when standard input closes. Each line of standard input
 * sets one direction (0 is FROM to TO): "DIRECTION DELAY_S LOSS_AFTER_PASS LOSS_AFTER_LOSS JITTER_S BURST_S". The two
 * losses are the probabilities of Gilbert's model; equal values give independent losses. With BURST_S they apply to
 * spells of that length, not to packets. The line "?" asks for "PACKETS LATE": how many it has carried, and how many
 * of those a busy machine made late. */
#include "../load/support.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    PACKET_MAX_BYTES = 65536,
    READS_PER_TURN = 64,
    /* A second of full packets at 3 Gbit/s. The rate limit in front keeps real runs far below it. */
    QUEUE_MAX_PACKETS = 250000,
};

/* A fifth of the shortest delay in the main scenarios. */
#define LATE_NS (5 * NS_PER_MS)

struct packet {
    struct packet *next;
    int64_t due_ns;
    size_t length;
    uint8_t bytes[];
};

struct direction {
    int from_fd, to_fd;
    int64_t delay_ns;
    double loss_after_pass, loss_after_loss;
    bool lost_last;
    int64_t burst_ns, spell_ends_ns;
    int64_t jitter_ns, extra_delay_ns, extra_delay_ends_ns;
    uint64_t random_state;
    struct packet *head, *tail;
    size_t queued, carried, late;
};

static int open_device(const char *kind, const char *namespace_path, const char *name)
{
    enter_namespace(namespace_path);
    struct ifreq request = {.ifr_flags = (short)(IFF_NO_PI | (strcmp(kind, "tap") == 0 ? IFF_TAP : IFF_TUN))};
    (void)snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
        die("cannot create %s through /dev/net/tun: %m", name);
    return fd;
}

static double draw(struct direction *way)
{
    return (double)(next_random(&way->random_state) >> 11) / (double)(1ULL << 53);
}

static bool loses_next(struct direction *way, int64_t now_ns)
{
    if (now_ns >= way->spell_ends_ns) {
        way->lost_last = draw(way) < (way->lost_last ? way->loss_after_loss : way->loss_after_pass);
        way->spell_ends_ns = now_ns + way->burst_ns;
    }
    return way->lost_last;
}

/* Packets keep their order, as on a radio link. So a draw lasts a while: with one for each packet, a busy link would
 * always have the longest delay. */
static int64_t next_due_ns(struct direction *way, int64_t now_ns)
{
    if (way->jitter_ns && now_ns >= way->extra_delay_ends_ns) {
        way->extra_delay_ns = (int64_t)(draw(way) * (double)way->jitter_ns);
        way->extra_delay_ends_ns = now_ns + way->jitter_ns;
    }
    return later(now_ns + way->delay_ns + way->extra_delay_ns, way->head ? way->tail->due_ns : 0);
}

static void take_packets(struct direction *way)
{
    static uint8_t bytes[PACKET_MAX_BYTES];
    for (int i = 0; i < READS_PER_TURN; i++) {
        ssize_t length = read(way->from_fd, bytes, sizeof bytes);
        if (length <= 0)
            return;
        int64_t now_ns = monotonic_ns();
        if (loses_next(way, now_ns) || way->queued == QUEUE_MAX_PACKETS)
            continue;
        struct packet *packet = allocate(1, sizeof *packet + (size_t)length);
        packet->due_ns = next_due_ns(way, now_ns);
        packet->length = (size_t)length;
        memcpy(packet->bytes, bytes, packet->length);
        if (way->head)
            way->tail->next = packet;
        else
            way->head = packet;
        way->tail = packet;
        way->queued++;
    }
}

/* Returns when the next packet is due. */
static int64_t release_packets(struct direction *way, int64_t now_ns)
{
    while (way->head && way->head->due_ns <= now_ns) {
        struct packet *packet = way->head;
        way->head = packet->next;
        way->queued--;
        way->carried++;
        way->late += now_ns - packet->due_ns > LATE_NS;
        /* A device that is down refuses the packet, as a cut wire would. */
        ssize_t written = write(way->to_fd, packet->bytes, packet->length);
        (void)written;
        free(packet);
    }
    return way->head ? way->head->due_ns : NEVER_NS;
}

static bool read_command(struct direction ways[2])
{
    char line[256];
    if (!fgets(line, sizeof line, stdin))
        return false;
    if (line[0] == '?') {
        announce("%zu %zu", ways[0].carried + ways[1].carried, ways[0].late + ways[1].late);
        return true;
    }
    char *rest = line;
    struct direction *way = &ways[strtol(rest, &rest, 10) != 0];
    way->delay_ns = (int64_t)(strtod(rest, &rest) * NS_PER_S);
    way->loss_after_pass = strtod(rest, &rest);
    way->loss_after_loss = strtod(rest, &rest);
    way->jitter_ns = (int64_t)(strtod(rest, &rest) * NS_PER_S);
    way->burst_ns = (int64_t)(strtod(rest, &rest) * NS_PER_S);
    way->extra_delay_ns = earlier(way->extra_delay_ns, way->jitter_ns);
    way->spell_ends_ns = 0;
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 7)
        die("usage: lanes-delay tun|tap SEED FROM_NAMESPACE FROM_DEVICE TO_NAMESPACE TO_DEVICE");
    uint64_t seed = strtoull(argv[2], NULL, 10);
    int from_fd = open_device(argv[1], argv[3], argv[4]);
    int to_fd = open_device(argv[1], argv[5], argv[6]);
    static struct direction ways[2];
    ways[0] = (struct direction){.from_fd = from_fd, .to_fd = to_fd, .random_state = seed};
    ways[1] = (struct direction){.from_fd = to_fd, .to_fd = from_fd, .random_state = ~seed};

    prctl(PR_SET_TIMERSLACK, 1UL);
    /* Unbuffered, so that poll sees every line that has not been read. */
    (void)setvbuf(stdin, NULL, _IONBF, 0);
    announce("ready");

    struct pollfd watched[] = {{from_fd, POLLIN, 0}, {to_fd, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    for (;;) {
        int64_t now_ns = monotonic_ns();
        int64_t due_ns = earlier(release_packets(&ways[0], now_ns), release_packets(&ways[1], now_ns));
        struct timespec wait = to_timespec(later(0, due_ns - monotonic_ns()));
        if (ppoll(watched, 3, due_ns == NEVER_NS ? NULL : &wait, NULL) < 0)
            continue;
        if (watched[2].revents && !read_command(ways))
            return 0;
        for (int i = 0; i < 2; i++) {
            if (watched[i].revents & POLLERR)
                die("a device was removed");
            if (watched[i].revents)
                take_packets(&ways[i]);
        }
    }
}
