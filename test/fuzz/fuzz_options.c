/* The first byte picks an option. The rest is a value that it takes, and gives back if it is live, or refuses by name.
 */
#include <stdlib.h>
#include <string.h>

#include "broker/options.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t count = 1;
    while (option_table[count].name)
        count++;
    char *value = size > 0 ? strndup((const char *)data + 1, size - 1) : NULL;
    if (!value)
        return 0;
    const struct option *option = &option_table[data[0] % count];
    struct options options;
    char error[OPTION_ERROR_SIZE], text[UNIT_TEXT_SIZE];
    if (!options_load(&options, NULL, 0, error))
        abort();

    if (!options_set(&options, option->name, value, error)) {
        if (!strstr(error, option->name))
            abort();
    } else if (option->live && !options_set(&options, option->name, options_get(&options, option, text), error)) {
        abort();
    }
    options_free(&options);
    free(value);
    return 0;
}
