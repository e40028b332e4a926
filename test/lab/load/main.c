/* lanes-load PLAN: connects every client, runs the load, and reports to the lab on standard output.
 *
 *     connected                     it then waits for a line on standard input
 *     start ZERO_NS                 when, on the monotonic clock, the run will begin
 *     progress DELIVERED EXPECTED   twice a second
 *     publisher ..., subscriber ... the counts of each, in the plan's order
 *     end COMPLETE WORST_LAG_NS
 *
 * It exits when standard input closes, and keeps its connections until then. */
#include "load.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    EVENTS_PER_TURN = 64,
    CONNECTING_AT_ONCE = 64, /* Mosquitto listens with a backlog of 100 */
};

#define TICK_NS (20 * NS_PER_MS)
#define PROGRESS_NS (500 * NS_PER_MS)
#define CONNECT_PATIENCE_NS (60 * NS_PER_S)
/* Time for a doubled last message to show. */
#define LINGER_NS (300 * NS_PER_MS)

static int timer_fd;
static bool may_start;

static void read_input(void)
{
    char byte = 0;
    if (read(STDIN_FILENO, &byte, 1) <= 0)
        _exit(0);
    may_start = true;
}

static void watch_fd(const struct load *load, int fd, void *tag)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = tag};
    if (epoll_ctl(load->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        die("cannot watch descriptor %d (standard input must be a pipe or a terminal): %m", fd);
}

static void serve_until(struct load *load, int64_t deadline_ns)
{
    static int64_t armed_ns;
    int64_t quic_ns = quic_links_turn_ns();
    if (quic_ns != NEVER_NS)
        deadline_ns = earlier(deadline_ns, quic_ns - load->zero_ns);
    bool is_future = deadline_ns > load->now_ns;
    if (is_future && armed_ns != load->zero_ns + deadline_ns) {
        armed_ns = load->zero_ns + deadline_ns;
        timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = to_timespec(armed_ns)}, NULL);
    }
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(load->epoll_fd, events, EVENTS_PER_TURN, is_future ? -1 : 0);
    for (int i = 0; i < count; i++) {
        if (!events[i].data.ptr)
            read_input();
        else if (events[i].data.ptr != &timer_fd)
            client_handle(events[i].data.ptr, events[i].events);
    }
    load->now_ns = monotonic_ns() - load->zero_ns;
    if (load->started && is_future)
        load->worst_lag_ns = later(load->worst_lag_ns, load->now_ns - deadline_ns);
}

static struct client *client_at(const struct load *load, size_t index)
{
    return index < load->publisher_count ? &load->publishers[index].client
                                         : &load->subscribers[index - load->publisher_count].client;
}

static void connect_all(struct load *load)
{
    size_t total = load->publisher_count + load->subscriber_count;
    size_t begun = 0;
    load->now_ns = monotonic_ns();
    while (load->prepared_count < total) {
        for (; begun < total && begun - load->prepared_count < CONNECTING_AT_ONCE; begun++) {
            if (begun < load->publisher_count && load->publishers[begun].connects_per_message)
                client_prepared(client_at(load, begun));
            else
                client_connect(client_at(load, begun));
        }
        size_t prepared_before = load->prepared_count;
        int64_t deadline_ns = load->now_ns + CONNECT_PATIENCE_NS;
        while (load->prepared_count == prepared_before && prepared_before < total) {
            if (load->now_ns >= deadline_ns)
                die("only %zu of %zu clients could connect", load->prepared_count, total);
            serve_until(load, deadline_ns);
        }
    }
}

static void tick(struct load *load)
{
    for (size_t i = 0; i < load->subscriber_count; i++)
        subscriber_tick(&load->subscribers[i]);
    for (size_t i = 0; i < load->publisher_count + load->subscriber_count; i++)
        client_keep_alive(client_at(load, i));
}

static void report_progress(const struct load *load)
{
    uint64_t delivered = 0;
    uint64_t expected = 0;
    for (size_t i = 0; i < load->publisher_count; i++) {
        delivered += load->publishers[i].delivered;
        expected += (uint64_t)load->publishers[i].sent * load->publishers[i].audience;
    }
    announce("progress %" PRIu64 " %" PRIu64, delivered, expected);
}

static bool has_given_up(const struct load *load)
{
    return load->now_ns > load->duration_ns + load->drain_ns ||
           load->now_ns > later(load->duration_ns, load->last_read_ns) + SILENCE_NS;
}

/* Returns whether everything arrived. */
static bool run(struct load *load)
{
    int64_t tick_ns = load->now_ns;
    int64_t progress_ns = 0;
    int64_t end_ns = NEVER_NS;
    while (load->now_ns < end_ns) {
        if (load->now_ns >= tick_ns) {
            tick(load);
            tick_ns = load->now_ns + TICK_NS;
        }
        if (load->now_ns >= progress_ns) {
            report_progress(load);
            progress_ns = load->now_ns + PROGRESS_NS;
        }
        int64_t deadline_ns = tick_ns;
        bool done = true;
        for (size_t i = 0; i < load->publisher_count; i++) {
            deadline_ns = earlier(deadline_ns, publisher_run(&load->publishers[i]));
            done = done && publisher_is_done(&load->publishers[i]);
        }
        if (done)
            end_ns = earlier(end_ns, load->now_ns + LINGER_NS);
        else if (has_given_up(load))
            return false;
        serve_until(load, deadline_ns);
    }
    return true;
}

int main(int argc, char **argv)
{
    static struct load load;
    if (argc != 2)
        die("usage: lanes-load PLAN");
    (void)signal(SIGPIPE, SIG_IGN);
    plan_read(&load, argv[1]);
    load.epoll_fd = epoll_create1(0);
    timer_fd = timerfd_create(CLOCK_MONOTONIC, 0);
    watch_fd(&load, timer_fd, &timer_fd);
    watch_fd(&load, STDIN_FILENO, NULL);

    connect_all(&load);
    announce("connected");
    while (!may_start)
        serve_until(&load, load.now_ns + NS_PER_S);
    load.zero_ns = monotonic_ns() + load.settle_ns;
    load.now_ns = -load.settle_ns;
    load.started = true;
    announce("start %" PRId64, load.zero_ns);
    bool complete = run(&load);

    if (fclose(load.records) != 0)
        die("cannot write the records: %m");
    for (size_t i = 0; i < load.publisher_count; i++)
        publisher_report(&load.publishers[i]);
    for (size_t i = 0; i < load.subscriber_count; i++)
        subscriber_report(&load.subscribers[i]);
    announce("end %d %" PRId64, complete, load.worst_lag_ns);
    while (getchar() != EOF) {
    }
    return 0;
}
