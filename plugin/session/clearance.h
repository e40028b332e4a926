/* What a connection may be sent just now, as far as bridge_rate and bridge_quota say. Each value stops more than the
 * one before. Acks and pings always go. */
#pragma once

enum clearance {
    CLEAR_ALL,
    CLEAR_LIVE, /* And urgent: no bulk or large messages */
    CLEAR_URGENT,
    CLEAR_NOTHING,
};
