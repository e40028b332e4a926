/* Compiles each program before it comes into force, in a worker of its own. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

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

/* A reload is tried in a child process and then made, while the loop waits. So a program is compiled only when its
 * text is new, and the digests of those that have passed are in memory that the child shares. */
struct proofs {
    size_t count;
    uint64_t digests[TRANSFORM_MOST_PROGRAMS];
};
static struct proofs *proofs;

static bool is_among(const struct proofs *some, uint64_t digest)
{
    for (size_t i = 0; some && i < some->count; i++)
        if (some->digests[i] == digest)
            return true;
    return false;
}

static void keep_proofs(const struct proofs *passed)
{
    void *shared =
        proofs ? proofs : mmap(NULL, sizeof(*proofs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared != MAP_FAILED)
        *(proofs = shared) = *passed;
}

static bool compile(struct runner *runner, const struct rule *rule, char error[OPTION_ERROR_SIZE])
{
    if (!runner->running) {
        char path[PATH_MAX];
        worker_locate(path);
        int failure = runner_start(runner, path, NULL);
        if (failure) {
            snprintf(error, OPTION_ERROR_SIZE, "Cannot start %.300s, which runs transforms: %s.", path,
                     strerror(failure));
            return false;
        }
    }
    struct outcome outcome;
    runner_await(runner, &(struct chore){.source = {rule->source.bytes, rule->source.count}}, &outcome);
    if (outcome.kind != REPLY_OUTPUTS)
        snprintf(error, OPTION_ERROR_SIZE, "Cannot compile the transform %.300s: %s.", rule->file, outcome.reason);
    return outcome.kind == REPLY_OUTPUTS;
}

static bool check_line(const struct rules *rules, const struct rule *rule, char error[OPTION_ERROR_SIZE])
{
    if (rules_alike(rules, rule) != rule) {
        snprintf(error, OPTION_ERROR_SIZE, "Option transform is set twice for %.100s %.200s %s.", rule->bridge,
                 rule->filter, direction_name(rule->direction));
        return false;
    }
    if (!rule->source.bytes)
        snprintf(error, OPTION_ERROR_SIZE, "Cannot read the transform %.300s: %s.", rule->file,
                 rule->unreadable ? rule->unreadable : "out of memory");
    return rule->source.bytes;
}

static bool check_rules(const struct rules *rules, struct runner *runner, char error[OPTION_ERROR_SIZE])
{
    struct proofs passed = {0};
    for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        if (!check_line(rules, rule, error))
            return false;
        uint64_t digest = XXH3_64bits(rule->source.bytes, rule->source.count);
        if (!is_among(proofs, digest) && !is_among(&passed, digest) && !compile(runner, rule, error))
            return false;
        passed.digests[passed.count++] = digest;
    }
    keep_proofs(&passed);
    return true;
}

bool transform_check(const struct lanes *lanes, char error[OPTION_ERROR_SIZE])
{
    const struct rules *rules = &lanes->transforms->rules;
    struct runner runner = {0};
    bool valid = rules->count == 0 || check_rules(rules, &runner, error);
    runner_stop(&runner);
    runner_reap(&runner, true);
    return valid;
}

struct roll_call {
    const struct rules *rules;
    bool answered[TRANSFORM_MOST_PROGRAMS];
    const char *left_out; /* A connection that has no line of its own */
};

static int call_connection(const struct mosquitto *client, void *userdata)
{
    struct roll_call *call = userdata;
    struct mosquitto_client_terms about;
    mosquitto_client_terms(client, &about);
    bool has_line = !about.bridge_name;
    for (size_t i = 0; about.bridge_name && i < call->rules->count; i++)
        if (strcmp(call->rules->items[i].bridge, about.bridge_name) == 0)
            has_line = call->answered[i] = true;
    if (!has_line)
        call->left_out = about.bridge_name;
    return MOSQ_ERR_SUCCESS;
}

/* Any name could be a client's id, so a misspelt one cannot be refused. But its messages would cross untouched. */
void transform_check_names(const struct rules *rules)
{
    struct roll_call call = {.rules = rules};
    if (rules->count > 0)
        mosquitto_apply_on_all_clients(call_connection, &call);
    for (size_t i = 0; call.left_out && i < rules->count; i++) {
        const struct rule *rule = &rules->items[i];
        if (call.answered[i] || strcmp(rule->bridge, "*") == 0)
            continue;
        lanes_log(
            MOSQ_LOG_WARNING,
            "Bridge %s does not get the transform %s. \"%s\" names no connection, so it is taken for a client id.",
            call.left_out, rule->file, rule->bridge);
        return;
    }
}
