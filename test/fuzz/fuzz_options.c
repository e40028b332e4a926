/* The first byte picks an option. The rest is a value that it takes, and gives back if it is live, or refuses by name.
 */
#include <stdlib.h>
#include <string.h>

#include "../unit/all_options.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct all_options all;
    char error[OPTION_ERROR_SIZE], text[UNIT_TEXT_SIZE];
    char *value = size > 0 ? strndup((const char *)data + 1, size - 1) : NULL;
    if (!value)
        return 0;
    if (!load_all(&all, NULL, 0, error))
        abort();
    const struct option_field *field = &all.table.fields[data[0] % all.table.count];
    const struct option *option = field->option;
    if (!option_set(option, field->value, value, error)) {
        if (!strstr(error, option->name))
            abort();
    } else if (option->live && !option_set(option, field->value, option_get(option, field->value, text), error)) {
        abort();
    }
    free(value);
    return 0;
}
