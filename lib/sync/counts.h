/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A process's handle on a set of pending counts, and the words of its counters. */
#ifndef CW_SYNC_COUNTS_H
#define CW_SYNC_COUNTS_H

#include "sync/object.h"

struct cow_pending_layout {
	uint32_t nodes, stretch_count, room;
	uint64_t counter_bytes;
	struct cw_stretch *stretches;
};

/* A checked copy of a stretch, and where its counters are. */
struct cw_place {
	uintptr_t origin; /* where node 0 would be, if the stretch began with it */
	cow_node first;
	uint32_t stride;
	struct cw_stretch stretch;
};

struct cow_pending {
	struct cw_object object;
	uint32_t nodes, place_count;
	struct cw_place *places;
	uint32_t *place_of; /* by node */
};

/* What one call does to a word. */
enum cw_change {
	CW_SET,
	CW_DECREMENT,
	CW_INCREMENT_DEAD,
	CW_MARK_LIVE,
	CW_ACTIVATE,
	CW_START,
	CW_COMPLETE,
};

static inline const struct cw_place *cw_place_of(const cow_pending *set, cow_node node)
{
	return &set->places[set->place_of[node]];
}

static inline void *cw_counter_at(const struct cw_place *place, cow_node node)
{
	return (void *)(place->origin + (uintptr_t)node * place->stride);
}

static inline int cw_node_check(const cow_pending *set, cow_node node)
{
	int err = cw_object_check((const struct cw_object *)set);

	if (cw_unlikely(!err && node >= set->nodes))
		return cw_object_fail(&set->object, ERANGE, "it has %u nodes, and no node %u",
				      set->nodes, node);
	return err;
}

static inline struct cw_event *cw_node_event(const cow_pending *set, cow_node node)
{
	return &((struct cw_set *)set->object.bytes)->wake[node % CW_NODE_EVENTS];
}

static inline struct cow_counts cw_counts_in(uint64_t word, unsigned bits)
{
	const uint64_t mask = (UINT64_C(1) << bits) - 1;

	return (struct cow_counts){
		.pending = word & mask,
		.dead = word >> bits & mask,
		.state = cw_likely(word & mask) ?
				 COW_NODE_NOT_READY :
				 MIN(COW_NODE_READY + (word >> 2 * bits), COW_NODE_COMPLETED),
	};
}

/* Without a lock, and without a look at the claims. */
static inline struct cow_counts cw_node_read(const cow_pending *set, cow_node node)
{
	const struct cw_place *place = cw_place_of(set, node);
	const void *counter = cw_counter_at(place, node);

	/* These pair with whichever store changed the word. */
	if (place->stretch.kind == CW_NODE_PACKED)
		return cw_counts_in(cw_acquire((const uint8_t *)counter), CW_PACKED_BITS);
	return cw_counts_in(cw_acquire((const uint64_t *)counter), CW_LARGE_BITS);
}

/* nodes.c */

uint32_t cw_stretch_stride(const struct cw_stretch *stretch);
/* Check the bytes of @set->object, and work out where each node's counter is. */
int cw_nodes_find(cow_pending *set);
void cw_nodes_forget(cow_pending *set);

/* counts.c */

/* Make @change to a large word that nobody else can change. */
int cw_word_change(const cow_pending *set, cow_node node, enum cw_change change, uint32_t amount,
		   uint64_t *word);

/* claim.c: for claimable nodes. */

int cw_claims_change(cow_pending *set, cow_node node, enum cw_change change, uint32_t amount);
/* Count the inputs of dead claimers, and read the node. */
struct cow_counts cw_claims_settle(cow_pending *set, cow_node node);
/* Whether a death has left that something to do. */
bool cw_claims_abandoned(cow_pending *set, cow_node node);
/* Copy the node's counter, with its claimed inputs open. */
int cw_claims_copy(cow_pending *set, cow_node node, struct cw_claims *to);
/* A member that the node is waiting for, or 0. */
uint64_t cw_claims_awaited(cow_pending *set, cow_node node, const char **doing);

#endif
