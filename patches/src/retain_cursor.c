/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Walks the retained messages of a subscription a few at a time, in the order of retain__search(). */

#include "config.h"

#include <string.h>

#include "mosquitto_broker_internal.h"

#define MAX_STEPS 256

struct mosquitto_retained_cursor {
	struct mosquitto_subscription sub; /* Without its strings */
	struct mosquitto__retainhier *node; /* Which stays while a cursor is on it */
	char *filter, **levels;
	uint64_t last_serial; /* A newer message is sent as any other is */
	int depth, plain_levels; /* Those before any # */
	bool leaving;
};


static const char *level_at(const struct mosquitto_retained_cursor *c, int depth)
{
	return c->levels[depth < c->plain_levels ? depth : c->plain_levels];
}


static bool step(struct mosquitto_retained_cursor *c)
{
	const char *level = c->leaving && c->depth == 0 ? NULL : level_at(c, c->depth - c->leaving);
	bool wild = level && strpbrk(level, "+#");
	struct mosquitto__retainhier *from = c->node, *to = !wild ? NULL : c->leaving ? from->hh.next : from->children;

	if(c->leaving && !level){
		return false;
	}else if(!c->leaving && level && !wild){
		HASH_FIND(hh, from->children, level, strlen(level), to);
	}
	c->node = to ? to : c->leaving ? from->parent : from;
	c->depth += (to != NULL) - c->leaving;
	c->leaving = !to;
	c->node->cursors++;
	from->cursors--;
	retain__clean_empty_hierarchy(from);
	return true;
}


BROKER_EXPORT bool mosquitto_retained_next(struct mosquitto *client, struct mosquitto_retained_cursor *c)
{
	bool hash = c->levels[c->plain_levels] != NULL;

	for(int i=0; i<MAX_STEPS; i++){
		if(!step(c)){
			return false;
		}
		/* "a" matches a/# after all that lie below it. */
		bool matches = c->depth == c->plain_levels ? c->leaving == hash : c->depth > c->plain_levels && !c->leaving;

		if(matches && c->node->retained && c->node->serial <= c->last_serial){
			retain__process(c->node, client, &c->sub);
			break;
		}
	}
	return true;
}


BROKER_EXPORT void mosquitto_retained_free(struct mosquitto_retained_cursor *c)
{
	c->node->cursors--;
	retain__clean_empty_hierarchy(c->node);
	mosquitto_free(c->filter);
	mosquitto_free(c->levels);
	mosquitto_free(c);
}


BROKER_EXPORT size_t mosquitto_retained_tree_bytes(void)
{
	return db.retain_tree_bytes;
}


/* Return whether the plugin has taken the search, and with it `filter` and
 * `levels`. What persistence must store has to be queued. */
bool retain__defer(struct mosquitto *context, const struct mosquitto_subscription *sub, struct mosquitto__retainhier *root, char *filter, char **levels)
{
	bool stored = (db.config->persistence || db.config->security_options.plugin_callbacks.persist_client_msg_add)
			&& context->session_expiry_interval && (MQTT_SUB_OPT_GET_QOS(sub->options) || db.config->queue_qos0_messages);
	struct mosquitto_retained_cursor *c;

	if(!db.parking || !context->delivery.live || stored || !strpbrk(sub->topic_filter, "+#") || !(c = mosquitto_malloc(sizeof(*c)))){
		return false;
	}
	*c = (struct mosquitto_retained_cursor){{.identifier = sub->identifier, .options = sub->options}, root, filter, levels, .last_serial = db.retain_serial};
	while(levels[c->plain_levels] && levels[c->plain_levels][0] != '#'){
		c->plain_levels++;
	}
	root->cursors++;
	if(db.parking->retained(context->delivery.session, c)){
		return true;
	}
	root->cursors--;
	mosquitto_free(c);
	return false;
}
