/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Calls on queues and pending counts that have to succeed. */
#ifndef TESTS_SYNC_HELPERS_H
#define TESTS_SYNC_HELPERS_H

#include "os/testing.h"
#include "support/support.h"

/* Long enough to mean that something hangs. */
#define T_PATIENCE_MS 30000

static inline cow_queue *t_queue(cow_region *region, const char *name, size_t capacity,
				 unsigned roles)
{
	cow_queue *queue;

	OK(cow_queue_open(region, name, capacity, roles, &queue));
	return queue;
}

static inline struct cow_queue_info t_queue_info(cow_queue *queue)
{
	struct cow_queue_info info;

	OK(cow_queue_stat(queue, &info));
	return info;
}

static inline cow_buf *t_pop(cow_queue *queue, uint64_t *tag)
{
	cow_buf *buf;

	OK(cow_queue_pop(queue, T_PATIENCE_MS, &buf, tag));
	return buf;
}

/* The next item has this tag, and the bytes of this seed. */
static inline void t_expect_item(cow_queue *queue, uint64_t expected)
{
	uint64_t tag;
	cow_buf *buf = t_pop(queue, &tag);

	EQUAL(tag, expected);
	CHECK(t_holds(buf, tag));
	cow_release(buf);
}

static inline cow_pending *t_pending(cow_region *region, const char *name)
{
	cow_pending *set;

	OK(cow_pending_open(region, name, &set));
	return set;
}

static inline struct cow_counts t_counts(cow_pending *set, cow_node node)
{
	struct cow_counts counts;

	OK(cow_pending_get(set, node, &counts));
	return counts;
}

static inline enum cow_input_state t_input(cow_pending *set, cow_node node, uint32_t input)
{
	enum cow_input_state state;

	OK(cow_pending_input(set, node, input, &state));
	return state;
}

#endif
