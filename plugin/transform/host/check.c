/* Compiles each program before it comes into force, in a worker of its own. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "transform/host/transform.h"

static bool is_beside(const char *file, char path[PATH_MAX])
{
    char folder[PATH_MAX];
    if (!realpath(file, folder))
        return false;
    *strrchr(folder, '/') = 0;
    snprintf(path, PATH_MAX, "%.4000s/../bin/" WORKER_NAME, folder);
    return access(path, X_OK) == 0;
}

/* An installed tree may lie anywhere, and the plugin may have been copied out of it. */
void worker_locate(char path[PATH_MAX])
{
    Dl_info plugin;
    snprintf(path, PATH_MAX, WORKER_NAME);
    if (!is_beside("/proc/self/exe", path) && dladdr(&transform_module, &plugin))
        is_beside(plugin.dli_fname, path);
}

static bool was_compiled(const struct rules *rules, const struct rule *rule)
{
    for (const struct rule *earlier = rules->items; earlier < rule; earlier++)
        if (strcmp(earlier->file, rule->file) == 0)
            return true;
    return false;
}

static bool check_rule(struct runner *runner, const struct rules *rules, const struct rule *rule,
                       char error[OPTION_ERROR_SIZE])
{
    struct outcome outcome = {.kind = REPLY_OUTPUTS};
    if (rules_alike(rules, rule) != rule) {
        snprintf(error, OPTION_ERROR_SIZE, "Option transform is set twice for %.100s %.200s %s.", rule->bridge,
                 rule->filter, direction_name(rule->direction));
        return false;
    }
    if (!rule->source.bytes) {
        snprintf(error, OPTION_ERROR_SIZE, "Cannot read the transform %.300s: %s.", rule->file,
                 rule->unreadable ? rule->unreadable : "out of memory");
        return false;
    }
    if (!was_compiled(rules, rule))
        runner_await(runner, &(struct errand){.source = {rule->source.bytes, rule->source.count}}, &outcome);
    if (outcome.kind != REPLY_OUTPUTS)
        snprintf(error, OPTION_ERROR_SIZE, "Cannot compile the transform %.300s: %s.", rule->file, outcome.reason);
    return outcome.kind == REPLY_OUTPUTS;
}

bool transform_check(const struct lanes *lanes, char error[OPTION_ERROR_SIZE])
{
    const struct rules *rules = &lanes->transforms->rules;
    if (rules->count == 0)
        return true;
    char path[PATH_MAX];
    struct runner runner = {0};
    worker_locate(path);
    int failure = runner_start(&runner, path, NULL);
    if (failure)
        snprintf(error, OPTION_ERROR_SIZE, "Cannot start %.300s, which runs transforms: %s.", path, strerror(failure));
    bool valid = !failure;
    for (size_t i = 0; valid && i < rules->count; i++)
        valid = check_rule(&runner, rules, &rules->items[i], error);
    runner_stop(&runner);
    runner_reap(&runner, true);
    return valid;
}
