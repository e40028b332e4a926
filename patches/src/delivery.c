/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Sessions and their messages, when a scheduler plugin chooses the order. */

#include "config.h"

#include <string.h>
#include <utlist.h>

#include "mosquitto_broker_internal.h"
#include "sys_tree.h"


BROKER_EXPORT int mosquitto_scheduler_register(mosquitto_plugin_id_t *identifier, const struct mosquitto_scheduler *scheduler, void *userdata)
{
#ifndef WITH_EPOLL
	return MOSQ_ERR_NOT_SUPPORTED;
#endif
	if(scheduler->version < 1 || scheduler->version > MOSQ_SCHEDULER_VERSION || !db.restore_after_plugins || identifier->own_callbacks){
		return MOSQ_ERR_INVAL;
	}
	if(db.scheduler){
		return MOSQ_ERR_ALREADY_EXISTS;
	}
	db.scheduler = scheduler;
	db.scheduler_userdata = userdata;
	identifier->config.security_options[0] = &db.config->security_options;
	identifier->config.security_option_count = 1;
	return MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT int mosquitto_sys_interval(void)
{
#ifdef WITH_SYS_TREE
	return db.config->sys_interval;
#else
	return 0;
#endif
}


BROKER_EXPORT void *mosquitto_client_session(const struct mosquitto *client)
{
	return client->delivery.session;
}


BROKER_EXPORT int mosquitto_client_socket(const struct mosquitto *client)
{
	return (int)client->sock;
}


BROKER_EXPORT void mosquitto_client_widen(struct mosquitto *client, uint16_t messages)
{
	if(!db.config->max_inflight_messages_set && !client->bridge && messages > client->msgs_out.inflight_maximum){
		client->msgs_out.inflight_maximum = messages;
		client->msgs_out.inflight_quota = messages;
	}
}


BROKER_EXPORT void mosquitto_client_limits(const struct mosquitto *client, struct mosquitto_queue_limits *limits)
{
	limits->max_queued_bytes = db.config->max_queued_bytes;
	limits->max_inflight_bytes = db.config->max_inflight_bytes;
	limits->max_queued_messages = db.config->max_queued_messages;
	limits->max_inflight_messages = client->msgs_out.inflight_maximum;
}


static const struct mosquitto__subleaf *find_subscription(const struct mosquitto *client, const char *topic_filter)
{
	size_t mount_len = client->listener && client->listener->mount_point ? strlen(client->listener->mount_point) : 0;

	for(int i=0; i<client->subs_capacity; i++){
		const struct mosquitto__subleaf *leaf = client->subs[i];

		if(leaf && strlen(leaf->topic_filter) > mount_len && !strcmp(&leaf->topic_filter[mount_len], topic_filter)){
			return leaf;
		}
	}
	return NULL;
}


BROKER_EXPORT int mosquitto_client_subscription_qos(const struct mosquitto *client, const char *topic_filter)
{
	const struct mosquitto__subleaf *leaf = find_subscription(client, topic_filter);

	return leaf ? MQTT_SUB_OPT_GET_QOS(leaf->subscription_options) : -1;
}


BROKER_EXPORT uint32_t mosquitto_client_subscription_id(const struct mosquitto *client, const char *topic_filter)
{
	const struct mosquitto__subleaf *leaf = find_subscription(client, topic_filter);

	return leaf ? leaf->identifier : 0;
}


BROKER_EXPORT const struct mosquitto_base_msg *mosquitto_entry_message(const void *entry)
{
	return &DELIVERY_CLIENT_MSG(entry)->base_msg->data;
}


BROKER_EXPORT void mosquitto_entry_drop(struct mosquitto *client, void *entry)
{
	delivery__removed(client, DELIVERY_CLIENT_MSG(entry), MOSQ_ENTRY_DROPPED);
	db__message_remove_queued(client, &client->msgs_out, DELIVERY_CLIENT_MSG(entry));
}


static void *session_of(struct mosquitto *context)
{
	if(context->delivery.session == NULL){
		context->delivery.session = db.scheduler->session_new(db.scheduler_userdata, context);
	}
	return context->delivery.session;
}


int delivery__connected(struct mosquitto *context)
{
	struct delivery_data *d = &context->delivery;
	struct mosquitto__client_msg *client_msg;

	if(session_of(context) == NULL){
		return MOSQ_ERR_NOMEM;
	}
	if(d->live){
		return MOSQ_ERR_PROTOCOL; /* A second CONNACK */
	}
	DL_FOREACH(context->msgs_out.inflight, client_msg){
		DELIVERY_ON_WIRE(client_msg) = false;
		if(d->session_lost && DELIVERY_FOLLOWED(client_msg)){
			client_msg->data.state = mosq_ms_queued; /* What waited for its PUBREL has gone with that session. */
		}
	}
	d->resend = context->msgs_out.inflight;
	d->unacked = d->direct_mid = d->free_mid_count = 0;
	d->blocked = d->await_drain = false;
	d->live = true;
	db.scheduler->connected(d->session, d->peer_properties);
	mosquitto_property_free_all(&d->peer_properties);
	mosquitto_client_wake(context);
	return MOSQ_ERR_SUCCESS;
}


void delivery__disconnected(struct mosquitto *context)
{
	if(context->delivery.live){
		context->delivery.live = false;
		context->delivery.resend = NULL;
		context->delivery.direct_mid = 0;
		db.scheduler->disconnected(context->delivery.session);
	}
}


void delivery__move(struct mosquitto *from, struct mosquitto *to)
{
	if(from->delivery.session){
		delivery__disconnected(from);
		to->delivery.session = from->delivery.session;
		to->last_cmsg_id = from->last_cmsg_id;
		from->delivery.session = NULL;
		db.scheduler->session_moved(to->delivery.session, to);
	}
}


void delivery__cleanup(struct mosquitto *context)
{
	mosquitto_property_free_all(&context->delivery.peer_properties);
	if(context->delivery.session){
		db.scheduler->session_free(context->delivery.session);
		context->delivery.session = NULL;
	}
}


void delivery__shutdown(void)
{
	struct mosquitto *context, *tmp;
	struct mosquitto__client_msg *client_msg;

	if(!db.started || !db.scheduler){
		return;
	}
	delivery__turn();
	if(db.courier && db.courier->stopping(db.scheduler_userdata)){
		for(struct mosquitto__callback *cb = db.config->security_options.plugin_callbacks.tick; cb; cb = cb->next){
			cb->data.next_tick.tv_sec = 0;
		}
		plugin__handle_tick();
	}
	/* A broker with no scheduler restores in stored order, so the messages
	 * that wait must be stored after any that overtook them. */
	HASH_ITER(hh_id, db.contexts_by_id, context, tmp){
		const struct mosquitto_msg_data *msgs = &context->msgs_out;

		if(msgs->inflight && msgs->queued && msgs->inflight->prev->data.cmsg_id > msgs->queued->data.cmsg_id
				&& !(db.parking && db.parking->has_parked(context->delivery.session))){

			DL_FOREACH(context->msgs_out.queued, client_msg){
				plugin_persist__handle_client_msg_delete(context, client_msg);
			}
			DL_FOREACH(context->msgs_out.queued, client_msg){
				client_msg->data.cmsg_id = ++context->last_cmsg_id;
				plugin_persist__handle_client_msg_add(context, client_msg);
			}
		}
	}
}


void delivery__count_dropped(struct mosquitto *context)
{
	metrics__int_inc(mosq_counter_mqtt_publish_dropped, 1);
	context->stats.messages_dropped++;
}


static bool admit(struct mosquitto *context, struct mosquitto__client_msg *client_msg, struct mosquitto_entry_info *info)
{
	info->msg = &client_msg->base_msg->data;
	info->qos = client_msg->data.qos;
	info->retain = client_msg->data.retain;
	DELIVERY_ON_WIRE(client_msg) = false;
	memset(DELIVERY_ENTRY(client_msg), 0, db.scheduler->entry_size);

	DELIVERY_FOLLOWED(client_msg) = db.courier && session_of(context) && db.courier->follow(context->delivery.session, DELIVERY_ENTRY(client_msg), info);
	if(DELIVERY_FOLLOWED(client_msg)){
		return true;
	}else if(db.carrier && (!info->restored || db.courier) && session_of(context) && carrier__take(context, info)){
		return (DELIVERY_FOLLOWED(client_msg) = info->restored && context->is_persisted);
	}
	if(session_of(context) == NULL || !db.scheduler->admit(context->delivery.session, DELIVERY_ENTRY(client_msg), info)){
		delivery__count_dropped(context);
		return false;
	}
	db.turn_entries++;
	mosquitto_client_wake(context);
	return true;
}


bool delivery__admit(struct mosquitto *context, struct mosquitto__client_msg *client_msg, bool on_subscribe)
{
	struct mosquitto_entry_info info = {.is_will = db.queuing_will, .on_subscribe = on_subscribe};

	return admit(context, client_msg, &info);
}


int delivery__restore(struct mosquitto *context, const struct mosquitto_client_msg *data, struct mosquitto__base_msg *base_msg)
{
	/* Being a Will is not stored, but a Will has no packet id of its own. */
	struct mosquitto_entry_info info = {.restored = true, .is_will = base_msg->data.source_mid == 0};
	struct mosquitto__client_msg *client_msg;

	client_msg = mosquitto_calloc(1, DELIVERY_MSG_SIZE);
	if(!client_msg){
		return MOSQ_ERR_NOMEM;
	}
	client_msg->base_msg = base_msg;
	memcpy(&client_msg->data, data, offsetof(struct mosquitto_client_msg, padding));
	client_msg->data.clientid = NULL;
	client_msg->data.direction = mosq_md_out;
	if(data->cmsg_id == 0){
		client_msg->data.cmsg_id = ++context->last_cmsg_id;
	}else if(data->cmsg_id > context->last_cmsg_id){
		context->last_cmsg_id = data->cmsg_id;
	}
	if(data->state == mosq_ms_resend_pubrel){
		client_msg->data.state = mosq_ms_wait_for_pubcomp;
	}
	info.sent = !context->delivery.live && data->qos > 0 && (data->dup || client_msg->data.state == mosq_ms_wait_for_pubcomp);

	if(!admit(context, client_msg, &info)){
		mosquitto_free(client_msg);
		return MOSQ_ERR_SUCCESS; /* A discard, not a damaged database */
	}
	db__msg_store_ref_inc(base_msg);
	if(info.sent){
		DL_APPEND(context->msgs_out.inflight, client_msg);
		db__msg_add_to_inflight_stats(&context->msgs_out, client_msg);
	}else{
		client_msg->data.state = mosq_ms_queued;
		DL_APPEND(context->msgs_out.queued, client_msg);
		db__msg_add_to_queued_stats(&context->msgs_out, client_msg);
	}
	return MOSQ_ERR_SUCCESS;
}
