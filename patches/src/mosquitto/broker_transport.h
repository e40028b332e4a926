/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Lets the scheduler plugin supply QUIC. In place of a socket such a client
 * has an eventfd, which the broker closes. While that is set, it is read from. */
#ifndef MOSQUITTO_BROKER_TRANSPORT_H
#define MOSQUITTO_BROKER_TRANSPORT_H

#include <mosquitto/broker_delivery.h>

struct addrinfo;

/* The settings of a listener, or of a bridge and the address that it is to try. */
struct mosquitto_endpoint {
	void *listener;
	const char *host, *bind_address, *certfile, *keyfile, *cafile, *capath, *crlfile, *ciphers, *alpn;
	uint16_t port;
	bool require_certificate, ignore_dates, use_os_certs, insecure, require_ocsp;
	int (*resolve)(const char *host, struct addrinfo **result); /* Once for each name, unless TCP is to be used */
};

struct mosquitto_transport {
	/* For each UDP socket of a listener, at the start and at a reload. `userdata` is the scheduler's. */
	int (*listen)(void *userdata, const struct mosquitto_endpoint *endpoint, int sock);
	/* Set `connection` and `eventfd`; or return an error, or MOSQ_ERR_PLUGIN_DEFER for TCP. */
	int (*dial)(void *userdata, struct mosquitto *client, const struct mosquitto_endpoint *endpoint, void **connection, int *eventfd);
	void (*flush)(void *userdata); /* This loop turn's packets have all been given to `send`. */
	ssize_t (*read)(void *connection, void *bytes, size_t count);
	/* Take a whole packet: `bytes`, then the payload of `msg` if there is one, which must be released.
	 * MOSQ_ERR_PLUGIN_DEFER here, or false from `drained`, is followed by mosquitto_client_wake(). */
	int (*send)(void *connection, const uint8_t *bytes, uint32_t count, struct mosquitto_base_msg *msg);
	bool (*drained)(void *connection);
	long (*certificate)(void *connection, const unsigned char **der);
	void (*close)(void *connection);
};

/* Free it only from the scheduler's `turn`, or from `flush`. */
struct mosquitto_watch {
	int reserved;
	void (*ready)(struct mosquitto_watch *watch);
};

mosq_EXPORT void mosquitto_transport_register(const struct mosquitto_transport *transport);
/* Not from mosquitto_plugin_init(): call `ready` while the descriptor has any of these epoll events. With none, stop. */
mosq_EXPORT int mosquitto_watch(int fd, uint32_t events, struct mosquitto_watch *watch);
/* Returns NULL if it is refused. The eventfd is then closed, and `close` may have been called. */
mosq_EXPORT struct mosquitto *mosquitto_transport_accept(void *listener, void *connection, int eventfd, const char *address, uint16_t port);
/* From `turn`: have a bridge disconnect, and try the same address again at once. */
mosq_EXPORT void mosquitto_transport_redial(struct mosquitto *client);
/* From `ready` or `flush`: read once, or handle this whole `packet` even in the middle of another, or with no `length` forget that other. False is "not now". */
mosq_EXPORT bool mosquitto_transport_read(struct mosquitto *client, uint8_t *packet, uint16_t length);
mosq_EXPORT void mosquitto_transport_release(struct mosquitto_base_msg *msg);

#endif
