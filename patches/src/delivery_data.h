/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

#ifndef DELIVERY_DATA_H
#define DELIVERY_DATA_H

/* A client's state when a scheduler is registered. */
struct delivery_data {
	struct delivery_divert *divert;
	void *session;
	void *carried; /* The plugin's connection, if it supplies the transport */
	struct mosquitto *prev, *next; /* In the list of clients to write to */
	struct mosquitto *deferred_prev, *deferred_next;
	struct mosquitto__client_msg *resend; /* First in-flight message not yet sent on this connection */
	mosquitto_property *peer_properties; /* From CONNECT or CONNACK, until the scheduler has seen them */
	uint64_t drain_mark; /* The value of out_bytes_written that await_drain waits for */
	int unacked; /* On this connection, direct_mid included */
	uint64_t taken_store_id; /* Of the last message that the carrier took */
	uint8_t reason_code; /* Of the last CONNACK, PUBACK, PUBREC or PUBCOMP */
	bool session_lost; /* A bridge's CONNACK says that the far end has none */
	uint16_t direct_mid; /* Of the outstanding mosquitto_client_send() */
	uint16_t free_mid_first, free_mid_count; /* A run of ids known not to be in flight */
	bool live; /* Between `connected` and `disconnected` */
	bool deferred; /* Reading stopped at the start of a packet */
	bool filling;
	bool blocked;
	bool await_drain;
	bool read_qos0; /* The last packet read was a QoS 0 PUBLISH */
};

#endif
