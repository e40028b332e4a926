/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/*
 * File: mosquitto/broker_delivery.h
 *
 * Lets one plugin, the scheduler, choose what each client is sent next.
 *
 * Outgoing messages wait in the broker's session queues as references into the
 * message store. Once per loop turn, for each client that can be written to,
 * the broker asks the scheduler for entries, builds their packets and writes
 * them together. Resends go first, in their original order, without asking.
 *
 * Everything here runs on the broker's thread.
 */
#ifndef MOSQUITTO_BROKER_DELIVERY_H
#define MOSQUITTO_BROKER_DELIVERY_H

#include <mosquitto/broker.h>
#include <mosquitto/broker_plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MOSQ_SCHEDULER_VERSION 2

/* Why an entry leaves a session. */
enum mosquitto_entry_end {
	MOSQ_ENTRY_DELIVERED = 0, /* Acknowledged, or built into a packet at QoS 0 */
	MOSQ_ENTRY_DROPPED = 1, /* By mosquitto_entry_drop() */
	MOSQ_ENTRY_EXPIRED = 2,
	MOSQ_ENTRY_DENIED = 3, /* By an ACL, or by a MOSQ_EVT_MESSAGE_OUT plugin */
	MOSQ_ENTRY_OVERSIZE = 4, /* Above the client's Maximum Packet Size */
	MOSQ_ENTRY_SESSION_ENDED = 5,
	MOSQ_ENTRY_SHUTDOWN = 6, /* Persistence, if there is any, still has it */
	MOSQ_ENTRY_DAMAGED = 7, /* See broker_store.h */
};

/* One message on its way to one client. Read only. */
struct mosquitto_entry_info {
	const struct mosquitto_base_msg *msg;
	uint8_t qos;
	bool retain;
	bool is_will;
	bool on_subscribe; /* A retained message, sent because of a new subscription */
	bool restored; /* From persistence */
	bool sent; /* Restored and already in flight: not for `next` to choose */
};

/* Limits on a client's queue. As in mosquitto.conf, 0 means none. */
struct mosquitto_queue_limits {
	size_t max_queued_bytes;
	size_t max_inflight_bytes;
	int max_queued_messages;
	int max_inflight_messages;
};

/* `session` is the scheduler's own state for a client id. `entry` points to
 * `entry_size` zeroed bytes that the broker keeps with each queued message.
 * Every callback is required. Later versions only add members at the end. */
struct mosquitto_scheduler {
	int version; /* MOSQ_SCHEDULER_VERSION */
	size_t entry_size;

	/* A session begins. Return NULL if out of memory. */
	void *(*session_new)(void *userdata, struct mosquitto *client);
	/* A new connection resumes the session. The old `client` is not valid any more. */
	void (*session_moved)(void *session, struct mosquitto *client);
	/* All of the session's entries have been removed. */
	void (*session_free)(void *session);
	/* `properties` are from the CONNECT, or for a bridge the CONNACK. */
	void (*connected)(void *session, const mosquitto_property *properties);
	void (*disconnected)(void *session);

	/* Return true to queue the message. The scheduler applies the queue limits. */
	bool (*admit)(void *session, void *entry, const struct mosquitto_entry_info *info);
	/* Return the waiting entry to send now, or NULL. An entry of QoS 1 or 2
	 * needs one of the `free_slots` of the in-flight window. After NULL the
	 * broker asks again on a new entry, an ack, or mosquitto_client_wake(). */
	void *(*next)(void *session, int free_slots);
	/* A PUBACK or PUBREC came. `entry` is NULL for mosquitto_client_send(). */
	void (*acked)(void *session, void *entry);
	/* Called once for each admitted entry, just before it is freed. */
	void (*removed)(void *session, void *entry, enum mosquitto_entry_end end);
	/* The answer to mosquitto_client_await_drain(). */
	void (*drained)(void *session);

	/* Called in each loop turn, before writing and again before sleeping.
	 * Return the microseconds until the next call is needed, or -1. */
	int64_t (*turn)(void *userdata);

	/* Version 2. A reload shows each line, then whether all were good; an error refuses the file. `section`, NULL at the
	 * top of each file, is the plugin's. MOSQ_EVT_RELOAD follows, except in the process that tries the file. */
	int (*config_line)(void *userdata, const char *name, char *value, void **section);
	int (*config_end)(void *userdata, int rc);
};

/* Optional plugin export. It is called to check the plugin's options by
 * --test-config, and by a real start before anything else happens. A plugin
 * that has it is initialised before stored sessions are restored. */
mosq_plugin_EXPORT int mosquitto_plugin_preflight(struct mosquitto_opt *options, int option_count);

/* Call from mosquitto_plugin_init(), in a plugin that has a preflight function.
 * The plugin becomes global: all its callbacks apply to every listener.
 * Returns MOSQ_ERR_ALREADY_EXISTS if there is a scheduler. */
mosq_EXPORT int mosquitto_scheduler_register(mosquitto_plugin_id_t *identifier, const struct mosquitto_scheduler *scheduler, void *userdata);

/* sys_interval in seconds, or 0 if there is no $SYS tree. */
mosq_EXPORT int mosquitto_sys_interval(void);

/* The client's session, or NULL if it has none yet. */
mosq_EXPORT void *mosquitto_client_session(const struct mosquitto *client);
/* The connection's socket, for reading link state and setting options, or -1. */
mosq_EXPORT int mosquitto_client_socket(const struct mosquitto *client);
mosq_EXPORT void mosquitto_client_limits(const struct mosquitto *client, struct mosquitto_queue_limits *limits);
/* From `connected`: raise the in-flight window, unless max_inflight_messages is set. */
mosq_EXPORT void mosquitto_client_widen(struct mosquitto *client, uint16_t messages);
/* Pad the next record to `len`. False without TLS 1.3, or if none so far was as long. */
mosq_EXPORT bool mosquitto_client_pad(struct mosquitto *client, uint16_t len);
/* The QoS of the client's subscription to exactly this filter, or -1. */
mosq_EXPORT int mosquitto_client_subscription_qos(const struct mosquitto *client, const char *topic_filter);
/* Its identifier, or 0. */
mosq_EXPORT uint32_t mosquitto_client_subscription_id(const struct mosquitto *client, const char *topic_filter);
/* From `turn`: have each write to this eventfd, from any thread, cause a turn. */
mosq_EXPORT int mosquitto_wake_on(int eventfd);
/* Ask for `next` to be called when the client can be written to. */
mosq_EXPORT void mosquitto_client_wake(struct mosquitto *client);
/* Ask for `drained` once the packets built so far are written and the socket
 * is writable again. With TCP_NOTSENT_LOWAT, they have then all but left. */
mosq_EXPORT void mosquitto_client_await_drain(struct mosquitto *client);
/* From `next`, send a PUBLISH that is no part of the session: it is not stored,
 * resent, checked against ACLs or remapped. QoS 1 takes a slot, and only one
 * can be outstanding. Whatever `next` returns, it is then called again. */
mosq_EXPORT int mosquitto_client_send(struct mosquitto *client, const char *topic, const void *payload, uint32_t payloadlen, uint8_t qos, const mosquitto_property *properties);

mosq_EXPORT const struct mosquitto_base_msg *mosquitto_entry_message(const void *entry);
/* Remove a waiting entry. `removed` is called before this returns. */
mosq_EXPORT void mosquitto_entry_drop(struct mosquitto *client, void *entry);

#ifdef __cplusplus
}
#endif

#endif
