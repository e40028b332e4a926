/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Waiting messages as bytes, which the plugin keeps. */

#include "config.h"

#include <string.h>
#include <utlist.h>

#include "mosquitto_broker_internal.h"
#include "persist.h"
#include "property_mosq.h"

/* If `copied`, there follow a struct copy, its three strings with their
 * terminators, its properties and its payload. */
struct __attribute__((packed)) parked {
	uint64_t store_id, cmsg_id;
	uint32_t subscription_identifier;
	uint16_t mid;
	uint8_t qos;
	bool retain : 1, copied : 1, stored : 1;
};

struct __attribute__((packed)) copy {
	int64_t expiry_time;
	uint32_t payloadlen, proplen;
	uint16_t source_mid;
	uint8_t qos;
	bool retain;
};


BROKER_EXPORT int mosquitto_parking_register(const struct mosquitto_parking *parking)
{
	if(parking->version != MOSQ_PARKING_VERSION || !db.store || db.parking){
		return MOSQ_ERR_INVAL;
	}
	db.parking = parking;
	return MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT void *mosquitto_entry_neighbour(struct mosquitto *client, const void *entry, bool after)
{
	struct mosquitto__client_msg *first = client->msgs_out.queued, *found = entry ? DELIVERY_CLIENT_MSG(entry) : NULL;

	if(after){
		found = found ? found->next : first;
	}else{
		found = found == first ? NULL : (found ? found : first)->prev;
	}
	return found ? DELIVERY_ENTRY(found) : NULL;
}


/* While sessions are restored, one that comes later may hold it too. And a
 * persistence plugin would not know a copy. */
BROKER_EXPORT int mosquitto_entry_sharers(const void *entry)
{
	const struct mosquitto__base_msg *base_msg = DELIVERY_CLIENT_MSG(entry)->base_msg;

	if(base_msg->data.paged || (!db.started && !base_msg->data.unshared) || mosquitto_property_check_all(CMD_PUBLISH, base_msg->data.properties)
			|| (base_msg->ref_count > 1 && db.config->security_options.plugin_callbacks.persist_base_msg_add)){

		return -1;
	}
	return base_msg->ref_count - 1;
}


static size_t write_copy(const struct mosquitto_base_msg *msg, uint8_t *bytes)
{
	const char *texts[] = {msg->topic, msg->source_id, msg->source_username};
	struct copy copy = {msg->expiry_time, msg->payloadlen, 0, msg->source_mid, msg->qos, msg->retain};
	size_t len = sizeof(copy);

	copy.proplen = msg->properties ? mosquitto_property_get_remaining_length(msg->properties) : 0;
	for(int i=0; i<3; i++){
		if(bytes){
			memcpy(&bytes[len], texts[i] ? texts[i] : "", texts[i] ? strlen(texts[i]) + 1 : 1);
		}
		len += texts[i] ? strlen(texts[i]) + 1 : 1;
	}
	if(bytes){
		memcpy(bytes, &copy, sizeof(copy));
		memcpy(&bytes[len + copy.proplen], copy.payloadlen ? msg->payload : "", copy.payloadlen);
	}
	return bytes && copy.proplen && mosquitto_properties_pack(msg->properties, &bytes[len]) ? 0 : len + copy.proplen + copy.payloadlen;
}


/* All but the properties point into `parked`. */
static int read_copy(const struct parked *parked, struct mosquitto_base_msg *msg)
{
	const struct copy *copy = (const struct copy *)&parked[1];
	char *topic = (char *)&copy[1], *id = &topic[strlen(topic) + 1], *username = &id[strlen(id) + 1];
	struct mosquitto__packet_in packet = {.payload = (uint8_t *)&username[strlen(username) + 1], .remaining_length = copy->proplen};

	*msg = (struct mosquitto_base_msg){parked->store_id, copy->expiry_time, topic, &packet.payload[copy->proplen], id, username,
		.payloadlen = copy->payloadlen, .source_mid = copy->source_mid, .qos = copy->qos, .retain = copy->retain};
	return copy->proplen ? property__read_all(CMD_PUBLISH, &packet, &msg->properties) : MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT size_t mosquitto_entry_park(struct mosquitto *client, void *entry, bool copy, void *bytes)
{
	struct mosquitto__client_msg *client_msg = DELIVERY_CLIENT_MSG(entry);
	struct mosquitto__base_msg *base_msg = client_msg->base_msg;
	struct parked *parked = bytes;
	size_t len = copy ? write_copy(&base_msg->data, parked ? (uint8_t *)&parked[1] : NULL) : 0;

	if(!parked || (copy && len == 0)){
		return parked ? 0 : sizeof(*parked) + len;
	}
	*parked = (struct parked){base_msg->data.store_id, client_msg->data.cmsg_id, client_msg->data.subscription_identifier,
		client_msg->data.mid, client_msg->data.qos, client_msg->data.retain, copy, base_msg->stored};
	DL_DELETE(client->msgs_out.queued, client_msg);
	db__msg_remove_from_queued_stats(&client->msgs_out, client_msg);
	mosquitto_free(client_msg);

	if(copy && --base_msg->ref_count == 0){
		db__msg_store_remove(base_msg, false);
	}else if(copy){
		parked->store_id = db__new_msg_id();
	}
	return sizeof(*parked) + len;
}


static struct mosquitto__base_msg *message_of(const struct parked *parked)
{
	struct mosquitto__base_msg *base_msg;
	struct mosquitto_base_msg msg;
	uint64_t store_id = parked->store_id;

	if(!parked->copied){
		HASH_FIND(hh, db.msg_store, &store_id, sizeof(store_id), base_msg);
		return base_msg;
	}else if(read_copy(parked, &msg) || !(base_msg = mosquitto_malloc(sizeof(*base_msg)))){
		mosquitto_property_free_all(&msg.properties);
		return NULL;
	}
	*base_msg = (struct mosquitto__base_msg){.data = msg, .ref_count = 1, .origin = mosq_mo_client, .stored = parked->stored};
	base_msg->data.topic = mosquitto_strdup(msg.topic);
	base_msg->data.source_id = mosquitto_strdup(msg.source_id);
	base_msg->data.source_username = msg.source_username[0] ? mosquitto_strdup(msg.source_username) : NULL;
	base_msg->data.payload = mosquitto_calloc(1, msg.payloadlen + 1);
	if(base_msg->data.payload){
		memcpy(base_msg->data.payload, msg.payload, msg.payloadlen);
	}
	if(!base_msg->data.topic || !base_msg->data.source_id || !base_msg->data.payload || db__msg_store_add(base_msg)){
		db__msg_store_free(base_msg);
		return NULL;
	}
	db.msg_store_count++;
	db.msg_store_bytes += msg.payloadlen;
	return base_msg;
}


BROKER_EXPORT bool mosquitto_parked_holds(const void *bytes)
{
	const struct parked *parked = bytes;

	return !parked->copied || (parked->stored && db.config->security_options.plugin_callbacks.persist_base_msg_delete);
}


BROKER_EXPORT void mosquitto_parked_release(struct mosquitto *client, const void *bytes)
{
	const struct parked *parked = bytes;
	struct mosquitto__base_msg *base_msg = mosquitto_parked_holds(bytes) ? message_of(bytes) : NULL;

	if(base_msg && client){
		plugin_persist__handle_client_msg_delete(client, &(struct mosquitto__client_msg){.base_msg = base_msg,
			.data = {.cmsg_id = parked->cmsg_id, .mid = parked->mid, .qos = parked->qos, .direction = mosq_md_out}});
	}
	if(base_msg){
		db__msg_store_ref_dec(&base_msg);
	}
}


BROKER_EXPORT void *mosquitto_client_unpark(struct mosquitto *client, const void *bytes, bool *allowed)
{
	const struct parked *parked = bytes;
	struct mosquitto__client_msg *client_msg = mosquitto_calloc(1, DELIVERY_MSG_SIZE);
	const struct mosquitto_base_msg *msg;

	if(!client_msg || !(client_msg->base_msg = message_of(parked))){
		mosquitto_free(client_msg);
		return NULL;
	}
	msg = &client_msg->base_msg->data;
	*allowed = mosquitto_acl_check(client, msg->topic, msg->payloadlen, msg->payload, msg->qos, msg->retain, msg->properties, MOSQ_ACL_READ) == MOSQ_ERR_SUCCESS;
	memcpy(&client_msg->data, &(struct mosquitto_client_msg){NULL, parked->cmsg_id, 0, parked->subscription_identifier, parked->mid, parked->qos,
		parked->retain, .direction = mosq_md_out, .state = mosq_ms_queued}, offsetof(struct mosquitto_client_msg, future2));
	DL_APPEND(client->msgs_out.queued, client_msg);
	db__msg_add_to_queued_stats(&client->msgs_out, client_msg);
	return DELIVERY_ENTRY(client_msg);
}


/* A copy goes just before its entry, so that it can be parked again as it is read. */
BROKER_EXPORT int mosquitto_parked_save(void *userdata, const void *bytes)
{
	int rc = MOSQ_ERR_SUCCESS;
#ifdef WITH_PERSISTENCE
	const struct parking_saver *saver = userdata;
	const struct parked *parked = bytes;
	struct mosquitto_base_msg msg = {0};
	struct P_client_msg entry = {{parked->store_id, parked->mid, (uint16_t)strlen(saver->id), parked->qos, mosq_ms_queued,
		(uint8_t)(parked->retain<<4), mosq_md_out}, saver->id, parked->subscription_identifier};

	if(parked->copied && (rc = read_copy(parked, &msg)) == MOSQ_ERR_SUCCESS){
		struct P_base_msg chunk = {{msg.store_id, msg.expiry_time, msg.payloadlen, msg.source_mid, (uint16_t)strlen(msg.source_id),
			(uint16_t)strlen(msg.source_username), (uint16_t)strlen(msg.topic), 0, msg.qos, msg.retain},
			msg.payload, {.id = msg.source_id, .username = msg.source_username}, msg.topic, msg.properties};

		rc = persist__chunk_message_store_write_v6(saver->file, &chunk);
		mosquitto_property_free_all(&msg.properties);
	}
	rc = rc ? rc : persist__chunk_client_msg_write_v6(saver->file, &entry);
#endif
	return rc;
}
