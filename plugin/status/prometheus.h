/* A snapshot in Prometheus's text format. Only the worst subscribers and sites get series of their own. */
#pragma once

#include <stdio.h>

#include "status/snapshot.h"

#define PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Returns false if out of memory. */
bool prometheus_write(FILE *stream, const struct snapshot *snapshot);
