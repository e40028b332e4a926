#include "session/host/lanes.h"

#include <stdlib.h>

#include "disk/host/wakeup.h"
#include "session/host/socket.h"

/* For the workers' results, while descriptors have run out. */
#define POLL_INTERVAL (10 * MILLISECOND)

static void **state_of(struct lanes *lanes, const struct module *module)
{
    return (void **)(void *)((char *)lanes + module->state.offset);
}

static bool add_module(struct lanes *lanes, const struct module *module)
{
    void *state = module->state.bytes ? calloc(1, module->state.bytes) : NULL;
    if (state)
        *state_of(lanes, module) = state;
    else if (module->state.bytes)
        return false;
    if (module->options)
        options_add_table(&lanes->options, module->options, state);
    lanes->all.modules[lanes->all.count++] = module;
    if (module->forbids || module->send || module->removed)
        lanes->per_delivery.modules[lanes->per_delivery.count++] = module;
    return true;
}

bool lanes_give(struct lanes *lanes, const struct option_line *line)
{
    char text[OPTION_ERROR_SIZE];
    bool valid = options_give(&lanes->options, line, text);
    if (!valid || options_find_slip(&lanes->options, line, text))
        lanes_log(valid ? MOSQ_LOG_WARNING : MOSQ_LOG_ERR, "%s", text);
    return valid;
}

bool lanes_check(const struct lanes *lanes)
{
    char error[OPTION_ERROR_SIZE];
    for (size_t i = 0; i < lanes->all.count; i++) {
        if (lanes->all.modules[i]->check && !lanes->all.modules[i]->check(lanes, error)) {
            lanes_log(MOSQ_LOG_ERR, "%s", error);
            return false;
        }
    }
    return true;
}

struct lanes *lanes_new(const struct module *const *modules, const struct mosquitto_opt *given, int count)
{
    char error[OPTION_ERROR_SIZE] = "Out of memory.";
    struct lanes *lanes = malloc(sizeof *lanes);
    bool valid = lanes != NULL;
    if (valid)
        *lanes = (struct lanes){.wakeup = -1};
    for (size_t i = 0; valid && modules[i]; i++)
        valid = add_module(lanes, modules[i]);
    valid = valid && options_load(&lanes->options, NULL, 0, error);
    if (!valid)
        lanes_log(MOSQ_LOG_ERR, "%s", error);
    for (int i = 0; valid && i < count; i++)
        valid = lanes_give(lanes, &(struct option_line){given[i].key, given[i].value});
    if (valid && lanes_check(lanes))
        return lanes;
    lanes_free(lanes);
    return NULL;
}

int lanes_start(struct lanes *lanes)
{
    int error = MOSQ_ERR_SUCCESS;
    lanes_read_clock(lanes);
    lanes->stock_socket_bytes = socket_default_buffer_bytes();
    for (size_t i = 0; !error && i < lanes->all.count; i++) {
        const struct module *module = lanes->started.modules[lanes->started.count++] = lanes->all.modules[i];
        error = module->start ? module->start(lanes) : MOSQ_ERR_SUCCESS;
    }
    return error;
}

void lanes_free(struct lanes *lanes)
{
    if (!lanes)
        return;
    publish_end(lanes);
    TELL_IN_REVERSE(lanes->started, stop, lanes);
    if (lanes->started.count > 0)
        wakeup_close(lanes->wakeup);
    options_free(&lanes->options);
    for (size_t i = 0; i < lanes->all.count; i++)
        if (lanes->all.modules[i]->state.bytes)
            free(*state_of(lanes, lanes->all.modules[i]));
    free(lanes);
}

int64_t lanes_turn(void *userdata)
{
    struct lanes *lanes = userdata;
    instant_t now = lanes_read_clock(lanes);
    bool again = false;
    if (lanes->wakeup < 0)
        lanes->wakeup = wakeup_open();
    publish_end(lanes);
    for (size_t i = 0; i < lanes->started.count; i++)
        again |= lanes->started.modules[i]->turn && lanes->started.modules[i]->turn(lanes);
    instant_t next = timers_run(&lanes->timers, now);
    if (lanes->wakeup < 0)
        next = earlier(next, now + POLL_INTERVAL);
    lanes->may_have_slept = true;
    return again ? 0 : next == NEVER ? -1 : next - now;
}
