/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The bytes of queues and of sets of pending counts: part of the shared format. Fields are fixed,
 * truth or derived, as in region/format.h, but each object has its own locks and mends itself.
 */
#ifndef CW_SYNC_FORMAT_H
#define CW_SYNC_FORMAT_H

#include "region/format.h"

enum cw_role {
	CW_PRODUCING,
	CW_CONSUMING,
	CW_ROLES
};

/* The item at position p is in slot p modulo their number. */
struct cw_ring_slot {
	uint32_t turn; /* p + 1, modulo 2^32, once consumers may look */
	uint32_t hold; /* the item is in the queue while this hold's owner is CW_OWNER_ITEM of p */
	uint64_t tag;
};

/* The end of the ring at which one role works. */
struct cw_side {
	_Alignas(64) uint64_t lock;
	uint64_t position; /* of its next item */
	uint64_t passed;   /* producers only: where the consumers are known to have got to */
};

/* The bytes of a CW_QUEUE. Its slots number the least power of two that is not below @capacity. */
struct cw_ring {
	uint32_t capacity; /* fixed */
	/*
	 * Fixed: two children of the queue, CW_QUEUE contexts of size 0. Each handle holds those of
	 * its roles, so their counts follow deaths as all counts do.
	 */
	uint32_t roles[CW_ROLES];
	uint32_t excused;	   /* truth: @reported as it was when the latest producer came */
	uint64_t opened, finished; /* truth: producers */
	uint64_t witness;	   /* a hint: a member that is a producer unless it died, or 0 */
	struct cw_event wake[CW_ROLES];
	uint32_t reported; /* truth: deaths so far at the last end that a consumer saw */

	struct cw_side sides[CW_ROLES];
	struct cw_ring_slot slots[];
};

/*
 * From its lowest bit, a counter's word has the pending count, the dead count, and two bits for how
 * far past ready the node is.
 */
#define CW_PACKED_BITS 3
#define CW_LARGE_BITS 31

enum cw_node_kind {
	CW_NODE_PACKED,	   /* a word of 1 byte */
	CW_NODE_LARGE,	   /* a word of 8 bytes */
	CW_NODE_CLAIMABLE, /* a struct cw_claims */
	CW_NODE_KINDS,
};

/* Neighbouring nodes that are alike. Fixed. */
struct cw_stretch {
	uint32_t nodes;
	uint32_t kind;
	uint32_t max_pending, max_dead;
};

/* An input is a claimer's member id, or 0, above this many bits of enum cow_input_state. */
#define CW_INPUT_BITS 2

/* All under @lock. */
struct cw_claims {
	uint64_t word; /* as a large counter's; its counts are derived */
	uint64_t lock;
	uint64_t restart;  /* truth: 0, or 1 + the pending count that the node is being set to */
	uint64_t inputs[]; /* truth: max_pending of them */
};

#define CW_NODE_EVENTS 8

/*
 * The bytes of a CW_COUNTS. The wider counters follow, in the nodes' order, and then the packed
 * ones.
 */
struct cw_set {
	uint32_t nodes, stretch_count; /* fixed */
	uint32_t reserved[6];
	struct cw_event wake[CW_NODE_EVENTS]; /* by node, modulo their number */
	struct cw_stretch stretches[];
};

_Static_assert(sizeof(struct cw_ring_slot) == 16, "the format is fixed");
_Static_assert(sizeof(struct cw_ring) == 192, "the format is fixed");
_Static_assert(sizeof(struct cw_stretch) == 16, "the format is fixed");
_Static_assert(sizeof(struct cw_claims) == 24, "the format is fixed");
_Static_assert(sizeof(struct cw_set) == 64, "the format is fixed");

#endif
