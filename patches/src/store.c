/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

#include "config.h"

#include "mosquitto_broker_internal.h"
#include "send_mosq.h"


BROKER_EXPORT int mosquitto_store_register(const struct mosquitto_store *store)
{
	if(store->version != MOSQ_STORE_VERSION || !db.scheduler || db.store || db.msg_store){
		return MOSQ_ERR_INVAL;
	}
	db.store = store;
	return MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT bool mosquitto_persistence_enabled(void)
{
	return db.config->persistence;
}


BROKER_EXPORT const char *mosquitto_persistence_file(void)
{
	return db.config->persistence ? db.config->persistence_filepath : NULL;
}


BROKER_EXPORT int mosquitto_persistence_save(bool forked)
{
	db.config->log_type = forked ? MOSQ_LOG_NONE : db.config->log_type;
#ifdef WITH_PERSISTENCE
	return persist__backup(false);
#endif
	return MOSQ_ERR_NOT_SUPPORTED;
}


BROKER_EXPORT size_t mosquitto_memory_limit(void)
{
	return db.memory_limit;
}


void store__free(void *payload)
{
	if(payload && !(db.store && db.store->release(db.scheduler_userdata, payload))){
		mosquitto_free(payload);
	}
}


bool store__intact(const struct mosquitto__base_msg *base_msg)
{
	return !base_msg->data.paged || db.store->check(db.scheduler_userdata, &base_msg->data);
}


/* Allocate in_packet.payload. */
int store__packet_begin(struct mosquitto *context)
{
	struct mosquitto__packet_in *packet = &context->in_packet;
	void *buffer = NULL;

	if(db.store && context->delivery.live && packet->remaining_length > packet->packet_buffer_size){
		int rc = db.store->packet_begin(context->delivery.session, packet->remaining_length, &packet->token, &buffer);

		if(rc){
			return rc;
		}
	}
	packet->lent = buffer != NULL;
	packet->payload = buffer ? buffer : mosquitto_malloc(packet->remaining_length);
	return packet->payload ? MOSQ_ERR_SUCCESS : MOSQ_ERR_NOMEM;
}


/* More is about to be read. Return whether the plugin has no room for it. */
bool store__packet_waits(struct mosquitto *context)
{
	if(!context->in_packet.token){
		return false;
	}
	db.store->packet_progress(context->in_packet.token, context->in_packet.pos);
	return context->read_paused & MUX_PAUSE_PLUGIN;
}


/* `len` more bytes have been read. Return whether to leave the rest for now. */
bool store__packet_yields(struct mosquitto *context, uint32_t len)
{
	struct mosquitto__packet_in *packet = &context->in_packet;

	if(!packet->token){
		return false;
	}
	db.store->packet_progress(packet->token, packet->pos);
	if(packet->to_process == 0 || (!context->read_paused && packet->pos/STORE_TURN_MAX == (packet->pos - len)/STORE_TURN_MAX)){
		return false;
	}
	keepalive__update(context);
	return true;
}


void store__packet_end(struct mosquitto__packet_in *packet)
{
	if(packet->token){
		db.store->packet_end(packet->token, packet->lent && !packet->payload);
		packet->payload = packet->lent ? NULL : packet->payload;
		packet->token = NULL;
		packet->lent = false;
	}
}


static bool sending_kept_ack;

int store__ack(struct mosquitto *context, uint8_t command, uint16_t mid, uint8_t reason_code)
{
	if(!db.store || !context->delivery.live || sending_kept_ack || (command & 0xF0) == CMD_PUBREL){
		return MOSQ_ERR_PLUGIN_DEFER;
	}
	return db.store->ack(context->delivery.session, command, mid, reason_code);
}


BROKER_EXPORT int mosquitto_client_send_ack(struct mosquitto *client, uint8_t command, uint16_t mid, uint8_t reason_code)
{
	int rc;

	sending_kept_ack = true;
	rc = send__command_with_mid(client, command, mid, false, reason_code, NULL);
	sending_kept_ack = false;
	return rc;
}


BROKER_EXPORT void mosquitto_client_pause_reading(struct mosquitto *client, bool pause)
{
	mux__pause_in(client, MUX_PAUSE_PLUGIN, pause);
	delivery__defer(client, client->delivery.deferred);
#if defined(WITH_WEBSOCKETS) && WITH_WEBSOCKETS == WS_IS_LWS
	if(client->wsi){
		lws_rx_flow_control(client->wsi, !pause);
	}
#endif
}


BROKER_EXPORT uint64_t mosquitto_client_bytes_written(const struct mosquitto *client)
{
	return client->out_bytes_written;
}


bool store__keeps_alive(struct mosquitto *context, int allowed_s)
{
	int idle_s = db.store && context->delivery.live ? db.store->idle_seconds(context->delivery.session) : -1;

	if(idle_s < 0 || idle_s >= allowed_s){
		return false;
	}
	keepalive__remove(context);
	context->last_msg_in = db.now_s - idle_s;
	context->next_msg_out = context->last_msg_in + context->keepalive;
	keepalive__add(context);
	return true;
}
