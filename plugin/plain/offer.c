#include "plain/offer.h"

/* Failures that say nothing of their cause, before a bare CONNECT is tried. */
#define PATIENCE 2
#define PATIENCE_ONCE_TAKEN 30

/* Unspecified, malformed, protocol error, implementation specific, and too large (MQTT 5, 3.2.2.2). */
static bool names_a_flaw(uint8_t reason_code)
{
    return (reason_code >= 0x80 && reason_code <= 0x83) || reason_code == 0x95;
}

void offer_failed(struct offer *offer, uint8_t reason_code)
{
    if (offer->state == OFFER_REFUSED)
        return;
    if (offer->bare) {
        *offer = (struct offer){.state = offer->state};
        return;
    }
    offer->named_a_flaw = names_a_flaw(reason_code);
    unsigned patience = offer->state == OFFER_TAKEN ? PATIENCE_ONCE_TAKEN : PATIENCE;
    offer->bare = ++offer->failures >= patience || offer->named_a_flaw || offer->state == OFFER_DOUBTED;
}

bool offer_is_testing(const struct offer *offer)
{
    return offer->bare && (offer->state == OFFER_TAKEN || (offer->state == OFFER_UNTRIED && !offer->named_a_flaw));
}

bool offer_connected(struct offer *offer)
{
    if (!offer->bare) {
        *offer = (struct offer){.state = OFFER_TAKEN};
        return true;
    }
    bool sure = !offer_is_testing(offer);
    *offer = (struct offer){sure ? OFFER_REFUSED : OFFER_DOUBTED, .bare = sure};
    return sure;
}
