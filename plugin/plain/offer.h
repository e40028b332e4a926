/* Whether a bridge's next CONNECT to one address offers the bridge protocol.
 *
 * Some brokers refuse a CONNECT for its user property, with a reason code or by hanging up. A proxy whose broker is
 * down hangs up too, so a bare CONNECT that succeeds may only have come at a better moment. Where that can be, the
 * offer gets one more try before the bridge does without. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zero is a fresh start. */
struct offer {
    enum {
        OFFER_UNTRIED,
        OFFER_TAKEN,
        OFFER_DOUBTED,
        OFFER_REFUSED
    } state;
    bool bare;         /* The next CONNECT, or the one under way */
    bool named_a_flaw; /* The last refusal blamed the packet */
    unsigned failures; /* In a row, of offers that reached something */
};

/* An attempt has reached the address and failed. `reason_code` is the CONNACK's, or 0 if none came. */
void offer_failed(struct offer *offer, uint8_t reason_code);
/* Whether a bare CONNECT that succeeds now is only a test, and its connection will be given up. */
bool offer_is_testing(const struct offer *offer);
/* Returns false if this connection is to be given up, to try the offer again. */
bool offer_connected(struct offer *offer);
