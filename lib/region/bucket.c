/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding a name by its text. The table grows and shrinks by linear hashing: one bucket at a time
 * takes over part of another, or gives it back, so no call holds the lock for a rehash.
 *
 * Chains change under the lock, and are followed without it. A reader compares the header's count
 * of relinks before and after, and starts over if a name has left a chain meanwhile. The count is
 * odd while a chain is cut; if its writer stays there, readers go through all contexts instead.
 */
#include <string.h>

#include "region/internal.h"

/* Every name passed over costs two cache misses, and a bucket only 4 bytes. */
#define BUCKETS_PER_NAME 2
/* Turns that a reader waits for a cut chain to be whole again. */
#define CUT_TURNS 200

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
	/* Pairs with the acquire in follow_chain(). */
	cw_release(bucket, context);
	CW_POINT("name.linked");
}

/* It stays between the stores before and after it. Pairs with cw_name_find(). */
static void set_relinks(struct cw_region *r, uint64_t relinks)
{
	cw_release(&r->header->relinks, relinks);
	cw_fence(__ATOMIC_RELEASE);
}

/* Have one bucket more or less, and deal out the chain of @from anew. */
static void resize(struct cw_region *r, uint32_t top, uint32_t from)
{
	uint32_t *bucket = cw_table_link(r, CW_BUCKETS, from), chain = *bucket;
	uint64_t relinks = r->header->relinks;

	/* In a repair it is odd already, and stays so. */
	set_relinks(r, relinks | 1);
	*bucket = 0;
	cw_store(&r->header->tables[CW_BUCKETS].top, top);
	CW_POINT("name.split");
	while (chain) {
		uint32_t context = chain;

		chain = r->contexts[context].next;
		push(r, context);
	}
	set_relinks(r, relinks + 2);
}

void cw_name_link(struct cw_region *r, uint32_t context)
{
	push(r, context);
	r->header->names++;
	for (int i = 0; i < BUCKETS_PER_NAME; i++) {
		uint32_t top = cw_table_top(r, CW_BUCKETS);

		/* No room for another bucket only makes the chains longer. */
		if (top >= BUCKETS_PER_NAME * r->header->names ||
		    cw_table_need(r, CW_BUCKETS, 1, CW_LAST_RESORT))
			break;
		*cw_table_link(r, CW_BUCKETS, top) = 0;
		resize(r, top + 1, top - power_below(top));
	}
}

/* At twice the buckets that are needed, so that a steady number of names moves nothing. */
static void shrink(struct cw_region *r)
{
	uint32_t top = cw_table_top(r, CW_BUCKETS);

	for (int i = 0;
	     i < 2 * BUCKETS_PER_NAME && top > 2 * BUCKETS_PER_NAME * r->header->names + 1;
	     i++, top--)
		resize(r, top - 1, top - 1);
	if (r->header->tables[CW_BUCKETS].backed - top > 2 * cw_table_shapes[CW_BUCKETS].initial)
		cw_table_shrink(r, CW_BUCKETS);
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
	/* Before anything else of it changes. */
	set_relinks(r, r->header->relinks + 2);
	cw_event_signal(r, cw_name_event(r, record->text));
	shrink(r);
}

void cw_name_unlink_all(struct cw_region *r)
{
	set_relinks(r, (r->header->relinks | 1) + 2);
	memset(cw_table_link(r, CW_BUCKETS, 0), 0, cw_table_top(r, CW_BUCKETS) * sizeof(uint32_t));
	r->header->names = 0;
}

void cw_names_relinked(struct cw_region *r)
{
	set_relinks(r, r->header->relinks + 1);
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
	uint32_t index = cw_acquire(cw_bucket_of(r, key->hash)), top = cw_table_top(r, CW_CONTEXTS);

	for (uint32_t steps = 0; index && index < top && steps < top; steps++) {
		if (matches(r, index, key))
			return index;
		index = r->contexts[index].next;
	}
	return 0;
}

/* It gives up, with any answer, as soon as the chains move on. */
static uint32_t search_contexts(const struct cw_region *r, const struct key *key, uint64_t token)
{
	for (uint32_t index = cw_table_top(r, CW_CONTEXTS); --index;)
		if (cw_load(&r->header->relinks) != token ||
		    (cw_load(&r->contexts[index].count) && matches(r, index, key)))
			return index;
	return 0;
}

uint32_t cw_name_find(struct cw_region *r, const char *name, uint64_t *token)
{
	struct key key = { name, strlen(name), cw_hash(name, strlen(name)) };
	uint32_t index;

	do {
		for (int turn = 0;
		     (*token = cw_acquire(&r->header->relinks)) & 1 && turn < CUT_TURNS; turn++)
			cw_relax();
		cw_guess_begin();
		index = follow_chain(r, &key);
		/* The members of a region of format 1, which can be inspected, keep no count. */
		if (!index && (*token & 1 || r->identity.version == 1))
			index = search_contexts(r, &key, *token);
		cw_guess_end();
	} while (!cw_names_still(r, *token));
	return index;
}

bool cw_names_still(const struct cw_region *r, uint64_t token)
{
	return cw_acquire(&r->header->relinks) == token;
}
