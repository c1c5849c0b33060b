/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding a name by its text. The table grows by linear hashing: each new bucket takes over part of
 * one old one, so no call holds the lock for a rehash. It never shrinks.
 */
#include <string.h>

#include "region/internal.h"

/* Every name passed over costs two cache misses, and a bucket only 4 bytes. */
#define BUCKETS_PER_NAME 2

static uint32_t power_below(uint32_t number)
{
	return 1U << (31 - __builtin_clz(number));
}

uint32_t *cw_bucket_of(const struct cw_region *r, uint32_t hash)
{
	uint32_t top = cw_table_top(r, CW_BUCKETS), half = power_below(top);
	uint32_t index = hash & (2 * half - 1);

	return cw_table_link(r, CW_BUCKETS, index < top ? index : index - half);
}

static void push(struct cw_region *r, uint32_t context)
{
	uint32_t *bucket = cw_bucket_of(r, cw_name_record(r, context)->hash);

	r->contexts[context].next = *bucket;
	*bucket = context;
	CW_POINT("name.linked");
}

/* False if there is no room for another bucket, which only makes the chains longer. */
static bool split(struct cw_region *r)
{
	struct cw_table *table = &r->header->tables[CW_BUCKETS];
	uint32_t top = table->top, *old = cw_table_link(r, CW_BUCKETS, top - power_below(top));
	uint32_t chain = *old;

	if (cw_table_need(r, CW_BUCKETS, 1, CW_LAST_RESORT))
		return false;
	*old = *cw_table_link(r, CW_BUCKETS, top) = 0;
	cw_store(&table->top, top + 1);
	CW_POINT("name.split");
	while (chain) {
		uint32_t context = chain;

		chain = r->contexts[context].next;
		push(r, context);
	}
	return true;
}

void cw_name_link(struct cw_region *r, uint32_t context)
{
	push(r, context);
	r->header->names++;
	for (int i = 0; i < BUCKETS_PER_NAME; i++)
		if (cw_table_top(r, CW_BUCKETS) >= BUCKETS_PER_NAME * r->header->names || !split(r))
			break;
}

void cw_name_unlink(struct cw_region *r, uint32_t context)
{
	const struct cw_name *record = cw_name_record(r, context);
	uint32_t *link = cw_bucket_of(r, record->hash);

	while (*link != context)
		link = &r->contexts[*link].next;
	*link = r->contexts[context].next;
	r->header->names--;
	CW_POINT("name.unlinked");
	cw_event_signal(cw_name_event(r, record->text));
}

void cw_name_unlink_all(struct cw_region *r)
{
	memset(cw_table_link(r, CW_BUCKETS, 0), 0, cw_table_top(r, CW_BUCKETS) * sizeof(uint32_t));
	r->header->names = 0;
}

struct key {
	const char *text;
	size_t length;
	uint32_t hash;
};

static bool matches(const struct cw_region *r, uint32_t index, const struct key *key)
{
	struct cw_context context = r->contexts[index];
	const struct cw_name *record;

	if (context.kind != CW_NAME || context.size != sizeof(*record) + key->length + 1 ||
	    !cw_context_in_bounds(r, &context))
		return false;
	record = cw_bytes(r, &context);
	return record->hash == key->hash && !memcmp(record->text, key->text, key->length);
}

static uint32_t follow_chain(const struct cw_region *r, const struct key *key)
{
	uint32_t top = cw_table_top(r, CW_CONTEXTS), index = *cw_bucket_of(r, key->hash);

	for (uint32_t steps = 0; index && index < top && steps < top; steps++) {
		if (matches(r, index, key))
			return index;
		index = r->contexts[index].next;
	}
	return 0;
}

uint32_t cw_name_find(struct cw_region *r, const char *name)
{
	struct key key = { name, strlen(name), cw_hash(name, strlen(name)) };
	uint64_t token;
	uint32_t index;

	if (!r->inspecting)
		return follow_chain(r, &key);
	token = cw_observe(r);
	index = follow_chain(r, &key);
	if (index || cw_observed(r, token))
		return index;
	/* A member may be half way through the chain, or have stopped or died there. */
	for (index = cw_table_top(r, CW_CONTEXTS) - 1; index && !matches(r, index, &key);)
		index--;
	return index;
}
