/* Feeds a device's messages to the parser and the state machine. No record may be published twice in one history, a
 * refused message may publish nothing, and the ledger must stay in order. */
#include <stdlib.h>
#include <string.h>

#include "../unit/catchup_message.h"
#include "catchup/device.h"

static struct catchup_ledger published;
static size_t publish_count;
static volatile uint8_t sink;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void touch(struct catchup_bytes bytes)
{
    if (bytes.size)
        sink = bytes.data[0] ^ bytes.data[bytes.size - 1];
}

static enum catchup_outcome publish(struct catchup_device *device, const struct catchup_record *record,
                                    const struct catchup_origin *origin)
{
    require(origin->history == device->history && record->topic.size && check_text(record->topic, true));
    touch(record->payload);
    for (struct catchup_bytes rest = record->properties; rest.size;) {
        struct catchup_property property;
        require(catchup_read_property(&rest, &property));
        touch(property.name);
        touch(property.value);
    }
    struct catchup_span span = {record->number - 1, record->number};
    if (record->qos == 2 || !catchup_ledger_reserve(&published, span))
        return record->retain ? CATCHUP_DENIED : CATCHUP_FAILED;
    require(catchup_ledger_add(&published, span) == 1);
    publish_count++;
    return CATCHUP_PUBLISHED;
}

static void send_request(struct catchup_device *device, const struct catchup_request *request)
{
    (void)device;
    char text[CATCHUP_NOTICE_BYTES];
    require(request->after <= request->until && text[catchup_write_request(text, request) - 1] == '}');
}

static void send_refusal(struct catchup_device *device, const struct catchup_refusal *refusal,
                         const struct catchup_header *header)
{
    (void)device;
    char text[CATCHUP_NOTICE_BYTES];
    require(!strpbrk(refusal->detail, "\"\\") && text[catchup_write_refusal(text, refusal, header) - 1] == '}');
}

static void missing(struct catchup_device *device, uint64_t count, uint64_t through)
{
    (void)device;
    require(count <= through);
}

static void history_ends(struct catchup_device *device)
{
    (void)device;
    catchup_ledger_clear(&published);
}

/* Random bytes seldom pass the header, so half of the messages are well formed but for one byte. */
static struct message nearly_valid(const uint8_t recipe[8], const struct catchup_device *device)
{
    struct message message;
    uint16_t count = recipe[1] & 7;
    uint64_t through = recipe[0] + count + (recipe[1] >> 6);
    put_header(&message, (struct catchup_header){count, device->request.id, 1 + (recipe[2] == 0), recipe[0], through,
                                                 through + recipe[3], 0});
    for (uint64_t i = 1; i <= count; i++)
        put_record(&message, recipe[0] + i, i & 1 ? "t" : "", BYTES("\x26\0\1k\0\1v\x09\0\1c\x01\x01"), "x");
    message.data[(recipe[4] << 8 | recipe[5]) % message.size] ^= recipe[7] & 1 ? recipe[6] : 0;
    return message;
}

static void deliver(struct catchup_device *device, enum catchup_kind kind, struct catchup_bytes message, instant_t now)
{
    /* A copy of the exact size, so that the sanitizer sees a read past its end. */
    uint8_t *copy = malloc(message.size ? message.size : 1);
    require(copy);
    memcpy(copy, message.data, message.size);
    size_t published_before = publish_count;
    size_t waiting_before = device->waiting_bytes;
    if (!catchup_device_receive(device, kind, (struct catchup_bytes){copy, message.size}, 0, now))
        require(publish_count == published_before && device->waiting_bytes <= waiting_before);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct catchup_host host = {check_text, publish,      send_request,        send_refusal,
                                missing,    history_ends, .budget_bytes = 9999};
    struct catchup_device device = {.host = &host};
    instant_t now = 0;
    catchup_device_open(&device, 300, now);

    while (size >= 9) {
        uint8_t action = data[0];
        enum catchup_kind kind = (enum catchup_kind)((action & 3) % 3);
        size_t used = 9;
        if (action & 4) {
            struct message message = nearly_valid(data + 1, &device);
            deliver(&device, kind, bytes_of(&message), now);
        } else {
            used = 2 + (data[1] < size - 2 ? data[1] : size - 2);
            deliver(&device, kind, (struct catchup_bytes){data + 2, used - 2}, now);
        }
        data += used;
        size -= used;

        for (int steps = (action >> 3 & 3) * 3; steps && device.batches; steps--)
            catchup_device_unpack(&device, now);
        now += action & 32 ? 20 * SECOND : 1;
        if (device.deadline <= now)
            catchup_device_expire(&device, now);
        if (action >> 6 == 3) {
            catchup_device_close(&device);
            catchup_device_open(&device, 300, now);
        }
        for (size_t i = 0; i < device.ledger.count; i++) {
            const struct catchup_span *span = &device.ledger.spans[i];
            require(span->after < span->through && (i == 0 || span[-1].through < span->after));
        }
    }
    catchup_device_close(&device);
    require(host.counters.waiting_bytes == 0 && host.counters.records_left == 0);
    catchup_ledger_clear(&device.ledger);
    catchup_ledger_clear(&published);
    return 0;
}
