/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Messages that a plugin takes from a client, and publishes in its name. */

#include "config.h"

#include <string.h>

#include "mosquitto_broker_internal.h"
#include "mosquitto/mqtt_protocol.h"
#include "send_mosq.h"

static struct {
	const char *prefix;
	MOSQ_FUNC_intercept callback;
	void *userdata;
} intercepts[8];
static size_t intercept_count;
static MOSQ_FUNC_divert divert;
static void *divert_userdata;


BROKER_EXPORT int mosquitto_intercept_register(mosquitto_plugin_id_t *identifier, const char *prefix, MOSQ_FUNC_intercept callback, void *userdata)
{
	if(!identifier || prefix[0] != '$' || intercept_count == sizeof(intercepts)/sizeof(intercepts[0])){
		return MOSQ_ERR_INVAL;
	}
	intercepts[intercept_count].prefix = prefix;
	intercepts[intercept_count].callback = callback;
	intercepts[intercept_count++].userdata = userdata;
	return MOSQ_ERR_SUCCESS;
}


int relay__intercept(struct mosquitto *context, const struct mosquitto_base_msg *header)
{
	for(size_t i=0; i<intercept_count; i++){
		struct mosquitto_base_msg msg = *header;
		uint8_t reason_code = 0;
		int rc;

		if(strncmp(msg.topic, intercepts[i].prefix, strlen(intercepts[i].prefix))){
			continue;
		}
		msg.payload = &context->in_packet.payload[context->in_packet.pos];
		msg.payloadlen = context->in_packet.remaining_length - context->in_packet.pos;
		rc = intercepts[i].callback(intercepts[i].userdata, context, &msg, &reason_code);
		if(rc || msg.qos == 0){
			return rc;
		}
		return (msg.qos == 1 ? send__puback : send__pubrec)(context, msg.source_mid, reason_code, NULL);
	}
	return MOSQ_ERR_PLUGIN_DEFER;
}


BROKER_EXPORT void mosquitto_divert_register(MOSQ_FUNC_divert callback, void *userdata)
{
	divert = callback;
	divert_userdata = userdata;
}


/* Wills and a bridge's notifications have a client for their source, but no packet id. */
bool relay__divert(const struct mosquitto__base_msg *base_msg)
{
	return divert && base_msg->origin == mosq_mo_client && (base_msg->data.source_mid || (base_msg->data.qos == 0 && !db.queuing_will))
			&& divert(divert_userdata, &base_msg->data, db.queuing_will);
}


BROKER_EXPORT uint32_t mosquitto_max_packet_size(void)
{
	return db.config->max_packet_size;
}


/* The broker's name for a topic that the client has sent. */
static char *local_topic(struct mosquitto *context, const char *sent)
{
	char *topic = mosquitto_strdup(sent), *mounted;

#ifdef WITH_BRIDGE
	if(topic && bridge__remap_topic_in(context, &topic)){
		return NULL;
	}
#endif
	if(!topic || !context->listener || !context->listener->mount_point){
		return topic;
	}
	size_t size = strlen(context->listener->mount_point) + strlen(topic) + 1;

	if((mounted = mosquitto_malloc(size))){
		snprintf(mounted, size, "%s%s", context->listener->mount_point, topic);
	}
	mosquitto_free(topic);
	return mounted;
}


/* Give `to` a copy of the properties, and of the payload unless it has one. */
int relay__copy_content(struct mosquitto_base_msg *to, const struct mosquitto_base_msg *from)
{
	if(!to->payload && from->payloadlen){
		to->payload = mosquitto_malloc((size_t)from->payloadlen + 1);
		if(!to->payload){
			return MOSQ_ERR_NOMEM;
		}
		memcpy(to->payload, from->payload, from->payloadlen);
		((uint8_t *)to->payload)[from->payloadlen] = 0;
	}
	to->payloadlen = from->payloadlen;
	to->expiry_time = from->expiry_time;
	return mosquitto_property_copy_all(&to->properties, from->properties);
}


static uint8_t reason_for(int rc)
{
	return rc == MOSQ_ERR_SUCCESS ? 0 : rc == MOSQ_ERR_ACL_DENIED ? MQTT_RC_NOT_AUTHORIZED
			: rc == MOSQ_ERR_QUOTA_EXCEEDED ? MQTT_RC_QUOTA_EXCEEDED : MQTT_RC_UNSPECIFIED;
}


/* What handle__publish() checks. Sets the topic, QoS and retain flag of `local`. */
static uint8_t check(struct mosquitto *context, const struct mosquitto_base_msg *msg, unsigned int flags, struct mosquitto_base_msg *local)
{
	size_t len = strlen(msg->topic);
	uint64_t packetlen = 3 + len + (msg->qos ? 2 : 0) + mosquitto_property_get_remaining_length(msg->properties) + msg->payloadlen;

	if(len == 0 || len > UINT16_MAX || mosquitto_validate_utf8(msg->topic, (int)len) || mosquitto_pub_topic_check(msg->topic)){
		return MQTT_RC_TOPIC_NAME_INVALID;
	}
	if(packetlen > (db.config->max_packet_size ? db.config->max_packet_size : MQTT_MAX_PAYLOAD)
			|| (db.config->message_size_limit && msg->payloadlen > db.config->message_size_limit)){

		return MQTT_RC_PACKET_TOO_LARGE;
	}
	local->qos = msg->qos < context->max_qos ? msg->qos : context->max_qos;
	local->retain = msg->retain && db.config->retain_available;
	local->topic = flags & MOSQ_PUBLISH_LOCAL ? mosquitto_strdup(msg->topic) : local_topic(context, msg->topic);
	if(!local->topic){
		return MQTT_RC_UNSPECIFIED;
	}else if(!local->topic[0] || mosquitto_pub_topic_check(local->topic)){
		return MQTT_RC_TOPIC_NAME_INVALID;
	}else if(!strncmp(local->topic, "$CONTROL/", 9)){
		return MQTT_RC_NOT_AUTHORIZED;
	}
	return reason_for(mosquitto_acl_check(context, local->topic, msg->payload ? msg->payloadlen : 0, msg->payload,
			local->qos, local->retain, msg->properties, MOSQ_ACL_WRITE));
}


BROKER_EXPORT uint8_t mosquitto_client_publish(struct mosquitto *client, const struct mosquitto_base_msg *msg, unsigned int flags)
{
	struct mosquitto__base_msg *base_msg = mosquitto_calloc(1, sizeof(struct mosquitto__base_msg));
	struct mosquitto absent;
	uint8_t reason;

	if(!base_msg){
		return MQTT_RC_UNSPECIFIED;
	}else if(!client){
		absent = (struct mosquitto){.id = msg->source_id, .username = msg->source_username, .max_qos = 2};
		for(int i=0; i<db.config->listener_count && !absent.listener; i++){
			absent.listener = db.config->listeners[i].port == msg->source_port ? &db.config->listeners[i] : NULL;
		}
		client = &absent;
	}
	base_msg->data.payload = flags & MOSQ_PUBLISH_TAKE_PAYLOAD ? msg->payload : NULL;
	reason = check(client, msg, flags, &base_msg->data);
	if(!reason && !(flags & MOSQ_PUBLISH_CHECK)){
		base_msg->data.source_mid = 1; /* Without one it would be restored as a Will. */
		reason = reason_for(relay__copy_content(&base_msg->data, msg));
		reason = reason || (flags & MOSQ_PUBLISH_LOCAL) ? reason : reason_for(plugin__handle_message_in(client, &base_msg->data));
	}
	if(reason || (flags & MOSQ_PUBLISH_CHECK)){
		db__msg_store_free(base_msg);
		return reason;
	}
	if(flags & MOSQ_PUBLISH_KEEP_RETAINED){
		base_msg->data.retain = false;
	}
	db.queuing_will = flags & MOSQ_PUBLISH_WILL;
	if(db__message_store(client, base_msg, NULL, mosq_mo_client)
			|| sub__messages_queue(client->id, base_msg->data.topic, base_msg->data.qos, base_msg->data.retain, &base_msg) > 0){

		reason = MQTT_RC_UNSPECIFIED;
	}
	db.queuing_will = false;
	return reason;
}


BROKER_EXPORT const struct mosquitto_base_msg *mosquitto_client_retained(struct mosquitto *client, const char *topic)
{
	struct mosquitto__retainhier *node = NULL, *parent;
	char *local = client ? local_topic(client, topic) : mosquitto_strdup(topic), *copy, **levels;

	if(local && sub__topic_tokenise(local, &copy, &levels, NULL) == MOSQ_ERR_SUCCESS){
		HASH_FIND(hh, db.retains, levels[0], strlen(levels[0]), node);
		for(int i=0; levels[i] && (parent = node); i++){
			HASH_FIND(hh, parent->children, levels[i], strlen(levels[i]), node);
		}
		mosquitto_free(copy);
		mosquitto_free(levels);
	}
	mosquitto_free(local);
	if(!node || !node->retained || (node->retained->data.expiry_time && db.now_real_s >= node->retained->data.expiry_time)){
		return NULL;
	}
	return &node->retained->data;
}
