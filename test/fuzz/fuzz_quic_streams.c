/* However a stream's bytes are cut up, the same packets and ids are found in them; and routes give back their memory.
 */
#undef NDEBUG
#include <assert.h>

#include "base/numbers.h"
#include "quic/bytes.h"
#include "transport/routes.h"

#define STREAM 4

/* Returns a digest of what it found, and where. */
static uint64_t follow(const uint8_t *data, size_t size, size_t piece_bytes, struct routes *routes)
{
    struct scan scan = {0};
    uint64_t digest = 0;
    for (size_t at = 0, start = 0; at < size;) {
        size_t offered = least(piece_bytes, size - at);
        struct scanned found = scan_on(&scan, data + at, offered);
        assert(found.bytes > 0 && found.bytes <= offered);
        at += found.bytes;
        if (found.has_id) {
            digest = digest * 31 + found.id + at;
            bool noted = routes_note_question(routes, found.type, found.id, STREAM);
            if (noted && found.type == PACKET_PUBLISH)
                assert(routes_of_answer(routes, PACKET_PUBACK, found.id) == STREAM);
            if (found.type == PACKET_PUBACK)
                routes_answered(routes, found.type, found.id);
        }
        size_t length = packet_bytes(data + start, at - start);
        assert((scan.phase == SCAN_BETWEEN) == (length == at - start));
        if (scan.phase == SCAN_BETWEEN) {
            digest = digest * 31 + at;
            start = at;
        }
    }
    return digest;
}

static void check_queue(const uint8_t *data, size_t size, size_t piece_bytes, struct quic_account *account)
{
    struct byte_queue queue = {0};
    size_t added = 0;
    while (added < size && byte_queue_add(&queue, account, data + added, least(piece_bytes, size - added)))
        added += least(piece_bytes, size - added);
    assert(queue.length == added);
    for (size_t at = 0; at < added; at += 7) {
        uint8_t bytes[7];
        size_t length = byte_queue_peek(&queue, bytes, sizeof bytes);
        assert(length == least(sizeof bytes, added - at) && bytes[length - 1] == data[at + length - 1]);
        byte_queue_drop(&queue, account, length);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    size_t piece_bytes = (size_t)data[0] + 1;
    struct quic_pool pool = {.budget_bytes = (uint64_t)data[1] * 64};
    struct quic_account account = {.pool = &pool};
    struct routes routes = {.account = &account};
    uint64_t in_pieces = follow(data + 2, size - 2, piece_bytes, &routes);
    assert(in_pieces == follow(data + 2, size - 2, size, &routes));
    routes_free(&routes);
    check_queue(data, size, piece_bytes, &account);
    assert(account.bytes == 0);
    return 0;
}
