#include "catchup/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "catchup/format.h"

void catchup_ledger_clear(struct catchup_ledger *ledger)
{
    free(ledger->spans);
    *ledger = (struct catchup_ledger){0};
}

/* The index of the first span that ends at `number` or later. */
static size_t first_reaching(const struct catchup_ledger *ledger, uint64_t number)
{
    size_t low = 0;
    size_t high = ledger->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ledger->spans[middle].through < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool catchup_ledger_reserve(struct catchup_ledger *ledger, struct catchup_span span)
{
    size_t index = first_reaching(ledger, span.after);
    if (span.after == span.through || (index < ledger->count && ledger->spans[index].after <= span.through))
        return true;
    /* A span from 0 is always let in, or a full ledger could never close its first gap. */
    if (ledger->count >= CATCHUP_LEDGER_MAX_SPANS && span.after != 0)
        return false;
    if (ledger->count < ledger->capacity)
        return true;

    size_t capacity = 2 * ledger->capacity + 2;
    struct catchup_span *spans = realloc(ledger->spans, capacity * sizeof(*spans));
    if (!spans)
        return false;
    ledger->spans = spans;
    ledger->capacity = capacity;
    return true;
}

uint64_t catchup_ledger_add(struct catchup_ledger *ledger, struct catchup_span span)
{
    if (span.after == span.through)
        return 0;

    size_t first = first_reaching(ledger, span.after);
    size_t end = first;
    uint64_t known = 0;
    for (; end < ledger->count && ledger->spans[end].after <= span.through; end++) {
        struct catchup_span touched = ledger->spans[end];
        known += touched.through - touched.after;
        span = (struct catchup_span){least(span.after, touched.after), most(span.through, touched.through)};
    }
    if (end != first + 1)
        memmove(&ledger->spans[first + 1], &ledger->spans[end], (ledger->count - end) * sizeof(span));
    ledger->spans[first] = span;
    ledger->count = ledger->count + 1 - (end - first);
    return span.through - span.after - known;
}

bool catchup_ledger_has(const struct catchup_ledger *ledger, uint64_t number)
{
    size_t index = first_reaching(ledger, number);
    return index < ledger->count && ledger->spans[index].after < number;
}

uint64_t catchup_ledger_sure(const struct catchup_ledger *ledger)
{
    return ledger->count && ledger->spans[0].after == 0 ? ledger->spans[0].through : 0;
}

uint64_t catchup_ledger_highest(const struct catchup_ledger *ledger)
{
    return ledger->count ? ledger->spans[ledger->count - 1].through : 0;
}

uint64_t catchup_ledger_total(const struct catchup_ledger *ledger)
{
    uint64_t total = 0;
    for (size_t i = 0; i < ledger->count; i++)
        total += ledger->spans[i].through - ledger->spans[i].after;
    return total;
}

struct catchup_span catchup_ledger_gap(const struct catchup_ledger *ledger, uint64_t after)
{
    size_t next = first_reaching(ledger, after);
    if (next < ledger->count && ledger->spans[next].after <= after)
        after = ledger->spans[next++].through;
    return (struct catchup_span){after, next < ledger->count ? ledger->spans[next].after : CATCHUP_NUMBER_MAX};
}

static int compare_numbers(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

bool catchup_ledger_without(const struct catchup_ledger *ledger, uint64_t *numbers, size_t count,
                            struct catchup_ledger *copy)
{
    size_t capacity = ledger->count + count + 1;
    *copy = (struct catchup_ledger){.spans = malloc(capacity * sizeof(*copy->spans))};
    if (!copy->spans)
        return false;
    copy->capacity = capacity;
    if (count)
        qsort(numbers, count, sizeof(*numbers), compare_numbers);

    size_t hole = 0;
    for (size_t i = 0; i < ledger->count; i++) {
        struct catchup_span rest = ledger->spans[i];
        for (; hole < count && numbers[hole] <= rest.through; hole++) {
            if (numbers[hole] <= rest.after)
                continue;
            if (numbers[hole] - 1 > rest.after)
                copy->spans[copy->count++] = (struct catchup_span){rest.after, numbers[hole] - 1};
            rest.after = numbers[hole];
        }
        if (rest.after < rest.through)
            copy->spans[copy->count++] = rest;
    }
    return true;
}
