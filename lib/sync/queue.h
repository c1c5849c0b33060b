/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A process's handle on a queue. */
#ifndef CW_SYNC_QUEUE_H
#define CW_SYNC_QUEUE_H

#include "sync/object.h"

struct cow_queue {
	struct cw_object object;
	/* Checked copies of the ring's. */
	uint32_t capacity, mask;
	uint32_t roles[CW_ROLES];
	uint32_t role_holds[CW_ROLES]; /* 0 for a role that it does not have */
	uint64_t looked_ms;	       /* when a waiter last looked for dead peers */
	/* The last end that it saw: producers so far, deaths so far, and deaths before that stream.
	 */
	uint32_t end_lock;
	uint64_t end_opened;
	uint32_t end_died, end_excused;
};

static inline struct cw_ring *cw_ring_of(const cow_queue *queue)
{
	return queue->object.bytes;
}

/* queue.c */

/* How many handles have @role. */
uint32_t cw_queue_holders(const cow_queue *queue, enum cw_role role);
/* With fork blocked: reap, unless a producer is known to live. */
void cw_queue_notice_producers(cow_queue *queue);
/* How many producers have come, if all of them have gone; else 0. */
uint64_t cw_queue_deserted(cow_queue *queue);
/* The stream has ended, after @opened producers of whom @finished did. Gives -EPIPE. */
int cw_queue_end(cow_queue *queue, uint64_t opened, uint64_t finished);

/* ring.c */

/* Finish the push or pop of a member that died in it. */
void cw_ring_mend(cow_queue *queue);

#endif
