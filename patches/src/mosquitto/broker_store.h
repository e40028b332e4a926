/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Lets the scheduler plugin bound the broker's memory. See broker_delivery.h. */
#ifndef MOSQUITTO_BROKER_STORE_H
#define MOSQUITTO_BROKER_STORE_H

#include <mosquitto/broker_delivery.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MOSQ_STORE_VERSION 1

/* `userdata` and `session` are the scheduler's. Every callback is required.
 * Later versions only add members at the end. */
struct mosquitto_store {
	int version; /* MOSQ_STORE_VERSION */

	/* A message enters or leaves the store. Meanwhile `store_data` is the
	 * plugin's. In `added` and in the scheduler's `turn` it may point `payload`
	 * at its own read-only copy and set `paged`. It keeps a payload from being
	 * freed by setting it to NULL in `removed`. */
	void (*added)(void *userdata, struct mosquitto_base_msg *msg);
	void (*removed)(void *userdata, struct mosquitto_base_msg *msg);
	/* A payload is to be freed. Return true if it is in the plugin's memory. */
	bool (*release)(void *userdata, void *payload);

	/* Point `bytes` at a paged payload from `offset`, and return how many can be
	 * read there until the next `turn`. Or return 0, and wake the client when
	 * there are some; or -1 if the payload is damaged. With `bytes` NULL this
	 * asks whether a resend may start. `session` is NULL if the client is leaving. */
	int64_t (*read)(void *userdata, void *session, const struct mosquitto_base_msg *msg, uint32_t offset, const void **bytes);
	/* Whether a paged payload is intact at its address. This may block. */
	bool (*check)(void *userdata, const struct mosquitto_base_msg *msg);

	/* A packet too long for one read begins. Set `token`, which is given to the
	 * next two. Set `buffer` to supply `length` bytes and a zero after them, or
	 * leave it NULL. An error ends the connection. */
	int (*packet_begin)(void *session, uint32_t length, void **token, void **buffer);
	/* Before and after each read, so that pausing the client takes effect at once. */
	void (*packet_progress)(void *token, uint32_t received);
	/* If `taken`, a payload points into the buffer, and `release` will follow. */
	void (*packet_end)(void *token, bool taken);

	/* Return false to refuse a PUBLISH, as over quota. */
	bool (*accept)(void *session, const struct mosquitto_base_msg *msg);
	/* A PUBACK, PUBREC or PUBCOMP is due. Return MOSQ_ERR_PLUGIN_DEFER to have
	 * it sent, or MOSQ_ERR_SUCCESS to keep it for mosquitto_client_send_ack(). */
	int (*ack)(void *session, uint8_t command, uint16_t mid, uint8_t reason_code);

	/* The keepalive has run out. Return the seconds since the plugin saw some
	 * other sign of life, from when it is then counted, or -1. */
	int (*idle_seconds)(void *session);
};

/* Call after mosquitto_scheduler_register(). */
mosq_EXPORT int mosquitto_store_register(const struct mosquitto_store *store);
/* The `persistence` config option. */
mosq_EXPORT bool mosquitto_persistence_enabled(void);
/* The `memory_limit` config option, or 0. */
mosq_EXPORT size_t mosquitto_memory_limit(void);
mosq_EXPORT int mosquitto_client_send_ack(struct mosquitto *client, uint8_t command, uint16_t mid, uint8_t reason_code);
/* Packets that have been read already are handled up to the next PUBLISH. */
mosq_EXPORT void mosquitto_client_pause_reading(struct mosquitto *client, bool pause);
/* Grows by what the connection's socket takes, TLS overhead aside. */
mosq_EXPORT uint64_t mosquitto_client_bytes_written(const struct mosquitto *client);

#define MOSQ_PARKING_VERSION 1

/* The retained messages that a new subscription has not been offered yet. */
struct mosquitto_retained_cursor;

/* Lets the plugin keep a session's waiting messages itself, as bytes, after all
 * that wait in the broker. They are still session state: persistence plugins
 * hear of no change, and they are saved in mosquitto.db. The bytes mean nothing
 * to another run of the broker. Every callback is required. */
struct mosquitto_parking {
	int version; /* MOSQ_PARKING_VERSION */
	bool (*has_parked)(void *session);
	/* The session's outgoing messages are being deleted. */
	void (*clear)(void *session, enum mosquitto_entry_end end);
	/* Return true to take the cursor, or false to be offered all at once. */
	bool (*retained)(void *session, struct mosquitto_retained_cursor *cursor);
	/* mosquitto.db is due to be saved. Return true to see to that, with mosquitto_persistence_save(). */
	bool (*saving)(void *userdata, bool shutdown, bool autosave_on_changes);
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
/* Whether parked bytes must be unparked or released (`client` is NULL if it has ended) before they are dropped. */
mosq_EXPORT bool mosquitto_parked_holds(const void *bytes);
mosq_EXPORT void mosquitto_parked_release(struct mosquitto *client, const void *bytes);
/* Queue it again, without a call to `admit`. Returns NULL if out of memory. If
 * `*allowed` is false, the client's ACL has changed: drop the entry. */
mosq_EXPORT void *mosquitto_client_unpark(struct mosquitto *client, const void *bytes, bool *allowed);
mosq_EXPORT int mosquitto_parked_save(void *saver, const void *bytes);
/* Where mosquitto.db is, or NULL. */
mosq_EXPORT const char *mosquitto_persistence_file(void);
/* Save it, after a call to `saving`. A forked process logs nothing from then on. */
mosq_EXPORT int mosquitto_persistence_save(bool forked);

/* Offer the client one more, or take some steps towards it. False at the end. */
mosq_EXPORT bool mosquitto_retained_next(struct mosquitto *client, struct mosquitto_retained_cursor *cursor);
mosq_EXPORT void mosquitto_retained_free(struct mosquitto_retained_cursor *cursor);
/* The memory of the tree of retained topics. */
mosq_EXPORT size_t mosquitto_retained_tree_bytes(void);

#ifdef __cplusplus
}
#endif

#endif
