/* Any mix of messages, acks, probes and time keeps the promises: a model client against the real lanes and policies. */
#include <string.h>

#include "sched/choice.h"
#include "unit.h"

#define RUNS 400
#define MESSAGES 300

static const char *const topics[] = {"a", "b", "c", "group/x", "group/y", "latest/x", "latest/y", "group/latest"};
static const char *const publishers[] = {"p", "q", "r"};

struct message {
    struct queue_entry entry;
    struct order_key key;
    enum account account;
};

static struct world {
    uint64_t seed;
    struct situation at;
    struct queue queue;
    struct allowance allowance;
    struct link_estimate link;
    struct message messages[MESSAGES];
    int published, sent, discarded, in_flight;
    struct message *flights[MESSAGES];
    instant_t until;
} world;

static uint32_t below(uint32_t bound)
{
    return random_below(&world.seed, bound);
}

static struct order_key key_of(struct queue_entry *entry)
{
    return container_of(entry, struct message, entry)->key;
}

static void take_out(struct message *message)
{
    allowance_refund(&world.allowance, message->account, message->entry.bytes);
}

static void publish(void)
{
    const char *topic = topics[below(sizeof topics / sizeof *topics)];
    bool large = below(3) == 0;
    struct order_key key = {order_hash(topic), order_hash(publishers[below(3)]), strstr(topic, "group") != NULL};
    struct message_class class = {key, large ? 20000 + below(2000000) : below(200), large,
                                  .latest_only = strstr(topic, "latest") != NULL};
    struct queue_arrival arrival = {&class, world.at.now, below(3) > 0, below(15) == 0};
    struct message *message = &world.messages[world.published++];
    message->key = key;
    message->account = allowance_place(&world.allowance, &world.at.limits, arrival.needs_slot);
    if (message->account == ACCOUNT_REFUSED) {
        assert_true(allowance_running_out(&world.allowance, &world.at.limits));
        world.discarded++;
        return;
    }
    struct queue_entry *old = queue_superseded(&world.queue, &class);
    assert_true(queue_push(&world.queue, &message->entry, &arrival, old));
    allowance_charge(&world.allowance, message->account, class.bytes);
    if (old) {
        assert_int_equal(key_of(old).topic, key.topic);
        queue_remove(&world.queue, old);
        take_out(container_of(old, struct message, entry));
        world.discarded++;
    }
}

static bool must_follow(const struct message *message, const struct message *before)
{
    bool ordered = message->entry.is_will || (message->entry.keep_order && before->entry.keep_order);
    return message->key.topic == before->key.topic || (ordered && message->key.publisher == before->key.publisher);
}

static bool is_free_to_go(const struct message *message)
{
    for (const struct message *other = world.messages; other < message; other++)
        if (other->entry.waiting && must_follow(message, other))
            return false;
    return true;
}

static void send(struct queue_entry *entry)
{
    struct message *message = container_of(entry, struct message, entry);
    assert_true(is_free_to_go(message));
    assert_true(!entry->needs_slot || world.at.free_slots > 0);
    queue_take(&world.queue, entry);
    world.sent++;
    if (entry->needs_slot) {
        world.at.free_slots--;
        world.flights[world.in_flight++] = message;
    } else {
        take_out(message);
    }
}

static void check_large_may_start(const struct queue_entry *large)
{
    bool overdue = world.at.now - large->queued_at > world.at.settings.max_hold;
    assert_true(!world.at.large_in_socket || (overdue && large->was_passed));
    assert_true(!large->needs_slot || overdue || world.at.limits.window_messages == 1 || world.at.free_slots > 1);
}

static void check_hold(const struct choice *choice)
{
    assert_false(allowance_running_out(&world.allowance, &world.at.limits));
    assert_in_range(choice->until, world.at.now + 1, choice->large->queued_at + world.at.settings.max_hold + 1);
    allowance_excuse_held(&world.allowance);
}

/* With room to spare, holding or a full socket must not keep back a small message that is tied to nothing. */
static void check_no_small_is_left(void)
{
    for (const struct message *message = world.messages; message < world.messages + world.published; message++) {
        const struct queue_entry *entry = &message->entry;
        if (entry->waiting && entry->lane == LANE_SMALL && !entry->is_will && world.at.free_slots > 2)
            assert_false(is_free_to_go(message));
        if (entry->waiting && entry->lane == LANE_SMALL && !entry->is_will && world.at.free_slots == 0)
            assert_true(entry->needs_slot || !is_free_to_go(message));
    }
}

static void send_all_that_can_go(void)
{
    for (;;) {
        if (world.at.free_slots == 0)
            queue_let_qos0_pass(&world.queue, key_of);
        struct queue_entry *entry = queue_next_small(&world.queue, world.at.free_slots > 0);
        world.until = NEVER;
        if (world.queue.large) {
            struct choice choice = choose(&world.at);
            entry = choice.large_waits == WAIT_NONE ? choice.large : choice.small;
            world.until = choice.until;
            if (choice.large_waits == WAIT_CONGESTION)
                check_hold(&choice);
        }
        if (!entry)
            break;
        if (entry->lane == LANE_LARGE) {
            check_large_may_start(entry);
            world.at.large_in_socket = true;
        }
        send(entry);
    }
    /* On a fast link one may stay in order, but not for long. */
    if (world.at.speed.bytes_per_s == 0 || world.until - world.at.now > 250 * MILLISECOND)
        check_no_small_is_left();
}

static void acknowledge(void)
{
    uint32_t which = below((uint32_t)world.in_flight);
    take_out(world.flights[which]);
    world.flights[which] = world.flights[--world.in_flight];
    world.at.free_slots++;
}

static void probe(void)
{
    duration_t round_trip = (below(2) ? 50 + below(20) : 200 + below(3000)) * MILLISECOND;
    link_probe_sent(&world.link, world.at.now);
    world.at.now += round_trip;
    link_probe_acked(&world.link, world.at.now, 10240, round_trip);
}

static void expire_one(void)
{
    struct message *message = &world.messages[below((uint32_t)world.published)];
    if (message->entry.waiting) {
        queue_remove(&world.queue, &message->entry);
        take_out(message);
        world.discarded++;
    }
}

static void begin(uint64_t seed)
{
    world = (struct world){.seed = seed};
    link_init(&world.link);
    uint32_t policy_count = 0;
    while (policies[policy_count])
        policy_count++;
    int window = (int[]){1, 2, 3, 20}[below(4)];
    world.at = (struct situation){
        .queue = &world.queue,
        .allowance = &world.allowance,
        .limits = {.queued_messages = below(2) * 20U,
                   .window_messages = (uint64_t)window,
                   .socket_bytes = 4000000,
                   .online = true},
        .link = &world.link,
        .settings = {policies[below(policy_count)], below(2) * (100 * MILLISECOND), SECOND, (1 + below(30)) * SECOND,
                     17 * SECOND},
        .speed = {below(2) * 1e9, MILLISECOND},
        .small_per_s = below(2) * 100.0,
        .free_slots = window,
        .now = SECOND,
    };
}

static void step(void)
{
    uint32_t event = below(20);
    if (event < 8)
        publish();
    else if (event < 13 && world.in_flight > 0)
        acknowledge();
    else if (event < 16)
        world.at.large_in_socket = false;
    else if (event < 17)
        probe();
    else if (event < 18 && world.published > 0)
        expire_one();
    else
        world.at.now += below(500) * MILLISECOND;
    if (below(3) > 0)
        send_all_that_can_go();
}

/* The link stays congested, and only the deadlines that were asked for move the clock. */
static void drain(void)
{
    instant_t last_deadline = world.at.now + world.at.settings.max_hold + 1;
    link_probe_sent(&world.link, world.at.now);
    for (send_all_that_can_go(); world.sent + world.discarded < world.published || world.in_flight > 0;
         send_all_that_can_go()) {
        if (world.in_flight > 0) {
            acknowledge();
        } else if (world.at.large_in_socket) {
            world.at.large_in_socket = false;
        } else {
            assert_in_range(world.until, world.at.now + 1, last_deadline);
            world.at.now = world.until;
        }
    }
}

TEST(test_any_history_keeps_the_promises)
{
    for (uint64_t seed = 1; seed <= RUNS; seed++) {
        begin(seed);
        while (world.published < MESSAGES)
            step();
        drain();
        assert_memory_equal(&world.allowance, &(struct allowance){0}, sizeof world.allowance);
        assert_memory_equal(world.queue.load, (struct tally[LANE_COUNT]){0}, sizeof world.queue.load);
        for (enum tie tie = 0; tie < TIE_COUNT; tie++)
            assert_null(world.queue.chains[tie]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_any_history_keeps_the_promises)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
