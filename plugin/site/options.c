#include "site/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool take_prefix(const char **text, unsigned most_bits, unsigned *bits)
{
    const char *digits = *text + (**text == '/');
    if (!isdigit((unsigned char)*digits))
        return false;
    char *end;
    unsigned long value = strtoul(digits, &end, 10);
    *text = end + strspn(end, " \t,");
    *bits = (unsigned)value;
    return value <= most_bits;
}

static bool parse_site_prefix(const struct option *option, const char *text, void *field)
{
    (void)option;
    struct site_prefix prefix = *(struct site_prefix *)field;
    prefix.enabled = strcasecmp(text, "off") != 0;
    if (prefix.enabled &&
        (!take_prefix(&text, 32, &prefix.ipv4_bits) || (*text && !take_prefix(&text, 128, &prefix.ipv6_bits)) || *text))
        return false;
    *(struct site_prefix *)field = prefix;
    return true;
}

static const struct option_type option_site_prefix = {
    parse_site_prefix, .allowed = "off, or an IPv4 prefix length and perhaps an IPv6 one, such as /24 or /24 /56",
    .bytes = sizeof(struct site_prefix)};

const struct option site_options[] = {
    {"site_prefix", &option_site_prefix, .fallback = "/32 /64"},
    {.name = NULL},
};
