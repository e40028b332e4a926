#include "wire/codec.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/numbers.h"

/* Every zstd frame begins with these, so they are not sent. */
static const uint8_t magic[] = {0x28, 0xB5, 0x2F, 0xFD};

#define PACKED_MAX_BYTES ZSTD_COMPRESSBOUND(CODEC_CONTENT_MAX_BYTES)
/* What zstd allocates at most with these settings. A test holds it to that. */
#define COMPRESSOR_STATE_BYTES (640 << 10)
#define EXPANDER_STATE_BYTES (192 << 10)
#define TABLE_BITS 14

/* On JSON readings, higher levels take several times as long and send no less. */
#define LEVEL 1
/* zstd reads the history anew for each frame, which is nothing to a metered link but would slow a busy broker. So much
 * is read in full, at about 2% of a processor, and after that only the end of each. */
#define THOROUGH_BYTES_PER_S 3e7
#define THOROUGH_BURST SECOND
#define QUICK_HISTORY_BYTES 1024

#define SAMPLE_RUNS 16
#define SAMPLE_RUN_BYTES 32

struct compressor {
    ZSTD_CCtx *context;
    uint8_t packed[PACKED_MAX_BYTES];
};

struct expander {
    ZSTD_DCtx *context;
    uint8_t packed[PACKED_MAX_BYTES];
    uint8_t content[CODEC_CONTENT_MAX_BYTES];
};

#define COMPRESSOR_BYTES (sizeof(struct compressor) + COMPRESSOR_STATE_BYTES)
#define EXPANDER_BYTES (sizeof(struct expander) + EXPANDER_STATE_BYTES)

/* Counts the pairs of equal bytes. In random data one pair in 256 is, in base64 one in 64, and in JSON one in 20. */
bool looks_random(struct span bytes)
{
    uint16_t counts[256] = {0};
    size_t stride = most(bytes.bytes / SAMPLE_RUNS, SAMPLE_RUN_BYTES), sampled = 0, pairs = 0;
    for (size_t start = 0; start < bytes.bytes; start += stride)
        for (size_t i = start; i < least(start + SAMPLE_RUN_BYTES, bytes.bytes); i++, sampled++)
            pairs += counts[bytes.at[i]]++;
    double expected = (double)sampled * (double)sampled / 2 / 256;
    return (double)pairs <= 1.25 * expected + 4 * sqrt(expected);
}

static void *allocate(struct codec *codec, size_t bytes, size_t charged_bytes)
{
    void *block = purse_can_pay(codec->purse, charged_bytes) ? malloc(bytes) : NULL;
    purse_charge(codec->purse, block ? charged_bytes : 0);
    return block;
}

static void free_compressor(struct codec *codec)
{
    if (!codec->compressor)
        return;
    ZSTD_freeCCtx(codec->compressor->context);
    free(codec->compressor);
    codec->compressor = NULL;
    purse_refund(codec->purse, COMPRESSOR_BYTES);
}

static void free_expander(struct codec *codec)
{
    if (!codec->expander)
        return;
    ZSTD_freeDCtx(codec->expander->context);
    free(codec->expander);
    codec->expander = NULL;
    purse_refund(codec->purse, EXPANDER_BYTES);
}

bool codec_open_compressor(struct codec *codec)
{
    if (!codec->compressor && (codec->compressor = allocate(codec, sizeof(struct compressor), COMPRESSOR_BYTES)) &&
        !(codec->compressor->context = ZSTD_createCCtx()))
        free_compressor(codec);
    return codec->compressor;
}

bool codec_open_expander(struct codec *codec)
{
    if (!codec->expander && (codec->expander = allocate(codec, sizeof(struct expander), EXPANDER_BYTES)) &&
        !(codec->expander->context = ZSTD_createDCtx()))
        free_expander(codec);
    return codec->expander;
}

void codec_free(struct codec *codec)
{
    free_compressor(codec);
    free_expander(codec);
}

size_t codec_excess_bytes(const struct codec *codec)
{
    size_t compressor = codec->compressor ? ZSTD_sizeof_CCtx(codec->compressor->context) : 0;
    size_t expander = codec->expander ? ZSTD_sizeof_DCtx(codec->expander->context) : 0;
    return compressor - least(compressor, COMPRESSOR_STATE_BYTES) + expander - least(expander, EXPANDER_STATE_BYTES);
}

static bool can_be_thorough(struct codec *codec, size_t bytes, instant_t now)
{
    if (codec->rested_at > now + THOROUGH_BURST)
        return false;
    codec->rested_at = later(codec->rested_at, now) + from_seconds((double)bytes / THOROUGH_BYTES_PER_S);
    return true;
}

struct span codec_compress(struct codec *codec, struct span history, struct span content, instant_t now)
{
    struct compressor *compressor = codec->compressor;
    ZSTD_CCtx *context = compressor->context;
    if (history.bytes > QUICK_HISTORY_BYTES && !can_be_thorough(codec, history.bytes, now))
        history = (struct span){history.at + history.bytes - QUICK_HISTORY_BYTES, QUICK_HISTORY_BYTES};
    ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, TABLE_BITS);
    ZSTD_CCtx_refPrefix(context, history.at, history.bytes);
    size_t bytes = ZSTD_compress2(context, compressor->packed, PACKED_MAX_BYTES, content.at, content.bytes);
    return ZSTD_isError(bytes) ? (struct span){0}
                               : (struct span){compressor->packed + sizeof(magic), bytes - sizeof(magic)};
}

/* In one pass and into a buffer that is there already, zstd allocates nothing for what a frame's header claims. */
struct span codec_expand(struct codec *codec, struct span history, struct span packed)
{
    struct expander *expander = codec->expander;
    size_t bytes = sizeof(magic) + packed.bytes;
    if (bytes > PACKED_MAX_BYTES)
        return (struct span){0};
    memcpy(expander->packed, magic, sizeof(magic));
    memcpy(expander->packed + sizeof(magic), packed.at, packed.bytes);
    /* A second frame could be of an old format, whose decoder does allocate. */
    if (ZSTD_findFrameCompressedSize(expander->packed, bytes) != bytes)
        return (struct span){0};
    ZSTD_DCtx_reset(expander->context, ZSTD_reset_session_only);
    if (ZSTD_isError(ZSTD_DCtx_refPrefix(expander->context, history.at, history.bytes)))
        return (struct span){0};
    bytes = ZSTD_decompressDCtx(expander->context, expander->content, CODEC_CONTENT_MAX_BYTES, expander->packed, bytes);
    return ZSTD_isError(bytes) ? (struct span){0} : (struct span){expander->content, bytes};
}
