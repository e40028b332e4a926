/* A snapshot as JSON. All but report_page() add members to an object that is already open. */
#pragma once

#include "status/json.h"
#include "status/query.h"

/* "version", "policy", "uptimeSeconds", "broker" and "bridges". */
void report_status(struct json *json, const struct snapshot *snapshot, const struct query *query);
/* "totalCount" and "subscribers". */
void report_subscribers(struct json *json, const struct snapshot *snapshot, const struct query *query);
/* "totalCount" and "sites". */
void report_sites(struct json *json, const struct snapshot *snapshot, const struct query *query);
/* "subscriber", from a snapshot of one. */
void report_only_subscriber(struct json *json, const struct snapshot *snapshot, const struct query *query);

/* The whole of /status.json: the status, the subscribers, "siteCount", the worst "sites", "slowest" and "history". */
void report_page(struct json *json, const struct snapshot *snapshot, const struct query *query);
