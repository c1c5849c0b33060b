/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Inputs that are claimed, and claimers that die. */
#include <criterion/criterion.h>
#include <signal.h>
#include <unistd.h>

#include "sync/counts.h"
#include "sync/helpers.h"

#define INPUTS 100

static cow_region *region;
static cow_pending *set;
static struct cow_counts counts;

static void create_set(void)
{
	region = t_region(64 * MIB);
	set = t_one_node(region, "counts", INPUTS, T_CLAIMABLE);
}

TestSuite(claims, .init = create_set, .timeout = 60);

/* A process that has claimed @input, and does no more. */
static pid_t start_claimer(uint32_t input)
{
	int *claimed = t_shared(sizeof(int));
	pid_t pid;

	IN_CHILD (pid) {
		OK(cow_pending_claim(t_pending(region, "counts"), 0, input));
		t_post(claimed);
		pause();
	}
	t_await(claimed, 1);
	return pid;
}

Test(claims, input_is_claimed_by_one_and_counted_once)
{
	pid_t pid = start_claimer(7);

	FAILS(cow_pending_claim(set, 0, 7), EBUSY, "input 7 of node 0 is claimed");
	FAILS(cow_pending_deliver(set, 0, 7, false, NULL), EBUSY, "is claimed");
	FAILS(cow_pending_set(set, 0, 1), EBUSY, "input 7");
	OK(cow_pending_claim(set, 0, 8));
	EQUAL(t_input(set, 0, 8), COW_INPUT_CLAIMED);
	OK(cow_pending_deliver(set, 0, 8, false, NULL));
	OK(cow_pending_deliver(set, 0, 9, true, &counts));
	COUNTS_ARE(counts, INPUTS - 2, 1, COW_NODE_NOT_READY);
	FAILS(cow_pending_deliver(set, 0, 8, false, NULL), EALREADY, "delivered already");
	FAILS(cow_pending_claim(set, 0, 9), EALREADY, "dead already");
	FAILS(cow_pending_claim(set, 0, INPUTS), ERANGE, "no input 100");
	FAILS(cow_pending_activate(set, 0, false, NULL), ENOTSUP, "have to be delivered");
	t_kill(pid);
	for (int times = 0; times < 2; times++) {
		counts = t_counts(set, 0);
		COUNTS_ARE(counts, INPUTS - 3, 2, COW_NODE_NOT_READY);
	}
	EQUAL(t_input(set, 0, 7), COW_INPUT_DEAD);
}

Test(claims, stopped_claimer_is_not_dead)
{
	pid_t pid = start_claimer(0);

	OK(kill(pid, SIGSTOP));
	FAILS(cow_pending_wait(set, 0, COW_NODE_READY, 60, NULL), ETIMEDOUT, "100 pending");
	t_kill(pid);
}

#define WAITERS 3

Test(claims, death_of_the_last_claimer_wakes_all_waiters_and_one_sees_it_first)
{
	int *shared = t_shared(sizeof(int[2])), *waiting = shared, *first = shared + 1;
	pid_t claimer, waiters[WAITERS];

	OK(cow_pending_set(set, 0, 2));
	claimer = start_claimer(1);
	OK(cow_pending_deliver(set, 0, 0, false, NULL));
	for (int i = 0; i < WAITERS; i++) {
		IN_CHILD (waiters[i]) {
			set = t_pending(region, "counts");
			t_post(waiting);
			OK(cow_pending_wait(set, 0, COW_NODE_READY, T_PATIENCE_MS, &counts));
			COUNTS_ARE(counts, 0, 1, COW_NODE_READY);
			cw_add(first, counts.became_ready);
		}
	}
	t_await(waiting, WAITERS);
	t_await_sleeper(cw_node_event(set, 0));
	t_kill(claimer);
	for (int i = 0; i < WAITERS; i++)
		t_join(waiters[i]);
	EQUAL(*first, 1);
	OK(cow_pending_start(set, 0));
	OK(cow_pending_complete(set, 0));
	counts = t_counts(set, 0);
	COUNTS_ARE(counts, 0, 1, COW_NODE_COMPLETED);
}

Test(claims, waiter_for_completion_leaves_became_ready_to_whoever_would_run_the_node)
{
	OK(cow_pending_set(set, 0, 1));
	t_kill(start_claimer(0));
	FAILS(cow_pending_wait(set, 0, COW_NODE_COMPLETED, 1, NULL), ETIMEDOUT, "completed");
	OK(cow_pending_wait(set, 0, COW_NODE_READY, T_PATIENCE_MS, &counts));
	CHECK(counts.became_ready);
}

Test(claims, claim_is_the_process_s_and_neither_a_handle_s_nor_a_child_s)
{
	cow_pending *second = t_pending(region, "counts");
	pid_t pid;

	OK(cow_pending_claim(second, 0, 0));
	cow_pending_close(second);
	IN_CHILD (pid)
		FAILS(cow_pending_deliver(t_pending(region, "counts"), 0, 0, false, NULL), EBUSY,
		      "is claimed");
	t_join(pid);
	EQUAL(t_counts(set, 0).dead, 0);
	OK(cow_pending_deliver(set, 0, 0, false, NULL));
}

Test(claims, clone_has_the_counted_inputs_and_none_of_the_claims)
{
	pid_t pid = start_claimer(0);
	cow_pending *clone;

	OK(cow_pending_deliver(set, 0, 1, true, NULL));
	OK(cow_pending_clone(set, NULL, &clone));
	t_kill(pid);
	counts = t_counts(clone, 0);
	COUNTS_ARE(counts, INPUTS - 1, 1, COW_NODE_NOT_READY);
	EQUAL(t_input(clone, 0, 0), COW_INPUT_OPEN);
	EQUAL(t_input(clone, 0, 1), COW_INPUT_DEAD);
	EQUAL(t_counts(set, 0).dead, 2);
	cow_pending_close(clone);
}

Test(claims, node_that_is_set_again_forgets_the_dead)
{
	t_kill(start_claimer(0));
	OK(cow_pending_deliver(set, 0, 1, true, NULL));
	OK(cow_pending_set(set, 0, 3));
	counts = t_counts(set, 0);
	COUNTS_ARE(counts, 3, 0, COW_NODE_NOT_READY);
	for (uint32_t input = 0; input < INPUTS; input++)
		EQUAL(t_input(set, 0, input), input < 3 ? COW_INPUT_OPEN : COW_INPUT_DELIVERED);
}

#define WORKERS 64
#define SLICE (16 * KIB)

Test(claims, sixty_four_workers_fill_one_array_and_the_slices_of_the_dead_are_redone)
{
	cow_buf *array = t_buffer(region, WORKERS * SLICE, COW_SHARED, 999);
	char *data = t_mutable(array);
	pid_t pids[WORKERS];

	OK(cow_pending_set(set, 0, WORKERS));
	for (int worker = 0; worker < WORKERS; worker++) {
		IN_CHILD (pids[worker]) {
			set = t_pending(region, "counts");
			OK(cow_pending_claim(set, 0, worker));
			if (worker % 8 == 5)
				raise(SIGKILL);
			t_fill(data + worker * SLICE, SLICE, worker);
			cow_release(array);
			OK(cow_pending_deliver(set, 0, worker, false, NULL));
		}
	}
	OK(cow_pending_wait(set, 0, COW_NODE_READY, T_PATIENCE_MS, &counts));
	EQUAL(counts.dead, WORKERS / 8);
	OK(cow_unshare(array));
	for (int worker = 0; worker < WORKERS; worker++) {
		if (t_input(set, 0, worker) == COW_INPUT_DEAD)
			t_fill(data + worker * SLICE, SLICE, worker);
		CHECK(t_filled(data + worker * SLICE, SLICE, worker));
		EQUAL(t_wait(pids[worker]), worker % 8 == 5 ? SIGKILL : 0);
	}
	cow_release(array);
	OK(cow_pending_unlink(region, "counts"));
	cow_pending_close(set);
	t_region_done(region);
}
