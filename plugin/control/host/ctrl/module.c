/* `mosquitto_ctrl lanes ...`: turns arguments into one $CONTROL/lanes/v1 command. The broker checks the values. */

#include <mosquitto_ctrl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "print.h"

#define EXPORT __attribute__((visibility("default")))
/* What ctrl_main() returns when there is nothing to send. */
#define HELP_PRINTED (-1)
#define ERROR_PRINTED MOSQ_ERR_UNKNOWN
#define SCREEN_ROWS 20

enum operands {
    NO_OPERANDS,
    CLIENT,
    CLIENT_OR_NONE,
    FOLDER,
    BRIDGE_AND_FILTER,
    NAMES_OR_NONE,
    NAMES,
    NAMES_AND_VALUES,
};

static const struct verb {
    const char *name, *command;
    enum operands operands;
    void (*print)(const cJSON *data);
} verbs[] = {
    {"status", "getStatus", NO_OPERANDS, print_status},
    {"top", "listSubscribers", NO_OPERANDS, print_subscribers},
    {"sites", "listSites", NO_OPERANDS, print_sites},
    {"show", "getSubscriber", CLIENT, print_subscriber},
    {"get", "getSettings", NAMES_OR_NONE, print_settings},
    {"config", "getSettings", NO_OPERANDS, print_config},
    {"set", "setSettings", NAMES_AND_VALUES, print_settings},
    {"unset", "setSettings", NAMES, print_settings},
    {"release", "release", CLIENT_OR_NONE, print_released},
    {"backup", "backup", FOLDER, print_backup},
    {"backlog", "listBacklog", BRIDGE_AND_FILTER, print_backlog},
    {"purge", "purgeBacklog", BRIDGE_AND_FILTER, print_purged},
    {"pause", "pauseBridge", BRIDGE_AND_FILTER, print_pauses},
    {"resume", "resumeBridge", BRIDGE_AND_FILTER, print_pauses},
    {"aside", "listSetAside", BRIDGE_AND_FILTER, print_set_aside},
    {"retry", "retrySetAside", BRIDGE_AND_FILTER, print_retried},
};

/* mosquitto_ctrl runs one command and exits, and atexit() passes no argument. */
static struct {
    const struct verb *verb;
    char **operands;
    int operand_count;
    bool wants_json, answered, failed;
} asked;

EXPORT void ctrl_help(void)
{
    puts("Usage: mosquitto_ctrl [CONNECTION OPTIONS] lanes COMMAND [--json]\n"
         "\n"
         "  status                              The broker's totals and its bridges\n"
         "  top [--sort KEY] [--site NAME]      Subscribers, worst first. KEY is worst, backlog,\n"
         "                                      roundTrip, rate, discarded or clientid\n"
         "  sites                               Sites, worst first\n"
         "  show CLIENT                         One subscriber in full\n"
         "  get [NAME...] [--client ID]         Settings, of the broker or of one client\n"
         "  config                              The broker's settings in force, as configuration lines\n"
         "  set NAME VALUE... [--client ID]     Change them, until a restart or a reload that changes them\n"
         "  unset NAME... --client ID           Let a client follow the broker's settings again\n"
         "  release [CLIENT]                    Send what is held, for one client or for all\n"
         "  backup FOLDER                       Copy the journal to a new folder on the broker's machine\n"
         "  backlog [BRIDGE [FILTER]]           What waits for bridges, by topic\n"
         "  purge BRIDGE [FILTER]               Discard it\n"
         "  pause BRIDGE [FILTER]               Send nothing, or nothing on these topics, and keep it\n"
         "  resume BRIDGE [FILTER]              Send it again\n"
         "  aside [BRIDGE [FILTER]]             Messages that were set aside, and why\n"
         "  retry BRIDGE [FILTER]               Give them another try\n"
         "\n"
         "Lists take --count N and --offset N; top and sites also --search TEXT. BRIDGE may be '*'.\n"
         "Connect with -u USER -P PASSWORD, as a user that plugin_opt_control_user names.");
}

static bool complain(const char *problem, const char *argument)
{
    fprintf(stderr, "Error: %s '%s'. See: mosquitto_ctrl lanes help\n", problem, argument);
    return false;
}

/* Each --NAME VALUE becomes a member of the command. The other arguments move to the front, as the operands. */
static bool read_flags(cJSON *command, int argc, char *argv[])
{
    bool flags_ended = false;

    asked.operands = argv;
    for (int i = 0; i < argc; i++) {
        if (flags_ended || strncmp(argv[i], "--", 2) != 0) {
            argv[asked.operand_count++] = argv[i];
        } else if (strcmp(argv[i], "--") == 0) {
            flags_ended = true;
        } else if (strcmp(argv[i], "--json") == 0) {
            asked.wants_json = true;
        } else {
            char *value = argv[i] + 2;
            const char *name = strsep(&value, "=");
            if (!value && i + 1 == argc)
                return complain("A value must follow", argv[i]);
            if (!cJSON_AddStringToObject(command, strcmp(name, "client") ? name : "clientid",
                                         value ? value : argv[++i]))
                return complain("Out of memory at", name);
        }
    }
    return true;
}

/* NAME VALUE or NAME=VALUE; for `unset`, NAME alone. */
static bool read_settings(cJSON *command, bool with_values)
{
    cJSON *settings = cJSON_AddObjectToObject(command, "settings");

    for (int i = 0; i < asked.operand_count; i++) {
        char *value = asked.operands[i];
        const char *name = with_values ? strsep(&value, "=") : value;
        if (!value && i + 1 == asked.operand_count)
            return complain("A value must follow", name);
        if (!value)
            value = asked.operands[++i];
        if (!(with_values ? cJSON_AddStringToObject(settings, name, value) : cJSON_AddNullToObject(settings, name)))
            return complain("Out of memory at", name);
    }
    return true;
}

static bool read_bridge(cJSON *command)
{
    static const char *const names[] = {"bridge", "topic"};

    if (asked.operand_count > 2)
        return complain("Unexpected argument", asked.operands[2]);
    for (int i = 0; i < asked.operand_count; i++)
        if (!cJSON_AddStringToObject(command, names[i], asked.operands[i]))
            return false;
    return true;
}

static bool read_operands(cJSON *command)
{
    enum operands operands = asked.verb->operands;
    bool takes_client = operands == CLIENT || operands == CLIENT_OR_NONE;
    int most = operands == NO_OPERANDS ? 0 : takes_client || operands == FOLDER ? 1 : asked.operand_count;

    if (operands == BRIDGE_AND_FILTER)
        return read_bridge(command);
    if (asked.operand_count > most)
        return complain("Unexpected argument", asked.operands[most]);
    if (operands == NAMES || operands == NAMES_AND_VALUES) {
        if (asked.operand_count == 0)
            return complain("A setting's name must follow", asked.verb->name);
        return read_settings(command, operands == NAMES_AND_VALUES);
    }
    if (operands == FOLDER && asked.operand_count)
        return cJSON_AddStringToObject(command, "path", asked.operands[0]) != NULL;
    if (takes_client && asked.operand_count)
        return cJSON_AddStringToObject(command, "clientid", asked.operands[0]) != NULL;
    if (operands == CLIENT && !cJSON_HasObjectItem(command, "clientid"))
        return complain("A client id must follow", asked.verb->name);
    return true;
}

static char *build_request(int argc, char *argv[])
{
    cJSON *request = cJSON_CreateObject(), *command = cJSON_CreateObject();
    char *text = NULL;

    if (!cJSON_AddItemToArray(cJSON_AddArrayToObject(request, "commands"), command)) {
        cJSON_Delete(command);
    } else if (cJSON_AddStringToObject(command, "command", asked.verb->command) && read_flags(command, argc, argv) &&
               read_operands(command)) {
        bool is_list = asked.verb->print == print_subscribers || asked.verb->print == print_sites;
        if (is_list && !cJSON_HasObjectItem(command, "count"))
            cJSON_AddNumberToObject(command, "count", SCREEN_ROWS);
        text = cJSON_PrintUnformatted(request);
    }
    cJSON_Delete(request);
    return text;
}

/* Bare values, for scripts. */
static bool print_named_settings(const cJSON *data)
{
    for (int i = 0; i < asked.operand_count; i++) {
        const cJSON *setting = cJSON_GetObjectItem(cJSON_GetObjectItem(data, "settings"), asked.operands[i]);
        if (!setting)
            return complain("There is no setting", asked.operands[i]);
        print_setting(setting, "\n");
        printf("\n");
    }
    return true;
}

static bool print_data(const cJSON *data)
{
    if (asked.wants_json) {
        char *text = cJSON_Print(data);
        bool printed = text && puts(text) >= 0;
        cJSON_free(text);
        return printed;
    }
    if (asked.verb->operands == NAMES_OR_NONE && asked.operand_count)
        return print_named_settings(data);
    asked.verb->print(data);
    return true;
}

static void on_response(struct mosq_ctrl *ctrl, long bytes, const void *payload)
{
    cJSON *tree = cJSON_ParseWithLength(payload, (size_t)bytes);
    const cJSON *response = cJSON_GetArrayItem(cJSON_GetObjectItem(tree, "responses"), 0);
    const cJSON *data = cJSON_GetObjectItem(response, "data");
    const char *error = cJSON_GetStringValue(cJSON_GetObjectItem(response, "error"));
    (void)ctrl;

    asked.answered = true;
    asked.failed = !data || !print_data(data);
    if (!data)
        fprintf(stderr, "Error: %s\n", error ? error : "This broker does not run the lanes plugin.");
    cJSON_Delete(tree);
}

/* mosquitto_ctrl itself exits with 0 after an error response, a refused login and a timeout alike. */
static void set_exit_status(void)
{
    if (!asked.answered)
        fputs("Error: No answer. Check the address and the login, and that ACLs allow $CONTROL/lanes/#.\n", stderr);
    if (!asked.answered || asked.failed) {
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
}

EXPORT int ctrl_main(int argc, char *argv[], struct mosq_ctrl *ctrl)
{
    if (strcasecmp(argv[0], "help") == 0 || strcmp(argv[argc - 1], "--help") == 0) {
        ctrl_help();
        return HELP_PRINTED;
    }
    for (size_t i = 0; i < sizeof(verbs) / sizeof(verbs[0]); i++)
        if (strcasecmp(argv[0], verbs[i].name) == 0 ||
            (verbs[i].operands == BRIDGE_AND_FILTER && strcasecmp(argv[0], verbs[i].command) == 0))
            asked.verb = &verbs[i];
    if (!asked.verb) {
        complain("Unknown command", argv[0]);
        return ERROR_PRINTED;
    }
    ctrl->payload = build_request(argc - 1, argv + 1);
    if (!ctrl->payload)
        return ERROR_PRINTED;
    ctrl->request_topic = strdup("$CONTROL/lanes/v1");
    ctrl->response_topic = strdup("$CONTROL/lanes/v1/response");
    ctrl->payload_callback = on_response;
    return ctrl->request_topic && ctrl->response_topic && atexit(set_exit_status) == 0 ? MOSQ_ERR_SUCCESS
                                                                                       : MOSQ_ERR_NOMEM;
}
