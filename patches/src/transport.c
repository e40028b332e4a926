/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Listeners, bridges and clients whose QUIC the scheduler plugin supplies. */

#include "config.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "mosquitto_broker_internal.h"
#include "packet_mosq.h"
#include "send_mosq.h"

extern int g_run;


BROKER_EXPORT void mosquitto_transport_register(const struct mosquitto_transport *transport)
{
	db.transport = transport;
}


BROKER_EXPORT int mosquitto_watch(int fd, uint32_t events, struct mosquitto_watch *watch)
{
	watch->reserved = id_watch;
	epoll_ctl(db.epollfd, EPOLL_CTL_DEL, fd, NULL);
	return events && epoll_ctl(db.epollfd, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {watch}}) ? MOSQ_ERR_ERRNO : MOSQ_ERR_SUCCESS;
}


/* With no `l`, it is about a bridge. */
int transport__check(struct mosquitto__listener *l)
{
#ifdef WITH_TLS
	if((db.transport || (db.config->test_configuration && db.restore_after_plugins)) && (!l || (l->port && l->certfile && !l->psk_hint && !l->enable_proxy_protocol))){
		return MOSQ_ERR_SUCCESS;
	}
#endif
	log__printf(NULL, MOSQ_LOG_ERR, "Error: QUIC needs TLS support and the Lanes plugin%s.",
			l ? ", and a listener with a port, certfile and keyfile but no psk_hint or PROXY protocol" : "");
	return MOSQ_ERR_INVAL;
}


int transport__listen(struct mosquitto__listener *l)
{
	int rc = MOSQ_ERR_SUCCESS, type;

	if(l->sock_count && !getsockopt(l->socks[0], SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) && (type == SOCK_DGRAM) != (l->protocol == mp_quic)){
		log__printf(NULL, MOSQ_LOG_ERR, "Error: Only a restart can change the protocol of the listener on port %d.", l->port);
		l->protocol = type == SOCK_DGRAM ? mp_quic : mp_mqtt;
	}
	for(int i=0; l->protocol == mp_quic && i<l->sock_count && !rc && !(rc = transport__check(l)); i++){
		l->max_topic_alias = l->max_topic_alias_broker = 0; /* On another stream, its use could overtake it. */
#ifdef WITH_TLS
		rc = db.transport->listen(db.scheduler_userdata, &(struct mosquitto_endpoint){l, l->host, NULL, l->certfile, l->keyfile, l->cafile,
				l->capath, l->crlfile, l->ciphers_tls13, NULL, l->port, l->require_certificate, l->disable_client_cert_date_checks, false, false, false, NULL}, l->socks[i]);
#endif
	}
	return rc;
}


/* As net__socket_connect(). */
int transport__connect(struct mosquitto *context, const char *host, uint16_t port, const char *bind_address, bool blocking)
{
	int rc = transport__check(NULL);
#ifdef WITH_TLS
	const struct mosquitto__bridge *b = context->bridge;

	rc = rc ? rc : db.transport->dial(db.scheduler_userdata, context, &(struct mosquitto_endpoint){NULL, host, bind_address, b->tls_certfile, b->tls_keyfile, b->tls_cafile,
			b->tls_capath, NULL, b->tls_13_ciphers, b->tls_alpn, port, false, false, b->tls_use_os_certs, b->tls_insecure, b->tls_ocsp_required, resolve__take}, &context->delivery.carried, &context->sock);
#endif
	return rc == MOSQ_ERR_PLUGIN_DEFER ? net__socket_connect(context, host, port, bind_address, blocking) : rc;
}


BROKER_EXPORT void mosquitto_transport_redial(struct mosquitto *client)
{
	if(net__is_connected(client)){
		send__disconnect(client, 0, NULL);
		do_disconnect(client, MOSQ_ERR_SUCCESS);
	}
	client->bridge->restart_t = 1;
	client->bridge->lazy_reconnect = true;
	loop__update_next_event(1);
}


BROKER_EXPORT bool mosquitto_transport_read(struct mosquitto *client, uint8_t *packet, uint16_t length)
{
	struct mosquitto__packet_in interrupted = client->in_packet;
	int rc;

	if(packet && length == 0 && !client->delivery.deferred){
		packet__cleanup(&client->in_packet);
		return true;
	}else if(!g_run || client->read_paused || client->delivery.deferred || db.turn_entries >= TURN_ENTRIES){
		return false;
	}else if(packet){
		client->in_packet = (struct mosquitto__packet_in){.remaining_mult = 1, .packet_buffer = packet, .packet_buffer_size = length, .packet_buffer_to_process = length};
	}
	rc = packet__read(client);
	if(packet){
		packet__cleanup(&client->in_packet);
		client->in_packet = interrupted;
	}
	if(rc){
		do_disconnect(client, rc);
	}
	return true;
}


BROKER_EXPORT void mosquitto_transport_release(struct mosquitto_base_msg *msg)
{
	db__msg_store_ref_dec(&(struct mosquitto__base_msg *){(void *)((uint8_t *)msg - offsetof(struct mosquitto__base_msg, data))});
}
