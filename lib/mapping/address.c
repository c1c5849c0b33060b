/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* From an address to the mapped buffer around it: a skip list, with one writer and RCU readers. */
#include <stdlib.h>

#include "mapping/mapping.h"
#include "os/memory.h"

/* Each level has a quarter of the nodes below it, so this is enough for 16 million. */
#define LEVELS 12
/* Nodes that share one grace period. */
#define RETIRE_BATCH 256

struct cw_address {
	uintptr_t start;
	size_t size;
	cow_buf *buf;
	struct cw_address *retired;
	int levels;
	struct cw_address *next[];
};

static pthread_mutex_t writer = PTHREAD_MUTEX_INITIALIZER;
static struct cw_address *heads[LEVELS], *retired;
static unsigned retired_count;
static uint64_t draws;

struct cw_address *cw_address_new(void)
{
	uint64_t draw = cw_add(&draws, 1) * UINT64_C(0x9e3779b97f4a7c15);
	int levels = MIN(__builtin_clzll(draw | 1) / 2 + 1, LEVELS);
	struct cw_address *node = cw_os_calloc(1, sizeof(*node) + levels * sizeof(void *));

	if (node)
		node->levels = levels;
	return node;
}

/* The last node that starts before @limit. @links gets the link that leaves it at each level. */
static struct cw_address *last_before(uintptr_t limit, struct cw_address ***links)
{
	struct cw_address **next = heads, *last = NULL, *node;

	for (int level = LEVELS; level--;) {
		/* Pairs with the releases of insert and remove. */
		while ((node = cw_acquire(&next[level])) && node->start < limit) {
			last = node;
			next = node->next;
		}
		if (links)
			links[level] = &next[level];
	}
	return last;
}

void cw_address_insert(struct cw_address *node, cow_buf *buf)
{
	struct cw_address **links[LEVELS];

	node->start = (uintptr_t)buf->mapping->data;
	node->size = buf->size;
	node->buf = buf;
	pthread_mutex_lock(&writer);
	last_before(node->start, links);
	for (int level = 0; level < node->levels; level++) {
		node->next[level] = *links[level];
		cw_release(links[level], node);
	}
	pthread_mutex_unlock(&writer);
}

void cw_address_remove(struct cw_address *node)
{
	struct cw_address **links[LEVELS], *batch = NULL;

	pthread_mutex_lock(&writer);
	last_before(node->start, links);
	for (int level = node->levels; level--;)
		cw_release(links[level], node->next[level]);
	node->retired = retired;
	retired = node;
	if (++retired_count == RETIRE_BATCH) {
		batch = retired;
		retired = NULL;
		retired_count = 0;
	}
	pthread_mutex_unlock(&writer);
	if (batch)
		cw_rcu_synchronize();
	for (; batch; batch = node) {
		node = batch->retired;
		free(batch);
	}
}

void cw_address_tidy_all(cow_region *region)
{
	pthread_mutex_lock(&writer);
	for (struct cw_address *node = heads[0]; node; node = node->next[0])
		if (cw_region_of(node->buf) == region)
			cow_tidy(node->buf);
	pthread_mutex_unlock(&writer);
}

cow_buf *cw_address_find(const void *at, size_t size)
{
	const uintptr_t address = (uintptr_t)at;
	const struct cw_address *node;
	cow_buf *buf = NULL;

	if (!cw_load(&heads[0]))
		return NULL;
	cw_rcu_enter();
	node = last_before(address + 1, NULL);
	if (node && address - node->start <= node->size &&
	    size <= node->size - (address - node->start))
		buf = node->buf;
	cw_rcu_exit();
	return buf;
}

cow_buf *cow_mapped_at(const void *address)
{
	return cw_address_find(address, 1);
}

int cow_base_at(const void *address, size_t size, const void **base, size_t *base_size)
{
	cow_buf *buf = cw_address_find(address, size);
	struct cw_mapping *mapping;
	int err;

	if (!buf)
		return cw_fail(ENOENT, "%zu bytes at %p are not inside a mapped buffer", size,
			       address);
	err = cw_handle_check(buf, base ? base_size : NULL, "find a base");
	if (err)
		return err;
	*base = NULL;
	*base_size = size;
	mapping = buf->mapping;
	cw_fork_block();
	pthread_mutex_lock(&mapping->lock);
	if (mapping->state == CW_MAPPED_SHARED ||
	    (mapping->state == CW_MAPPED_PRIVATE && !mapping->ceded)) {
		const struct cw_proxy *proxy = buf->proxy;
		const struct cw_context *context =
			&cw_region_of(buf)->core.contexts[proxy->sort == CW_LAYERED ?
								  proxy->layers->version->base :
								  proxy->context];

		*base = context;
		*base_size = context->size;
	}
	pthread_mutex_unlock(&mapping->lock);
	return cw_end(0);
}
