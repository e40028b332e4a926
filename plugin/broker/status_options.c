#include "broker/status_options.h"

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

static void describe_endpoint(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    snprintf(allowed, OPTION_ALLOWED_SIZE,
             "off, or ADDRESS:PORT with an address or a name that resolves and a port from 1 to 65535, "
             "such as 127.0.0.1:9884 or [::1]:9884");
}

const struct option_type option_endpoint = {parse_endpoint, describe_endpoint, .repeatable = false};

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

const struct option_type option_credential = {parse_credential, describe_credential, .release = option_release_text};

static bool parse_user(const struct option *option, const char *text, void *field)
{
    (void)option;
    /* Whoever types quotes means them as quoting, and would be locked out without a hint. */
    return text[0] != '\0' && text[0] != '"' && text[0] != '\'' && option_append_text(text, field);
}

static void describe_user(const struct option *option, char allowed[OPTION_ALLOWED_SIZE])
{
    (void)option;
    snprintf(allowed, OPTION_ALLOWED_SIZE, "one user name with no quotes (repeat the option for more)");
}

const struct option_type option_users = {parse_user, describe_user, .release = option_release_list, .repeatable = true};

bool status_options_agree(const struct status_options *options, char *error, size_t error_bytes)
{
    if (!options->http.address_length || options->http.loopback || options->http_credential)
        return true;
    snprintf(error, error_bytes,
             "Option http listens beyond loopback, so it needs plugin_opt_http_credential USER:PASSWORD.");
    return false;
}
