/* The log of late messages. Lines are written from a timer, because a line can itself be a message. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "late/host/late.h"

/* For each class: of one client, and of all. A broker in lasting trouble writes under 100 MB a day. */
static const struct ration {
    int burst;
    duration_t interval;
} for_one = {20, 5 * SECOND}, for_all = {40, SECOND / 2};

/* All the bursts at once. */
#define RING_MESSAGES 128
#define SUMMARY_INTERVAL (10 * SECOND)
#define DELAYS_TEXT_BYTES 400

static const char *describe_delays(const struct late_message *message, char text[DELAYS_TEXT_BYTES])
{
    bool told[DELAY_COUNT] = {false};
    *text = '\0';
    for (int used = 0; used < DELAYS_TEXT_BYTES;) {
        enum delay longest = DELAY_COUNT;
        for (enum delay delay = 0; delay < DELAY_COUNT; delay++)
            if (!told[delay] && message->seconds[delay] >= SHORTEST_DELAY_SECONDS &&
                (longest == DELAY_COUNT || message->seconds[delay] > message->seconds[longest]))
                longest = delay;
        if (longest == DELAY_COUNT)
            break;
        told[longest] = true;
        used += snprintf(text + used, (size_t)(DELAYS_TEXT_BYTES - used), "%s%.3f s %s", used ? ", " : "",
                         message->seconds[longest], delay_text(longest));
    }
    return text;
}

static void log_message(const char *lead, const struct late_message *message)
{
    char delays[DELAYS_TEXT_BYTES];
    lanes_log(MOSQ_LOG_NOTICE, "%s for %s %s on %s (%" PRIu64 " bytes) waited %.3f s: %s.", lead,
              message->is_bridge ? "bridge" : "client", message->client, message->topic, message->bytes,
              to_seconds(message->wait), describe_delays(message, delays));
}

static void log_new(struct timer *timer)
{
    struct late *late = container_of(timer, struct late, log_timer);
    for (uint64_t end = late->added; late->logged < end; late->logged++)
        log_message("A late message", &late->ring[late->logged % RING_MESSAGES]);
}

static void log_summary(struct timer *timer)
{
    struct late *late = container_of(timer, struct late, summary_timer);
    struct late_message worst = late->worst_skipped;
    char lead[96];
    if (!late->skipped)
        return;
    snprintf(lead, sizeof lead, "%" PRIu64 " more late message(s) were not logged. The worst,", late->skipped);
    late->skipped = 0;
    log_message(lead, &worst);
}

bool late_log_open(struct late *late)
{
    late->log_timer.fire = log_new;
    late->summary_timer.fire = log_summary;
    late->added = late->logged = 0;
    return (late->ring = calloc(RING_MESSAGES, sizeof *late->ring)) != NULL;
}

void late_log_close(struct late *late)
{
    timer_cancel(&late->lanes->timers, &late->log_timer);
    timer_cancel(&late->lanes->timers, &late->summary_timer);
    free(late->ring);
    late->ring = NULL;
    late->skipped = 0;
}

/* Each line moves `paid_at` on by an interval, and it may be a burst of them ahead. */
static bool allows(const struct ration *ration, instant_t paid_at, instant_t now)
{
    return paid_at - now <= (ration->burst - 1) * ration->interval;
}

struct late_message *late_log_add(struct late *late, struct late_track *track, enum late_class kind, duration_t wait)
{
    struct timers *timers = &late->lanes->timers;
    instant_t now = late->lanes->now, *own = &track->lines_paid_at[kind], *all = &late->lines_paid_at[kind];
    late->total++;
    if (allows(&for_one, *own, now) && allows(&for_all, *all, now) && late->added - late->logged < RING_MESSAGES) {
        *own = later(*own, now) + for_one.interval;
        *all = later(*all, now) + for_all.interval;
        timer_set_by(timers, &late->log_timer, now);
        return &late->ring[late->added++ % RING_MESSAGES];
    }
    timer_set_by(timers, &late->summary_timer, now + SUMMARY_INTERVAL);
    return late->skipped++ == 0 || wait > late->worst_skipped.wait ? &late->worst_skipped : NULL;
}

size_t late_log_latest(const struct late *late, struct late_message messages[static LATE_ROWS])
{
    size_t count = late->ring ? least(late->added, LATE_ROWS) : 0;
    for (size_t i = 0; i < count; i++)
        messages[i] = late->ring[(late->added - 1 - i) % RING_MESSAGES];
    return count;
}
