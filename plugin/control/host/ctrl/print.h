/* Prints the "data" of each command's response for a person to read. */
#pragma once

#include <cjson/cJSON.h>

void print_status(const cJSON *data);
void print_subscribers(const cJSON *data);
void print_sites(const cJSON *data);
void print_subscriber(const cJSON *data);
void print_settings(const cJSON *data);
void print_config(const cJSON *data);
void print_released(const cJSON *data);
void print_backup(const cJSON *data);
void print_backlog(const cJSON *data);
void print_purged(const cJSON *data);
void print_pauses(const cJSON *data);
void print_set_aside(const cJSON *data);
void print_retried(const cJSON *data);

/* One value, or a repeatable option's values. */
void print_setting(const cJSON *setting, const char *separator);
