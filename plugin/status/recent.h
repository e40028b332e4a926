/* The latest late messages and discards, for the page. */
#pragma once

#include "status/json.h"
#include "status/snapshot.h"

/* Writes the members lateAfterSeconds, late and discards. */
void recent_write(struct json *json, const struct snapshot *snapshot);
