#include "wire/packer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

/* The least holds a few readings, which is most of the gain. The most holds one from each of a hundred sensors. */
#define HISTORY_MIN_BYTES 1024
#define HISTORY_MAX_BYTES (32 << 10)
/* A frame up to this size is sent packed even if it has grown by a few bytes, so that the next can refer to it. */
#define SEED_MAX_BYTES 512
/* A batch may end with a message as large as itself, and must still fit the codec. */
#define BATCH_CONTENT_BYTES (CODEC_CONTENT_MAX_BYTES * 15 / 32)
/* Also how much longer than planned a batch can take, if its messages stop shrinking. */
#define MOST_GAIN 16
#define GLANCE_BYTES 64
#define RATIO_WEIGHT 0.5F

/* Histories above the least come out of the purse's first half, so that those who come late still get one. */
static uint32_t pay_for_histories(struct purse *purse, size_t bridges, uint32_t bytes)
{
    size_t half_bytes = purse ? purse->limit_bytes / 2 : SIZE_MAX, used_bytes = purse ? purse->bytes : 0;
    size_t share_bytes = least(half_bytes / most(bridges, 1), half_bytes - least(used_bytes, half_bytes));
    bytes = (uint32_t)least(least(bytes, HISTORY_MAX_BYTES), most(share_bytes / 2 / FLOW_LANES, HISTORY_MIN_BYTES));
    return purse_pay(purse, (size_t)FLOW_LANES * bytes) ? bytes : 0;
}

uint32_t packer_offer(struct packer *packer, struct codec *codec, size_t bridges)
{
    packer_close(packer);
    if (!codec || !codec_open_expander(codec))
        return 0;
    *packer = (struct packer){codec, .history_bytes = pay_for_histories(codec->purse, bridges, UINT32_MAX)};
    return packer->history_bytes + 1;
}

void packer_accept(struct packer *packer, struct codec *codec, size_t bridges, uint32_t packing)
{
    packer_close(packer);
    if (codec && packing)
        *packer = (struct packer){codec, .history_bytes = pay_for_histories(codec->purse, bridges, packing - 1)};
}

void packer_close(struct packer *packer)
{
    if (packer->codec)
        purse_refund(packer->codec->purse, (size_t)FLOW_LANES * packer->history_bytes);
    for (enum flow_lane lane = 0; lane < FLOW_LANES; lane++)
        free(packer->histories[lane].at);
    *packer = (struct packer){0};
}

/* NULL if the lane has none. */
static struct packer_history *history_of(struct packer *packer, unsigned lane)
{
    if (lane >= FLOW_LANES || packer->history_bytes == 0)
        return NULL;
    struct packer_history *history = &packer->histories[lane];
    if (!history->at)
        history->at = malloc(packer->history_bytes);
    return history->at ? history : NULL;
}

static struct span recall(const struct packer_history *history)
{
    return history ? (struct span){history->at, history->bytes} : (struct span){0};
}

static void remember(const struct packer *packer, struct packer_history *history, struct span content)
{
    if (!history)
        return;
    size_t added = least(content.bytes, packer->history_bytes);
    size_t kept = least(history->bytes, packer->history_bytes - added);
    memmove(history->at, history->at + history->bytes - kept, kept);
    memcpy(history->at + kept, content.at + content.bytes - added, added);
    history->bytes = (uint32_t)(kept + added);
}

size_t packer_content_bytes(const struct packer *packer, enum flow_lane lane, struct span like, size_t packed_bytes)
{
    if (!packer->codec || !like.at)
        return packed_bytes;
    /* A shorter payload is mostly the header around it. */
    if (like.bytes >= GLANCE_BYTES &&
        looks_random((struct span){like.at + (like.bytes - GLANCE_BYTES) / 2, GLANCE_BYTES}))
        return packed_bytes;
    return least((size_t)((float)packed_bytes * fmaxf(packer->ratios[lane], 1)), BATCH_CONTENT_BYTES);
}

void packer_pack(struct packer *packer, unsigned lane, struct wire_writer *writer, size_t frame_max_bytes,
                 instant_t now)
{
    struct span content = {writer->start, writer->bytes};
    if (!packer->codec || content.bytes > CODEC_CONTENT_MAX_BYTES || looks_random(content) ||
        !codec_open_compressor(packer->codec))
        return;
    struct packer_history *history = history_of(packer, lane);
    struct span packed = codec_compress(packer->codec, recall(history), content, now);
    size_t bytes = 1 + packed.bytes;
    if (packed.bytes == 0)
        return;
    if (lane < FLOW_LANES) {
        float ratio = fminf((float)content.bytes / (float)bytes, MOST_GAIN), *known = &packer->ratios[lane];
        *known = fminf(ratio, *known + RATIO_WEIGHT * (ratio - *known));
    }
    if (bytes > frame_max_bytes || (bytes >= content.bytes && (!history || content.bytes > SEED_MAX_BYTES)))
        return;
    remember(packer, history, content);
    writer->start[0] = (uint8_t)(WIRE_PACKED + (history ? 1 + lane : 0));
    memcpy(writer->start + 1, packed.at, packed.bytes);
    writer->bytes = bytes;
}

const char *packer_parse(struct packer *packer, struct span bytes, struct wire_frame *frame)
{
    if (bytes.bytes == 0 || bytes.at[0] < WIRE_PACKED || bytes.at[0] > WIRE_PACKED + FLOW_LANES)
        return wire_parse(bytes, frame);
    if (!packer->codec)
        return "a PACKED frame was not asked for";
    struct packer_history *history = NULL;
    if (bytes.at[0] > WIRE_PACKED && !(history = history_of(packer, bytes.at[0] - WIRE_PACKED - 1U)))
        return "a PACKED frame has a history that is not kept";
    struct span content = codec_expand(packer->codec, recall(history), (struct span){bytes.at + 1, bytes.bytes - 1});
    if (content.bytes == 0)
        return "a PACKED frame is malformed, or holds over 64 KiB";
    remember(packer, history, content);
    const char *error = wire_parse(content, frame);
    return error || (frame->type != WIRE_HELLO && frame->type != WIRE_ACK) ? error : "only data frames may be PACKED";
}
