#include "session/host/reload.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHOWN_BYTES 400

struct reload {
    struct lanes *wanted; /* It is never started */
    char *loaded_as;      /* The name on its plugin_load line */
};

static void forget(struct lanes *lanes)
{
    if (lanes->reload) {
        lanes_free(lanes->reload->wanted);
        free(lanes->reload->loaded_as);
        free(lanes->reload);
    }
    lanes->reload = NULL;
}

/* The loader knows a library by the name that it was opened with, even once an upgrade has replaced the file. */
static bool is_this_plugin(const char *path)
{
    void *library = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return false;
    Dl_info own, named;
    bool same = dladdr((const void *)is_this_plugin, &own) && dladdr(dlsym(library, "mosquitto_plugin_init"), &named) &&
                own.dli_fbase == named.dli_fbase;
    dlclose(library);
    return same;
}

static bool begin(struct lanes *lanes)
{
    if (!lanes->reload && (lanes->reload = calloc(1, sizeof *lanes->reload)))
        lanes->reload->wanted = lanes_new(lanes->all.modules, NULL, 0);
    return lanes->reload && lanes->reload->wanted;
}

/* `section` becomes the plugin if the options that follow are its own, and otherwise anything else but NULL. */
static int enter_section(struct lanes *lanes, const char *name, char *value, void **section)
{
    bool loads = strcmp(name, "plugin_load") == 0, uses = strcmp(name, "plugin_use") == 0;
    const char *alias = loads || uses ? strtok_r(NULL, " ", &value) : NULL;
    const char *loaded_as = lanes->reload ? lanes->reload->loaded_as : NULL;
    bool ours = uses ? alias && loaded_as && strcmp(alias, loaded_as) == 0 : is_this_plugin(value);
    *section = ours ? (void *)lanes : (void *)section;
    if (ours && !begin(lanes))
        return MOSQ_ERR_NOMEM;
    if (ours && alias && !loaded_as && !(lanes->reload->loaded_as = strdup(alias)))
        return MOSQ_ERR_NOMEM;
    return MOSQ_ERR_SUCCESS;
}

static bool names_a_plugin(const char *name)
{
    static const char *const names[] = {"plugin", "global_plugin", "auth_plugin", "plugin_load", "plugin_use"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static const char *after(const char *prefix, const char *text)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

int reload_line(void *userdata, const char *name, char *value, void **section)
{
    struct lanes *lanes = userdata;
    char rest[PATH_MAX] = "";
    if (names_a_plugin(name)) {
        snprintf(rest, sizeof rest, "%s", value ? value : "");
        return enter_section(lanes, name, rest, section);
    }
    const char *key = after("plugin_opt_", name) ? after("plugin_opt_", name) : after("auth_opt_", name);
    if (!key || (*section && *section != lanes))
        return MOSQ_ERR_SUCCESS;
    if (!*section) {
        lanes_log(MOSQ_LOG_ERR, "%.60s must follow a plugin line in the same file.", name);
        return MOSQ_ERR_INVAL;
    }
    struct option_line line = {(char *)key, value ? value + strspn(value, " \t") : rest};
    return lanes_give(lanes->reload->wanted, &line) ? MOSQ_ERR_SUCCESS : MOSQ_ERR_INVAL;
}

int reload_end(void *userdata, int error)
{
    struct lanes *lanes = userdata;
    if (!error && !lanes->reload)
        lanes_log(MOSQ_LOG_WARNING, "The file no longer names this plugin. It keeps its options until a restart.");
    else if (!error && !lanes_check(lanes->reload->wanted))
        error = MOSQ_ERR_INVAL;
    if (error)
        forget(lanes);
    return error;
}

static const char *show_lines(const struct option_field *field, char text[SHOWN_BYTES])
{
    const struct option *option = field->option;
    size_t count = option->type->repeatable ? field->given.count : least(field->given.count, 1);
    snprintf(text, SHOWN_BYTES, "%s", option->fallback ? option->fallback : "not set");
    for (size_t i = 0, used = 0; i < count && used < SHOWN_BYTES; i++)
        used += (size_t)snprintf(text + used, SHOWN_BYTES - used, "%s%s", i ? ", " : "",
                                 option_shown(option, field->given.items[i]));
    return text;
}

/* Returns whether its lines have changed. */
static bool take(struct option_field *field, struct option_field *wanted)
{
    const char *name = field->option->name;
    char text[SHOWN_BYTES];
    enum option_change change = option_trade(field, wanted);
    if (change == OPTION_CHANGED)
        lanes_log(MOSQ_LOG_NOTICE, "Option %s is now %s.", name, show_lines(field, text));
    else if (change == OPTION_NEEDS_RESTART)
        lanes_log(MOSQ_LOG_WARNING, "The change of option %s needs a restart. Until then it is %s.", name,
                  show_lines(field, text));
    else if (field->commanded)
        lanes_log(MOSQ_LOG_NOTICE, "Option %s stays %s, as a command set it.", name,
                  option_get(field->option, field->value, text));
    return change == OPTION_CHANGED;
}

int reload_apply(int event, void *event_data, void *userdata)
{
    (void)event;
    (void)event_data;
    struct lanes *lanes = userdata;
    unsigned changed = 0;
    if (!lanes->reload)
        return MOSQ_ERR_SUCCESS;
    lanes_read_clock(lanes);
    for (size_t i = 0; i < lanes->options.count; i++)
        changed += take(&lanes->options.fields[i], &lanes->reload->wanted->options.fields[i]);
    TELL(lanes->started, reconfigured, lanes);
    forget(lanes);
    lanes_log(MOSQ_LOG_INFO, "The options are reloaded, and %u changed.", changed);
    return MOSQ_ERR_SUCCESS;
}
