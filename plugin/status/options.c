#include "status/options.h"

#include <stdio.h>
#include <strings.h>

static bool parse_endpoint(const struct option *option, const char *text, void *field)
{
    (void)option;
    struct endpoint endpoint = {0};
    if (strcasecmp(text, "off") != 0 && !endpoint_parse(&endpoint, text))
        return false;
    *(struct endpoint *)field = endpoint;
    return true;
}

static const struct option_type option_endpoint = {
    parse_endpoint,
    .allowed = "off, or ADDRESS:PORT with an address or a name that resolves and a port from 1 to 65535, "
               "such as 127.0.0.1:9884 or [::1]:9884. A new name needs a restart",
    .bytes = sizeof(struct endpoint)};

static bool parse_credential(const struct option *option, const char *text, void *field)
{
    (void)option;
    return credential_is_valid(text) && option_store_text(text, field);
}

static void describe_credential(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    snprintf(allowed, OPTION_ALLOWED_SIZE, "USER:PASSWORD, at most %d bytes in all", CREDENTIAL_MAX_BYTES);
}

static const struct option_type option_credential = {parse_credential, .describe = describe_credential,
                                                     .release = option_release_text, .bytes = sizeof(char *)};

const struct option status_options[] = {
    {"http", &option_endpoint, offsetof(struct status_options, http), .fallback = "off"},
    {"http_credential", &option_credential, offsetof(struct status_options, http_credential), .secret = true},
    {.name = NULL},
};
