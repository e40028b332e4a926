/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* A message from the scheduler's choice to its ack: its slot, packet id and packet. */

#include "config.h"

#include <utlist.h>

#include "mosquitto_broker_internal.h"
#include "send_mosq.h"
#include "util_mosq.h"

/* The most that is built ahead of one write. More would not save system calls
 * that matter, and what is built can no longer be reordered. */
#define BATCH_BYTES 65536
#define BATCH_ENTRIES 512

/* With more in flight, a new id is cheaper than a search for each old one. */
#define MAX_MID_SEARCH 4096


void delivery__acked(struct mosquitto *context, struct mosquitto__client_msg *client_msg)
{
	if(context->delivery.live && DELIVERY_ON_WIRE(client_msg) && client_msg->data.state != mosq_ms_wait_for_pubcomp && !DELIVERY_FOLLOWED(client_msg)){
		db.scheduler->acked(context->delivery.session, DELIVERY_ENTRY(client_msg));
	}
}


/* Acks in order lengthen the run of free ids, so even a full window needs no search. */
static void free_mid(struct delivery_data *d, uint16_t mid)
{
	if(d->free_mid_count == 0){
		d->free_mid_first = mid;
	}
	if(mid == (uint16_t)(d->free_mid_first + d->free_mid_count) && d->free_mid_count < UINT16_MAX){
		d->free_mid_count++;
	}
}


bool delivery__acked_direct(struct mosquitto *context, uint16_t mid)
{
	if(mid == 0 || mid != context->delivery.direct_mid){
		return false;
	}
	context->delivery.direct_mid = 0;
	context->delivery.unacked--;
	free_mid(&context->delivery, mid);
	db.scheduler->acked(context->delivery.session, NULL);
	mosquitto_client_wake(context);
	return true;
}


/* To be called before any message is taken off a session's lists. */
void delivery__removed(struct mosquitto *context, struct mosquitto__client_msg *client_msg, enum mosquitto_entry_end end)
{
	if(db.scheduler && client_msg->data.direction == mosq_md_out){
		if(context->delivery.resend == client_msg){
			context->delivery.resend = client_msg->next;
		}
		if(DELIVERY_ON_WIRE(client_msg) && context->delivery.live){
			context->delivery.unacked--;
			free_mid(&context->delivery, client_msg->data.mid);
		}
		if(DELIVERY_FOLLOWED(client_msg)){
			db.courier->ended(DELIVERY_ENTRY(client_msg), end, context->delivery.reason_code);
			mosquitto_client_wake(context);
			return;
		}else if(end == MOSQ_ENTRY_DROPPED){
			delivery__count_dropped(context);
		}
		db.scheduler->removed(context->delivery.session, DELIVERY_ENTRY(client_msg), db.shutdown ? MOSQ_ENTRY_SHUTDOWN : end);
	}
}


/* Ids are given on queueing, so they can wrap past a message that waits. */
static bool claim_mid(struct mosquitto *context, uint16_t mid)
{
	struct delivery_data *d = &context->delivery;
	struct mosquitto__client_msg *client_msg;
	uint16_t skipped = (uint16_t)(mid - d->free_mid_first);
	uint16_t run = d->direct_mid ? (uint16_t)(d->direct_mid - mid) : UINT16_MAX;

	if(skipped < d->free_mid_count){
		run = (uint16_t)(d->free_mid_count - skipped);
	}else if(d->free_mid_count > 0 && context->msgs_out.inflight_count > MAX_MID_SEARCH){
		return false;
	}else{
		DL_FOREACH(context->msgs_out.inflight, client_msg){
			if((uint16_t)(client_msg->data.mid - mid) < run){
				run = (uint16_t)(client_msg->data.mid - mid);
			}
		}
	}
	if(run == 0 || mid == 0){
		return false;
	}
	d->free_mid_first = (uint16_t)(mid + 1);
	d->free_mid_count = (uint16_t)(run - 1);
	return true;
}


static uint16_t claim_new_mid(struct mosquitto *context)
{
	struct delivery_data *d = &context->delivery;
	struct mosquitto__client_msg *client_msg;
	uint16_t mid = mosquitto__mid_generate(context);

	if(claim_mid(context, mid)){
		return mid;
	}
	uint8_t used[(UINT16_MAX+1)/8] = {0};

	if(d->free_mid_count == 0 || d->free_mid_first == 0){
		d->free_mid_count = 0;
		DL_FOREACH(context->msgs_out.inflight, client_msg){
			used[client_msg->data.mid/8] |= (uint8_t)(1 << client_msg->data.mid%8);
		}
	}
	mid = d->free_mid_first;
	while((used[mid/8] & (1 << mid%8)) || !claim_mid(context, mid)){
		mid++;
	}
	return mid;
}


static int free_slots(const struct mosquitto *context)
{
	int window = context->msgs_out.inflight_maximum ? context->msgs_out.inflight_maximum : UINT16_MAX;

	if(db.config->max_inflight_bytes > 0 && !context->delivery.resend
			&& (size_t)context->msgs_out.inflight_bytes12 >= db.config->max_inflight_bytes){

		return 0;
	}
	return window > context->delivery.unacked ? window - context->delivery.unacked : 0;
}


BROKER_EXPORT int mosquitto_client_send(struct mosquitto *client, const char *topic, const void *payload, uint32_t payloadlen, uint8_t qos, const mosquitto_property *properties)
{
	uint16_t mid;
	int rc;

	if(!client->delivery.filling || qos > 1 || (qos == 1 && (client->delivery.direct_mid || free_slots(client) == 0))){
		return MOSQ_ERR_INVAL;
	}
	mid = qos ? claim_new_mid(client) : 0;
	rc = send__real_publish(client, mid, topic, payloadlen, payload, qos, false, false, 0, properties, 0);
	if(rc == MOSQ_ERR_SUCCESS && qos == 1){
		client->delivery.direct_mid = mid;
		client->delivery.unacked++;
	}
	return rc;
}


/* Move the scheduler's choice to the end of the in-flight list, which is
 * therefore in wire order. Persistence plugins restore in the order of storing
 * and never update an id, so a message that breaks either is stored anew. */
static void start_flight(struct mosquitto *context, struct mosquitto__client_msg *client_msg)
{
	struct mosquitto_msg_data *msgs = &context->msgs_out;

	if(client_msg->data.qos > 0){
		bool claimed = claim_mid(context, client_msg->data.mid);

		if(!claimed || (context->is_persisted && msgs->inflight && msgs->inflight->prev->data.cmsg_id > client_msg->data.cmsg_id)){
			plugin_persist__handle_client_msg_delete(context, client_msg);
			client_msg->data.mid = claimed ? client_msg->data.mid : claim_new_mid(context);
			client_msg->data.cmsg_id = ++context->last_cmsg_id;
			plugin_persist__handle_client_msg_add(context, client_msg);
		}
	}
	DL_DELETE(msgs->queued, client_msg);
	db__msg_remove_from_queued_stats(msgs, client_msg);
	DL_APPEND(msgs->inflight, client_msg);
	db__msg_add_to_inflight_stats(msgs, client_msg);
}


static int64_t resend_readiness(struct mosquitto *context, struct mosquitto__client_msg *client_msg)
{
	return client_msg->base_msg->data.paged ? db.store->read(db.scheduler_userdata, context->delivery.session, &client_msg->base_msg->data, 0, NULL) : 1;
}


/* MOSQ_EVT_MESSAGE_OUT plugins read a payload at its address. */
static bool is_damaged(struct mosquitto *context, struct mosquitto__client_msg *client_msg)
{
	if(db.config->security_options.plugin_callbacks.message_out
			|| (context->listener && context->listener->security_options->plugin_callbacks.message_out)){

		return !store__intact(client_msg->base_msg);
	}
	return resend_readiness(context, client_msg) < 0;
}


static int build_packet(struct mosquitto *context, struct mosquitto__client_msg *client_msg)
{
	const struct mosquitto_base_msg *msg = &client_msg->base_msg->data;
	struct mosquitto_client_msg *data = &client_msg->data;
	enum mosquitto_entry_end end = MOSQ_ENTRY_EXPIRED;
	int packets = context->out_packet_count;
	int rc = MOSQ_ERR_SUCCESS;
	bool awaits_ack = false;

	if(data->state == mosq_ms_resend_pubrel || data->state == mosq_ms_wait_for_pubcomp){
		data->state = mosq_ms_wait_for_pubcomp;
		rc = send__pubrel(context, data->mid, NULL);
		awaits_ack = true;
	}else if(msg->paged && is_damaged(context, client_msg)){
		end = MOSQ_ENTRY_DAMAGED;
	}else if(msg->expiry_time == 0 || db.now_real_s <= msg->expiry_time){
		context->out_shareable = client_msg->base_msg;
		rc = send__publish(context, data->mid, msg->topic, msg->payloadlen, msg->payload, data->qos, data->retain, data->dup,
				data->subscription_identifier, msg->properties, msg->expiry_time ? (uint32_t)(msg->expiry_time - db.now_real_s) : 0);
		context->out_shareable = NULL;

		if(rc == MOSQ_ERR_OVERSIZE_PACKET){
			end = MOSQ_ENTRY_OVERSIZE;
			rc = MOSQ_ERR_SUCCESS;
		}else if(rc || (data->qos > 0 && !context->delivery.live)){
			end = MOSQ_ENTRY_DROPPED;
			awaits_ack = data->qos > 0; /* It is resent on the next connection. */
		}else if(context->out_packet_count <= packets){
			end = MOSQ_ENTRY_DENIED;
		}else{
			end = MOSQ_ENTRY_DELIVERED;
			awaits_ack = data->qos > 0 && (context->out_packet_last->command & 0x06);
		}
		data->dup = 1;
		data->state = data->qos == 1 ? mosq_ms_wait_for_puback : mosq_ms_wait_for_pubrec;
	}

	if(awaits_ack){
		DELIVERY_ON_WIRE(client_msg) = true;
		context->delivery.unacked++;
		plugin_persist__handle_client_msg_update(context, client_msg);
	}else{
		delivery__removed(context, client_msg, end);
		db__message_remove_inflight(context, &context->msgs_out, client_msg);
	}
	return rc;
}


int delivery__send(struct mosquitto *context, struct mosquitto__client_msg *client_msg)
{
	start_flight(context, client_msg);
	return build_packet(context, client_msg);
}


/* Build one batch of packets. `more` says that the batch was the limit. */
int delivery__fill(struct mosquitto *context, bool *more)
{
	struct delivery_data *d = &context->delivery;
	int rc = MOSQ_ERR_SUCCESS;

	d->filling = true;
	for(int i=0; rc == MOSQ_ERR_SUCCESS && d->live && context->state == mosq_cs_active; i++){
		struct mosquitto__client_msg *client_msg = d->resend;
		int packets = context->out_packet_count;
		void *entry;

		if(i == BATCH_ENTRIES || context->out_packet_bytes >= BATCH_BYTES){
			*more = true;
			break;
		}else if(client_msg){
			int verdict = free_slots(context) > 0 && resend_readiness(context, client_msg) != 0;

			if(verdict && DELIVERY_FOLLOWED(client_msg)){
				verdict = db.courier->resend(DELIVERY_ENTRY(client_msg));
			}
			if(verdict == 0){
				break;
			}else if(verdict < (client_msg->data.state == mosq_ms_resend_pubrel ? -1 : 0)){
				delivery__removed(context, client_msg, MOSQ_ENTRY_DROPPED);
				db__message_remove_inflight(context, &context->msgs_out, client_msg);
				continue;
			}
			d->resend = client_msg->next;
			rc = build_packet(context, client_msg);
		}else if((entry = db.scheduler->next(d->session, free_slots(context)))){
			rc = delivery__send(context, DELIVERY_CLIENT_MSG(entry));
		}else if(context->out_packet_count == packets){
			break;
		}
	}
	d->filling = false;
	return rc;
}
