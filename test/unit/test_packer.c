#include <stdio.h>
#include <string.h>
#include <zstd.h>

#include "bridge_rig.h"
#include "unit.h"

#define PURSE_BYTES (128 << 20)

static size_t total_bytes;
static struct purse purse;
static struct codec codec;
static struct packer sender, receiver;
static uint8_t bytes[WIRE_FRAME_MAX_BYTES], payload[WIRE_FRAME_MAX_BYTES / 2];
static uint64_t seed = 1;

static uint32_t draw(uint32_t below)
{
    return random_below(&seed, below);
}

static int set_up(void **unused)
{
    (void)unused;
    purse = (struct purse){0, PURSE_BYTES, &total_bytes};
    codec = (struct codec){.purse = &purse};
    packer_accept(&sender, &codec, 1, packer_offer(&receiver, &codec, 1));
    return 0;
}

static int tear_down(void **unused)
{
    (void)unused;
    size_t excess_bytes = codec_excess_bytes(&codec);
    packer_close(&sender);
    packer_close(&receiver);
    codec_free(&codec);
    return excess_bytes || total_bytes ? -1 : 0;
}

static struct span reading(void)
{
    int length = sprintf((char *)payload,
                         "{\"device\":\"boiler-room-north\",\"temperature\":%u,\"humidity\":%u,\"state\":\"running\","
                         "\"firmware\":\"4.11.2-stable\",\"location\":\"building seven, second floor\"}",
                         draw(100), draw(100));
    return (struct span){payload, (size_t)length};
}

static struct span noise(size_t length, uint32_t values)
{
    for (size_t i = 0; i < length; i++)
        payload[i] = (uint8_t)draw(values);
    return (struct span){payload, length};
}

static struct span pack(unsigned lane, struct span content, instant_t now)
{
    struct wire_writer writer = {.start = bytes};
    wire_put_slice(&writer, 1, FLOW_LIVE, 0, content);
    packer_pack(&sender, lane, &writer, sizeof(bytes), now);
    return (struct span){bytes, writer.bytes};
}

static void assert_unpacks(struct span packed, struct span content)
{
    struct wire_frame frame;
    assert_null(packer_parse(&receiver, packed, &frame));
    assert_int_equal(frame.slice.bytes, content.bytes);
    assert_memory_equal(frame.slice.at, content.at, content.bytes);
}

static size_t cross(unsigned lane, struct span content, instant_t now)
{
    struct span packed = pack(lane, content, now);
    assert_unpacks(packed, content);
    return packed.bytes;
}

TEST(test_a_frame_refers_to_those_before_it)
{
    size_t first_bytes = cross(FLOW_LIVE, reading(), 0);
    for (int i = 0; i < 1000; i++)
        assert_true(cross(FLOW_LIVE, reading(), i * SECOND) < first_bytes / 4);
    assert_true(cross(FLOW_URGENT, reading(), 0) > first_bytes / 2);
}

TEST(test_other_lanes_may_overtake)
{
    static uint8_t held[1024], held_content[1024];
    for (int i = 0; i < 200; i++) {
        unsigned lane = draw(FLOW_CLASSES);
        struct span content = reading(), packed = pack(lane, content, 0);
        memcpy(held, packed.at, packed.bytes);
        memcpy(held_content, content.at, content.bytes);
        for (unsigned other = 0; other < FLOW_CLASSES; other++)
            if (other != lane || other == FLOW_URGENT)
                cross(other, reading(), 0);
        assert_unpacks((struct span){held, packed.bytes}, (struct span){held_content, content.bytes});
    }
}

TEST(test_random_bytes_never_reach_zstd)
{
    for (size_t length = 64; length < sizeof(payload); length += length / 4)
        assert_int_equal(pack(FLOW_BULK, noise(length, 256), 0).at[0], WIRE_SLICE);
    assert_null(codec.compressor);
    assert_true(cross(FLOW_BULK, noise(4000, 64), 0) < 3200);
}

TEST(test_any_size_crosses_within_what_was_paid)
{
    for (int i = 0; i < 300; i++) {
        size_t length = draw(4) ? 1 + draw(2U << draw(17)) : CODEC_CONTENT_MAX_BYTES - draw(8);
        codec.rested_at = draw(2) * DAY; /* A busy codec reads little of the history */
        cross(draw(FLOW_CLASSES), noise(length, 1U << draw(9)), 0);
        assert_int_equal(codec_excess_bytes(&codec), 0);
    }
}

static const char *parse_zstd_of(const uint8_t *content, size_t length, int copies)
{
    struct wire_frame frame;
    size_t end = 0;
    while (copies--)
        end += ZSTD_compress(bytes + end, sizeof(bytes) - end, content, length, 1);
    bytes[3] = WIRE_PACKED;
    return packer_parse(&receiver, (struct span){bytes + 3, end - 3}, &frame);
}

TEST(test_expanding_is_bounded)
{
    memset(payload, 0, sizeof(payload));
    payload[0] = WIRE_SLICE;
    assert_null(parse_zstd_of(payload, CODEC_CONTENT_MAX_BYTES, 1));
    assert_non_null(parse_zstd_of(payload, CODEC_CONTENT_MAX_BYTES + 1, 1));
    assert_non_null(parse_zstd_of(payload, 100, 2));
    assert_non_null(parse_zstd_of((const uint8_t[]){WIRE_ACK, 0, 0, 0}, 4, 1));

    /* It asks for a window of 1 GiB, and holds one slice as it is. */
    const uint8_t greedy[] = {WIRE_PACKED, 0x00, 20 << 3, 5 << 3 | 1, 0, 0, WIRE_SLICE, 1, 0, 0, 'x'};
    size_t before_bytes = total_bytes;
    assert_unpacks((struct span){greedy, sizeof(greedy)}, (struct span){(const uint8_t *)"x", 1});
    assert_int_equal(total_bytes + codec_excess_bytes(&codec), before_bytes);
}

TEST(test_each_of_ten_thousand_sites_gets_a_history)
{
    static struct packer sites[10000][2];
    for (size_t i = 0; i < 10000; i++) {
        assert_true(packer_offer(&sites[i][0], &codec, i + 1) > 1024);
        packer_accept(&sites[i][1], &codec, i + 1, 32769);
        assert_true(sites[i][1].history_bytes >= 1024 && total_bytes <= PURSE_BYTES);
    }
    for (size_t i = 0; i < 10000; i++) {
        packer_close(&sites[i][0]);
        packer_close(&sites[i][1]);
    }
}

TEST(test_with_no_memory_frames_go_as_they_are)
{
    purse.limit_bytes = purse.bytes;
    assert_int_equal(pack(FLOW_LIVE, reading(), 0).at[0], WIRE_SLICE);
    packer_close(&receiver);
    codec_free(&codec);
    purse.limit_bytes = purse.bytes + 1000;
    assert_int_equal(packer_offer(&receiver, &codec, 1), 0);
}

static size_t acks_for_a_trickle(bool patient)
{
    struct rig *rig = rig_new(1, 125000, 50 * MILLISECOND);
    rig->sender.patient = patient;
    rig_connect(rig);
    for (int i = 0; i < 200; i++) {
        uint64_t id = rig_add(rig, 0, 60);
        rig_run(rig, 100 * MILLISECOND);
        assert_int_equal(rig->records[id].published, 1);
    }
    size_t acks = rig->back.end;
    rig_run(rig, 2200 * MILLISECOND);
    assert_null(rig->outbox.flows);
    rig_free(rig);
    return acks;
}

TEST(test_a_trickle_gets_an_ack_a_second)
{
    assert_true(acks_for_a_trickle(false) >= 200);
    assert_in_range(acks_for_a_trickle(true), 18, 24);
}

TEST(test_the_far_ends_quota_holds_bulk_and_then_live)
{
    struct rig *rig = rig_new(1, 1e6, MILLISECOND);
    rig_connect(rig);
    receiver_clear(&rig->receiver, CLEAR_URGENT);
    rig_run(rig, SECOND);
    uint64_t ids[] = {rig_add(rig, 0, 50000), rig_add(rig, 1, 100),
                      rig_add_with(rig, 2, 100, (struct arrival){.urgent = true}, 0)};
    for (int clearance = CLEAR_URGENT; clearance >= CLEAR_ALL; clearance--) {
        receiver_clear(&rig->receiver, (enum clearance)clearance);
        rig_run(rig, SECOND);
        for (int i = 0; i < 3; i++)
            assert_int_equal(rig->records[ids[i]].published, i >= clearance);
    }
    rig_free(rig);
}

#define PACKER_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PACKER_TEST(test_a_frame_refers_to_those_before_it),
        PACKER_TEST(test_other_lanes_may_overtake),
        PACKER_TEST(test_random_bytes_never_reach_zstd),
        PACKER_TEST(test_any_size_crosses_within_what_was_paid),
        PACKER_TEST(test_expanding_is_bounded),
        PACKER_TEST(test_each_of_ten_thousand_sites_gets_a_history),
        PACKER_TEST(test_with_no_memory_frames_go_as_they_are),
        cmocka_unit_test(test_a_trickle_gets_an_ack_a_second),
        cmocka_unit_test(test_the_far_ends_quota_holds_bulk_and_then_live),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
