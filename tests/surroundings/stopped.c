/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a member that is stopped, at any instruction, costs the others. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "sync/helpers.h"

#define ITEMS 2000

static cow_region *region;
static pid_t stopped;
static char culprit[32];

static void start(void)
{
	region = t_region(64 * MIB);
}

TestSuite(stopped, .init = start, .timeout = 120);

static void await_stop(pid_t pid)
{
	int status;

	EQUAL(waitpid(pid, &status, WUNTRACED), pid);
	CHECK(WIFSTOPPED(status));
	stopped = pid;
	snprintf(culprit, sizeof(culprit), "pid %d (", pid);
}

static void stop_at(const char *point, void (*work)(void))
{
	pid_t pid;

	IN_CHILD (pid) {
		cw_testing_arm(point, 1, SIGSTOP);
		work();
	}
	await_stop(pid);
}

static void check_region(void)
{
	OK(cow_region_check(region));
}

static void stop_in_the_lock(void)
{
	stop_at("lock.taken", check_region);
}

static int unpublish(const struct cow_name_info *info, void *unused)
{
	(void)unused;
	return cow_unpublish(region, info->name);
}

static void finish(void)
{
	if (stopped) {
		OK(kill(stopped, SIGCONT));
		t_join(stopped);
	}
	OK(cow_list(region, unpublish, NULL));
	t_region_done(region);
}

#define BLAMES(call) (FAILS(call, ETIMEDOUT, culprit), CHECK(t_error_says("stopped")))

static cow_buf *tensor(size_t size, uint64_t seed)
{
	cow_buf *buf = t_buffer(region, size, 0, seed);
	struct cow_layout layout;

	OK(cow_layout_init(&layout, COW_UINT8, (int64_t[]){ size }, 1));
	OK(cow_tensor_describe(buf, &layout));
	return buf;
}

static int create(cow_region *in, void *unused, cow_buf **out)
{
	(void)unused;
	*out = t_buffer(in, 100, 0, 1);
	return 0;
}

Test(stopped, calls_that_need_the_lock_time_out_and_name_its_holder)
{
	cow_buf *buf = t_buffer(region, 100, 0, 1), *out;
	cow_ticket ticket, other;

	OK(cow_export(buf, 0, &ticket));
	stop_in_the_lock();
	BLAMES(cow_alloc_wait(region, 3 * MIB, 0, 10, &out));
	BLAMES(cow_alloc_wait(region, 3 * MIB, 0, 0, &out));
	BLAMES(cow_lookup_or_create(region, "x", create, NULL, 10, &out));
	EQUAL(cow_set_timeout(10), -1);
	BLAMES(cow_alloc(region, 3 * MIB, 0, &out));
	BLAMES(cow_publish(buf, "x"));
	BLAMES(cow_unpublish(region, "x"));
	BLAMES(cow_export(buf, 0, &other));
	BLAMES(cow_import(region, &ticket, &out));
	BLAMES(cow_region_trim(region));
	BLAMES(cow_region_check(region));
	EQUAL(cow_set_timeout(-5), 10);

	OK(kill(stopped, SIGCONT));
	out = t_import(region, &ticket);
	CHECK(t_holds(out, 1));
	cow_release(out);
	cow_release(buf);
	finish();
}

static void fill_the_region(void)
{
	cow_release(t_buffer(region, 60 * MIB, 0, 1));
}

Test(stopped, a_wait_for_memory_that_another_is_taking_names_that_one)
{
	cow_buf *buf;

	OK(cow_region_set(region, COW_SET_WARM_BYTES, 0));
	stop_at("reclaim.punched", fill_the_region);
	BLAMES(cow_alloc_wait(region, 32 * MIB, 0, 10, &buf));
	CHECK(t_error_says("giving back memory"));
	finish();
}

static void push_one(void)
{
	OK(cow_queue_push(t_queue(region, "queue", 0, COW_PRODUCER), tensor(100, 1), 1, -1));
}

static void pop_one(void)
{
	cow_buf *buf;

	OK(cow_queue_pop(t_queue(region, "queue", 0, COW_CONSUMER), -1, &buf, NULL));
}

Test(stopped, push_and_pop_name_one_that_is_stopped_in_the_queue)
{
	cow_queue *queue = t_queue(region, "queue", 4, COW_PRODUCER | COW_CONSUMER);
	cow_buf *plain = t_buffer(region, 100, 0, 2), *described = tensor(100, 3), *out;

	stop_at("queue.written", push_one);
	BLAMES(cow_queue_push(queue, plain, 2, 10));
	BLAMES(cow_queue_push(queue, described, 3, 0));
	BLAMES(cow_queue_pop(queue, 10, &out, NULL));
	OK(kill(stopped, SIGCONT));
	t_join(stopped);
	OK(cow_queue_push(queue, plain, 2, 0));
	OK(cow_queue_push(queue, described, 3, 0));
	stop_at("queue.popped", pop_one);
	BLAMES(cow_queue_pop(queue, 10, &out, NULL));
	OK(kill(stopped, SIGCONT));
	t_expect_item(queue, 2);
	t_expect_item(queue, 3);
	cow_queue_close(queue);
	finish();
}

static void deliver(void)
{
	cow_pending *set;

	OK(cow_pending_open(region, "counts", &set));
	OK(cow_pending_deliver(set, 0, 0, false, NULL));
}

Test(stopped, a_wait_for_a_node_names_one_that_is_stopped_in_it)
{
	cow_pending_layout *layout;
	cow_pending *set;

	OK(cow_pending_layout_new(&layout));
	OK(cow_pending_layout_add_claimable(layout, 1, NULL));
	OK(cow_pending_create(region, "counts", layout, &set));
	stop_at("claims.locked", deliver);
	BLAMES(cow_pending_wait(set, 0, COW_NODE_READY, 10, NULL));
	OK(kill(stopped, SIGCONT));
	OK(cow_pending_wait(set, 0, COW_NODE_READY, -1, NULL));
	cow_pending_close(set);
	cow_pending_layout_free(layout);
	finish();
}

static int stop_creating(cow_region *in, void *arg, cow_buf **out)
{
	raise(SIGSTOP);
	return create(in, arg, out);
}

static void create_slowly(void)
{
	cow_buf *buf;

	OK(cow_lookup_or_create(region, "x", stop_creating, NULL, -1, &buf));
}

Test(stopped, a_wait_for_a_creator_names_it)
{
	cow_buf *buf;

	stop_at("none", create_slowly);
	BLAMES(cow_lookup_or_create(region, "x", create, NULL, 10, &buf));
	finish();
}

static void look_up(void)
{
	t_lookup(region, "x");
}

static void publish_seed_2(void)
{
	t_publish(region, "x", 100, 2);
}

Test(stopped, one_that_holds_up_a_repair_is_named_and_nothing_is_lost)
{
	cow_buf *held, *buf;
	pid_t pid;

	t_publish(region, "x", 100, 1);
	held = t_lookup(region, "x");
	stop_at("hold.looked_up", look_up);
	IN_CHILD (pid) {
		cw_testing_arm("name.versioned", 1, SIGKILL);
		publish_seed_2();
	}
	EQUAL(t_wait(pid), SIGKILL);
	BLAMES(cow_alloc_wait(region, 3 * MIB, 0, 10, &buf));
	CHECK(t_error_says("repair"));
	cow_release(held);
	finish();
}

Test(stopped, a_death_in_a_section_beside_a_stop_in_one_holds_nobody_up)
{
	pid_t pid;

	t_publish(region, "x", 100, 1);
	stop_at("hold.looked_up", look_up);
	IN_CHILD (pid) {
		cw_testing_arm("hold.looked_up", 1, SIGKILL);
		look_up();
	}
	EQUAL(t_wait(pid), SIGKILL);
	EQUAL(t_stat(region, COW_STAT_REPAIRS), 0);
	publish_seed_2();
	OK(kill(stopped, SIGCONT));
	t_join(stopped);
	stopped = 0;
	EQUAL(t_stat(region, COW_STAT_REPAIRS), 1);
	finish();
}

Test(stopped, a_lookup_gives_the_version_that_goes_with_its_bytes)
{
	uint64_t version = 0;
	cow_buf *buf;

	t_publish(region, "x", 100, 1);
	stop_at("name.versioned", publish_seed_2);
	OK(cow_lookup_newer(region, "x", &version, 0, &buf));
	CHECK(version == 1 && t_holds(buf, 1));
	cow_release(buf);
	FAILS(cow_lookup_newer(region, "x", &version, 0, &buf), ETIMEDOUT, "waiting for 'x'");
	OK(kill(stopped, SIGCONT));
	OK(cow_lookup_newer(region, "x", &version, -1, &buf));
	CHECK(version == 2 && t_holds(buf, 2));
	cow_release(buf);
	finish();
}

static void publish_many(void)
{
	char name[32];

	for (int i = 0; i < 100; i++) {
		snprintf(name, sizeof(name), "name %d", i);
		t_publish(region, name, 100, i);
	}
}

Test(stopped, names_are_found_while_their_chain_is_cut)
{
	char name[32];
	cow_buf *buf;

	publish_many();
	stop_at("name.split", publish_seed_2);
	for (int i = 0; i < 100; i++) {
		snprintf(name, sizeof(name), "name %d", i);
		buf = t_lookup(region, name);
		CHECK(t_holds(buf, i));
		cow_release(buf);
	}
	FAILS(cow_lookup(region, "none", &buf), ENOENT, "none");
	finish();
}

static const size_t sizes[] = { 64, 5000, 16 * KIB, 100 * KIB, MIB, 3 * MIB };

static size_t size_for(int item)
{
	return sizes[item % 50 ? item % 4 : 4 + item / 50 % 2];
}

/* Buffers, tensors and clones of tensors take turns. */
static void produce(cow_queue *queue, int from, int to)
{
	for (int item = from; item < to; item++) {
		size_t size = size_for(item);
		cow_buf *buf = item % 3 ? tensor(size, item) : t_buffer(region, size, 0, item);
		cow_buf *kept = item % 3 == 2 ? t_clone(buf) : NULL;

		OK(cow_queue_push(queue, buf, item, -1));
		cow_release(kept);
	}
}

Test(stopped, a_pipeline_of_two_processes_goes_on_without_the_lock)
{
	cow_queue *queue = t_queue(region, "queue", 16, COW_CONSUMER);
	int *phase = t_shared(sizeof(*phase));
	pid_t producer;

	IN_CHILD (producer) {
		cow_queue *output = t_queue(region, "queue", 0, COW_PRODUCER);

		produce(output, 0, 100);
		t_await(phase, 1);
		produce(output, 100, ITEMS);
		cow_queue_close(output);
	}
	for (int item = 0; item < ITEMS; item++) {
		if (item == 100) {
			stop_in_the_lock();
			t_post(phase);
		}
		t_expect_item(queue, item);
	}
	t_join(producer);
	FAILS(t_try_pop(queue), EPIPE, "have gone");
	EQUAL(t_queue_info(queue).finished, 1);
	cow_queue_close(queue);
	finish();
}

Test(stopped, the_steady_state_of_one_process_never_takes_the_lock)
{
	cow_queue *queue = t_queue(region, "queue", 16, COW_PRODUCER | COW_CONSUMER);
	struct cw_header *header = region->core.header;
	uint64_t version = 1, epoch = 0;
	cow_buf *buf = tensor(100 * KIB, 1);

	OK(cow_publish(buf, "x"));
	cow_release(buf);
	for (int item = 0; item < ITEMS; item++) {
		/* The chores take it, briefly, four times a second. */
		header->tick_ms = cw_os_wall_ms();
		if (item == 300)
			epoch = header->epoch;
		produce(queue, item, item + 1);
		t_expect_item(queue, item);
		EQUAL(cow_lookup_newer(region, "x", &version, 0, &buf), -ETIMEDOUT);
		cow_release(t_lookup(region, "x"));
	}
	EQUAL(header->epoch, epoch);
	cow_queue_close(queue);
	finish();
}

static cow_buf *held[3];

static void release_all(void)
{
	for (size_t i = 0; i < CW_COUNT(held); i++)
		cow_release(held[i]);
}

Test(stopped, joining_forking_reporting_releasing_and_exit_do_not_wait)
{
	char name[256];
	pid_t pid;

	snprintf(name, sizeof(name), "%s", cow_region_name(region));
	t_publish(region, "x", 100, 1);
	held[0] = t_buffer(region, 100, COW_SHARED, 2);
	held[1] = t_buffer(region, 5 * MIB, COW_SPARSE, 3);
	held[2] = tensor(100 * KIB, 4);
	stop_in_the_lock();
	IN_CHILD (pid) {
		CHECK(t_holds(held[0], 2) && t_holds(held[2], 4));
		release_all();
		cow_region_close(region);
		OK(cow_region_open(name, 0, COW_EXISTING, &region));
		held[0] = t_lookup(region, "x");
		held[1] = held[2] = NULL;
		CHECK(t_holds(held[0], 1));
		EQUAL(t_stat(region, COW_STAT_NAMES), 1);
		release_all();
		cow_region_close(region);
	}
	t_join(pid);
	release_all();
	finish();
}

static void *allocate_untimed(void *unused)
{
	cow_release(t_buffer(region, 3 * MIB, 0, 1));
	return unused;
}

static void *fork_once(void *unused)
{
	pid_t pid;

	IN_CHILD (pid) {
	}
	t_join(pid);
	return unused;
}

Test(stopped, a_timeout_holds_beside_a_thread_that_waits_and_one_that_forks)
{
	pthread_t threads[2];
	cow_buf *buf;

	stop_in_the_lock();
	OK(pthread_create(&threads[0], NULL, allocate_untimed, NULL));
	while (!cw_load(&cw_stalled_threads))
		usleep(1000);
	OK(pthread_create(&threads[1], NULL, fork_once, NULL));
	for (int i = 0; i < 5; i++)
		BLAMES(cow_alloc_wait(region, 5 * MIB, 0, 10, &buf));
	OK(kill(stopped, SIGCONT));
	for (int i = 0; i < 2; i++)
		OK(pthread_join(threads[i], NULL));
	finish();
}

static void ignore(int signal)
{
	(void)signal;
}

Test(stopped, a_signal_ends_a_timed_wait_for_the_lock)
{
	cow_buf *buf;

	stop_in_the_lock();
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	ualarm(20000, 20000);
	FAILS(cow_alloc_wait(region, 3 * MIB, 0, -1, &buf), EINTR, culprit);
	ualarm(0, 0);
	finish();
}

static int creating;

static int create_until_cancelled(cow_region *in, void *arg, cow_buf **out)
{
	t_post(&creating);
	pause();
	return create(in, arg, out);
}

static void *create_in_thread(void *unused)
{
	cow_buf *buf;

	cow_lookup_or_create(region, "x", create_until_cancelled, NULL, -1, &buf);
	return unused;
}

Test(stopped, a_cancelled_creator_gives_up_its_claim_even_without_the_lock)
{
	pthread_t thread;
	cow_buf *buf;

	OK(pthread_create(&thread, NULL, create_in_thread, NULL));
	t_await(&creating, 1);
	stop_in_the_lock();
	OK(pthread_cancel(thread));
	OK(pthread_join(thread, NULL));
	OK(kill(stopped, SIGCONT));
	OK(cow_lookup_or_create(region, "x", create, NULL, 5000, &buf));
	CHECK(t_holds(buf, 1));
	cow_release(buf);
	finish();
}
