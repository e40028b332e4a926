/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Writes a client's packets together, each payload straight from the store. */

#include "config.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "mosquitto_broker_internal.h"
#include "packet_mosq.h"
#include "sys_tree.h"

#define MAX_SEGMENTS 1024 /* IOV_MAX on Linux */
#define RECORD_SIZE 16384 /* The largest TLS record */


void gather__free(struct mosquitto *context, struct mosquitto__packet *packet)
{
	if(context->out_control_last == packet){
		context->out_control_last = NULL;
	}
	context->out_record_blocked = 0;
	if(packet->shared){
		db__msg_store_ref_dec(&packet->shared);
	}
	if(packet->pooled){
		pool__give(&db.packet_pool, packet, POOLED_PACKET_SIZE);
	}else{
		mosquitto_free(packet);
	}
}


/* Add a packet at the end or, with may_pass, before any unstarted PUBLISH. */
void gather__queue(struct mosquitto *context, struct mosquitto__packet *packet, bool may_pass)
{
	struct mosquitto__packet **place = &context->out_packet;

	if(may_pass){
		if(context->out_control_last){
			place = &context->out_control_last->next;
		}
		while(*place && !(*place)->yields){
			place = &(*place)->next;
		}
		context->out_control_last = packet;
	}else{
		if(context->out_packet){
			place = &context->out_packet_last->next;
		}
		packet->yields = (packet->command & 0xF0) == CMD_PUBLISH;
	}
	packet->next = *place;
	*place = packet;
	if(packet->next == NULL){
		context->out_packet_last = packet;
	}
	context->out_packet_count++;
	context->out_packet_bytes += packet->packet_length;
	metrics__int_inc(mosq_gauge_out_packets, 1);
	metrics__int_inc(mosq_gauge_out_packet_bytes, packet->packet_length);
}


/* Describe up to `limit` bytes of the waiting packets. The payload's address is
 * not kept between writes, so the store is free to move it. */
static size_t segments(struct mosquitto *context, struct iovec *iov, size_t limit, size_t *offered)
{
	size_t count = 0;

	for(struct mosquitto__packet *packet = context->out_packet; packet; packet = packet->next){
		const struct mosquitto_base_msg *msg = packet->shared ? &packet->shared->data : NULL;
		uint32_t shared_len = msg ? msg->payloadlen : 0;

		for(uint32_t left = packet->to_process; left > 0;){
			const void *bytes;
			int64_t len = left;

			if(count == MAX_SEGMENTS || *offered == limit){
				return count;
			}else if(left > shared_len){
				bytes = &packet->payload[packet->pos];
				len = left - shared_len;
			}else if(!msg->paged){
				bytes = (uint8_t *)msg->payload + shared_len - left;
			}else if((len = db.store->read(db.scheduler_userdata, context->delivery.live ? context->delivery.session : NULL, msg, shared_len - left, &bytes)) <= 0){
				errno = len < 0 ? EIO : EAGAIN;
				return count;
			}
			iov[count] = (struct iovec){(void *)bytes, (size_t)len < limit - *offered ? (size_t)len : limit - *offered};
			left -= (uint32_t)iov[count].iov_len;
			*offered += iov[count++].iov_len;
			if(limit == RECORD_SIZE){
				packet->yields = false;
			}
		}
	}
	return count;
}


static ssize_t write_plain(struct mosquitto *context, size_t *offered)
{
	static struct iovec iov[MAX_SEGMENTS];
	struct msghdr msg = {.msg_iov = iov, .msg_iovlen = segments(context, iov, SIZE_MAX, offered)};

	context->out_starved = *offered == 0;
	if(context->out_starved){
		return -1;
	}
	/* send() has less to copy into the kernel. */
	return msg.msg_iovlen == 1 ? send(context->sock, iov->iov_base, iov->iov_len, MSG_NOSIGNAL) : sendmsg(context->sock, &msg, MSG_NOSIGNAL);
}


static ssize_t write_carried(struct mosquitto *context, size_t *offered)
{
	struct mosquitto__packet *packet = context->out_packet;
	struct mosquitto_base_msg *msg = packet->shared ? &packet->shared->data : NULL;

	context->out_starved = db.transport->send(context->delivery.carried, &packet->payload[packet->pos], packet->to_process - (msg ? msg->payloadlen : 0), msg);
	if(context->out_starved){
		errno = EAGAIN;
		return -1;
	}
	packet->shared = NULL;
	return (ssize_t)(*offered = packet->to_process);
}


/* OpenSSL and libwebsockets take one buffer. OpenSSL must be offered the same
 * bytes again after blocking, so nothing may pass a packet once it is copied. */
static ssize_t write_record(struct mosquitto *context, size_t *offered)
{
	static uint8_t buffer[WS_PACKET_OFFSET + RECORD_SIZE];
	static struct iovec iov[MAX_SEGMENTS];
	uint8_t *record = &buffer[WS_PACKET_OFFSET];
	size_t count = segments(context, iov, RECORD_SIZE, offered);

	context->out_starved = *offered == 0 || *offered < context->out_record_blocked;
	if(context->out_starved){
		return -1;
	}
	context->out_record_blocked = (uint16_t)*offered;
	context->out_record_longest = MAX(context->out_record_longest, context->out_record_blocked);
	for(size_t i=0, len=0; i<count; len += iov[i++].iov_len){
		memcpy(&record[len], iov[i].iov_base, iov[i].iov_len);
	}
#if defined(WITH_WEBSOCKETS) && WITH_WEBSOCKETS == WS_IS_LWS
	if(context->wsi){
		if(lws_send_pipe_choked(context->wsi)){
			errno = EAGAIN;
			return -1;
		}
		/* libwebsockets keeps whatever the socket does not take. */
		errno = ECONNRESET;
		return lws_write(context->wsi, record, *offered, LWS_WRITE_BINARY) < 0 ? -1 : (ssize_t)*offered;
	}
#endif
	return net__write(context, record, *offered);
}


static void advance(struct mosquitto *context, size_t written)
{
	metrics__int_inc(mosq_counter_bytes_sent, (int64_t)written);
	context->out_bytes_written += written;
	context->out_record_blocked = 0;

	while(written > 0){
		struct mosquitto__packet *packet = context->out_packet;
		uint32_t len = written < packet->to_process ? (uint32_t)written : packet->to_process;

		packet->yields = false;
		packet->pos += len;
		packet->to_process -= len;
		written -= len;
		if(packet->to_process == 0){
			metrics__int_inc(mosq_counter_messages_sent, 1);
			context->next_msg_out = db.now_s + context->keepalive;
			packet__get_next_out(context);
			gather__free(context, packet);
		}
	}
}


/* Write until the socket blocks, or context->out_packet is NULL. */
int gather__write(struct mosquitto *context)
{
	bool records = false;

#ifdef WITH_TLS
	records = context->ssl != NULL;
#endif
#if defined(WITH_WEBSOCKETS) && WITH_WEBSOCKETS == WS_IS_LWS
	records = records || context->wsi;
#endif
	while(context->out_packet){
		size_t offered = 0;
		ssize_t written = (context->delivery.carried ? write_carried : records ? write_record : write_plain)(context, &offered);

		if(written <= 0){
			switch(errno){
				case EAGAIN:
				case EINTR:
					return MOSQ_ERR_SUCCESS;
				case ECONNRESET:
					return MOSQ_ERR_CONN_LOST;
				case EPROTO:
					return MOSQ_ERR_TLS;
				default:
					return MOSQ_ERR_ERRNO;
			}
		}
		advance(context, (size_t)written);
		if((size_t)written < offered){
			break;
		}
	}
	return MOSQ_ERR_SUCCESS;
}


BROKER_EXPORT bool mosquitto_client_pad(struct mosquitto *client, uint16_t len)
{
#if defined(WITH_WEBSOCKETS) && WITH_WEBSOCKETS == WS_IS_LWS
	if(client->wsi){
		return false; /* libwebsockets has made the handshake, without the padding callback. */
	}
#endif
#ifdef WITH_TLS
	if(client->ssl && client->listener && SSL_version(client->ssl) >= TLS1_3_VERSION && len <= client->out_record_longest){
		SSL_set_record_padding_callback_arg(client->ssl, (void *)(uintptr_t)len); /* NOLINT(performance-no-int-to-ptr) */
		return true;
	}
#else
	UNUSED(client); UNUSED(len);
#endif
	return false;
}
