/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Threads share handles on a queue, a topic and a set of counts, while another thread forks. */
#include <pthread.h>

#include "sync/watching.h"

#define PAIRS 3
#define EACH 3000
#define ITEMS (PAIRS * EACH)
#define FORKS 20

enum {
	PLAIN,
	CLAIMABLE
};

static cow_region *region;
static cow_queue *queue;
static cow_topic *topic;
static cow_subscription *all, *latest;
static cow_pending *set;
/* Plain, so that the sanitizer checks that the counts order the accesses. */
static int times[ITEMS], times_received[ITEMS], produced[PAIRS];
static int became_ready;

static void *produce(void *first)
{
	const uint64_t start = (uintptr_t)first * EACH;

	OK(cow_pending_claim(set, CLAIMABLE, start / EACH));
	for (uint64_t tag = start; tag < start + EACH; tag++) {
		cow_buf *buf = t_buffer(region, 200, 0, tag), *kept = tag % 3 ? NULL : t_clone(buf);

		OK(cow_queue_push(queue, buf, tag, T_PATIENCE_MS));
		OK(cow_topic_publish(topic, t_item(region, tag), tag, T_PATIENCE_MS));
		CHECK(!kept || t_holds(kept, tag));
		cow_release(kept);
		produced[start / EACH]++;
	}
	OK(cow_pending_deliver(set, CLAIMABLE, start / EACH, false, NULL));
	return NULL;
}

/* All but the first wait through a watch, and change it for another now and then. */
static void *consume(void *number)
{
	cow_watch *watch = NULL;

	for (int i = 0; i < EACH; i++) {
		struct cow_counts counts;
		uint64_t tag;
		cow_buf *buf;

		if (number && i % 100 == 0) {
			cow_watch_close(watch);
			watch = t_watch(queue, COW_CONSUMER);
		}
		if (watch) {
			OK(t_pop_by_watch(queue, watch, &tag));
		} else {
			buf = t_pop(queue, &tag);
			CHECK(t_holds(buf, tag));
			cow_release(buf);
		}
		times[tag]++;
		times_received[t_receive_item(all)]++;
		if (!cow_subscription_receive(latest, 0, &buf, &tag)) {
			CHECK(t_holds(buf, tag));
			t_fill(t_mutable(buf), cow_size(buf), 0);
			cow_release(buf);
		}
		OK(cow_pending_activate(set, PLAIN, false, &counts));
		cw_add(&became_ready, counts.became_ready);
	}
	cow_watch_close(watch);
	return NULL;
}

int main(void)
{
	pthread_t threads[2 * PAIRS];
	cow_pending_layout *layout;
	pid_t pid;

	region = t_region(64 * MIB);
	queue = t_queue(region, "queue", 8, COW_PRODUCER | COW_CONSUMER);
	topic = t_topic(region, 8, COW_PUBLISHER);
	all = t_subscribe(topic, 8, COW_WAIT, 0);
	latest = t_subscribe(topic, 1, COW_DROP_OLDEST, 0);
	OK(cow_pending_layout_new(&layout));
	OK(cow_pending_layout_add(layout, ITEMS, 0, NULL));
	OK(cow_pending_layout_add_claimable(layout, PAIRS, NULL));
	OK(cow_pending_create(region, NULL, layout, &set));
	cow_pending_layout_free(layout);

	for (uintptr_t i = 0; i < CW_COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, i % 2 ? consume : produce, (void *)(i / 2)));
	for (int i = 0; i < FORKS; i++) {
		IN_CHILD (pid)
			OK(cow_region_check(region));
		t_join(pid);
	}
	OK(cow_pending_wait(set, CLAIMABLE, COW_NODE_READY, T_PATIENCE_MS, NULL));
	for (int i = 0; i < PAIRS; i++)
		EQUAL(produced[i], EACH);
	OK(cow_pending_wait(set, PLAIN, COW_NODE_READY, T_PATIENCE_MS, NULL));
	for (int tag = 0; tag < ITEMS; tag++)
		CHECK(times[tag] == 1 && times_received[tag] == 1);
	for (size_t i = 0; i < CW_COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
	EQUAL(became_ready, 1);

	OK(cow_queue_unlink(region, "queue"));
	cow_queue_close(queue);
	OK(cow_topic_unlink(region, "topic"));
	cow_subscription_close(all);
	cow_subscription_close(latest);
	cow_topic_close(topic);
	cow_pending_close(set);
	t_region_done(region);
	return 0;
}
