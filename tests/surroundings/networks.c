/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Watches in containers that share nothing but a region's file. */
#include <sched.h>

#include "surroundings/fixture.h"
#include "sync/watching.h"

#define PATH "./region"
#define ROUNDS 300

/* Run @work as the first process of new pid and network namespaces. Killing the result kills it. */
static pid_t contain(void (*work)(cow_region *region, int *step), int *step)
{
	pid_t outer, inner;

	IN_CHILD (outer) {
		OK(unshare(CLONE_NEWPID | CLONE_NEWNET));
		IN_CHILD (inner)
			work(s_open(PATH, 0), step);
		t_join(inner);
	}
	return outer;
}

static int *begin(void)
{
	s_own_mounts();
	APART ()
		s_need(!unshare(CLONE_NEWPID | CLONE_NEWNET), "these namespaces are not allowed");
	return t_shared(sizeof(int));
}

static void answer(cow_region *region, int *step)
{
	t_post(step);
	t_rally(region, "there", "back", false, ROUNDS);
}

CASE(networks, no_wake_up_is_lost_across_pid_and_network_namespaces)
{
	int *step = begin();
	cow_region *region;
	pid_t pid;

	t_no_rescue();
	pid = contain(answer, step);
	t_await(step, 1);
	region = s_open(PATH, 0);
	t_rally(region, "back", "there", true, ROUNDS);
	t_join(pid);
}

static void await_version(cow_region *region, int *step)
{
	uint64_t version = 0;
	cow_watch *watch;

	OK(cow_name_watch(region, "weights", &version, &watch));
	t_post(step);
	FIRES(watch);
	t_post(step);
	pause();
}

CASE(networks, watches_on_one_name_in_three_namespaces_all_fire)
{
	int *step = begin();
	uint64_t version = 0;
	cow_region *region;
	cow_watch *watch;
	pid_t pids[2];

	t_no_rescue();
	for (int i = 0; i < 2; i++)
		pids[i] = contain(await_version, step);
	t_await(step, 2);
	region = s_open(PATH, 0);
	OK(cow_name_watch(region, "weights", &version, &watch));
	t_publish(region, "weights", 10, 1);
	FIRES(watch);
	t_await(step, 4);
	for (int i = 0; i < 2; i++)
		t_kill(pids[i]);
}

static void produce_nothing(cow_region *region, int *step)
{
	cow_queue *queue = t_queue(region, "queue", 1, COW_PRODUCER);

	t_watch(queue, COW_PRODUCER);
	t_post(step);
	pause();
}

CASE(networks, a_killed_container_fires_a_watch_and_gives_up_the_channels)
{
	int *step = begin();
	pid_t pid = contain(produce_nothing, step);
	cow_region *region;
	cow_watch *watch;
	cow_queue *queue;

	t_await(step, 1);
	region = s_open(PATH, 0);
	queue = t_queue(region, "queue", 0, COW_CONSUMER);
	watch = t_watch(queue, COW_CONSUMER);
	EQUAL(watch->bit, CW_EVENT_RELAY);
	QUIET(watch);
	t_kill(pid);
	FIRES(watch);
	FAILS(t_try_pop(queue), EPIPE, "1 without finishing");
	CHECK(t_watch(queue, COW_CONSUMER)->bit & CW_EVENT_CHANNELS);
}
