#include "quic/bytes.h"

#include <string.h>

#include "base/numbers.h"

/* Runs grow with the queue, so that a short one takes little and a long one needs few. */
#define SHORTEST_RUN_BYTES 256
#define USUAL_RUN_BYTES 16384

bool byte_queue_add(struct byte_queue *queue, struct quic_account *account, const void *bytes, size_t length)
{
    struct byte_run *last = queue->last;
    size_t fitting = last ? least(last->capacity - last->end, length) : 0;
    size_t rest = length - fitting;
    if (rest > 0) {
        size_t capacity = most(rest, least(most(queue->length, SHORTEST_RUN_BYTES), USUAL_RUN_BYTES));
        struct byte_run *run = quic_reallocate(account, QUIC_BUFFER, NULL, sizeof *run + capacity);
        if (!run)
            return false;
        *run = (struct byte_run){.end = (uint32_t)rest, .capacity = (uint32_t)capacity};
        memcpy(run->bytes, (const uint8_t *)bytes + fitting, rest);
        *(last ? &last->next : &queue->first) = run;
        queue->last = run;
    }
    if (fitting > 0) {
        memcpy(last->bytes + last->end, bytes, fitting);
        last->end += (uint32_t)fitting;
    }
    queue->length += length;
    return true;
}

size_t byte_queue_peek(const struct byte_queue *queue, void *bytes, size_t length)
{
    size_t copied = 0;
    for (const struct byte_run *run = queue->first; run && copied < length; run = run->next) {
        size_t part = least(run->end - run->start, length - copied);
        memcpy((uint8_t *)bytes + copied, run->bytes + run->start, part);
        copied += part;
    }
    return copied;
}

void byte_queue_drop(struct byte_queue *queue, struct quic_account *account, size_t length)
{
    while (length > 0 && queue->first) {
        struct byte_run *run = queue->first;
        size_t part = least(run->end - run->start, length);
        run->start += (uint32_t)part;
        queue->length -= part;
        length -= part;
        if (run->start == run->end) {
            queue->first = run->next;
            quic_release(account, QUIC_BUFFER, run);
        }
    }
    if (!queue->first)
        queue->last = NULL;
}
