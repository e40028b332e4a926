/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Looks up a bridge's host names in threads, so the loop never waits for a name server. */

#include "config.h"

#include <netdb.h>
#include <pthread.h>
#include <string.h>
#include <utlist.h>

#include "mosquitto_broker_internal.h"

struct lookup {
	struct lookup *next;
	const char *owner; /* The bridge's own copy of the name, so that no other takes its answer */
	struct addrinfo *result;
	time_t asked_at;
	int rc;
	_Atomic bool done;
	char host[];
};

static struct lookup *lookups;


static void *look_up(void *arg)
{
	struct lookup *lookup = arg;

	lookup->rc = getaddrinfo(lookup->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &lookup->result);
	lookup->done = true;
	return NULL;
}


static struct lookup *find(const char *host)
{
	struct lookup *lookup, *tmp, *found = NULL;

	LL_FOREACH_SAFE(lookups, lookup, tmp){
		if(lookup->done && db.now_s - lookup->asked_at > 5){ /* Nobody waits for it any more. */
			LL_DELETE(lookups, lookup);
			if(lookup->result){
				freeaddrinfo(lookup->result);
			}
			mosquitto_free(lookup);
		}else if(lookup->owner == host && !strcmp(lookup->host, host)){
			found = lookup;
		}
	}
	return found;
}


/* Like getaddrinfo(), for an address, or for a name that is no longer pending. */
int resolve__take(const char *host, struct addrinfo **result)
{
	struct lookup *lookup = find(host);

	if(!lookup || !lookup->done){
		return getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST}, result);
	}
	*result = lookup->result;
	lookup->result = NULL;
	lookup->owner = NULL;
	return lookup->rc;
}


static bool is_pending(const char *host)
{
	struct lookup *lookup = find(host);
	struct addrinfo *result;
	pthread_t thread;

	if(!lookup && !resolve__take(host, &result)){
		freeaddrinfo(result);
		return false;
	}else if(!lookup){
		if(!(lookup = mosquitto_calloc(1, sizeof(struct lookup) + strlen(host) + 1))){
			return false;
		}
		memcpy(lookup->host, host, strlen(host));
		if(pthread_create(&thread, NULL, look_up, lookup)){
			mosquitto_free(lookup);
			return false;
		}
		pthread_detach(thread);
		lookup->owner = host;
		LL_PREPEND(lookups, lookup);
	}
	lookup->asked_at = db.now_s;
	loop__update_next_event(100);
	return !lookup->done;
}


/* Whether a connection to this one of the bridge's addresses must wait. Call until it need not. */
bool resolve__pending(const struct mosquitto__bridge *bridge, int index)
{
	return bridge->addresses[index].port
		   && (is_pending(bridge->addresses[index].address) || (bridge->bind_address && is_pending(bridge->bind_address)));
}
