/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Topics whose users all live and behave. */
#include <criterion/criterion.h>

#include "sync/helpers.h"
#include "sync/topic.h"

#define CAPACITY 8

static cow_region *region;
static cow_topic *topic;

static void start(void)
{
	region = t_region(64 * MIB);
	topic = t_topic(region, CAPACITY, COW_PUBLISHER);
}

static void finish(void)
{
	cow_topic_close(topic);
	OK(cow_topic_unlink(region, "topic"));
	t_region_done(region);
}

TestSuite(topic, .init = start, .timeout = 120);

static cow_buf *receive(cow_subscription *subscription)
{
	cow_buf *buf;

	OK(cow_subscription_receive(subscription, T_PATIENCE_MS, &buf, NULL));
	return buf;
}

Test(topic, an_item_is_stored_once_and_each_subscriber_writes_to_its_own)
{
	cow_subscription *subscriptions[3];
	cow_buf *got[3];

	for (int i = 0; i < 3; i++)
		subscriptions[i] = t_subscribe(topic, 1, COW_WAIT, 0);
	OK(cow_topic_publish(topic, t_buffer(region, 4 * MIB, 0, 1), 0, 0));
	got[0] = receive(subscriptions[0]);
	t_fill(t_mutable(got[0]), 4 * MIB, 2);
	got[1] = receive(subscriptions[1]);
	got[2] = receive(subscriptions[2]);
	CHECK(cow_data(got[1]) == cow_data(got[2]));
	t_fill(t_map(got[1]), 4 * MIB, 3);
	CHECK(t_holds(got[0], 2) && t_holds(got[1], 3) && t_holds(got[2], 1));
	for (int i = 0; i < 3; i++) {
		cow_release(got[i]);
		cow_subscription_close(subscriptions[i]);
	}
	finish();
}

Test(topic, a_lone_subscriber_writes_in_place_unless_the_item_is_history)
{
	cow_subscription *subscription = t_subscribe(topic, 1, COW_DROP_OLDEST, 0);

	for (int history = 0; history < 2; history++) {
		cow_buf *buf = t_buffer(region, 1000, 0, 1);
		const void *sent = cow_data(buf);

		OK(cow_topic_set_history(topic, history));
		OK(cow_topic_publish(topic, buf, 0, 0));
		buf = receive(subscription);
		EQUAL(t_mutable(buf) == sent, !history);
		cow_release(buf);
	}
	cow_subscription_close(subscription);
	finish();
}

Test(topic, a_tensor_keeps_its_layout_and_a_published_clone_is_a_snapshot)
{
	cow_subscription *subscription = t_subscribe(topic, 1, COW_WAIT, 0);
	cow_buf *buf = t_buffer(region, 24 * KIB, 0, 1), *got;
	struct cow_layout layout;

	OK(cow_layout_init(&layout, COW_FLOAT32, (int64_t[]){ 6, KIB }, 2));
	OK(cow_tensor_describe(buf, &layout));
	OK(cow_topic_publish(topic, t_clone(buf), 0, 0));
	t_fill(t_mutable(buf), 24 * KIB, 2);
	got = receive(subscription);
	layout = (struct cow_layout){ 0 };
	OK(cow_tensor_layout(got, &layout));
	CHECK(layout.dtype == COW_FLOAT32 && layout.shape[0] == 6 && t_holds(got, 1));
	cow_release(got);
	cow_release(buf);
	cow_subscription_close(subscription);
	finish();
}

Test(topic, the_publisher_waits_for_the_slowest_and_keeps_its_buffer)
{
	cow_subscription *deep = t_subscribe(topic, CAPACITY, COW_WAIT, 0);
	cow_subscription *shallow = t_subscribe(topic, 2, COW_WAIT, 0);
	cow_buf *buf = t_item(region, 2);

	t_publish_items(topic, region, 0, 2);
	FAILS(cow_topic_publish(topic, buf, 2, 1), ETIMEDOUT, "as far behind as its depth");
	t_expect_items(shallow, 0, 1);
	OK(cow_topic_publish(topic, buf, 2, 0));
	cow_subscription_close(shallow);
	t_publish_items(topic, region, 3, CAPACITY);
	t_expect_items(deep, 0, CAPACITY);
	cow_subscription_close(deep);
	finish();
}

Test(topic, only_what_somebody_wants_is_kept)
{
	cow_subscription *subscription;

	t_publish_items(topic, region, 0, 3);
	EQUAL(t_topic_info(topic).kept, 0);
	subscription = t_subscribe(topic, 2, COW_DROP_OLDEST, 0);
	t_publish_items(topic, region, 3, 50);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 2);
	t_expect_items(subscription, 48, 49);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 1);
	EQUAL(t_subscription_info(subscription).dropped, 45);
	cow_subscription_close(subscription);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	finish();
}

/* What a subscription should be like. */
struct expected {
	cow_subscription *subscription;
	uint64_t depth, next, dropped;
	bool drops;
};

static void step_subscriber(struct expected *sub, uint64_t *seed, uint64_t end, uint64_t history)
{
	uint64_t last;

	if (sub->subscription && t_random(seed) % 16) {
		if (sub->next < end)
			EQUAL(t_receive_item(sub->subscription), sub->next++);
		else
			EQUAL(t_try_receive(sub->subscription), -ETIMEDOUT);
		EQUAL(t_subscription_info(sub->subscription).position, sub->next);
		return;
	}
	cow_subscription_close(sub->subscription);
	*sub = (struct expected){ NULL, 1 + t_random(seed) % CAPACITY };
	sub->drops = t_random(seed) % 2;
	last = t_random(seed) % (sub->depth + 1);
	sub->next = end - MIN(last, history);
	if (t_random(seed) % 4)
		sub->subscription = t_subscribe(topic, sub->depth,
						sub->drops ? COW_DROP_OLDEST : COW_WAIT, last);
}

static bool try_to_publish(const struct expected *subs, int count, uint64_t end)
{
	cow_buf *buf = t_item(region, end);
	bool room = true;

	for (const struct expected *sub = subs; sub < subs + count; sub++)
		room &= !sub->subscription || sub->drops || end < sub->next + sub->depth;
	EQUAL(cow_topic_publish(topic, buf, end, 0), room ? 0 : -ETIMEDOUT);
	cow_release(room ? NULL : buf);
	return room;
}

/* Gives the first item that it wants. */
static uint64_t compare(struct expected *sub, uint64_t end)
{
	struct cow_subscription_info info;

	if (!sub->subscription)
		return end;
	for (; end - sub->next > sub->depth; sub->next++)
		sub->dropped++;
	info = t_subscription_info(sub->subscription);
	EQUAL(info.lag, end - sub->next);
	EQUAL(info.dropped, sub->dropped);
	return sub->next;
}

Test(topic, random_use_gives_the_items_drops_and_memory_that_arithmetic_does)
{
	uint64_t seed = 1, end = 0, history = 0, oldest = 0;
	struct expected subs[3] = { 0 };

	for (int step = 0; step < 10000; step++) {
		uint64_t choice = t_random(&seed) % 64, wanted;

		if (!choice)
			OK(cow_topic_set_history(topic, history = t_random(&seed) % 16 * 8 / 15));
		else if (choice < 24)
			end += try_to_publish(subs, 3, end);
		else
			step_subscriber(&subs[choice % 3], &seed, end, MIN(history, end - oldest));
		wanted = end - MIN(history, end);
		for (int i = 0; i < 3; i++)
			wanted = MIN(compare(&subs[i], end), wanted);
		oldest = MAX(oldest, wanted);
		EQUAL(t_stat(region, COW_STAT_BUFFERS), end - oldest);
	}
	for (int i = 0; i < 3; i++)
		cow_subscription_close(subs[i].subscription);
	finish();
}

enum {
	PUBLISHERS = 3,
	SUBSCRIBERS = 4,
	EACH = 1500
};

static void subscribe_to_all(int index, int *ready, uint64_t *digest)
{
	cow_subscription *subscription = t_subscribe(t_topic(region, 0, 0), 1 + 2 * index,
						     index % 2 ? COW_DROP_OLDEST : COW_WAIT, 0);
	uint64_t next[PUBLISHERS] = { 0 }, count = 0, tag;
	cow_buf *buf;
	int err;

	t_post(ready);
	for (; !(err = cow_subscription_receive(subscription, T_PATIENCE_MS, &buf, &tag));
	     count++) {
		CHECK(t_holds(buf, tag) && tag % EACH >= next[tag / EACH]);
		next[tag / EACH] = tag % EACH + 1;
		*digest = *digest * 31 + tag;
		t_fill(t_mutable(buf), cow_size(buf), ~tag);
		cow_release(buf);
	}
	EQUAL(err, -EPIPE);
	EQUAL(count + t_subscription_info(subscription).dropped, PUBLISHERS * EACH);
	CHECK(index % 2 || count == PUBLISHERS * EACH);
}

Test(topic, processes_see_one_order_that_keeps_each_publishers)
{
	uint64_t *digests = t_shared(SUBSCRIBERS * sizeof(*digests));
	int *ready = t_shared(sizeof(*ready));
	pid_t publishers[PUBLISHERS], subscribers[SUBSCRIBERS];

	for (int i = 0; i < SUBSCRIBERS; i++)
		IN_CHILD (subscribers[i])
			subscribe_to_all(i, ready, &digests[i]);
	t_await(ready, SUBSCRIBERS);
	for (int i = 0; i < PUBLISHERS; i++) {
		IN_CHILD (publishers[i]) {
			cow_topic *own = t_topic(region, 0, COW_PUBLISHER);

			for (int tag = i * EACH; tag < (i + 1) * EACH; tag++)
				OK(cow_topic_publish(own, t_item(region, tag), tag, T_PATIENCE_MS));
			cow_topic_close(own);
		}
	}
	for (int i = 0; i < PUBLISHERS; i++)
		t_join(publishers[i]);
	cow_topic_close(topic);
	topic = NULL;
	for (int i = 0; i < SUBSCRIBERS; i++)
		t_join(subscribers[i]);
	EQUAL(digests[0], digests[2]);
	finish();
}

Test(topic, each_end_is_reported_once_and_none_from_before)
{
	cow_subscription *early = t_subscribe(topic, 2, COW_WAIT, 0), *late;
	cow_topic *again;

	t_publish_items(topic, region, 0, 1);
	cow_topic_abort(topic);
	topic = t_topic(region, 0, 0);
	late = t_subscribe(topic, 2, COW_WAIT, 0);
	t_expect_items(early, 0, 1);
	FAILS(t_try_receive(early), EPIPE, "without finishing");
	CHECK(t_subscription_info(early).cut_short);
	EQUAL(t_try_receive(early), -ETIMEDOUT);
	EQUAL(t_try_receive(late), -ETIMEDOUT);
	OK(cow_topic_reopen(topic, COW_PUBLISHER, &again));
	cow_topic_close(again);
	EQUAL(t_try_receive(early), -EPIPE);
	EQUAL(t_try_receive(late), -EPIPE);
	CHECK(!t_subscription_info(early).cut_short && !t_subscription_info(late).cut_short);
	cow_subscription_close(early);
	cow_subscription_close(late);
	finish();
}

Test(topic, the_steady_state_takes_no_region_lock)
{
	cow_subscription *all = t_subscribe(topic, 2, COW_WAIT, 0);
	cow_subscription *latest = t_subscribe(topic, 1, COW_DROP_OLDEST, 0);
	uint64_t epoch = 0, began_ms = 0;

	for (uint64_t tag = 0; tag < 2000; tag += 2) {
		if (tag == 100) {
			epoch = region->core.header->epoch;
			began_ms = cw_os_wall_ms();
		}
		t_publish_items(topic, region, tag, tag + 2);
		t_expect_items(all, tag, tag + 2);
		t_expect_items(latest, tag + 1, tag + 2);
	}
	/* But for the chores. */
	CHECK(region->core.header->epoch - epoch <= 1 + (cw_os_wall_ms() - began_ms) / CW_TICK_MS);
	cow_subscription_close(all);
	cow_subscription_close(latest);
	finish();
}

Test(topic, it_takes_subscriptions_up_to_its_limit_and_reports_them)
{
	static cow_subscription *subscriptions[COW_TOPIC_USERS_MAX - 1];
	struct cow_subscription_info first[2];
	struct cow_topic_info info;
	cow_subscription *more;

	for (size_t i = 0; i < CW_COUNT(subscriptions); i++)
		subscriptions[i] = t_subscribe(topic, 1 + i % 2, COW_DROP_OLDEST, 0);
	FAILS(cow_subscribe(topic, 1, COW_WAIT, 0, &more), EUSERS, "4096");
	t_publish_items(topic, region, 0, 3);
	OK(cow_topic_inspect(region, "topic", &info, first, 2));
	CHECK(info.subscribers == CW_COUNT(subscriptions) && info.publishers == 1);
	CHECK(info.published == 3 && info.kept == 2 && info.capacity == CAPACITY);
	CHECK(first[0].lag == 1 && first[0].dropped == 2 && first[1].lag == 2);
	for (size_t i = 0; i < CW_COUNT(subscriptions); i++) {
		t_expect_items(subscriptions[i], 2 - i % 2, 3);
		cow_subscription_close(subscriptions[i]);
	}
	finish();
}
