#include "site/site.h"

#include <math.h>
#include <utlist.h>

/* Before any rate is known. Their first windows are the fewest that time the link if a packet is lost. */
#define FIRST_TRANSFERS 3
/* This part of the limit is shared equally, so that a young transfer is near speed when its elders end. With a half,
 * the small p99 in `site` at 5 Mbit/s is 1.2 s in place of 1.0. */
#define EQUAL_PART (2.0 / 3)
/* Rates differ if they do by this factor, as in BBR (Cardwell et al., 2016). */
#define DIFFERENT 1.25
/* With no ack for this many round trips, a transfer is not using the link: TCP repairs a loss in two or three. */
#define SILENT_ROUND_TRIPS 4
/* Linux delays an ack by 40 ms, and by at most 200. */
#define LEAST_SILENCE (50 * MILLISECOND)

void site_init(struct site *site)
{
    *site = (struct site){0};
    flow_init(&site->flow);
    site->horizon = flow_horizon(&site->flow, 0);
}

static bool is_brief(const struct site *site)
{
    return fmax((double)site->started_bytes, (double)site->expected_bytes) < flow_brief_bytes(&site->flow);
}

static bool is_paced(const struct site *site)
{
    return !is_brief(site) && flow_is_paced(&site->flow);
}

static duration_t queue_of(const struct site_member *member)
{
    return later(member->latest.round_trip - member->latest.least_round_trip, 0);
}

static double wanted_rate(const struct site_member *member)
{
    return member->stalled ? 0 : member->latest.wanted_rate;
}

/* Whether its own TCP keeps it below both `rate` and what the site offers it. */
static bool stays_below(const struct site *site, const struct site_member *member, double rate)
{
    double offered = member->share > 0 ? member->share : flow_limit(&site->flow);
    return !member->latest.speeding_up && wanted_rate(member) > 0 &&
           DIFFERENT * wanted_rate(member) < fmin(rate, offered);
}

bool site_member_lags(const struct site *site, const struct site_member *member)
{
    return member->latest.restartable && stays_below(site, member, member->ceiling > 0 ? member->ceiling : INFINITY) &&
           !flow_is_full(&site->flow, flow_own_queue(&site->flow, queue_of(member)));
}

/* The most that it can send; 0 if nothing but the site's link is known to limit it. */
static double reach_of(const struct site *site, const struct site_member *member)
{
    if (member->ceiling > 0)
        return member->ceiling;
    bool held_back = stays_below(site, member, INFINITY) && !site_member_lags(site, member) &&
                     !flow_is_full(&site->flow, flow_own_queue(&site->flow, site->flow.queue));
    return held_back ? DIFFERENT * wanted_rate(member) : site->ceiling;
}

static double load_of(const struct site *site, const struct site_member *member, uint64_t bytes)
{
    if (member->stalled || bytes == 0)
        return 0;
    if (site->flow.rate.top == 0)
        return 1.0 / (FIRST_TRANSFERS - 1);
    double load = (double)bytes / (site->flow.rate.top * to_seconds(site->horizon)), reach = reach_of(site, member);
    return reach > 0 ? fmin(load, reach / flow_limit(&site->flow)) : load;
}

static void set_load(struct site *site, struct site_member *member, uint64_t bytes)
{
    double load = load_of(site, member, bytes);
    site->load += load - member->load;
    site->moving_count += (uint32_t)((load > 0) - (member->load > 0));
    member->load = load;
}

static bool has_room(const struct site *site)
{
    return !site->sending || is_brief(site) || site->load - site->sending->prev->load < 1;
}

double site_width(const struct site *site)
{
    return site->moving_count ? 1 + ceil(site->moving_count / site->load) : FIRST_TRANSFERS;
}

/* Each message starts as the youngest, or a member with a backlog would keep the largest share. */
static void begin_sending(struct site *site, struct site_member *member)
{
    if (member->prev) {
        DL_DELETE(site->sending, member);
    } else {
        site->sending_count++;
        member->stalled = member->queues_alone = false;
        member->round_bytes = 0;
    }
    DL_APPEND(site->sending, member);
}

static void end_sending(struct site *site, struct site_member *member)
{
    if (!member->prev)
        return;
    set_load(site, member, 0);
    DL_DELETE(site->sending, member);
    member->prev = NULL;
    member->latest = (struct site_progress){0};
    member->share = 0;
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
    if (first && has_room(site))
        return true;
    member->wanted_bytes = bytes;
    if (!heap_holds(&site->waiting, &member->place)) {
        heap_push(&site->waiting, &member->place, waiting_since);
        site->waiting_count++;
    }
    return false;
}

void site_start(struct site *site, struct site_member *member, uint32_t bytes, instant_t now)
{
    stop_waiting(site, member);
    if (site->moving_count == 0) {
        site->started_bytes = 0;
        site->expected_bytes = (uint64_t)bytes * site->member_count;
    }
    site->started_bytes += bytes;
    if (!member->granted)
        begin_sending(site, member);
    member->granted = false;
    if (member->latest.remaining_bytes == 0) {
        member->started_at = member->advanced_at = now;
        member->share = is_paced(site) ? flow_limit(&site->flow) / (site->moving_count + 1) : 0;
    }
    member->latest.remaining_bytes += bytes;
    set_load(site, member, member->latest.remaining_bytes);
}

void site_withdraw(struct site *site, struct site_member *member)
{
    stop_waiting(site, member);
    if (!member->granted)
        return;
    member->granted = false;
    if (member->latest.remaining_bytes == 0)
        end_sending(site, member);
    else
        set_load(site, member, member->latest.remaining_bytes);
}

void site_leave(struct site *site, struct site_member *member)
{
    site_withdraw(site, member);
    end_sending(site, member);
}

void site_report(struct site *site, struct site_member *member, const struct site_progress *progress, instant_t now)
{
    struct flow_look *look = &site->look;
    member->granted = false;
    member->latest = *progress;
    member->round_bytes += progress->delivered_bytes;
    look->delivered_bytes += progress->delivered_bytes;
    look->resent_bytes += progress->resent_bytes;
    if (progress->delivered_bytes > 0)
        member->advanced_at = now;
    duration_t round_trip = later(progress->round_trip, site->flow.least_round_trip + site->flow.queue);
    member->stalled =
        progress->stuck || now - member->advanced_at > later(SILENT_ROUND_TRIPS * round_trip, LEAST_SILENCE);

    bool is_timed = !member->stalled && progress->least_round_trip > 0;
    /* Until its first ack, TCP's round trip is from before the transfer. */
    if (is_timed && member->advanced_at == member->started_at) {
        flow_queue_before(&site->flow, queue_of(member));
    } else if (is_timed && (!look->least_round_trip || queue_of(member) < look->queue)) {
        look->queue = queue_of(member);
        look->least_round_trip = progress->least_round_trip;
    }
    if (progress->remaining_bytes == 0)
        end_sending(site, member);
}

/* TCP's smoothed round trip trails a rising queue, most of all on a slow transfer, hence the wide margin. */
static bool queues_alone(const struct site_flow *flow, const struct site_member *member)
{
    duration_t beyond_others = flow_own_queue(flow, queue_of(member)) / 2 - 2 * flow_own_queue(flow, flow->queue);
    return wanted_rate(member) > 0 && flow_is_full(flow, beyond_others);
}

/* Members that all meet a queue far below a ceiling are on a link that they share. It must have stood for the whole
 * round, since a burst's first round is slow on any link, and ends in a queue. */
static double revised(const struct site_flow *flow, double ceiling, double rate)
{
    bool is_shared = flow->queue_stood && 2 * rate < ceiling;
    return is_shared || rate > DIFFERENT * ceiling ? 0 : ceiling;
}

/* A queue that stands before one transfer for a round, and not before the others, is on a link of its own. */
static void learn_ceilings(struct site *site, duration_t round)
{
    double fastest = 0, its_ceiling = 0;
    for (struct site_member *member = site->sending; member; member = member->next) {
        double rate = wanted_rate(member) > 0 ? (double)member->round_bytes / to_seconds(round) : 0;
        if (member->queues_alone)
            member->ceiling = fmax(rate, member->ceiling / DIFFERENT);
        else if (rate > 0)
            member->ceiling = revised(&site->flow, member->ceiling, rate);
        if (rate > fastest) {
            fastest = rate;
            its_ceiling = member->ceiling;
        }
        member->queues_alone = true;
        member->round_bytes = 0;
    }
    if (fastest > 0)
        site->ceiling = its_ceiling > 0 ? fmax(fastest, its_ceiling) : revised(&site->flow, site->ceiling, fastest);
}

static void share_out(struct site *site)
{
    double left = flow_limit(&site->flow), kept_for_younger = 0;
    /* No less than TCP's own least window. The kernel would sit out the pause that a lower share gave one packet, even
     * after the share has risen. */
    double least = fmax(EQUAL_PART * left / fmax(site->moving_count, 1),
                        2 * SEGMENT_BYTES / to_seconds(site->flow.least_round_trip + site->flow.queue + 1));
    for (struct site_member *member = site->sending; member; member = member->next)
        kept_for_younger += fmin(least, wanted_rate(member));
    for (struct site_member *member = site->sending; member; member = member->next) {
        kept_for_younger -= fmin(least, wanted_rate(member));
        double share = fmax(left - kept_for_younger, least);
        member->share = is_paced(site) ? share : 0;
        left -= fmin(share, wanted_rate(member));
    }
}

void site_review(struct site *site, instant_t now)
{
    site->look.waiting = site->waiting_count > 0;
    site->look.separate = site->ceiling > 0;
    duration_t round = flow_look(&site->flow, &site->look, now);
    site->look = (struct flow_look){0};
    if (round)
        learn_ceilings(site, round);
    share_out(site);
    site->horizon = flow_horizon(&site->flow, site->sending ? now - site->sending->prev->started_at : 0);
    for (struct site_member *member = site->sending; member; member = member->next) {
        member->queues_alone &= queues_alone(&site->flow, member);
        set_load(site, member, member->latest.remaining_bytes);
    }
    if (site->moving_count == 0 && site->waiting_count == 0)
        flow_rest(&site->flow);
}

struct site_member *site_grant(struct site *site)
{
    if (!site->waiting.least || !has_room(site))
        return NULL;
    struct site_member *member = container_of(site->waiting.least, struct site_member, place);
    stop_waiting(site, member);
    member->granted = true;
    begin_sending(site, member);
    set_load(site, member, member->latest.remaining_bytes + member->wanted_bytes);
    return member;
}
