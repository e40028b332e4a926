#include "sim/fail.h"

#include <err.h>
#include <stdarg.h>
#include <stdlib.h>

void fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    verrx(2, format, arguments);
}

void *resize(void *items, size_t count, size_t item_bytes)
{
    void *resized = reallocarray(items, count > 0 ? count : 1, item_bytes);

    if (!resized)
        fail("out of memory");
    return resized;
}
