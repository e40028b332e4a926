/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* When clients are written to, if there is a scheduler: once per loop turn. */

#include "config.h"

#include <errno.h>
#include <utlist.h>
#ifdef WITH_EPOLL
#  include <poll.h>
#  include <sys/epoll.h>
#endif

#include "mosquitto_broker_internal.h"
#include "alias_mosq.h"
#include "packet_mosq.h"
#include "tls_mosq.h"

extern int g_run;

/* One client's share of a loop turn, after which the others get theirs. */
#define TURN_BYTES (4*1024*1024)
#define TURN_BATCHES 256

static struct mosquitto *woken, *deferred;
static int64_t wait_us = -1;


static void unwake(struct mosquitto *context)
{
	if(context->delivery.prev){
		DL_DELETE2(woken, context, delivery.prev, delivery.next); /* NOLINT(clang-analyzer-core.NullDereference): utlist */
		context->delivery.prev = NULL;
	}
}


BROKER_EXPORT void mosquitto_client_wake(struct mosquitto *client)
{
	if(client->delivery.live && !client->delivery.blocked && !client->delivery.prev){
		DL_APPEND2(woken, client, delivery.prev, delivery.next); /* NOLINT(clang-analyzer-core.NullDereference): utlist */
	}
}


BROKER_EXPORT void mosquitto_client_await_drain(struct mosquitto *client)
{
	if(client->delivery.live && !client->delivery.await_drain){
		client->delivery.await_drain = true;
		client->delivery.drain_mark = client->out_bytes_written;
		for(struct mosquitto__packet *packet = client->out_packet; packet; packet = packet->next){
			client->delivery.drain_mark += packet->to_process;
		}
		if(!client->delivery.filling){
			mosquitto_client_wake(client);
		}
	}
}


BROKER_EXPORT int mosquitto_wake_on(int eventfd)
{
#ifdef WITH_EPOLL
	static enum struct_ident ignored = id_invalid;

	if(epoll_ctl(db.epollfd, EPOLL_CTL_ADD, eventfd, &(struct epoll_event){EPOLLIN | EPOLLET, {&ignored}}) == 0){
		return MOSQ_ERR_SUCCESS;
	}
#endif
	return MOSQ_ERR_ERRNO;
}


/* No event will come for what has been read already, so those who may go on are listed. */
void delivery__defer(struct mosquitto *context, bool defer)
{
	struct delivery_data *d = &context->delivery;
	bool listed = defer && !(context->read_paused & MUX_PAUSE_PLUGIN);

	d->deferred = defer;
	if(listed && !d->deferred_prev){
		DL_APPEND2(deferred, context, delivery.deferred_prev, delivery.deferred_next); /* NOLINT(clang-analyzer-core.NullDereference): utlist */
	}else if(!listed && d->deferred_prev){
		DL_DELETE2(deferred, context, delivery.deferred_prev, delivery.deferred_next); /* NOLINT(clang-analyzer-core.NullDereference): utlist */
		d->deferred_prev = NULL;
	}
}


/* Whether the packet that has just begun, and may queue messages, is left for a later turn. */
bool delivery__defers(struct mosquitto *context)
{
	int command = context->in_packet.command & 0xF0;
	bool queues = command == CMD_PUBLISH || command == CMD_PUBREL || command == CMD_SUBSCRIBE;

	delivery__defer(context, context->delivery.live && context->in_packet.remaining_count == 0
			&& ((queues && db.turn_entries >= TURN_ENTRIES) || (command == CMD_PUBLISH && (context->read_paused & MUX_PAUSE_PLUGIN))));
	return context->delivery.deferred;
}


static void read_deferred(void)
{
	db.turn_entries = 0;
	for(struct mosquitto *context; (context = deferred) && db.turn_entries < TURN_ENTRIES; wait_us = 0){
		int rc;

		delivery__defer(context, false);
		do{
			rc = packet__read(context);
		}while(rc == MOSQ_ERR_SUCCESS && !context->delivery.deferred && SSL_DATA_PENDING(context));
		if(rc){
			do_disconnect(context, rc);
		}
	}
}


/* libwebsockets may only be written to from its own callback. */
static bool ask_lws(struct mosquitto *context)
{
#if defined(WITH_WEBSOCKETS) && WITH_WEBSOCKETS == WS_IS_LWS
	if(context->wsi){
		lws_callback_on_writable(context->wsi);
		mux__add_out(context);
		return true;
	}
#endif
	UNUSED(context);
	return false;
}


static bool report_drained(struct mosquitto *context)
{
	struct delivery_data *d = &context->delivery;

	if(!d->live || !d->await_drain || context->out_bytes_written < d->drain_mark){
		return false;
	}
#ifdef WITH_EPOLL
	struct pollfd pollfd = {.fd = context->sock, .events = POLLOUT};

	if(d->carried ? !db.transport->drained(d->carried) : poll(&pollfd, 1, 0) != 1){
		return false;
	}
#endif
	d->await_drain = false;
	db.scheduler->drained(d->session);
	return true;
}


static int flush(struct mosquitto *context)
{
	struct delivery_data *d = &context->delivery;
	uint64_t limit = context->out_bytes_written + TURN_BYTES;
	bool more = true;
	int rc;

	unwake(context);
	report_drained(context);
	for(int i=0; more && i<TURN_BATCHES && context->out_bytes_written < limit; i++){
		more = false;
		if((rc = delivery__fill(context, &more)) || !net__is_connected(context) || (rc = gather__write(context))){
			return rc;
		}
		more = !context->out_packet && (report_drained(context) || more);
	}

	d->blocked = context->out_packet && !context->out_starved;
	if(d->blocked || (d->live && d->await_drain && !context->out_packet)){
		if(!ask_lws(context)){
			mux__add_out(context);
		}
	}else{
		mux__remove_out(context);
	}
	if(more){
		mosquitto_client_wake(context);
	}
	return MOSQ_ERR_SUCCESS;
}


int delivery__writable(struct mosquitto *context)
{
	context->delivery.blocked = false;
	if(context->state == mosq_cs_connect_pending){
		return mux__add_out(context);
	}
#if defined(WITH_WEBSOCKETS) && WITH_WEBSOCKETS == WS_IS_LWS
	if(context->wsi){
		return flush(context);
	}
#endif
	if(!context->delivery.live){
		return flush(context);
	}
	mosquitto_client_wake(context);
	return MOSQ_ERR_SUCCESS;
}


int delivery__queue(struct mosquitto *context, struct mosquitto__packet *packet)
{
	gather__queue(context, packet, !context->delivery.filling && packet->command != CMD_DISCONNECT);
	if(context->delivery.filling){
		return MOSQ_ERR_SUCCESS;
	}
	/* No client can be owed more acks than there are packet ids. */
	if(context->out_packet_count > UINT16_MAX){
		mux__pause_in(context, MUX_PAUSE_REPLIES, true);
	}
	if(context->delivery.live && context->state == mosq_cs_active){
		mosquitto_client_wake(context);
		return MOSQ_ERR_SUCCESS;
	}
	if(!net__is_connected(context)){
		return MOSQ_ERR_NO_CONN;
	}
	return ask_lws(context) ? MOSQ_ERR_SUCCESS : delivery__writable(context);
}


/* The connection is about to close: write the replies of this turn, if they fit. */
void delivery__close(struct mosquitto *context)
{
	unwake(context);
	delivery__defer(context, false);
	if(context->delivery.live){
		int saved_errno = errno;

		if(context->sock != INVALID_SOCKET && !ask_lws(context)){
			gather__write(context);
		}
		delivery__disconnected(context);
		errno = saved_errno;
	}
	if(context->delivery.carried){
		db.transport->close(context->delivery.carried);
		context->delivery.carried = NULL;
	}
	/* A bridge that goes back to its first address closes only its socket, and would use the last one's aliases. */
	if(context->bridge){
		alias__free_all(context);
		context->alias_max_l2r = 0;
	}
	/* Half a packet would otherwise be kept for as long as the session. */
	if(context->in_packet.token && context->in_packet.to_process > 0){
		packet__cleanup(&context->in_packet);
	}
}


/* This follows the ticks and the autosave, so that an ack follows what they store. */
void delivery__turn(void)
{
	const struct mosquitto__message_v5 *last_published = db.plugin_msgs ? db.plugin_msgs->prev : NULL;
	struct mosquitto *context;
	int count, rc;

	if(!db.scheduler){
		return;
	}
	db.scheduler->turn(db.scheduler_userdata);

	/* A client that is woken meanwhile waits for the next turn. */
	DL_COUNT2(woken, context, count, delivery.next);
	while(count-- > 0 && (context = woken)){
		if(ask_lws(context)){
			unwake(context);
		}else if((rc = flush(context))){
			unwake(context);
			do_disconnect(context, rc);
		}
	}
	if(db.transport){
		db.transport->flush(db.scheduler_userdata);
	}
	wait_us = db.scheduler->turn(db.scheduler_userdata);
	if(g_run){
		read_deferred();
	}
	/* Only for this turn's messages, or a plugin that publishes on every tick would spin the loop. */
	if(db.plugin_msgs && db.plugin_msgs->prev != last_published){
		wait_us = 0;
	}
}


int delivery__limit_wait(int timeout_ms)
{
	if(db.scheduler && woken){
		return 0;
	}
	return wait_us >= 0 && wait_us/1000 < timeout_ms ? (int)((wait_us + 999)/1000) : timeout_ms;
}
