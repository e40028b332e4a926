#include "site/site.h"

#include <math.h>
#include <utlist.h>

/* With no ack for this many round trips, a transfer is not using the link: TCP repairs a loss in two or three. */
#define SILENT_ROUND_TRIPS 4
/* Linux delays an ack by 40 ms, and by at most 200. */
#define LEAST_SILENCE (50 * MILLISECOND)
/* TCP's own least window, two segments. A rate that was measured during an outage can be next to nothing, and the
 * kernel would sit out the pause that it gave one packet, even after the limit has risen. */
#define LEAST_WINDOW_BYTES 2896

void site_init(struct site *site)
{
    *site = (struct site){0};
    site_width_init(&site->width);
}

static void set_load(struct site *site, struct site_member *member, uint64_t bytes)
{
    double load = site_width_load(&site->width, bytes);
    site->load += load - member->load;
    member->load = load;
}

static void begin_sending(struct site *site, struct site_member *member)
{
    if (!member->prev) {
        DL_APPEND(site->sending, member);
        site->sending_count++;
    }
}

static void end_sending(struct site *site, struct site_member *member)
{
    if (!member->prev)
        return;
    set_load(site, member, 0);
    DL_DELETE(site->sending, member);
    member->prev = NULL;
    member->remaining_bytes = 0;
    /* Rounding must not add up over a site's life. */
    if (--site->sending_count == 0)
        site->load = 0;
}

static void stop_waiting(struct site *site, struct site_member *member)
{
    if (heap_holds(&site->waiting, &member->place)) {
        heap_remove(&site->waiting, &member->place);
        site->waiting_count--;
    }
}

bool site_request(struct site *site, struct site_member *member, uint32_t bytes, instant_t waiting_since)
{
    if (member->granted)
        return true;
    bool first = !site->waiting.least || waiting_since <= site->waiting.least->key;
    if (first && site->load < site->width.transfers)
        return true;
    member->wanted_bytes = bytes;
    if (!heap_holds(&site->waiting, &member->place)) {
        heap_push(&site->waiting, &member->place, waiting_since);
        site->waiting_count++;
    }
    return false;
}

void site_start(struct site *site, struct site_member *member, uint32_t bytes, uint64_t window_bytes, instant_t now)
{
    stop_waiting(site, member);
    member->granted = false;
    member->window_bytes = window_bytes;
    site->window_bytes += window_bytes;
    if (member->remaining_bytes == 0)
        member->started_at = member->advanced_at = now;
    member->remaining_bytes += bytes;
    begin_sending(site, member);
    set_load(site, member, member->remaining_bytes);
}

void site_withdraw(struct site *site, struct site_member *member)
{
    stop_waiting(site, member);
    if (!member->granted)
        return;
    member->granted = false;
    if (member->remaining_bytes == 0)
        end_sending(site, member);
    else
        set_load(site, member, member->remaining_bytes);
}

void site_leave(struct site *site, struct site_member *member)
{
    site_withdraw(site, member);
    end_sending(site, member);
}

void site_report(struct site *site, struct site_member *member, const struct site_progress *progress, instant_t now)
{
    member->granted = false;
    member->remaining_bytes = progress->remaining_bytes;
    member->window_bytes = progress->window_bytes;
    site->sample.delivered_bytes += progress->delivered_bytes;
    if (progress->delivered_bytes > 0)
        member->advanced_at = now;
    if (member->remaining_bytes == 0) {
        end_sending(site, member);
        return;
    }

    duration_t patience =
        later(SILENT_ROUND_TRIPS * later(progress->round_trip, site->width.round_trip), LEAST_SILENCE);
    if (progress->stuck || now - member->advanced_at > patience) {
        set_load(site, member, 0);
        return;
    }
    set_load(site, member, member->remaining_bytes);
    int64_t unsent_bytes = (int64_t)member->remaining_bytes - (int64_t)progress->flight_bytes;
    site->sample.window_bytes += (uint64_t)earlier((int64_t)member->window_bytes, later(unsent_bytes, 0));
    /* Until its first ack, TCP's round trip is from before the transfer. */
    if (member->advanced_at > member->started_at) {
        site->sample.transfers++;
        site->sample.round_trips += progress->round_trip;
        site->sample.least_round_trips += progress->least_round_trip;
    }
}

void site_review(struct site *site, instant_t now)
{
    site->sample.load = site->load;
    site->sample.waiting = site->waiting_count > 0;
    site_width_sample(&site->width, &site->sample, now);
    site_rate_sample(&site->rate, &site->width, &site->sample, now);
    site->window_bytes = site->sample.window_bytes;
    site->sample = (struct site_sample){0};
}

/* In proportion to TCP's windows, so that one which is still small does not keep a share that it cannot use. */
double site_share(const struct site *site, const struct site_member *member)
{
    if (member->remaining_bytes == 0)
        return 0;
    double share = site_rate_limit(&site->rate, &site->width);
    if (member->window_bytes < site->window_bytes)
        share *= (double)member->window_bytes / (double)site->window_bytes;
    return share > 0 ? fmax(share, LEAST_WINDOW_BYTES / to_seconds(later(site->width.round_trip, 1))) : 0;
}

struct site_member *site_grant(struct site *site)
{
    if (!site->waiting.least || site->load >= site->width.transfers)
        return NULL;
    struct site_member *member = container_of(site->waiting.least, struct site_member, place);
    stop_waiting(site, member);
    member->granted = true;
    begin_sending(site, member);
    set_load(site, member, member->remaining_bytes + member->wanted_bytes);
    return member;
}
