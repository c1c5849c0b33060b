/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Topics with users that are killed or stopped, with bad arguments, and with damage. */
#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sync/helpers.h"
#include "sync/topic.h"

#define CAPACITY 4

static cow_region *region;
static cow_topic *topic;
static int *ready;

static void start(void)
{
	region = t_region(64 * MIB);
	topic = t_topic(region, CAPACITY, COW_PUBLISHER);
	ready = t_shared(sizeof(*ready));
}

static void finish(void)
{
	cow_topic_close(topic);
	OK(cow_topic_unlink(region, "topic"));
	t_region_done(region);
}

TestSuite(topic_failures, .init = start, .timeout = 120);

static pid_t idle_subscriber(enum cow_overflow overflow)
{
	pid_t pid;

	IN_CHILD (pid) {
		t_subscribe(t_topic(region, 0, 0), CAPACITY, overflow, 0);
		t_post(ready);
		pause();
	}
	t_await(ready, 1);
	return pid;
}

Test(topic_failures, a_killed_subscribers_items_are_back_before_an_allocation_is_refused)
{
	pid_t pid = idle_subscriber(COW_DROP_OLDEST);
	cow_buf *buf;

	for (int i = 0; i < CAPACITY; i++) {
		OK(cow_alloc(region, 12 * MIB, 0, &buf));
		OK(cow_topic_publish(topic, buf, 0, 0));
	}
	EQUAL(cow_alloc(region, 40 * MIB, 0, &buf), -ENOSPC);
	t_kill(pid);
	OK(cow_alloc(region, 40 * MIB, 0, &buf));
	cow_release(buf);
	finish();
}

Test(topic_failures, a_publisher_that_waits_for_a_subscriber_goes_on_when_it_is_killed)
{
	pid_t subscriber = idle_subscriber(COW_WAIT), publisher;

	t_publish_items(topic, region, 0, CAPACITY);
	IN_CHILD (publisher)
		OK(cow_topic_publish(t_topic(region, 0, COW_PUBLISHER), t_item(region, 1), 1, -1));
	t_await_sleeper(&topic->handle.backlog.topic->room);
	t_kill(subscriber);
	t_join(publisher);
	EQUAL(t_topic_info(topic).kept, 0);
	finish();
}

Test(topic_failures, a_waiting_subscriber_gets_a_killed_publishers_last_item_and_then_the_end)
{
	cow_subscription *subscription = t_subscribe(topic, 2, COW_WAIT, 0);
	pid_t pid;

	IN_CHILD (pid) {
		cow_topic *own = t_topic(region, 0, COW_PUBLISHER);

		t_post(ready);
		t_await_sleeper(&own->handle.backlog.topic->item);
		cw_testing_arm("topic.given", 1, SIGKILL);
		t_publish_items(own, region, 1, 2);
	}
	t_await(ready, 1);
	t_expect_items(subscription, 1, 2);
	cow_topic_close(topic);
	topic = NULL;
	FAILS(cow_subscription_receive(subscription, T_PATIENCE_MS, &(cow_buf *){ NULL }, NULL),
	      EPIPE, "without finishing");
	EQUAL(t_wait(pid), SIGKILL);
	cow_subscription_close(subscription);
	finish();
}

static void stop_here(const char *point)
{
	(void)point;
	raise(SIGSTOP);
}

/* Gives whether it has stopped again, and not ended. */
static bool stops(pid_t pid)
{
	int status;

	EQUAL(waitpid(pid, &status, WUNTRACED), pid);
	CHECK(WIFSTOPPED(status) || !status);
	return WIFSTOPPED(status);
}

/* It is stopped at every point of subscribing, receiving, releasing and leaving. */
Test(topic_failures, a_stopped_dropping_subscriber_holds_up_no_publisher_and_gets_no_wrong_byte)
{
	cow_subscription *other = t_subscribe(topic, CAPACITY, COW_WAIT, 0);
	uint64_t tag = 100, seed = 1;
	int count = 0;
	pid_t pid;

	OK(cow_topic_set_history(topic, 1));
	for (uint64_t warm = 0; warm < tag; warm += CAPACITY) {
		t_publish_items(topic, region, warm, warm + CAPACITY);
		t_expect_items(other, warm, warm + CAPACITY);
	}
	IN_CHILD (pid) {
		cow_topic *own = t_topic(region, 0, 0);

		cw_testing_trace(stop_here);
		for (int round = 0; round < 4; round++) {
			cow_subscription *subscription = t_subscribe(own, 2, COW_DROP_OLDEST, 1);

			for (int i = 0; i < 4; i++) {
				stop_here(NULL);
				if (t_subscription_info(subscription).lag)
					t_receive_item(subscription);
			}
			cow_subscription_close(subscription);
		}
		cw_testing_trace(NULL);
	}
	cow_set_timeout(0);
	for (; stops(pid); count++) {
		uint64_t end = tag + (t_random(&seed) % 6 ? 0 : 1 + t_random(&seed) % CAPACITY);

		t_publish_items(topic, region, tag, end);
		t_expect_items(other, tag, end);
		tag = end;
		OK(kill(pid, SIGCONT));
	}
	cow_set_timeout(-1);
	CHECK(count > 100);
	cow_subscription_close(other);
	finish();
}

Test(topic_failures, a_publisher_stopped_in_the_lock_is_named_and_holds_up_no_subscriber)
{
	cow_buf *buf = t_item(region, 1);
	cow_subscription *subscription;
	pid_t pid;

	OK(cow_topic_set_history(topic, 1));
	t_publish_items(topic, region, 0, 1);
	IN_CHILD (pid) {
		cw_testing_arm("topic.written", 1, SIGSTOP);
		t_publish_items(t_topic(region, 0, COW_PUBLISHER), region, 1, 2);
	}
	CHECK(stops(pid));
	FAILS(cow_topic_publish(topic, buf, 1, 10), ETIMEDOUT, "stopped) holds the lock");
	subscription = t_subscribe(topic, 1, COW_WAIT, 1);
	t_expect_items(subscription, 0, 1);
	EQUAL(t_try_receive(subscription), -ETIMEDOUT);
	OK(kill(pid, SIGCONT));
	t_expect_items(subscription, 1, 2);
	t_join(pid);
	cow_release(buf);
	cow_subscription_close(subscription);
	finish();
}

Test(topic_failures, an_item_that_cannot_be_unpacked_comes_next_time)
{
	cow_subscription *subscription = t_subscribe(topic, 1, COW_DROP_OLDEST, 0);

	for (int round = 0; round < 2; round++) {
		t_publish_items(topic, region, 0, 1);
		cw_testing_fail(1);
		EQUAL(t_try_receive(subscription), -ENOMEM);
		EQUAL(t_subscription_info(subscription).lag, 1);
		if (!round)
			t_expect_items(subscription, 0, 1);
	}
	cow_subscription_close(subscription);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	finish();
}

Test(topic_failures, misuse_is_refused_with_its_cause)
{
	cow_topic *reader = t_topic(region, 0, 0), *other;
	cow_subscription *subscription;
	cow_buf *buf = t_item(region, 1);
	cow_queue *queue;
	pid_t pid;

	FAILS(cow_topic_open(region, "none", 0, 0, &other), ENOENT, "none");
	FAILS(cow_topic_open(region, "big", COW_TOPIC_MAX + 1, 0, &other), ERANGE, "capacity");
	FAILS(cow_topic_open(region, "topic", 0, 2, &other), EINVAL, "flags");
	FAILS(cow_queue_open(region, "topic", 1, 0, &queue), EPROTOTYPE, "is a topic");
	FAILS(cow_topic_publish(reader, buf, 0, 0), EPERM, "publisher");
	FAILS(cow_topic_set_history(reader, CAPACITY + 1), ERANGE, "capacity");
	FAILS(cow_subscribe(reader, 0, COW_WAIT, 0, &subscription), ERANGE, "depth");
	FAILS(cow_subscribe(reader, CAPACITY + 1, COW_WAIT, 0, &subscription), ERANGE, "depth");
	FAILS(cow_subscribe(reader, 1, COW_WAIT, 2, &subscription), ERANGE, "last 2");
	FAILS(cow_subscribe(reader, 1, 7, 0, &subscription), EINVAL, "overflow");
	EQUAL(cow_subscribe(NULL, 1, COW_WAIT, 0, &subscription), -EINVAL);
	EQUAL(t_try_receive(NULL), -EINVAL);
	EQUAL(cow_topic_stat(reader, &(struct cow_topic_info){ 0 }, NULL, 1), -EINVAL);
	subscription = t_subscribe(reader, 1, COW_WAIT, 0);
	IN_CHILD (pid) {
		FAILS(cow_topic_publish(topic, buf, 0, 0), EBADF, "forked child");
		FAILS(t_try_receive(subscription), EBADF, "forked child");
		cow_subscription_close(subscription);
		cow_topic_close(topic);
	}
	t_join(pid);
	CHECK(t_topic_info(topic).subscribers == 1 && t_topic_info(topic).publishers == 1);
	cow_release(buf);
	cow_subscription_close(subscription);
	cow_topic_close(reader);
	finish();
}

Test(topic_failures, damage_is_refused_by_opening_and_found_by_the_checker)
{
	struct cw_topic *shared = topic->handle.backlog.topic;
	void *fields[] = { &shared->capacity, &shared->history,		&shared->top,
			   &shared->tail,     &shared->users[0].cursor, &shared->slots[1].turn,
			   &shared->oldest };

	for (size_t i = 0; i < CW_COUNT(fields); i++) {
		uint32_t before;

		memcpy(&before, fields[i], sizeof(before));
		memcpy(fields[i], &(uint32_t){ 5000 }, sizeof(before));
		FAILS(cow_topic_open(region, "topic", 0, 0, &(cow_topic *){ NULL }), EUCLEAN,
		      "damaged");
		FAILS(cow_region_check(region), EUCLEAN, "topic");
		memcpy(fields[i], &before, sizeof(before));
	}
	finish();
}
