/* Charges each session's entries to the budget, and decides who gives way when memory runs short. */
#ifndef LANES_BROKER_BACKLOG_H
#define LANES_BROKER_BACKLOG_H

#include "broker/subscriber.h"

/* Returns false if there is no room for the message. It may pause the publisher. */
bool backlog_allows(struct subscriber *subscriber, const struct mosquitto_entry_info *info);
void backlog_add(struct subscriber *subscriber, struct entry *entry, const struct mosquitto_entry_info *info);
void backlog_remove(struct subscriber *subscriber, const struct entry *entry, enum mosquitto_entry_end end);

/* What so many entries take, their payloads aside. */
uint64_t backlog_entry_bytes(uint64_t count);

/* Whether it holds more than its share of the little that is set aside for subscribers that keep up. */
bool backlog_is_behind(const struct subscriber *subscriber);
bool backlog_any_online_is_behind(const struct lanes *lanes);

/* Discards a bounded number of what `overflow` allows, from the largest backlog. Returns whether it did. */
bool backlog_shed(struct memory *memory);

#endif
