/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Descriptors for queues, topics, names and pending counts. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sync/queue.h"
#include "sync/watching.h"

/* More than an event has channels. */
#define CROWD 24

static cow_region *region;
static cow_queue *queue;
static unsigned descriptors;

static void set_up(void)
{
	descriptors = t_descriptors();
	region = t_region(64 * MIB);
	queue = t_queue(region, "queue", 2, COW_CONSUMER);
}

static int unpublish(const struct cow_name_info *info, void *unused)
{
	(void)unused;
	return cow_unpublish(region, info->name);
}

static void tear_down(void)
{
	OK(cow_list(region, unpublish, NULL));
	cow_queue_close(queue);
	CHECK(!region->relay);
	t_region_done(region);
	EQUAL(t_descriptors(), descriptors);
}

TestSuite(watch, .init = set_up, .timeout = 60);

static cow_queue *producer(void)
{
	return t_queue(region, "queue", 0, COW_PRODUCER);
}

static struct cw_event *item_event(void)
{
	return &cw_ring_of(queue)->wake[CW_CONSUMING];
}

Test(watch, a_consumer_s_fires_for_items_and_for_the_end)
{
	cow_queue *out = producer();
	cow_watch *watch;

	t_no_rescue();
	watch = t_watch(queue, COW_CONSUMER);
	QUIET(watch);
	t_push(out, region, 10, 1);
	HAS_FIRED(watch);
	t_push(out, region, 10, 2);
	t_expect_item(queue, 1);
	OK(cow_watch_arm(watch));
	HAS_FIRED(watch);
	t_expect_item(queue, 2);
	OK(cow_watch_arm(watch));
	QUIET(watch);
	cow_queue_close(out);
	HAS_FIRED(watch);
	FAILS(t_try_pop(queue), EPIPE, "have gone");
	cow_watch_close(watch);
	watch = t_watch(queue, COW_CONSUMER);
	HAS_FIRED(watch);
	cow_watch_close(watch);
	tear_down();
}

Test(watch, each_arming_with_more_to_do_is_a_new_edge)
{
	cow_queue *out = producer();
	cow_watch *watch = t_watch(queue, COW_CONSUMER);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, cow_watch_fd(watch), &event));
	t_push(out, region, 10, 0);
	t_push(out, region, 10, 1);
	for (int tag = 0; tag < 2; tag++) {
		EQUAL(epoll_wait(epoll, &event, 1, 0), 1);
		t_expect_item(queue, tag);
		OK(cow_watch_arm(watch));
	}
	close(epoll);
	cow_watch_close(watch);
	cow_queue_close(out);
	tear_down();
}

Test(watch, a_producer_s_fires_for_room_and_when_the_last_consumer_dies)
{
	cow_queue *out = t_queue(region, "narrow", 1, COW_PRODUCER);
	int *step = t_shared(sizeof(*step));
	cow_watch *watch;
	pid_t pid;

	IN_CHILD (pid) {
		cow_queue *in = t_queue(region, "narrow", 0, COW_CONSUMER);

		t_await(step, 1);
		t_expect_item(in, 1);
		pause();
	}
	watch = t_watch(out, COW_PRODUCER);
	HAS_FIRED(watch);
	t_push(out, region, 10, 1);
	OK(cow_watch_arm(watch));
	QUIET(watch);
	t_post(step);
	FIRES(watch);
	t_push(out, region, 10, 2);
	do
		OK(cow_watch_arm(watch));
	while (t_fires_within(watch, 20));
	t_kill(pid);
	FIRES(watch);
	EQUAL(t_queue_info(out).consumers, 0);
	OK(cow_watch_arm(watch));
	OK(cow_watch_arm(watch));
	CHECK(!t_fires_within(watch, 120));
	cow_watch_close(watch);
	cow_queue_close(out);
	tear_down();
}

Test(watch, each_subscriber_s_fires_for_an_item_and_a_publisher_s_for_room)
{
	cow_topic *topic = t_topic(region, 4, COW_PUBLISHER);
	cow_subscription *subscriptions[2];
	cow_watch *watches[2], *room;

	t_no_rescue();
	for (int i = 0; i < 2; i++) {
		subscriptions[i] = t_subscribe(topic, 1, i ? COW_WAIT : COW_DROP_OLDEST, 0);
		OK(cow_subscription_watch(subscriptions[i], &watches[i]));
	}
	t_publish_items(topic, region, 0, 1);
	OK(cow_topic_watch(topic, &room));
	for (int i = 0; i < 2; i++) {
		QUIET(room);
		HAS_FIRED(watches[i]);
		t_expect_items(subscriptions[i], 0, 1);
		OK(cow_watch_arm(watches[i]));
		QUIET(watches[i]);
	}
	HAS_FIRED(room);
	cow_watch_close(room);
	cow_topic_close(topic);
	for (int i = 0; i < 2; i++) {
		HAS_FIRED(watches[i]);
		FAILS(t_try_receive(subscriptions[i]), EPIPE, "have gone");
		OK(cow_watch_arm(watches[i]));
		QUIET(watches[i]);
		cow_watch_close(watches[i]);
		cow_subscription_close(subscriptions[i]);
	}
	tear_down();
}

Test(watch, those_on_a_topic_fire_when_the_other_side_is_killed)
{
	cow_topic *topic = t_topic(region, 4, 0);
	cow_subscription *subscription = t_subscribe(topic, 4, COW_DROP_OLDEST, 0);
	int *step = t_shared(sizeof(*step));
	cow_watch *watch;
	pid_t pid;

	FAILS(cow_topic_watch(topic, &watch), EPERM, "not opened as a publisher");
	OK(cow_subscription_watch(subscription, &watch));
	IN_CHILD (pid) {
		cw_testing_arm("topic.given", 1, SIGKILL);
		t_publish_items(t_topic(region, 0, COW_PUBLISHER), region, 0, 1);
	}
	EQUAL(t_wait(pid), SIGKILL);
	FIRES(watch);
	t_expect_items(subscription, 0, 1);
	OK(cow_watch_arm(watch));
	FIRES(watch);
	FAILS(t_try_receive(subscription), EPIPE, "without finishing");
	cow_watch_close(watch);
	cow_subscription_close(subscription);
	cow_topic_close(topic);

	topic = t_topic(region, 0, COW_PUBLISHER);
	IN_CHILD (pid) {
		t_subscribe(t_topic(region, 0, 0), 1, COW_WAIT, 0);
		t_post(step);
		pause();
	}
	t_await(step, 1);
	t_publish_items(topic, region, 1, 2);
	OK(cow_topic_watch(topic, &watch));
	QUIET(watch);
	t_kill(pid);
	FIRES(watch);
	t_publish_items(topic, region, 2, 3);
	cow_watch_close(watch);
	cow_topic_close(topic);
	tear_down();
}

Test(watch, a_name_s_fires_for_each_version_that_has_not_been_seen)
{
	uint64_t version = 0;
	cow_watch *watch;
	cow_buf *buf;
	pid_t pid;

	t_no_rescue();
	OK(cow_name_watch(region, "weights", &version, &watch));
	for (int seed = 1; seed <= 3; seed++) {
		QUIET(watch);
		IN_CHILD (pid)
			t_publish(region, "weights", 100, seed);
		t_join(pid);
		HAS_FIRED(watch);
		OK(cow_watch_arm(watch));
		HAS_FIRED(watch);
		OK(cow_lookup_newer(region, "weights", &version, 0, &buf));
		CHECK(t_holds(buf, seed));
		cow_release(buf);
		OK(cow_watch_arm(watch));
	}
	cow_watch_close(watch);
	OK(cow_name_watch(region, "queue", &version, &watch));
	HAS_FIRED(watch);
	FAILS(cow_lookup_newer(region, "queue", &version, 0, &buf), EPROTOTYPE, "a queue");
	cow_watch_close(watch);
	tear_down();
}

Test(watch, a_node_s_fires_when_it_reaches_the_state)
{
	cow_pending *set = t_one_node(region, "set", 2, 0);
	cow_watch *ready, *completed;

	t_no_rescue();
	OK(cow_pending_watch(set, &(cow_node){ 0 }, 1, COW_NODE_READY, &ready));
	OK(cow_pending_watch(set, &(cow_node){ 0 }, 1, COW_NODE_COMPLETED, &completed));
	OK(cow_pending_decrement(set, 0, 1, NULL));
	QUIET(ready);
	OK(cow_pending_decrement(set, 0, 1, NULL));
	HAS_FIRED(ready);
	OK(cow_pending_start(set, 0));
	OK(cow_watch_arm(completed));
	QUIET(completed);
	OK(cow_pending_complete(set, 0));
	HAS_FIRED(completed);
	cow_watch_close(ready);
	cow_watch_close(completed);
	cow_pending_close(set);
	tear_down();
}

Test(watch, one_on_several_nodes_fires_for_each_of_those_and_for_no_other)
{
	static const cow_node nodes[] = { 3, 12, 29 };
	cow_pending_layout *layout;
	cow_pending *set;
	cow_watch *watch;

	t_no_rescue();
	OK(cow_pending_layout_new(&layout));
	for (int node = 0; node < 32; node++)
		OK(cow_pending_layout_add(layout, 1, 0, NULL));
	OK(cow_pending_create(region, NULL, layout, &set));
	cow_pending_layout_free(layout);
	for (size_t i = 0; i < CW_COUNT(nodes); i++) {
		OK(cow_pending_watch(set, nodes, CW_COUNT(nodes), COW_NODE_READY, &watch));
		OK(cow_pending_decrement(set, nodes[i] ^ 8, 1, NULL));
		CHECK(!t_fires_within(watch, 10));
		OK(cow_pending_decrement(set, nodes[i], 1, NULL));
		FIRES(watch);
		OK(cow_pending_set(set, nodes[i], 1));
		cow_watch_close(watch);
	}
	cow_pending_close(set);
	tear_down();
}

Test(watch, a_node_s_fires_when_a_claimer_dies_and_its_user_makes_it_ready)
{
	cow_pending *set = t_one_node(region, "set", 1, T_CLAIMABLE);
	int *step = t_shared(sizeof(*step));
	struct cow_counts counts;
	cow_watch *watch;
	pid_t pid;

	IN_CHILD (pid) {
		OK(cow_pending_claim(t_pending(region, "set"), 0, 0));
		t_post(step);
		pause();
	}
	t_await(step, 1);
	OK(cow_pending_watch(set, &(cow_node){ 0 }, 1, COW_NODE_READY, &watch));
	CHECK(!t_fires_within(watch, 120));
	t_kill(pid);
	FIRES(watch);
	OK(cow_pending_wait(set, 0, COW_NODE_READY, 0, &counts));
	CHECK(counts.became_ready && counts.dead == 1);
	cow_watch_close(watch);
	cow_pending_close(set);
	tear_down();
}

Test(watch, stays_quiet_beside_an_idle_producer_and_fires_when_that_is_killed)
{
	int *step = t_shared(sizeof(*step));
	cow_watch *watch = t_watch(queue, COW_CONSUMER);
	pid_t pid;

	IN_CHILD (pid) {
		producer();
		t_post(step);
		pause();
	}
	t_await(step, 1);
	CHECK(!t_fires_within(watch, 300));
	t_kill(pid);
	FIRES(watch);
	FAILS(t_try_pop(queue), EPIPE, "1 without finishing");
	cow_watch_close(watch);
	tear_down();
}

/* Another producer is left, so it is not the end of the stream that fires the watch. */
Test(watch, fires_though_the_waker_is_killed_or_stopped_midway)
{
	static const struct {
		const char *point;
		int signal;
	} cuts[] = { { "queue.pushed", SIGKILL },
		     { "queue.unlocked", SIGKILL },
		     { "event.cleared", SIGKILL },
		     { "event.cleared", SIGSTOP } };
	cow_watch *watch = t_watch(queue, COW_CONSUMER);
	cow_queue *other = producer();
	uint64_t tag;
	pid_t pid;

	for (size_t i = 0; i < CW_COUNT(cuts); i++) {
		IN_CHILD (pid) {
			cow_queue *out = producer();

			cw_testing_arm(cuts[i].point, 1, cuts[i].signal);
			t_push(out, region, 10, i);
		}
		OK(waitid(P_PID, pid, &(siginfo_t){ 0 }, WEXITED | WSTOPPED | WNOWAIT));
		OK(t_pop_by_watch(queue, watch, &tag));
		EQUAL(tag, i);
		t_kill(pid);
	}
	cow_watch_close(watch);
	cow_queue_close(other);
	tear_down();
}

Test(watch, no_wake_up_is_lost_between_two_processes)
{
	pid_t pid;

	t_no_rescue();
	IN_CHILD (pid)
		t_rally(region, "there", "back", false, 2000);
	t_rally(region, "back", "there", true, 2000);
	t_join(pid);
	tear_down();
}

Test(watch, all_of_a_crowd_fire_each_time)
{
	cow_queue *out = producer();
	cow_watch *watches[CROWD];

	t_no_rescue();
	for (int i = 0; i < CROWD; i++)
		watches[i] = t_watch(queue, COW_CONSUMER);
	EQUAL(watches[CROWD - 1]->bit, CW_EVENT_RELAY);
	for (int tag = 0; tag < 50; tag++) {
		t_push(out, region, 10, tag);
		for (int i = 0; i < CROWD; i++)
			FIRES(watches[i]);
		t_expect_item(queue, tag);
		for (int i = 0; i < CROWD; i++)
			OK(cow_watch_arm(watches[i]));
	}
	for (int i = 0; i < CROWD; i++)
		cow_watch_close(watches[i]);
	cow_queue_close(out);
	tear_down();
}

static unsigned wakings;

static void count_wakings(const char *point)
{
	wakings += !strcmp(point, "event.cleared");
}

static unsigned wakings_in_ten_items(cow_queue *out)
{
	wakings = 0;
	cw_testing_trace(count_wakings);
	for (int tag = 0; tag < 10; tag++) {
		t_push(out, region, 10, tag);
		t_expect_item(queue, tag);
	}
	cw_testing_trace(NULL);
	return wakings;
}

Test(watch, a_sender_pays_once_for_a_stopped_or_killed_waiter_and_never_for_a_closed_one)
{
	const uint32_t first_channel = CW_EVENT_CHANNELS & -CW_EVENT_CHANNELS;
	cow_queue *out = producer();
	cow_watch *watch;
	pid_t pid;

	cow_watch_close(t_watch(queue, COW_CONSUMER));
	EQUAL(wakings_in_ten_items(out), 0);
	EQUAL(region->core.sender.fd, 0);
	for (int killed = 0; killed < 2; killed++) {
		IN_CHILD (pid) {
			t_watch(t_queue(region, "queue", 0, COW_CONSUMER), COW_CONSUMER);
			raise(SIGSTOP);
		}
		OK(waitid(P_PID, pid, &(siginfo_t){ 0 }, WSTOPPED));
		if (killed)
			t_kill(pid);
		EQUAL(wakings_in_ten_items(out), 1);
		if (!killed)
			t_kill(pid);
	}
	CHECK(!cw_event_awaited(item_event()));
	watch = t_watch(queue, COW_CONSUMER);
	EQUAL(watch->bit, first_channel);
	cow_watch_close(watch);
	cow_queue_close(out);
	tear_down();
}

Test(watch, a_sender_that_has_no_descriptor_to_spare_still_wakes)
{
	cow_watch *watch;
	pid_t pid;

	t_no_rescue();
	watch = t_watch(queue, COW_CONSUMER);
	IN_CHILD (pid) {
		cow_queue *out = producer();
		cow_buf *buf = t_buffer(region, 10, 0, 1);

		OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0 }));
		OK(cow_queue_push(out, buf, 1, 0));
		EQUAL(region->core.sender.fd, 0);
	}
	FIRES(watch);
	t_expect_item(queue, 1);
	t_join(pid);
	cow_watch_close(watch);
	tear_down();
}

Test(watch, a_descriptor_that_the_program_has_replaced_is_left_alone)
{
	cow_queue *out = producer();
	int ends[2], sender, watched;
	cow_watch *watch;
	char byte;

	t_no_rescue();
	watch = t_watch(queue, COW_CONSUMER);
	watched = cow_watch_fd(watch);
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	t_push(out, region, 10, 1);
	t_expect_item(queue, 1);
	OK(cow_watch_arm(watch));
	sender = dup2(ends[0], region->core.sender.fd);
	t_push(out, region, 10, 2);
	HAS_FIRED(watch);
	EQUAL(read(ends[1], &byte, 1), -1);

	EQUAL(dup2(ends[1], watched), watched);
	EQUAL(write(ends[0], "x", 1), 1);
	FAILS(cow_watch_arm(watch), EBADF, "the program closed its descriptor");
	cow_watch_close(watch);
	EQUAL(read(watched, &byte, 1), 1);
	OK(close(watched) | close(sender) | close(ends[0]) | close(ends[1]));
	cow_queue_close(out);
	tear_down();
}

Test(watch, a_forked_child_makes_its_own_and_leaves_the_parent_s_alone)
{
	cow_watch *watch;
	pid_t pid;
	int fd;

	t_no_rescue();
	watch = t_watch(queue, COW_CONSUMER);
	fd = cow_watch_fd(watch);
	IN_CHILD (pid) {
		cow_queue *both = t_queue(region, "queue", 0, COW_PRODUCER | COW_CONSUMER);
		cow_watch *own;

		EQUAL(fcntl(fd, F_GETFD), -1);
		FAILS(cow_watch_fd(watch), EBADF, "a forked child");
		FAILS(cow_watch_arm(watch), EBADF, "a forked child");
		FAILS(cow_queue_watch(queue, COW_CONSUMER, &own), EBADF, "a forked child");
		own = t_watch(both, COW_CONSUMER);
		cow_watch_close(watch);
		t_push(both, region, 10, 1);
		HAS_FIRED(own);
		cow_watch_close(own);
	}
	t_join(pid);
	HAS_FIRED(watch);
	cow_watch_close(watch);
	tear_down();
}

Test(watch, fires_and_refuses_once_its_handle_is_closed)
{
	cow_queue *second = t_queue(region, "queue", 0, COW_CONSUMER);
	cow_watch *ended = t_watch(second, COW_CONSUMER), *other = t_watch(queue, COW_CONSUMER);

	cow_queue_close(second);
	HAS_FIRED(ended);
	FAILS(cow_watch_arm(ended), EBADF, "has been closed");
	CHECK(!t_fires_within(other, 120));
	cow_watch_close(other);
	cow_watch_close(ended);
	tear_down();
}

Test(watch, bad_arguments_are_refused)
{
	cow_pending *set = t_one_node(region, NULL, 1, 0);
	char name[COW_NAME_MAX + 2] = { 0 };
	uint64_t version = 0;
	cow_watch *watch;

	FAILS(cow_queue_watch(queue, COW_PRODUCER, &watch), EPERM, "not opened as a producer");
	FAILS(cow_queue_watch(queue, COW_PRODUCER | COW_CONSUMER, &watch), EINVAL, "give COW_");
	FAILS(cow_queue_watch(NULL, COW_CONSUMER, &watch), EINVAL, "no handle");
	FAILS(cow_queue_watch(queue, COW_CONSUMER, NULL), EINVAL, "nowhere");
	FAILS(cow_name_watch(NULL, "x", &version, &watch), EINVAL, "no region");
	FAILS(cow_name_watch(region, NULL, &version, &watch), EINVAL, "empty");
	FAILS(cow_name_watch(region, "x", NULL, &watch), EINVAL, "no version");
	FAILS(cow_name_watch(region, memset(name, 'x', COW_NAME_MAX + 1), &version, &watch),
	      ENAMETOOLONG, "at most");
	FAILS(cow_pending_watch(set, &(cow_node){ 1 }, 1, COW_NODE_READY, &watch), ERANGE,
	      "no node 1");
	FAILS(cow_pending_watch(set, &(cow_node){ 0 }, 1, COW_NODE_COMPLETED + 1, &watch), EINVAL,
	      "no state");
	FAILS(cow_pending_watch(set, NULL, 0, COW_NODE_READY, &watch), EINVAL, "no node was");
	FAILS(cow_watch_fd(NULL), EINVAL, "no watch");
	FAILS(cow_watch_arm(NULL), EINVAL, "no watch");
	cow_watch_close(NULL);
	cow_pending_close(set);
	tear_down();
}
