#include "plain/blame.h"

#include "base/numbers.h"

/* Two prompt closings make a suspect, and two more make it guilty. A bad link can explain a late one. */
#define PROMPT_POINTS 4
#define ENOUGH_POINTS (2 * PROMPT_POINTS)
#define GUILTY_BEFORE_UNTRIED 3
#define BLAME_LASTS (600 * SECOND)

bool suspicion_is_strong(struct suspicion suspicion)
{
    return suspicion.in_company >= ENOUGH_POINTS;
}

bool suspicion_add(struct suspicion *suspicion, enum closing closing)
{
    uint8_t *points = suspicion_is_strong(*suspicion) ? &suspicion->alone : &suspicion->in_company;
    *points += closing == CLOSING_PROMPT ? PROMPT_POINTS : closing == CLOSING_LATE;
    return suspicion->alone >= ENOUGH_POINTS;
}

/* The cause may be its topic, or a size that the far end has never taken. */
static bool is_alike(const struct blame *blame, struct likeness message)
{
    size_t bytes = blame->guilty.bytes;
    if (blame->guilty_count == 0)
        return false;
    if (message.key == blame->guilty.key)
        return message.bytes >= bytes - bytes / 4;
    return bytes > blame->largest_taken_bytes && message.bytes >= bytes;
}

enum treatment blame_judge(const struct blame *blame, struct likeness message, instant_t now,
                           struct suspicion *suspicion)
{
    *suspicion = (struct suspicion){0};
    if (now >= blame->lasts_until || !is_alike(blame, message))
        return TREAT_AS_USUAL;
    *suspicion = (struct suspicion){ENOUGH_POINTS, ENOUGH_POINTS - PROMPT_POINTS};
    bool hopeless = blame->guilty_count >= GUILTY_BEFORE_UNTRIED && blame->takes_others &&
                    message.bytes >= blame->guilty.bytes &&
                    (message.key == blame->guilty.key || blame->guilty.bytes > 2 * blame->largest_taken_bytes);
    return hopeless ? TREAT_AS_GUILTY : TREAT_ALONE;
}

void blame_convict(struct blame *blame, struct likeness message, instant_t now)
{
    if (!is_alike(blame, message))
        *blame = (struct blame){message, .largest_taken_bytes = blame->largest_taken_bytes};
    blame->guilty.bytes = least(blame->guilty.bytes, message.bytes);
    blame->guilty_count++;
    blame->lasts_until = now + BLAME_LASTS;
}

void blame_acquit(struct blame *blame, struct likeness message)
{
    if (message.key == blame->guilty.key && is_alike(blame, message))
        blame->guilty_count = 0;
    blame->takes_others = true;
    blame->largest_taken_bytes = most(blame->largest_taken_bytes, message.bytes);
}
