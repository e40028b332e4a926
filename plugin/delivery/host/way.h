/* When a session has no room for a new message, older ones may make way: those under keep_newest, and for an urgent
 * message any that is not. */
#pragma once

#include "delivery/host/delivery.h"

/* For max_queued_messages and max_queued_bytes. Returns whether any did. */
bool way_in_queue(struct session *session, const struct message_class *class, bool needs_slot);
/* For memory and the spool. Returns whether enough did. */
bool way_in_memory(struct session *session, const struct message_class *class, bool or_else_lost);
