/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Lets a scheduler plugin carry a bridge's messages by a protocol of its own. */

#include "config.h"

#include <string.h>
#include <utlist.h>

#include "mosquitto_broker_internal.h"
#include "mosquitto/mqtt_protocol.h"
#include "packet_mosq.h"
#include "property_mosq.h"
#include "send_mosq.h"
#include "util_mosq.h"


BROKER_EXPORT int mosquitto_carrier_register(const struct mosquitto_carrier *carrier)
{
	if(carrier->version != MOSQ_CARRIER_VERSION || !db.scheduler || db.carrier){
		return MOSQ_ERR_INVAL;
	}
	db.carrier = carrier;
	return MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT void mosquitto_courier_register(const struct mosquitto_courier *courier)
{
	db.courier = courier;
}


/* A lazy bridge whose attempt has failed would otherwise wait for another message. */
void carrier__check_bridge(struct mosquitto *context)
{
	uint64_t waiting = db.courier ? db.courier->waiting(db.scheduler_userdata, context) : 0;
	struct mosquitto__bridge *bridge = context->bridge;

	if(waiting && waiting >= (uint64_t)bridge->threshold && bridge->start_type == bst_lazy && 1000*db.now_s >= bridge->restart_t){
		bridge->lazy_reconnect = true;
	}
}


bool carrier__take(struct mosquitto *context, const struct mosquitto_entry_info *info)
{
	bool outgoing = context->bridge != NULL;
	uint64_t waiting;

	/* Sessions are restored before bridges are made. */
	for(int i=0; info->restored && i<db.config->bridge_count; i++){
		outgoing |= db.config->bridges[i] && !strcmp(db.config->bridges[i]->local_clientid, context->id);
	}
	/* The session's own check for overlapping subscriptions sees only what it queues. */
	waiting = context->delivery.taken_store_id == info->msg->store_id && context->protocol != mosq_p_mqtt5
			&& !db.config->allow_duplicate_messages && !info->retain && !info->restored;
	if(!waiting && (waiting = db.carrier->take(context->delivery.session, info, outgoing))){
		context->delivery.taken_store_id = info->msg->store_id;
	}
	if(waiting && info->qos > 0 && !info->restored){
		context->last_mid--; /* The packet id that it was just given */
	}
	if(waiting && context->bridge && context->bridge->start_type == bst_lazy
			&& !net__is_connected(context) && waiting >= (uint64_t)context->bridge->threshold){

		context->bridge->lazy_reconnect = true;
	}
	return waiting > 0;
}


BROKER_EXPORT void mosquitto_client_terms(const struct mosquitto *client, struct mosquitto_client_terms *terms)
{
	terms->bridge_name = client->bridge ? client->bridge->name : NULL;
	terms->session_expiry_interval = client->session_expiry_interval;
	terms->maximum_packet_size = client->maximum_packet_size;
	terms->clean_start = client->bridge ? client->bridge->clean_start_local : client->clean_start;
}


BROKER_EXPORT void mosquitto_client_bridge_terms(const struct mosquitto *client, struct mosquitto_bridge_terms *terms)
{
	const struct mosquitto__bridge *bridge = client->bridge;

	*terms = (struct mosquitto_bridge_terms){.queues_qos0 = db.config->queue_qos0_messages, .says_bridge = client->is_bridge};
	if(bridge){
		*terms = (struct mosquitto_bridge_terms){bridge->cur_address, bridge->address_count, terms->queues_qos0 || bridge->start_type == bst_lazy,
			bridge->notifications && !bridge->notifications_local_only, client->delivery.reason_code, bridge->session_expiry_interval, NULL, NULL, false};
	}
	for(const struct mosquitto__bridge_topic *t = bridge ? bridge->topics : NULL; t; t = t->next){
		if(t->direction != bd_in && t->qos == 0 && !terms->queues_qos0){
			terms->unqueued_out = t->local_topic;
		}
		if(t->direction != bd_out && (t->qos == 0 || bridge->clean_start || (client->protocol == mosq_p_mqtt5 && !bridge->session_expiry_interval))){
			terms->unqueued_in = t->remote_topic;
		}
	}
}


BROKER_EXPORT const char *mosquitto_persistence_plugin_file(void)
{
	for(int i=0; i<db.plugin_count; i++){
		const struct mosquitto__plugin_config *config = &db.plugins[i]->config;

		for(int o=0; o<config->option_count; o++){
			if(!strcasecmp(config->options[o].key, "db_file")){
				return config->options[o].value;
			}
		}
		if(config->path && strstr(config->path, "mosquitto_persist_")){
			return "";
		}
	}
	return NULL;
}


BROKER_EXPORT int mosquitto_client_outgoing(struct mosquitto *client, const struct mosquitto_base_msg *msg, MOSQ_FUNC_outgoing callback, void *userdata)
{
	struct delivery_divert divert = {callback, userdata, MOSQ_ERR_ACL_DENIED};
	int rc = mosquitto_acl_check(client, msg->topic, msg->payloadlen, msg->payload, msg->qos, msg->retain, msg->properties, MOSQ_ACL_READ);

	if(rc == MOSQ_ERR_SUCCESS){
		client->delivery.divert = &divert;
		rc = send__publish(client, 0, msg->topic, msg->payloadlen, msg->payload, msg->qos, msg->retain, false, 0, msg->properties, 0);
		client->delivery.divert = NULL;
	}
	return rc ? rc : divert.rc;
}


BROKER_EXPORT int mosquitto_client_enqueue(struct mosquitto *client, const struct mosquitto_base_msg *msg)
{
	struct mosquitto__base_msg *base_msg;
	char *source_id;
	int rc = msg->topic ? mosquitto_acl_check(client, msg->topic, msg->payloadlen, msg->payload, msg->qos, msg->retain, msg->properties, MOSQ_ACL_READ)
			: client->max_qos < 2 ? MOSQ_ERR_NOT_SUPPORTED : MOSQ_ERR_SUCCESS;

	if(rc || !(base_msg = mosquitto_calloc(1, sizeof(struct mosquitto__base_msg)))){
		return rc ? rc : MOSQ_ERR_NOMEM;
	}
	base_msg->data.qos = msg->qos;
	base_msg->data.source_mid = 1;
	if(!(base_msg->data.topic = mosquitto_strdup(msg->topic ? msg->topic : CARRIER_RECEIPT)) || relay__copy_content(&base_msg->data, msg)){
		db__msg_store_free(base_msg);
		return MOSQ_ERR_NOMEM;
	}else if(db__message_store(NULL, base_msg, NULL, mosq_mo_broker)){
		return MOSQ_ERR_NOMEM;
	}
	if(msg->source_id && (source_id = mosquitto_strdup(msg->source_id))){
		mosquitto_free(base_msg->data.source_id);
		base_msg->data.source_id = source_id;
	}
	db__msg_store_ref_inc(base_msg);
	rc = db__message_insert_outgoing(client, 0, msg->qos && !msg->source_mid ? mosquitto__mid_generate(client) : msg->source_mid,
			msg->qos, msg->retain, base_msg, 0, true, !client->delivery.filling || msg->qos == 2);
	if(client->delivery.filling && client->msgs_out.queued && client->msgs_out.queued->prev->base_msg == base_msg && DELIVERY_FOLLOWED(client->msgs_out.queued->prev)){
		client->msgs_out.queued->prev->data.state = msg->topic ? mosq_ms_queued : mosq_ms_resend_pubrel;
		rc = delivery__send(client, client->msgs_out.queued->prev);
	}
	db__msg_store_ref_dec(&base_msg);
	return rc == MOSQ_ERR_NOMEM ? rc : MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT void mosquitto_client_drop_taken(struct mosquitto *client)
{
	struct mosquitto__client_msg *client_msg, *tmp;

	DL_FOREACH_SAFE(client->msgs_out.queued, client_msg, tmp){
		if(DELIVERY_FOLLOWED(client_msg)){
			mosquitto_entry_drop(client, DELIVERY_ENTRY(client_msg));
		}
	}
}


BROKER_EXPORT void mosquitto_client_queue_retained(struct mosquitto *client)
{
	for(int i=0; i<client->subs_capacity; i++){
		struct mosquitto__subleaf *leaf = client->subs[i];

		if(leaf){
			struct mosquitto_subscription sub = {.topic_filter = leaf->topic_filter, .options = leaf->subscription_options};

			retain__queue(client, &sub);
		}
	}
}


BROKER_EXPORT void mosquitto_client_close(struct mosquitto *client, uint8_t reason_code, const char *reason)
{
	mosquitto_property *properties = NULL;

	if(reason_code){
		mosquitto_property_add_string(&properties, MQTT_PROP_REASON_STRING, reason);
		send__disconnect(client, reason_code, properties);
		mosquitto_property_free_all(&properties);
	}
	do_disconnect(client, reason_code ? MOSQ_ERR_PROTOCOL : MOSQ_ERR_KEEPALIVE);
}


BROKER_EXPORT int mosquitto_properties_pack(const mosquitto_property *properties, void *bytes)
{
	uint32_t len = mosquitto_property_get_remaining_length(properties);
	struct mosquitto__packet *packet;
	int rc = packet__alloc(&packet, CMD_PUBLISH, len);

	if(rc == MOSQ_ERR_SUCCESS){
		rc = property__write_all(packet, properties, true);
		memcpy(bytes, &packet->payload[packet->packet_length - len], len);
		mosquitto_free(packet);
	}
	return rc;
}


BROKER_EXPORT int mosquitto_properties_unpack(const void *bytes, uint32_t len, mosquitto_property **properties)
{
	struct mosquitto__packet_in packet = {.payload = (uint8_t *)bytes, .remaining_length = len};
	struct mosquitto__base_msg kept = {0};
	mosquitto_property *others = NULL;
	uint32_t expiry;
	int alias, rc = property__read_all(CMD_PUBLISH, &packet, &others);

	if(rc == MOSQ_ERR_SUCCESS && (property__process_publish(&kept, &others, &alias, &expiry, false) || others || packet.pos != len)){
		mosquitto_property_free_all(&kept.data.properties);
		mosquitto_property_free_all(&others);
		rc = MOSQ_ERR_MALFORMED_PACKET;
	}
	*properties = kept.data.properties;
	return rc;
}


/* FNV-1a */
static uint64_t digest(uint64_t hash, const void *bytes, size_t len)
{
	for(size_t i=0; i<len; i++){
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
	}
	return hash;
}


/* Route a QoS 2 message now, and keep only a receipt for it until its PUBREL.
 * Returns MOSQ_ERR_PLUGIN_DEFER, and leaves `base_msg` alone, if it is to wait
 * for its PUBREL as usual. */
int carrier__route_qos2(struct mosquitto *context, struct mosquitto__base_msg *base_msg, bool dup, uint32_t *expiry_interval)
{
	struct mosquitto_base_msg *msg = &base_msg->data;
	struct mosquitto__client_msg *found;
	struct mosquitto__base_msg *receipt;
	uint16_t mid = msg->source_mid;
	uint64_t hash = db.carrier->route_early(context->delivery.session, dup);
	bool early = hash != 0;

	db__message_store_find(context, mid, &found);
	if(!found && !early){
		return MOSQ_ERR_PLUGIN_DEFER;
	}
	hash = digest(digest(hash + msg->payloadlen, msg->topic, strlen(msg->topic)), msg->payload, msg->payloadlen < 4096 ? msg->payloadlen : 4096);
	/* The digest alone tells a resend, since version 0.1.0 stored receipts under another topic. */
	if(found && found->base_msg->data.payloadlen == sizeof(hash) && !memcmp(found->base_msg->data.payload, &hash, sizeof(hash))){
		db__msg_store_free(base_msg);
		return send__pubrec(context, mid, 0, NULL);
	}else if(found && strcmp(found->base_msg->data.topic, CARRIER_RECEIPT)){
		return MOSQ_ERR_PLUGIN_DEFER;
	}else if(found){
		db__message_remove_incoming(context, mid);
	}
	/* MQTT 3 has no Receive Maximum to keep to and no way to refuse, and a receipt is small. */
	if(early && context->protocol != mosq_p_mqtt5 && context->msgs_in.inflight_quota == 0){
		context->msgs_in.inflight_quota = 1;
	}
	if(!early || !db__ready_for_flight(context, mosq_md_in, 2) || !(receipt = mosquitto_calloc(1, sizeof(struct mosquitto__base_msg)))){
		return MOSQ_ERR_PLUGIN_DEFER;
	}
	receipt->data.qos = 2;
	receipt->data.source_mid = mid;
	receipt->data.topic = mosquitto_strdup(CARRIER_RECEIPT);
	if(!receipt->data.topic || relay__copy_content(&receipt->data, &(struct mosquitto_base_msg){.payload = &hash, .payloadlen = sizeof(hash)})){
		db__msg_store_free(receipt);
		return MOSQ_ERR_PLUGIN_DEFER;
	}else if(db__message_store(context, receipt, NULL, mosq_mo_client) || db__message_insert_incoming(context, 0, receipt, true)){
		db__msg_store_free(base_msg);
		return MOSQ_ERR_NOMEM;
	}
	if(db__message_store(context, base_msg, expiry_interval, mosq_mo_client) || sub__messages_queue(context->id, msg->topic, 2, msg->retain, &base_msg) > 0){
		db__message_remove_incoming(context, mid);
		return MOSQ_ERR_NOMEM;
	}
	return send__pubrec(context, mid, 0, NULL);
}
