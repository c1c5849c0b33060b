/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Pending counts in packed and large cells. */
#include <criterion/criterion.h>

#include "sync/counts.h"
#include "sync/helpers.h"

#define NODES 300

/* Of nodes on both sides of the border between the two sizes of cell. */
static const uint32_t maxima[] = { 5, 15, 7, 8 };

static cow_region *region;
static cow_pending *set;
static struct cow_counts counts;

static void open_region(void)
{
	region = t_region(64 * MIB);
}

TestSuite(counts, .init = open_region, .timeout = 60);

/* Make the set a fresh one of one node, and give its largest pending count. */
static uint32_t create_one(size_t size)
{
	cow_pending_close(set);
	set = t_one_node(region, NULL, maxima[size], 4);
	return maxima[size];
}

static void expect_node(cow_pending *of, cow_node node, uint32_t pending, uint32_t dead,
			enum cow_node_state state)
{
	struct cow_counts now = t_counts(of, node);

	COUNTS_ARE(now, pending, dead, state);
}

static void create_staircase(const char *name)
{
	cow_pending_layout *layout;
	cow_node node;

	OK(cow_pending_layout_new(&layout));
	for (uint32_t i = 0; i < NODES; i++) {
		OK(cow_pending_layout_add(layout, i, i, &node));
		EQUAL(node, i);
	}
	EQUAL(cow_pending_layout_size(layout), 8 + 8 * (NODES - 8));
	OK(cow_pending_create(region, name, layout, &set));
	cow_pending_layout_free(layout);
	EQUAL(cow_pending_nodes(set), NODES);
}

static uint32_t decrement(cow_node node, uint32_t by)
{
	OK(cow_pending_decrement(set, node, by, &counts));
	return counts.pending;
}

Test(counts, dead_moves_only_while_pending_and_decrement_gives_what_is_left)
{
	create_staircase(NULL);
	for (cow_node node = 0; node < NODES; node++) {
		OK(cow_pending_set(set, node, node));
		expect_node(set, node, node, 0, node ? COW_NODE_NOT_READY : COW_NODE_READY);
	}
	for (cow_node node = 0; node < NODES; node++)
		OK(cow_pending_increment_dead(set, node, NULL));
	for (cow_node node = 0; node < NODES; node++)
		expect_node(set, node, node, !!node, node ? COW_NODE_NOT_READY : COW_NODE_READY);
	EQUAL(decrement(1, 1), 0);
	EQUAL(decrement(3, 1), 2);
	EQUAL(decrement(3, 1), 1);
	EQUAL(decrement(5, 1), 4);
	EQUAL(decrement(5, 3), 1);
	EQUAL(decrement(170, 1), 169);
	EQUAL(decrement(170, 13), 156);
	cow_pending_close(set);
	t_region_done(region);
}

Test(counts, node_takes_one_byte_only_if_both_maxima_are_at_most_7)
{
	cow_pending_layout *layout;
	cow_pending *second;

	OK(cow_pending_layout_new(&layout));
	OK(cow_pending_layout_add(layout, 7, 7, NULL));
	EQUAL(cow_pending_layout_size(layout), 1);
	OK(cow_pending_layout_add(layout, 7, 8, NULL));
	OK(cow_pending_layout_add(layout, COW_PENDING_MAX, 7, NULL));
	EQUAL(cow_pending_layout_size(layout), 17);
	for (int i = 0; i < 1000000; i++)
		OK(cow_pending_layout_add(layout, 3, 1, NULL));
	OK(cow_pending_create(region, NULL, layout, &set));
	OK(cow_pending_create(region, NULL, layout, &second));
	CHECK(set->object.size < 1000200);
	EQUAL(decrement(2, 1), COW_PENDING_MAX - 1);
	EQUAL(decrement(1000002, 2), 1);
	expect_node(set, 1000001, 3, 0, COW_NODE_NOT_READY);
	expect_node(second, 1000002, 3, 0, COW_NODE_NOT_READY);
	cow_pending_close(second);
	cow_pending_layout_free(layout);
}

Test(counts, clone_has_the_same_counts_and_is_independent)
{
	cow_pending *clone;

	create_staircase(NULL);
	for (cow_node node = 1; node < NODES; node++)
		OK(cow_pending_activate(set, node, true, NULL));
	OK(cow_pending_start(set, 1));
	OK(cow_pending_clone(set, "clone", &clone));
	cow_pending_close(clone);
	clone = t_pending(region, "clone");
	expect_node(clone, 1, 0, 1, COW_NODE_STARTED);
	for (cow_node node = 2; node < NODES; node++) {
		OK(cow_pending_set(set, node, 0));
		expect_node(clone, node, node - 1, 1, COW_NODE_NOT_READY);
		OK(cow_pending_set(clone, node, 1));
		expect_node(set, node, 0, 0, COW_NODE_READY);
	}
	OK(cow_pending_unlink(region, "clone"));
	cow_pending_close(clone);
	cow_pending_close(set);
	t_region_done(region);
}

Test(counts, node_goes_through_four_states_and_takes_no_other_way)
{
	for (size_t size = 0; size < CW_COUNT(maxima); size++) {
		uint32_t max = create_one(size);

		expect_node(set, 0, max, 0, COW_NODE_NOT_READY);
		FAILS(cow_pending_start(set, 0), EPERM, "node 0 is not ready");
		FAILS(cow_pending_complete(set, 0), EPERM, "cannot be completed");
		EQUAL(decrement(0, max), 0);
		CHECK(counts.became_ready);
		FAILS(cow_pending_complete(set, 0), EPERM, "node 0 is ready");
		expect_node(set, 0, 0, 0, COW_NODE_READY);
		OK(cow_pending_start(set, 0));
		FAILS(cow_pending_start(set, 0), EPERM, "node 0 is started");
		expect_node(set, 0, 0, 0, COW_NODE_STARTED);
		OK(cow_pending_complete(set, 0));
		FAILS(cow_pending_start(set, 0), EPERM, "node 0 is completed");
		FAILS(cow_pending_complete(set, 0), EPERM, "node 0 is completed");
		FAILS(cow_pending_activate(set, 0, false, NULL), ERANGE, "has 0 pending");
		OK(cow_pending_mark_live(set, 0, &counts));
		OK(cow_pending_increment_dead(set, 0, &counts));
		COUNTS_ARE(counts, 0, 0, COW_NODE_COMPLETED);
		CHECK(!counts.became_ready);
		OK(cow_pending_set(set, 0, 2));
		expect_node(set, 0, 2, 0, COW_NODE_NOT_READY);
	}
}

Test(counts, mark_live_clears_the_lowest_bit_once)
{
	for (size_t size = 0; size < CW_COUNT(maxima); size++) {
		uint32_t max = create_one(size);

		for (int times = 0; times < 2; times++) {
			OK(cow_pending_mark_live(set, 0, &counts));
			COUNTS_ARE(counts, max - max % 2, 0, COW_NODE_NOT_READY);
		}
		OK(cow_pending_set(set, 0, 1));
		for (int times = 0; times < 2; times++) {
			OK(cow_pending_mark_live(set, 0, &counts));
			CHECK(!counts.pending && counts.became_ready == !times);
		}
	}
}

Test(counts, activation_gives_both_counts_and_changes_neither_if_it_fails)
{
	for (size_t size = 0; size < CW_COUNT(maxima); size++) {
		uint32_t max = create_one(size);

		OK(cow_pending_activate(set, 0, false, &counts));
		COUNTS_ARE(counts, max - 1, 0, COW_NODE_NOT_READY);
		OK(cow_pending_activate(set, 0, true, &counts));
		COUNTS_ARE(counts, max - 2, 1, COW_NODE_NOT_READY);
		for (int dead = 2; dead <= 4; dead++)
			OK(cow_pending_increment_dead(set, 0, NULL));
		FAILS(cow_pending_increment_dead(set, 0, NULL), ERANGE, "at most 4 dead");
		FAILS(cow_pending_activate(set, 0, true, NULL), ERANGE, "at most 4 dead");
		FAILS(cow_pending_decrement(set, 0, max - 1, NULL), ERANGE, "fewer than");
		FAILS(cow_pending_set(set, 0, max + 1), ERANGE, "at most");
		expect_node(set, 0, max - 2, 4, COW_NODE_NOT_READY);
	}
}

#define WORKERS 4

/* Neighbouring packed cells share a word of memory. */
Test(counts, exactly_one_process_sees_each_node_become_ready_and_one_starts_it)
{
	struct {
		int started, saw[NODES], ran[NODES];
	} *shared = t_shared(sizeof(*shared));
	pid_t pids[WORKERS];

	create_staircase("counts");
	for (int worker = 0; worker < WORKERS; worker++) {
		IN_CHILD (pids[worker]) {
			set = t_pending(region, "counts");
			t_post(&shared->started);
			t_await(&shared->started, WORKERS);
			for (cow_node node = NODES; --node;) {
				for (cow_node input = worker; input < node; input += WORKERS) {
					OK(cow_pending_activate(set, node, input % 2, &counts));
					cw_add(&shared->saw[node], counts.became_ready);
				}
				OK(cow_pending_wait(set, node, COW_NODE_READY, T_PATIENCE_MS,
						    NULL));
				cw_add(&shared->ran[node], !cow_pending_start(set, node));
			}
		}
	}
	for (int worker = 0; worker < WORKERS; worker++)
		t_join(pids[worker]);
	for (cow_node node = 1; node < NODES; node++) {
		CHECK(shared->saw[node] == 1 && shared->ran[node] == 1);
		expect_node(set, node, 0, node / 2, COW_NODE_STARTED);
	}
}

Test(counts, waiter_sleeps_until_its_state_or_its_timeout)
{
	pid_t pid;

	set = t_one_node(region, "counts", 2, 0);
	FAILS(cow_pending_wait(set, 0, COW_NODE_READY, 0, NULL), ETIMEDOUT, "with 2 pending");
	IN_CHILD (pid) {
		set = t_pending(region, "counts");
		t_await_sleeper(cw_node_event(set, 0));
		decrement(0, 2);
		OK(cow_pending_start(set, 0));
		t_await_sleeper(cw_node_event(set, 0));
		OK(cow_pending_complete(set, 0));
	}
	OK(cow_pending_wait(set, 0, COW_NODE_COMPLETED, -1, &counts));
	COUNTS_ARE(counts, 0, 0, COW_NODE_COMPLETED);
	OK(cow_pending_wait(set, 0, COW_NODE_READY, 0, NULL));
	t_join(pid);
	OK(cow_pending_set(set, 0, 0));
	FAILS(cow_pending_wait(set, 0, COW_NODE_COMPLETED, 5, NULL), ETIMEDOUT, "it is ready");
}

static int check_step(cow_node node, const struct cow_counts *found, void *next)
{
	EQUAL(node, (*(cow_node *)next)++);
	EQUAL(found->pending, node - (node == 100));
	EQUAL(found->dead, node == 100);
	return node == NODES - 1 ? 42 : 0;
}

Test(counts, inspector_reads_every_node)
{
	cow_region *inspector;

	create_staircase("counts");
	OK(cow_pending_activate(set, 100, true, NULL));
	OK(cow_region_open(cow_region_name(region), 0, COW_INSPECT, &inspector));
	EQUAL(cow_pending_inspect(inspector, "counts", check_step, &(cow_node){ 0 }), 42);
	EQUAL(cow_pending_inspect(region, "counts", check_step, &(cow_node){ 0 }), 42);
	FAILS(cow_pending_inspect(inspector, "none", check_step, NULL), ENOENT, "'none'");
	cow_region_close(inspector);
}
