/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Lets the scheduler plugin keep a session's waiting messages itself, as bytes.
 * They are still session state: persistence plugins hear of no change, and
 * they are saved in mosquitto.db. Parked messages come after all that wait in
 * the broker. The bytes mean nothing to another run of it. */
#ifndef MOSQUITTO_BROKER_PARKING_H
#define MOSQUITTO_BROKER_PARKING_H

#include <mosquitto/broker_delivery.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MOSQ_PARKING_VERSION 1

/* The retained messages that a new subscription has not been offered yet. */
struct mosquitto_retained_cursor;

enum mosquitto_save_stage {
	MOSQ_SAVE_FORKING = 0, /* A child process will save what there is now */
	MOSQ_SAVE_ENDED = 1,
	MOSQ_SAVE_LAST = 2, /* Nothing is read again once this process has saved it */
};

/* `userdata` and `session` are the scheduler's. Every callback is required. */
struct mosquitto_parking {
	int version; /* MOSQ_PARKING_VERSION */
	bool (*has_parked)(void *session);
	/* The session's outgoing messages are being deleted. */
	void (*clear)(void *session, enum mosquitto_entry_end end);
	/* Return true to take the cursor, or false to be offered all at once. */
	bool (*retained)(void *session, struct mosquitto_retained_cursor *cursor);
	/* Return a descriptor that the saving needs, or -1. */
	int (*saving)(void *userdata, enum mosquitto_save_stage stage);
	/* Pass each to mosquitto_parked_save(), in order, and return 0 or an error.
	 * This may block. In a child process it must not take a lock. */
	int (*save)(void *session, void *saver);
};

/* Call after mosquitto_store_register(). */
mosq_EXPORT int mosquitto_parking_register(const struct mosquitto_parking *parking);

/* The waiting entry that was queued next after, or before, this one. After NULL
 * comes the first, and before it the last. */
mosq_EXPORT void *mosquitto_entry_neighbour(struct mosquitto *client, const void *entry, bool after);
/* How many others hold the entry's message, or -1 if it cannot be copied. */
mosq_EXPORT int mosquitto_entry_sharers(const void *entry);
/* Write a waiting entry to `bytes` and free it, without a call to `removed`.
 * With `copy` its message is written too; otherwise that stays in the store.
 * Returns the length, or 0 if out of memory. With `bytes` NULL it only measures. */
mosq_EXPORT size_t mosquitto_entry_park(struct mosquitto *client, void *entry, bool copy, void *bytes);
/* Whether parked bytes must be unparked or released before they are dropped. */
mosq_EXPORT bool mosquitto_parked_holds(const void *bytes);
mosq_EXPORT void mosquitto_parked_release(const void *bytes);
/* Queue it again, without a call to `admit`. Returns NULL if out of memory. If
 * `*allowed` is false, the client's ACL has changed: drop the entry. */
mosq_EXPORT void *mosquitto_client_unpark(struct mosquitto *client, const void *bytes, bool *allowed);
mosq_EXPORT int mosquitto_parked_save(void *saver, const void *bytes);

/* Offer the client one more, or take some steps towards it. False at the end. */
mosq_EXPORT bool mosquitto_retained_next(struct mosquitto *client, struct mosquitto_retained_cursor *cursor);
mosq_EXPORT void mosquitto_retained_free(struct mosquitto_retained_cursor *cursor);
/* The memory of the tree of retained topics. */
mosq_EXPORT size_t mosquitto_retained_tree_bytes(void);

#ifdef __cplusplus
}
#endif

#endif
