#ifndef LANES_SIM_TEXT_H
#define LANES_SIM_TEXT_H

#include <ctype.h>
#include <string.h>

/* Cuts white space off both ends, in place. */
static inline char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end > 0 && isspace((unsigned char)text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

#endif
