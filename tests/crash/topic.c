/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Crash scenarios for topics. */
#include "crash/crash.h"
#include "sync/helpers.h"

#define ITEMS 4

/* The survivor's. */
static cow_topic *topic;
static cow_subscription *subscriptions[2];

static void subscribe_twice(struct stage *stage)
{
	topic = t_topic(stage->region, ITEMS, 0);
	subscriptions[0] = t_subscribe(topic, ITEMS, COW_WAIT, 0);
	subscriptions[1] = t_subscribe(topic, ITEMS, COW_DROP_OLDEST, 0);
}

/* Nothing is kept but history, nobody else is left, and two more laps get through. */
static void topic_still_works(struct stage *stage)
{
	struct cow_topic_info info = t_topic_info(topic);
	cow_topic *publisher = t_topic(stage->region, 0, COW_PUBLISHER);

	CHECK(info.kept <= info.history && !info.publishers && info.subscribers == 2);
	for (uint64_t tag = 0; tag < 2 * ITEMS; tag += ITEMS) {
		t_publish_items(publisher, stage->region, tag, tag + ITEMS);
		for (int i = 0; i < 2; i++)
			t_expect_items(subscriptions[i], tag, tag + ITEMS);
	}
	for (int i = 0; i < 2; i++)
		cow_subscription_close(subscriptions[i]);
	cow_topic_close(publisher);
	cow_topic_close(topic);
}

static void publish_items(struct stage *stage)
{
	cow_topic *publisher = t_topic(stage->region, 0, COW_PUBLISHER);

	for (int tag = 0; tag < ITEMS; tag++) {
		t_publish_items(publisher, stage->region, tag, tag + 1);
		stage->progress = tag + 1;
	}
	cow_topic_close(publisher);
}

static void all_get_the_same(struct stage *stage)
{
	int count = t_topic_info(topic).published;

	CHECK(count == stage->progress || count == stage->progress + 1);
	for (int i = 0; i < 2; i++) {
		t_expect_items(subscriptions[i], 0, count);
		CHECK(t_try_receive(subscriptions[i]) == -EPIPE || !count);
		CHECK(t_subscription_info(subscriptions[i]).cut_short || !count ||
		      stage->progress == ITEMS);
	}
	topic_still_works(stage);
}

SCENARIO(topic_publisher, .setup = subscribe_twice, .victim = publish_items,
	 .verify = all_get_the_same);

static void leave_an_item_unshown(struct stage *stage)
{
	subscribe_twice(stage);
	crash_child_at("topic.given", 1, publish_items, stage);
}

static void take_over(struct stage *stage)
{
	cow_topic *publisher = t_topic(stage->region, 0, COW_PUBLISHER);

	stage->progress = 1;
	t_publish_items(publisher, stage->region, 1, 2);
	stage->progress = 2;
	cow_topic_abort(publisher);
}

SCENARIO(topic_takeover, .setup = leave_an_item_unshown, .victim = take_over,
	 .verify = all_get_the_same);

static void keep_history(struct stage *stage)
{
	subscribe_twice(stage);
	OK(cow_topic_set_history(topic, ITEMS));
	publish_items(stage);
}

static void receive_history(struct stage *stage)
{
	cow_topic *own = t_topic(stage->region, 0, 0);
	cow_subscription *subscription = t_subscribe(own, ITEMS, COW_WAIT, ITEMS);

	OK(cow_topic_set_history(own, 0));
	t_expect_items(subscription, 0, ITEMS - 1);
	cow_subscription_close(subscription);
}

static void the_others_lose_nothing(struct stage *stage)
{
	for (int i = 0; i < 2; i++)
		t_expect_items(subscriptions[i], 0, ITEMS);
	topic_still_works(stage);
}

SCENARIO(topic_subscriber, .setup = keep_history, .victim = receive_history,
	 .verify = the_others_lose_nothing);

static void keep_only_history(struct stage *stage)
{
	keep_history(stage);
	for (int i = 0; i < 2; i++)
		t_expect_items(subscriptions[i], 0, ITEMS);
}

SCENARIO(topic_last_subscriber, .setup = keep_only_history, .victim = receive_history,
	 .verify = topic_still_works);

static void wrap_and_unlink(struct stage *stage)
{
	cow_topic *own = t_topic(stage->region, 2, COW_PUBLISHER);

	OK(cow_topic_set_history(own, 2));
	t_publish_items(own, stage->region, 0, 4);
	OK(cow_topic_unlink(stage->region, "topic"));
	cow_topic_close(own);
}

SCENARIO(topic_lifetime, .victim = wrap_and_unlink);
