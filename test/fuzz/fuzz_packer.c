/* Sends frames through a packer, and has the input damage some on their way. Whatever is not damaged must come out as
 * it went in, and nothing may make zstd take more than was paid for. Input is steps: a byte that says what to do, a
 * length byte, and that many bytes. */
#include <stdlib.h>
#include <string.h>

#include "wire/packer.h"

enum {
    STEP_LANE = 0x03,
    STEP_REPEATS = 0x1C,
    STEP_DAMAGE = 0x20,
    STEP_FOREIGN = 0x40,
    STEP_WAIT = 0x80,
};

static struct codec codec;
static uint8_t payload[UINT8_MAX << 9], bytes[WIRE_FRAME_MAX_BYTES];

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void connect_anew(struct packer *sender, struct packer *receiver, size_t bridges)
{
    packer_accept(sender, &codec, 1, packer_offer(receiver, &codec, bridges));
}

/* Returns whether the two ends still agree on what came before. */
static bool take_step(struct packer *sender, struct packer *receiver, uint8_t step, struct span given, instant_t now)
{
    struct wire_frame frame;
    if (step & STEP_FOREIGN) {
        bytes[0] = WIRE_PACKED + (step & STEP_LANE);
        memcpy(bytes + 1, given.at, given.bytes);
        packer_parse(receiver, (struct span){bytes, 1 + given.bytes}, &frame);
        return false;
    }
    struct span slice = {payload, given.bytes << (step & STEP_REPEATS) / 3};
    for (size_t at = 0; at < slice.bytes; at += given.bytes)
        memcpy(payload + at, given.at, given.bytes);
    struct wire_writer writer = {.start = bytes};
    wire_put_slice(&writer, 1, FLOW_LIVE, 0, slice);
    packer_pack(sender, step & STEP_LANE, &writer, sizeof(bytes), now);
    if (step & STEP_DAMAGE)
        bytes[given.at[0] % writer.bytes] ^= given.at[given.bytes - 1];
    const char *error = packer_parse(receiver, (struct span){bytes, writer.bytes}, &frame);
    if (step & STEP_DAMAGE)
        return false;
    require(!error && frame.slice.bytes == slice.bytes && memcmp(frame.slice.at, slice.at, slice.bytes) == 0);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static size_t total_bytes;
    static struct purse purse = {0, 4 << 20, &total_bytes};
    struct packer sender = {0}, receiver = {0};
    instant_t now = SECOND;
    codec.purse = &purse;
    codec.rested_at = size % 2 ? 0 : 3 * SECOND;
    require(codec_open_compressor(&codec) && codec_open_expander(&codec));
    size_t before_bytes = purse.bytes;
    connect_anew(&sender, &receiver, size);
    for (size_t length; size > 2 && (length = data[1] < size - 2 ? data[1] : size - 2); size -= 2 + length) {
        now += data[0] & STEP_WAIT ? SECOND : 0;
        if (!take_step(&sender, &receiver, data[0], (struct span){data + 2, length}, now))
            connect_anew(&sender, &receiver, size);
        require(codec_excess_bytes(&codec) == 0);
        data += 2 + length;
    }
    packer_close(&sender);
    packer_close(&receiver);
    require(purse.bytes == before_bytes);
    return 0;
}
