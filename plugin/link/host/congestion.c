/* Follows whether a session's link is congested, for the log and the figures. */
#include "link/host/measure.h"

static void log_onset(const struct session *session)
{
    const struct link_estimate *link = &session->link->estimate;
    if (link->transfers.slow && !link->probes.slow)
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is congested (%.0f bytes/s, normally %.0f).", session_id(session),
                  1.0 / link->transfers.latest_s_per_byte, link_rate_bytes_per_s(link));
    else
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is congested (round trip %.3f s, threshold %.3f s).", session_id(session),
                  to_seconds(link_latest(link, session->lanes->now)),
                  to_seconds(link_threshold(link, session->link->settings.threshold_l)));
}

void measure_reconsider(struct session *session)
{
    struct link_part *link = session->link;
    struct lanes *lanes = session->lanes;
    if (!session->online)
        return;
    mosquitto_client_wake(session->client);
    link_set_threshold(&link->estimate, link->settings.threshold_l);
    measure_check_probe(session);
    if (link_congested(&link->estimate, link->settings.threshold_l, lanes->now) == link->congested)
        return;

    link->congested = !link->congested;
    if (link->congested) {
        lanes->link->congested_count++;
        link->congested_at = lanes->now;
        log_onset(session);
    } else {
        lanes->link->congested_count--;
        lanes_log(MOSQ_LOG_NOTICE, "Client %s is no longer congested (after %.1f s).", session_id(session),
                  to_seconds(lanes->now - link->congested_at));
    }
}
