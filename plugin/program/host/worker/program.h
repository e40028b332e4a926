/* A jq program, with `$topic` and `to_topic`, and with no way to a file. */
#pragma once

#include <jq.h>
#include <stdbool.h>

#include "program/host/worker/text.h"

/* Returns NULL, having put the reason in `result`. */
jq_state *program_compile(const char *source, size_t bytes, struct text *result);
/* Fills `result` with the outputs as exchange.h lays them out, or else with the reason and returns false.
 * `payload` has room for one more byte. */
bool program_run(jq_state *program, jv topic, char *payload, size_t payload_bytes, struct text *result);
