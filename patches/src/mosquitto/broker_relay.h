/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/*
 * File: mosquitto/broker_relay.h
 *
 * Lets a plugin carry messages inside other messages: it takes a client's
 * PUBLISH packets under a prefix of its own, and publishes what they hold with
 * that client's rights and limits.
 *
 * Everything here runs on the broker's thread.
 */
#ifndef MOSQUITTO_BROKER_RELAY_H
#define MOSQUITTO_BROKER_RELAY_H

#include <mosquitto/broker_delivery.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes a PUBLISH before remapping, the mount point, message_size_limit and
 * ACLs. `msg` is valid during the call, and its payload has no terminator.
 * Return one of:
 *   MOSQ_ERR_PLUGIN_DEFER - it is an ordinary PUBLISH after all.
 *   MOSQ_ERR_SUCCESS - it is consumed, and acknowledged with `*reason_code`
 *     (0 unless set). At QoS 2 a resent packet is passed on again.
 *   Any other error, which ends the connection. */
typedef int (*MOSQ_FUNC_intercept)(void *userdata, struct mosquitto *client, const struct mosquitto_base_msg *msg, uint8_t *reason_code);

/* Call from mosquitto_plugin_init(), once for each prefix. `prefix` starts
 * with '$', and must stay valid. */
mosq_EXPORT int mosquitto_intercept_register(mosquitto_plugin_id_t *identifier, const char *prefix, MOSQ_FUNC_intercept callback, void *userdata);

/* Hears of a message that a client has published, once it has passed all checks
 * and is about to be routed. Return true to have it acknowledged, and neither
 * routed nor retained. There is one callback, which NULL removes. */
typedef bool (*MOSQ_FUNC_divert)(void *userdata, const struct mosquitto_base_msg *msg, bool is_will);
mosq_EXPORT void mosquitto_divert_register(MOSQ_FUNC_divert callback, void *userdata);

enum mosquitto_publish_flags {
	/* Only check. The payload may be NULL, with `payloadlen` the size to come. */
	MOSQ_PUBLISH_CHECK = 1,
	/* Check it as it is, but deliver it as not retained. */
	MOSQ_PUBLISH_KEEP_RETAINED = 2,
	/* The broker takes the payload, whatever the result. It is from
	 * mosquitto_malloc(), and ends with an extra zero byte. */
	MOSQ_PUBLISH_TAKE_PAYLOAD = 4,
	MOSQ_PUBLISH_WILL = 8, /* A scheduler sees it as the client's Will. */
	/* For what was diverted: no remapping, mount point or MOSQ_EVT_MESSAGE_IN. The
	 * client may be offline, or NULL for the message's source_id, _username and _port. */
	MOSQ_PUBLISH_LOCAL = 16,
};

/* Publish as if the connected client had sent `msg`: with its remapping, mount
 * point, ACLs, size limits, MOSQ_EVT_MESSAGE_IN plugins and no-local. Uses
 * topic, payload, payloadlen, properties, qos, retain and expiry_time (seconds
 * since 1970, or 0), and copies them. The message is routed before this
 * returns, at QoS 2 too, and the client is sent no ack. A QoS above the
 * listener's is lowered, and retain is cleared if it is not available.
 * Not to be called from a scheduler's callbacks, other than `turn`.
 *
 * Returns an MQTT reason code: 0, or MQTT_RC_TOPIC_NAME_INVALID,
 * MQTT_RC_NOT_AUTHORIZED (always for $CONTROL/), MQTT_RC_PACKET_TOO_LARGE,
 * MQTT_RC_QUOTA_EXCEEDED, or MQTT_RC_UNSPECIFIED (no memory, a plugin's error). */
mosq_EXPORT uint8_t mosquitto_client_publish(struct mosquitto *client, const struct mosquitto_base_msg *msg, unsigned int flags);

/* The retained message that the client would replace by publishing to `topic`,
 * or NULL. It is valid until the next publish. With no client, `topic` is as stored. */
mosq_EXPORT const struct mosquitto_base_msg *mosquitto_client_retained(struct mosquitto *client, const char *topic);

/* The max_packet_size option, or 0. */
mosq_EXPORT uint32_t mosquitto_max_packet_size(void);

#define MOSQ_CARRIER_VERSION 1
#define MOSQ_COURIER_FIRST_MID 64512 /* A bridge leaves packet ids from here to the courier. */

/* For a scheduler that keeps some sessions' messages itself, and sends them in
 * a form of its own. `userdata` and `session` are the scheduler's. */
struct mosquitto_carrier {
	int version; /* MOSQ_CARRIER_VERSION */
	/* Add to the properties of a bridge's MQTT 5 CONNECT (`received` is NULL), or
	 * of the CONNACK that answers `received`. A CONNACK's Session Expiry
	 * Interval takes effect. */
	void (*hello)(void *userdata, struct mosquitto *client, const mosquitto_property *received, mosquitto_property **properties);
	/* Comes before `admit`. Return 0 to leave the message to the session, or else
	 * how many messages the plugin now keeps for it, and at least 1. */
	uint64_t (*take)(void *session, const struct mosquitto_entry_info *info, bool outgoing_bridge);
	/* The session has sent a QoS 2 PUBLISH. Return 0 to route it at its PUBREL, or
	 * else it is routed now, before its PUBREC. A resend is recognised as such
	 * for as long as this returns the same number. */
	uint64_t (*route_early)(void *session, bool dup);
};

/* For a carrier that has the broker send its messages as plain PUBLISH packets.
 * With one, `take` is also offered the messages that are restored. */
struct mosquitto_courier {
	/* Comes before `take`. Return true for a message from mosquitto_client_enqueue()
	 * in `next`, which is then sent at once, whatever the window; or for a restored
	 * one that was `sent`. The scheduler hears nothing of such an entry. */
	bool (*follow)(void *session, void *entry, const struct mosquitto_entry_info *info);
	/* Return 1 to resend it now, 0 to wait, -1 to drop it unless only its PUBREL is left, or -2 to drop even that. */
	int (*resend)(void *entry);
	/* In place of `removed`. The reason code goes with an ack. */
	void (*ended)(void *entry, enum mosquitto_entry_end end, uint8_t reason_code);
	/* Each second, for each bridge that is not connected: how many messages wait? */
	uint64_t (*waiting)(void *userdata, struct mosquitto *bridge);
	/* A persistence plugin still hears of what is enqueued now. Return true to give it a tick, in which it commits. */
	bool (*stopping)(void *userdata);
};

struct mosquitto_client_terms {
	const char *bridge_name; /* NULL unless this broker makes the connection */
	uint32_t session_expiry_interval;
	uint32_t maximum_packet_size; /* That it can be sent, or 0 */
	bool clean_start; /* Of the session in this broker */
};

struct mosquitto_bridge_terms {
	int address, address_count; /* Which of its addresses a bridge is on, or both 0 */
	bool queues_qos0; /* While it is not connected */
	bool notifies; /* The far end, with a PUBLISH after each CONNACK */
	uint8_t refusal; /* In `hello`: the reason code of the CONNACK that ended the last attempt, or 0 */
	uint32_t session_expiry_interval; /* That its CONNECT asks for */
	const char *unqueued_out, *unqueued_in; /* A topic for which no session keeps messages in an outage, or NULL */
	bool says_bridge; /* A client whose CONNECT called it one */
};

mosq_EXPORT void mosquitto_client_bridge_terms(const struct mosquitto *client, struct mosquitto_bridge_terms *terms);
/* The `db_file` of a persistence plugin, or "" if it has none; NULL if no such plugin is configured. */
mosq_EXPORT const char *mosquitto_persistence_plugin_file(void);

typedef int (*MOSQ_FUNC_outgoing)(void *userdata, const struct mosquitto_base_msg *msg);

/* Call after mosquitto_scheduler_register(). */
mosq_EXPORT int mosquitto_carrier_register(const struct mosquitto_carrier *carrier);
mosq_EXPORT void mosquitto_courier_register(const struct mosquitto_courier *courier);
mosq_EXPORT void mosquitto_client_terms(const struct mosquitto *client, struct mosquitto_client_terms *terms);
/* Pass `callback` the message as the connected client would be sent it, after
 * MOSQ_EVT_MESSAGE_OUT plugins, the mount point and remapping. Returns its
 * result, or MOSQ_ERR_ACL_DENIED. */
mosq_EXPORT int mosquitto_client_outgoing(struct mosquitto *client, const struct mosquitto_base_msg *msg, MOSQ_FUNC_outgoing callback, void *userdata);
/* Offer a copy of a message to this session alone, if its ACL allows. A `source_mid`
 * is its packet id. With no topic, a courier sends only a PUBREL for that id. */
mosq_EXPORT int mosquitto_client_enqueue(struct mosquitto *client, const struct mosquitto_base_msg *msg);
/* What `take` took while a persistence plugin restored it stays in that plugin's store until this call. */
mosq_EXPORT void mosquitto_client_drop_taken(struct mosquitto *client);
/* Offer it the retained messages of all its subscriptions. */
mosq_EXPORT void mosquitto_client_queue_retained(struct mosquitto *client);
/* From `turn`, end the connection: with a DISCONNECT, or with 0 as timed out. */
mosq_EXPORT void mosquitto_client_close(struct mosquitto *client, uint8_t reason_code, const char *reason);
/* A message's properties as in a PUBLISH, with their length: in all
 * mosquitto_property_get_remaining_length() bytes. Unpacking refuses any that
 * a broker does not forward. */
mosq_EXPORT int mosquitto_properties_pack(const mosquitto_property *properties, void *bytes);
mosq_EXPORT int mosquitto_properties_unpack(const void *bytes, uint32_t len, mosquitto_property **properties);

#ifdef __cplusplus
}
#endif

#endif
