/* Client ids and topics as they are shown. MQTT allows 64 KB of each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Shown whole: twice what AWS IoT allows in a client id. */
#define NAME_MAX_BYTES 256
#define SHOWN_NAME_SIZE (NAME_MAX_BYTES + 32)

/* A longer name loses its middle and gains a hash of all of it, so that it is still like no other. Returns `shown`. */
char *name_show(char shown[static SHOWN_NAME_SIZE], const char *name);

/* Whether `part` occurs in `text`, in any letter case of any script. */
bool name_contains(const char *text, const char *part);

/* The length of the longest prefix of whole UTF-8 characters that is at most `max_bytes` long. */
size_t utf8_prefix_bytes(const char *text, size_t max_bytes);
