/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* What the added files offer to the rest of the broker. It is part of mosquitto_broker_internal.h. */

#ifndef DELIVERY_INTERNAL_H
#define DELIVERY_INTERNAL_H

#define DELIVERY_ENTRY_OFFSET offsetof(struct mosquitto__client_msg, data.future2)
#define DELIVERY_MSG_SIZE (DELIVERY_ENTRY_OFFSET + db.scheduler->entry_size)
#define DELIVERY_ENTRY(client_msg) ((void *)((char *)(client_msg) + DELIVERY_ENTRY_OFFSET))
#define DELIVERY_CLIENT_MSG(entry) ((struct mosquitto__client_msg *)(void *)((char *)(entry) - DELIVERY_ENTRY_OFFSET))
#define DELIVERY_ON_WIRE(client_msg) ((client_msg)->data.padding[0]) /* Sent on this connection, and not yet acknowledged */
#define DELIVERY_FOLLOWED(client_msg) ((client_msg)->data.padding[1]) /* The entry is the courier's */
#define TURN_ENTRIES 16384 /* Messages queued in one turn. Then they are written or stored before more are read. */
void delivery__count_dropped(struct mosquitto *context);
int delivery__connected(struct mosquitto *context);
void delivery__disconnected(struct mosquitto *context);
void delivery__move(struct mosquitto *from, struct mosquitto *to);
void delivery__cleanup(struct mosquitto *context);
void delivery__shutdown(void);
bool delivery__admit(struct mosquitto *context, struct mosquitto__client_msg *client_msg, bool on_subscribe);
int delivery__restore(struct mosquitto *context, const struct mosquitto_client_msg *data, struct mosquitto__base_msg *base_msg);
void delivery__acked(struct mosquitto *context, struct mosquitto__client_msg *client_msg);
bool delivery__acked_direct(struct mosquitto *context, uint16_t mid);
void delivery__removed(struct mosquitto *context, struct mosquitto__client_msg *client_msg, enum mosquitto_entry_end end);
int delivery__send(struct mosquitto *context, struct mosquitto__client_msg *client_msg);
int delivery__fill(struct mosquitto *context, bool *more);
int delivery__queue(struct mosquitto *context, struct mosquitto__packet *packet);
int delivery__writable(struct mosquitto *context);
void delivery__close(struct mosquitto *context);
void delivery__defer(struct mosquitto *context, bool defer);
bool delivery__defers(struct mosquitto *context);
void delivery__turn(void);
int delivery__limit_wait(int timeout_ms);

/* Below this, copying a payload costs less than a second iovec. */
#define GATHER_MIN_SHARED 256
#define POOLED_PACKET_SIZE 448 /* Holds such a payload, with a usual topic */
void gather__queue(struct mosquitto *context, struct mosquitto__packet *packet, bool may_pass);
int gather__write(struct mosquitto *context);
void gather__free(struct mosquitto *context, struct mosquitto__packet *packet);

#define STORE_READ_MAX 32768U /* Of one packet, before the plugin can pause it */
#define STORE_TURN_MAX (1024*1024U) /* Of one packet in one loop turn */
void store__free(void *payload);
bool store__keeps_alive(struct mosquitto *context, int allowed_s);
int store__ack(struct mosquitto *context, uint8_t command, uint16_t mid, uint8_t reason_code);
int store__packet_begin(struct mosquitto *context);
bool store__packet_waits(struct mosquitto *context);
bool store__packet_yields(struct mosquitto *context, uint32_t len);
void store__packet_end(struct mosquitto__packet_in *packet);
struct parking_saver {
	FILE *file;
	char *id;
};
bool store__intact(const struct mosquitto__base_msg *base_msg);

bool relay__divert(const struct mosquitto__base_msg *base_msg);
int relay__intercept(struct mosquitto *context, const struct mosquitto_base_msg *header);
int relay__copy_content(struct mosquitto_base_msg *to, const struct mosquitto_base_msg *from);
bool carrier__take(struct mosquitto *context, const struct mosquitto_entry_info *info);
#define CARRIER_RECEIPT "$receipt/#" /* No client can publish on a wildcard. */
int carrier__route_qos2(struct mosquitto *context, struct mosquitto__base_msg *base_msg, bool dup, uint32_t *expiry_interval);
void carrier__check_bridge(struct mosquitto *context);
/* While a client has one, its PUBLISH goes to the callback and is not built. */
struct delivery_divert {
	MOSQ_FUNC_outgoing callback;
	void *userdata;
	int rc;
};

int transport__check(struct mosquitto__listener *l);
int transport__listen(struct mosquitto__listener *l);
int transport__connect(struct mosquitto *context, const char *host, uint16_t port, const char *bind_address, bool blocking);

struct addrinfo;
bool resolve__pending(const struct mosquitto__bridge *bridge, int index);
int resolve__take(const char *host, struct addrinfo **result);

bool retain__defer(struct mosquitto *context, const struct mosquitto_subscription *sub, struct mosquitto__retainhier *root, char *filter, char **levels);

#endif
