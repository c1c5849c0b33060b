/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The end of a stream, and queues whose users wait, fork, are signalled or die. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "sync/helpers.h"
#include "sync/queue.h"

static cow_region *region;
static cow_queue *queue;

static void open_consumer(void)
{
	region = t_region(64 * MIB);
	queue = t_queue(region, "queue", 64, COW_CONSUMER);
}

static void close_consumer(void)
{
	OK(cow_unpublish(region, "queue"));
	cow_queue_close(queue);
	t_region_done(region);
}

TestSuite(stream, .init = open_consumer, .timeout = 60);

static cow_queue *producer(void)
{
	return t_queue(region, "queue", 0, COW_PRODUCER);
}

static void expect_end(uint64_t finished, uint64_t died)
{
	struct cow_queue_info info;

	FAILS(cow_queue_pop(queue, T_PATIENCE_MS, &(cow_buf *){ NULL }, NULL), EPIPE,
	      "its producers have gone");
	info = t_queue_info(queue);
	EQUAL(info.finished, finished);
	EQUAL(info.died, died);
}

Test(stream, ends_when_it_is_empty_and_its_last_producer_has_come_and_gone)
{
	cow_queue *first, *second;

	FAILS(t_try_pop(queue), ETIMEDOUT, "waiting for an item");
	first = producer();
	second = producer();
	cow_queue_close(first);
	FAILS(t_try_pop(queue), ETIMEDOUT, "waiting for an item");
	t_push(second, region, 10, 1);
	cow_queue_close(second);
	t_expect_item(queue, 1);
	expect_end(2, 0);
	first = producer();
	FAILS(t_try_pop(queue), ETIMEDOUT, "waiting for an item");
	cow_queue_close(first);
	close_consumer();
}

Test(stream, items_of_a_killed_producer_all_arrive_and_its_death_is_told)
{
	pid_t pid;

	IN_CHILD (pid) {
		cow_queue *mine = producer();

		for (int tag = 0; tag < 50; tag++)
			t_push(mine, region, 100 * KIB, tag);
		raise(SIGKILL);
	}
	EQUAL(t_wait(pid), SIGKILL);
	OK(cow_region_trim(region));
	for (int tag = 0; tag < 50; tag++)
		t_expect_item(queue, tag);
	expect_end(0, 1);
	close_consumer();
}

static void *pop_or_report_while_cancelled(void *report)
{
	int err;

	pthread_cancel(pthread_self());
	err = report ? cow_queue_stat(queue, report) : t_try_pop(queue);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	EQUAL(err, report ? 0 : -EPIPE);
	return NULL;
}

/* Giving a sparse buffer back takes a system call that is a cancellation point. */
Test(stream, cancelled_thread_finishes_reaping_a_producer)
{
	struct cow_queue_info info;

	for (int report = 0; report < 2; report++) {
		pthread_t thread;
		void *result;
		pid_t pid;

		IN_CHILD (pid) {
			producer();
			t_buffer(region, 4 * MIB, COW_SPARSE, 1);
		}
		t_join(pid);
		OK(pthread_create(&thread, NULL, pop_or_report_while_cancelled,
				  report ? &info : NULL));
		OK(pthread_join(thread, &result));
		CHECK(result != PTHREAD_CANCELED);
	}
	close_consumer();
}

Test(stream, goes_on_while_one_producer_lives)
{
	int *step = t_shared(sizeof(int));
	pid_t pids[3];

	for (int i = 0; i < 3; i++) {
		IN_CHILD (pids[i]) {
			producer();
			t_post(step);
			pause();
		}
		t_await(step, i + 1);
	}
	for (int i = 3; --i;) {
		t_kill(pids[i]);
		FAILS(cow_queue_pop(queue, 20, &(cow_buf *){ NULL }, NULL), ETIMEDOUT, "an item");
	}
	t_kill(pids[0]);
	expect_end(0, 3);
	close_consumer();
}

Test(stream, sleeping_consumer_gets_the_item_of_a_producer_that_died_pushing_it)
{
	static const char *const points[] = { "queue.pushed", "queue.published", "queue.advanced",
					      "queue.unlocked" };
	cow_queue *living = producer();
	pid_t pid;

	for (size_t i = 0; i < CW_COUNT(points); i++) {
		cw_event_wake(&region->core, &cw_ring_of(queue)->wake[CW_CONSUMING]);
		IN_CHILD (pid) {
			cow_queue *mine = producer();

			t_await_sleeper(&cw_ring_of(mine)->wake[CW_CONSUMING]);
			cw_testing_arm(points[i], 1, SIGKILL);
			t_push(mine, region, 10, i);
		}
		t_expect_item(queue, i);
		EQUAL(t_wait(pid), SIGKILL);
		EQUAL(t_queue_info(queue).depth, 0);
	}
	cow_queue_close(living);
	close_consumer();
}

Test(stream, sleeping_producer_gets_the_room_of_a_consumer_that_died_popping)
{
	cow_queue *mine = producer();
	pid_t pid;

	IN_CHILD (pid) {
		queue = t_queue(region, "queue", 0, COW_CONSUMER);
		t_await_sleeper(&cw_ring_of(queue)->wake[CW_PRODUCING]);
		cw_testing_arm("queue.popped", 1, SIGKILL);
		t_pop(queue, NULL);
	}
	for (int tag = 0; tag <= 64; tag++)
		t_push(mine, region, 10, tag);
	EQUAL(t_wait(pid), SIGKILL);
	t_expect_item(queue, 1);
	cow_queue_close(mine);
	close_consumer();
}

static void ignore(int signal)
{
	(void)signal;
}

Test(stream, signal_interrupts_every_kind_of_wait)
{
	const struct itimerval often = { { 0, 5000 }, { 0, 5000 } };
	cow_queue *full = t_queue(region, "full", 1, COW_PRODUCER);
	cow_pending *set = t_one_node(region, NULL, 1, 0);
	cow_buf *buf = t_buffer(region, 40 * MIB, 0, 1), *other;

	t_push(full, region, 1, 0);
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore, .sa_flags = SA_RESTART },
		     NULL));
	OK(setitimer(ITIMER_REAL, &often, NULL));
	FAILS(cow_queue_pop(queue, -1, &other, NULL), EINTR, "interrupted");
	FAILS(cow_queue_push(full, buf, 0, -1), EINTR, "interrupted");
	FAILS(cow_pending_wait(set, 0, COW_NODE_READY, -1, NULL), EINTR, "interrupted");
	FAILS(cow_alloc_wait(region, 40 * MIB, 0, -1, &other), EINTR, "interrupted");
	CHECK(t_holds(buf, 1));
	cow_pending_close(set);
	cow_queue_close(full);
}

Test(stream, forked_child_inherits_no_handle_and_no_role)
{
	cow_pending *set = t_one_node(region, NULL, 1, T_CLAIMABLE);
	cow_queue *mine = producer();
	int *step = t_shared(sizeof(int));
	pid_t pid;

	IN_CHILD (pid) {
		FAILS(t_try_pop(queue), EBADF, "forked child");
		FAILS(cow_queue_push(mine, t_buffer(region, 1, 0, 0), 0, 0), EBADF, "forked child");
		FAILS(cow_pending_claim(set, 0, 0), EBADF, "forked child");
		FAILS(cow_pending_start(set, 0), EBADF, "forked child");
		cow_queue_close(queue);
		cow_pending_close(set);
		t_post(step);
		pause();
	}
	t_await(step, 1);
	EQUAL(t_queue_info(queue).consumers, 1);
	OK(cow_pending_claim(set, 0, 0));
	cow_queue_close(mine);
	expect_end(1, 0);
	t_kill(pid);
	cow_pending_close(set);
	close_consumer();
}

#define KILLS 150
#define SEATS 4
#define ITEMS_MAX (1 << 22)

/* An item's number is its tag. */
struct ledger {
	uint64_t next;
	int rounds;
	struct {
		uint8_t returned, popped;
	} items[ITEMS_MAX];
};

static void book(struct ledger *ledger, cow_buf *buf, uint64_t tag)
{
	CHECK(t_holds(buf, tag));
	EQUAL(cw_add(&ledger->items[tag].popped, 1), 1);
	cow_release(buf);
}

static pid_t start_worker(struct ledger *ledger, bool producing)
{
	pid_t pid;

	IN_CHILD (pid) {
		queue = t_queue(region, "queue", 0, producing ? COW_PRODUCER : COW_CONSUMER);
		for (uint64_t tag;; t_post(&ledger->rounds)) {
			cow_buf *buf, *kept;

			if (!producing) {
				buf = t_pop(queue, &tag);
				book(ledger, buf, tag);
				continue;
			}
			tag = cw_add(&ledger->next, 1);
			if (tag >= ITEMS_MAX)
				continue;
			buf = t_buffer(region, 64 + tag % 3 * 9000, 0, tag);
			kept = tag % 4 ? NULL : t_clone(buf);
			OK(cow_queue_push(queue, buf, tag, T_PATIENCE_MS));
			ledger->items[tag].returned = 1;
			cow_release(kept);
		}
	}
	return pid;
}

Test(stream, random_kills_lose_at_most_the_item_in_a_dead_consumers_hands)
{
	struct ledger *ledger = t_shared(sizeof(*ledger));
	cow_queue *living = producer();
	uint64_t state = 5, tag;
	int consumers_killed = 0, lost = 0;
	pid_t pids[SEATS];
	cow_buf *buf;

	for (int seat = 0; seat < SEATS; seat++)
		pids[seat] = start_worker(ledger, seat % 2);
	for (int kill = 0; kill < KILLS + SEATS; kill++) {
		int seat = kill < KILLS ? (int)(t_random(&state) % SEATS) : kill - KILLS;

		if (kill < KILLS)
			t_await(&ledger->rounds, cw_load(&ledger->rounds) + 200);
		t_kill(pids[seat]);
		consumers_killed += seat % 2 == 0;
		if (kill < KILLS)
			pids[seat] = start_worker(ledger, seat % 2);
	}
	cow_queue_close(living);
	while (!cow_queue_pop(queue, T_PATIENCE_MS, &buf, &tag))
		book(ledger, buf, tag);
	CHECK(t_error_says("producers have gone"));
	for (tag = 0; tag < MIN(ledger->next + 1, ITEMS_MAX); tag++)
		lost += ledger->items[tag].returned && !ledger->items[tag].popped;
	CHECK(lost <= consumers_killed);
	close_consumer();
}

Test(streams, a_loss_is_reported_to_each_of_its_consumers_and_in_no_later_one, .timeout = 60)
{
	cow_region *own = t_region(16 * MIB);
	cow_queue *quick = t_queue(own, "queue", 4, COW_CONSUMER), *late;
	cow_queue *slow = t_queue(own, "queue", 4, COW_CONSUMER);

	cow_queue_abort(t_queue(own, "queue", 0, COW_PRODUCER));
	for (int again = 0; again < 2; again++) {
		FAILS(t_try_pop(quick), EPIPE, "1 without finishing");
		EQUAL(t_queue_info(quick).lost, 1);
	}
	cow_queue_close(t_queue(own, "queue", 0, COW_PRODUCER));
	late = t_queue(own, "queue", 0, COW_CONSUMER);
	FAILS(t_try_pop(quick), EPIPE, "have gone");
	FAILS(t_try_pop(late), EPIPE, "have gone");
	FAILS(t_try_pop(slow), EPIPE, "1 without finishing");
	CHECK(!t_queue_info(quick).lost && !t_queue_info(late).lost && t_queue_info(slow).lost);
	CHECK(t_queue_info(quick).died == 1 && t_queue_info(quick).finished == 1);
	cow_queue_close(quick);
	cow_queue_close(late);
	cow_queue_close(slow);
	OK(cow_queue_unlink(own, "queue"));
	t_region_done(own);
}
