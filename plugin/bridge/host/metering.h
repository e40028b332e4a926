/* What bridge_rate and bridge_quota mean for the bridge protocol: this end's, and the far end's. */
#pragma once

#include "bridge/host/bridge.h"
#include "tariff/host/tariff.h"

/* What this end's quota lets the far end send. */
enum clearance metering_ration(const struct bridge *bridge);
/* Passes the session's gate on to the sender and the far end. */
void metering_apply(struct bridge *bridge);
void metering_figures(struct lanes *lanes, struct bridge_figures *figures);
