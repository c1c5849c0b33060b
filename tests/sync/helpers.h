/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Calls on queues, topics and pending counts that have to succeed. */
#ifndef TESTS_SYNC_HELPERS_H
#define TESTS_SYNC_HELPERS_H

#include "region/region.h"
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

/* A buffer whose bytes have its tag as their seed. */
static inline void t_push(cow_queue *queue, cow_region *region, size_t size, uint64_t tag)
{
	OK(cow_queue_push(queue, t_buffer(region, size, 0, tag), tag, T_PATIENCE_MS));
}

/* For a pop that is expected to fail. */
static inline int t_try_pop(cow_queue *queue)
{
	return cow_queue_pop(queue, 0, &(cow_buf *){ NULL }, NULL);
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

static inline cow_topic *t_topic(cow_region *region, size_t capacity, unsigned flags)
{
	cow_topic *topic;

	OK(cow_topic_open(region, "topic", capacity, flags, &topic));
	return topic;
}

static inline struct cow_topic_info t_topic_info(cow_topic *topic)
{
	struct cow_topic_info info;

	OK(cow_topic_stat(topic, &info, NULL, 0));
	return info;
}

static inline cow_subscription *t_subscribe(cow_topic *topic, size_t depth,
					    enum cow_overflow overflow, size_t last)
{
	cow_subscription *subscription;

	OK(cow_subscribe(topic, depth, overflow, last, &subscription));
	return subscription;
}

static inline struct cow_subscription_info t_subscription_info(cow_subscription *subscription)
{
	struct cow_subscription_info info;

	OK(cow_subscription_stat(subscription, &info));
	return info;
}

/* Plain buffers and slices take turns, for the two ways in which an item travels. */
static inline cow_buf *t_item(cow_region *region, uint64_t tag)
{
	cow_buf *whole = t_buffer(region, 5000, 0, tag), *slice;

	if (tag % 2)
		return whole;
	OK(cow_slice(whole, 0, 800, &slice));
	cow_release(whole);
	return slice;
}

/* The items from @first to before @end, for which there must be room. */
static inline void t_publish_items(cow_topic *topic, cow_region *region, uint64_t first,
				   uint64_t end)
{
	for (uint64_t tag = first; tag < end; tag++)
		OK(cow_topic_publish(topic, t_item(region, tag), tag, 0));
}

static inline int t_try_receive(cow_subscription *subscription)
{
	return cow_subscription_receive(subscription, 0, &(cow_buf *){ NULL }, NULL);
}

/* The next item has the bytes of its tag, which this gives. */
static inline uint64_t t_receive_item(cow_subscription *subscription)
{
	uint64_t tag;
	cow_buf *buf;

	OK(cow_subscription_receive(subscription, T_PATIENCE_MS, &buf, &tag));
	CHECK(t_holds(buf, tag));
	cow_release(buf);
	return tag;
}

static inline void t_expect_items(cow_subscription *subscription, uint64_t first, uint64_t end)
{
	for (uint64_t tag = first; tag < end; tag++)
		EQUAL(t_receive_item(subscription), tag);
}

/* A set of one node. @max_dead may be T_CLAIMABLE. */
static inline cow_pending *t_one_node(cow_region *region, const char *name, uint32_t max_pending,
				      int max_dead)
{
	cow_pending_layout *layout;
	cow_pending *set;

	OK(cow_pending_layout_new(&layout));
	OK(max_dead < 0 ? cow_pending_layout_add_claimable(layout, max_pending, NULL) :
			  cow_pending_layout_add(layout, max_pending, max_dead, NULL));
	OK(cow_pending_create(region, name, layout, &set));
	cow_pending_layout_free(layout);
	return set;
}

#define T_CLAIMABLE (-1)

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

#define COUNTS_ARE(counts, PENDING, DEAD, STATE) \
	(EQUAL((counts).pending, PENDING), EQUAL((counts).dead, DEAD), EQUAL((counts).state, STATE))

static inline enum cow_input_state t_input(cow_pending *set, cow_node node, uint32_t input)
{
	enum cow_input_state state;

	OK(cow_pending_input(set, node, input, &state));
	return state;
}

/* Until somebody has gone to sleep on @event. */
static inline void t_await_sleeper(const struct cw_event *event)
{
	uint64_t deadline = cw_os_deadline(T_PATIENCE_MS);

	for (unsigned turns = 0; !(cw_load(&event->word) & 1); cw_os_backoff(&turns))
		CHECK(cw_os_now_ns() < deadline);
}

#endif
