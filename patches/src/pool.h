/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

#ifndef POOL_H
#define POOL_H

/* Freed blocks of one size, kept for reuse. A delivery's entry and packet are
 * allocated and freed in batches too long for malloc's own fast path. Blocks
 * come from mosquitto_malloc(), and may go to mosquitto_free() instead. */
struct pool {
	void *first;
	size_t bytes;
};

#ifdef __SANITIZE_ADDRESS__
#  define POOL_MAX_BYTES 1
#else
#  define POOL_MAX_BYTES (2*1024*1024)
#endif


static inline void *pool__take(struct pool *pool, size_t size)
{
	void *block = pool->first;

	if(block == NULL){
		return mosquitto_malloc(size);
	}
	pool->first = *(void **)block;
	pool->bytes -= size;
	return block;
}


static inline void pool__give(struct pool *pool, void *block, size_t size)
{
	if(pool->bytes + size > POOL_MAX_BYTES){
		mosquitto_free(block);
	}else{
		*(void **)block = pool->first;
		pool->first = block;
		pool->bytes += size;
	}
}


static inline void pool__empty(struct pool *pool)
{
	while(pool->first){
		mosquitto_free(pool__take(pool, 0));
	}
}

#endif
