#include "print.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define LABEL "%-14s"
/* The ids that Mosquitto makes up fit. A longer name is printed whole, and pushes its own row out. */
#define MAX_NAME_COLUMNS 41

/* Returned by value, so that several fit in one printf(). */
struct text {
    char chars[32];
};

static double number(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(cJSON_GetObjectItem(object, key));
}

static const char *string(const cJSON *object, const char *key)
{
    const char *value = cJSON_GetStringValue(cJSON_GetObjectItem(object, key));

    return value ? value : "-";
}

static bool flag(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(cJSON_GetObjectItem(object, key));
}

static struct text with_unit(double value, const char *unit)
{
    struct text text = {"-"};

    if (!isnan(value))
        snprintf(text.chars, sizeof(text.chars), "%.*f %s", value < 10 && value != floor(value), value, unit);
    return text;
}

static struct text plain(double value)
{
    struct text text = {"-"};

    if (!isnan(value))
        snprintf(text.chars, sizeof(text.chars), "%.4g", value);
    return text;
}

static struct text scaled(double value, double step, const char *const units[static 4])
{
    size_t unit = 0;

    for (; value >= step && unit < 3; unit++)
        value /= step;
    return with_unit(value, units[unit]);
}

static struct text size(double bytes)
{
    return scaled(bytes, 1024, (const char *const[]){"B", "KB", "MB", "GB"});
}

static struct text rate(const cJSON *object)
{
    double bits_per_second = 8 * number(object, "rateBytesPerSecond");

    return scaled(bits_per_second, 1000, (const char *const[]){"bit/s", "kbit/s", "Mbit/s", "Gbit/s"});
}

static struct text duration(double seconds)
{
    if (seconds < 1)
        return with_unit(seconds * 1000, "ms");
    if (seconds < 120)
        return with_unit(seconds, "s");
    return seconds < 7200 ? with_unit(seconds / 60, "min") : with_unit(seconds / 3600, "h");
}

static int name_columns(const cJSON *rows, const char *key, const char *heading)
{
    size_t columns = strlen(heading);

    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next)
        if (strlen(string(row, key)) > columns)
            columns = strlen(string(row, key));
    return columns < MAX_NAME_COLUMNS ? (int)columns : MAX_NAME_COLUMNS;
}

static void print_lane(const cJSON *figures, const char *label, const char *lane)
{
    static const char *const names[] = {"WaitingMessages", "WaitingBytes", "WaitSeconds", "SentMessages", "SentBytes"};
    double values[sizeof(names) / sizeof(names[0])];

    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++) {
        struct text key;
        snprintf(key.chars, sizeof(key.chars), "%s%s", lane, names[i]);
        values[i] = number(figures, key.chars);
    }
    printf(LABEL "%.0f waiting (%s), longest wait %s, %.0f sent (%s)\n", label, values[0], size(values[1]).chars,
           duration(values[2]).chars, values[3], size(values[4]).chars);
}

/* The broker and a subscriber name these figures alike. */
static void print_queues(const cJSON *figures)
{
    const cJSON *discarded = cJSON_GetObjectItem(figures, "discarded");

    print_lane(figures, "Small lane:", "small");
    print_lane(figures, "Large lane:", "large");
    printf(LABEL "%.0f (%s)\n", "Held:", number(figures, "heldMessages"), size(number(figures, "heldBytes")).chars);
    printf(LABEL "%.0f", "Discarded:", number(figures, "discardedTotal"));
    for (const cJSON *reason = discarded ? discarded->child : NULL; reason; reason = reason->next)
        printf(", %s %.0f", reason->string, cJSON_GetNumberValue(reason));
    printf("\n");
}

static void print_bridge(const cJSON *bridge)
{
    printf(LABEL "%s is %s, backlog %.0f (%s)", "Bridge:", string(bridge, "name"), string(bridge, "state"),
           number(bridge, "backlogMessages"), size(number(bridge, "backlogBytes")).chars);
    if (number(bridge, "progress") < 1)
        printf(", %.0f%% done, time left %s", 100 * number(bridge, "progress"),
               duration(number(bridge, "remainingSeconds")).chars);
    if (flag(bridge, "paused"))
        printf(", paused");
    if (number(bridge, "setAsideMessages") > 0)
        printf(", %.0f set aside", number(bridge, "setAsideMessages"));
    if (number(bridge, "quotaBytes") > 0)
        printf(", %s of %s quota", size(number(bridge, "quotaUsedBytes")).chars,
               size(number(bridge, "quotaBytes")).chars);
    if (flag(bridge, "quic"))
        printf(", by QUIC");
    printf("\n");
}

void print_status(const cJSON *data)
{
    const cJSON *broker = cJSON_GetObjectItem(data, "broker"), *bridges = cJSON_GetObjectItem(data, "bridges");

    printf("Mosquitto Lanes %s, %s policy, up %s\n", string(data, "version"), string(data, "policy"),
           duration(number(data, "uptimeSeconds")).chars);
    printf(LABEL "%.0f, %.0f online, %.0f congested, %.0f stalled\n",
           "Subscribers:", number(broker, "subscribersTotal"), number(broker, "subscribersOnline"),
           number(broker, "subscribersCongested"), number(broker, "subscribersStalled"));
    print_queues(broker);
    printf(LABEL "%s of %s%s\n", "Memory:", size(number(broker, "memoryUsedBytes")).chars,
           size(number(broker, "memoryBudgetBytes")).chars, flag(broker, "memoryFull") ? ", FULL" : "");
    printf(LABEL "%s of %s%s\n", "Spool:", size(number(broker, "spoolUsedBytes")).chars,
           size(number(broker, "spoolLimitBytes")).chars, flag(broker, "spoolFailing") ? ", FAILING" : "");
    printf(LABEL "%.0f paused\n", "Publishers:", number(broker, "publishersPaused"));
    for (const cJSON *bridge = bridges ? bridges->child : NULL; bridge; bridge = bridge->next)
        print_bridge(bridge);
    if (number(broker, "transformWaitingMessages") > 0)
        printf(LABEL "backlog %.0f (%s)\n", "Transforms:", number(broker, "transformWaitingMessages"),
               size(number(broker, "transformWaitingBytes")).chars);
}

static const char *link_state(const cJSON *subscriber)
{
    if (!flag(subscriber, "online"))
        return "offline";
    if (flag(subscriber, "stalled"))
        return "stalled";
    if (flag(subscriber, "paused"))
        return "paused";
    return flag(subscriber, "congested") ? "congested" : "calm";
}

void print_subscribers(const cJSON *data)
{
    const cJSON *rows = cJSON_GetObjectItem(data, "subscribers");
    int columns = name_columns(rows, "clientid", "CLIENT");

    printf("%-*s  %-9s  %-10s %8s %8s %6s %6s %10s %11s %9s\n", columns, "CLIENT", "LINK", "WAITS FOR", "WAIT",
           "BACKLOG", "SMALL", "LARGE", "ROUND TRIP", "RATE", "DISCARDED");
    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next) {
        printf("%-*s  %-9s  %-10s %8s %8s %6.0f %6.0f %10s %11s %9.0f\n", columns, string(row, "clientid"),
               link_state(row), string(row, "reason"),
               duration(fmax(number(row, "smallWaitSeconds"), number(row, "largeWaitSeconds"))).chars,
               size(number(row, "smallWaitingBytes") + number(row, "largeWaitingBytes")).chars,
               number(row, "smallWaitingMessages"), number(row, "largeWaitingMessages"),
               duration(number(row, "roundTripSeconds")).chars, rate(row).chars, number(row, "discardedTotal"));
    }
    printf("%d of %.0f subscribers\n", cJSON_GetArraySize(rows), number(data, "totalCount"));
}

void print_sites(const cJSON *data)
{
    const cJSON *rows = cJSON_GetObjectItem(data, "sites");
    int columns = name_columns(rows, "name", "SITE");

    printf("%-*s %8s %9s %8s %8s %10s %11s %9s %5s\n", columns, "SITE", "MEMBERS", "CONGESTED", "WAIT", "BACKLOG",
           "ROUND TRIP", "RATE", "TRANSFERS", "WIDTH");
    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next) {
        printf("%-*s %8.0f %9.0f %8s %8s %10s %11s %9s %5s\n", columns, string(row, "name"), number(row, "members"),
               number(row, "congested"), duration(number(row, "waitSeconds")).chars,
               size(number(row, "waitingBytes")).chars, duration(number(row, "roundTripSeconds")).chars,
               rate(row).chars, plain(number(row, "transfers")).chars, plain(number(row, "width")).chars);
    }
    printf("%d of %.0f sites\n", cJSON_GetArraySize(rows), number(data, "totalCount"));
}

void print_subscriber(const cJSON *data)
{
    const cJSON *subscriber = cJSON_GetObjectItem(data, "subscriber");

    printf(LABEL "%s\n", "Client:", string(subscriber, "clientid"));
    printf(LABEL "%s, site %s\n", "Address:", string(subscriber, "address"), string(subscriber, "site"));
    printf(LABEL "%s, round trip %s (calm %s), rate %s, going by %s\n", "Link:", link_state(subscriber),
           duration(number(subscriber, "roundTripSeconds")).chars,
           duration(number(subscriber, "calmRoundTripSeconds")).chars, rate(subscriber).chars,
           flag(subscriber, "probing") ? "probes" : "ordinary traffic");
    printf(LABEL "%s\n", "Waits for:", string(subscriber, "reason"));
    printf(LABEL "%s\n", "Oldest topic:", string(subscriber, "oldestTopic"));
    print_queues(subscriber);
    printf("\n");
    print_settings(data);
}

static bool lists(const cJSON *names, const char *name)
{
    for (const cJSON *each = names ? names->child : NULL; each; each = each->next)
        if (cJSON_IsString(each) && strcmp(each->valuestring, name) == 0)
            return true;
    return false;
}

void print_setting(const cJSON *setting, const char *separator)
{
    if (!setting->child)
        printf("%s", cJSON_IsString(setting) ? setting->valuestring : "-");
    for (const cJSON *each = setting->child; each; each = each->next)
        printf("%s%s", cJSON_IsString(each) ? each->valuestring : "-", each->next ? separator : "");
}

void print_settings(const cJSON *data)
{
    const cJSON *settings = cJSON_GetObjectItem(data, "settings");
    const cJSON *overridden = cJSON_GetObjectItem(data, "overridden");
    const cJSON *changeable = cJSON_GetObjectItem(data, "changeable");

    for (const cJSON *setting = settings ? settings->child : NULL; setting; setting = setting->next) {
        printf("%-20s ", setting->string);
        print_setting(setting, "  ");
        if (lists(overridden, setting->string))
            printf("  (this client only)");
        if (changeable && !lists(changeable, setting->string))
            printf("  (fixed)");
        printf("\n");
    }
}

/* The broker does not tell a secret, so that line is left for the operator to finish. */
static void print_line(const char *name, const cJSON *value)
{
    if (cJSON_IsString(value))
        printf("%splugin_opt_%s %s\n", strcmp(value->valuestring, "(hidden)") ? "" : "# ", name, value->valuestring);
}

void print_config(const cJSON *data)
{
    const cJSON *settings = cJSON_GetObjectItem(data, "settings");

    for (const cJSON *setting = settings ? settings->child : NULL; setting; setting = setting->next) {
        print_line(setting->string, setting);
        for (const cJSON *each = setting->child; each; each = each->next)
            print_line(setting->string, each);
    }
}

void print_released(const cJSON *data)
{
    double released = number(data, "released");

    printf("Released %.0f message%s.\n", released, released == 1 ? "" : "s");
}

void print_backup(const cJSON *data)
{
    (void)data;
    puts("The backup is complete.");
}

static void print_rest(const cJSON *data, const cJSON *rows)
{
    if (number(data, "totalCount") > cJSON_GetArraySize(rows))
        printf("%d of %.0f are shown. See --count and --offset.\n", cJSON_GetArraySize(rows),
               number(data, "totalCount"));
}

void print_backlog(const cJSON *data)
{
    const cJSON *rows = cJSON_GetObjectItem(data, "topics");
    int bridge_columns = name_columns(rows, "bridge", "BRIDGE");

    if (cJSON_GetArraySize(rows) > 0)
        printf("%-*s %9s %9s %9s  TOPIC\n", bridge_columns, "BRIDGE", "MESSAGES", "SIZE", "OLDEST");
    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next)
        printf("%-*s %9.0f %9s %9s  %s\n", bridge_columns, string(row, "bridge"), number(row, "count"),
               size(number(row, "bytes")).chars, duration(number(row, "oldestSeconds")).chars, string(row, "topic"));
    print_rest(data, rows);
    printf("Waiting: %.0f (%s)\n", number(data, "count"), size(number(data, "bytes")).chars);
}

void print_purged(const cJSON *data)
{
    printf("Purged %.0f message%s.\n", number(data, "purged"), number(data, "purged") == 1 ? "" : "s");
}

void print_pauses(const cJSON *data)
{
    const cJSON *rows = cJSON_GetObjectItem(data, "bridges");

    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next) {
        const cJSON *filters = cJSON_GetObjectItem(row, "pausedTopics");
        const cJSON *first = filters && !flag(row, "paused") ? filters->child : NULL;
        printf("Bridge %s is %s", string(row, "bridge"), flag(row, "paused") || first ? "paused" : "not paused");
        for (const cJSON *filter = first; filter; filter = filter->next)
            printf("%s %s", filter == first ? " for" : ",", cJSON_GetStringValue(filter));
        puts(".");
    }
}

void print_set_aside(const cJSON *data)
{
    const cJSON *rows = cJSON_GetObjectItem(data, "messages");
    int bridge_columns = name_columns(rows, "bridge", "BRIDGE"), topic_columns = name_columns(rows, "topic", "TOPIC");

    if (number(data, "totalCount") == 0)
        puts("Nothing is set aside.");
    else
        printf("%-*s %-*s %9s %9s  REASON\n", bridge_columns, "BRIDGE", topic_columns, "TOPIC", "SIZE", "AGE");
    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next)
        printf("%-*s %-*s %9s %9s  %s\n", bridge_columns, string(row, "bridge"), topic_columns, string(row, "topic"),
               flag(row, "whole") ? size(number(row, "bytes")).chars : "not kept",
               duration(number(row, "ageSeconds")).chars, string(row, "reason"));
    print_rest(data, rows);
}

void print_retried(const cJSON *data)
{
    printf("Retrying %.0f message%s.\n", number(data, "retried"), number(data, "retried") == 1 ? "" : "s");
    if (number(data, "kept") > 0)
        printf("%.0f stay set aside: there is no room or no bridge for them, or their payload was not kept.\n",
               number(data, "kept"));
}
