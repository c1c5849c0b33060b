/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Bad arguments, failing allocations and damaged bytes. */
#include <criterion/criterion.h>
#include <string.h>

#include "sync/counts.h"
#include "sync/helpers.h"
#include "sync/queue.h"

static cow_region *region;
static cow_queue *queue, *no_queue;
static cow_pending *set, *no_set;

static void open_both(void)
{
	region = t_region(64 * MIB);
	queue = t_queue(region, "queue", 4, COW_PRODUCER | COW_CONSUMER);
	set = t_one_node(region, "counts", 9, 9);
}

static void close_both(void)
{
	CHECK(!no_queue && !no_set);
	OK(cow_queue_unlink(region, "queue"));
	OK(cow_pending_unlink(region, "counts"));
	cow_queue_close(queue);
	cow_pending_close(set);
	t_region_done(region);
}

TestSuite(errors, .init = open_both, .timeout = 60);

static int ignore_node(cow_node node, const struct cow_counts *counts, void *arg)
{
	(void)node, (void)counts, (void)arg;
	return 0;
}

Test(errors, name_of_another_kind_is_refused_and_left_alone)
{
	cow_buf *buf = t_buffer(region, 10, 0, 1);
	struct cow_queue_info info;
	cow_region *inspector;

	FAILS(cow_queue_open(region, "counts", 1, 0, &no_queue), EPROTOTYPE, "not a queue");
	FAILS(cow_queue_unlink(region, "counts"), EPROTOTYPE, "not a queue");
	FAILS(cow_pending_open(region, "queue", &no_set), EPROTOTYPE, "is a queue");
	FAILS(cow_pending_clone(set, "queue", &no_set), EPROTOTYPE, "is a queue");
	FAILS(cow_pending_clone(set, "counts", &no_set), EEXIST, "'counts' exists");
	FAILS(cow_pending_unlink(region, "queue"), EPROTOTYPE, "is a queue");
	FAILS(cow_publish(buf, "queue"), EPROTOTYPE, "is a queue");
	OK(cow_region_open(cow_region_name(region), 0, COW_INSPECT, &inspector));
	FAILS(cow_queue_inspect(inspector, "counts", &info), EPROTOTYPE, "not a queue");
	cow_region_close(inspector);
	cow_release(buf);
	close_both();
}

Test(errors, bad_arguments_of_queues_are_named)
{
	cow_queue *idle = t_queue(region, "queue", 0, 0);
	cow_buf *buf = t_buffer(region, 10, 0, 1);
	char name[COW_NAME_MAX + 2] = { 0 };

	memset(name, 'n', COW_NAME_MAX + 1);
	FAILS(cow_queue_open(region, name, 1, 0, &no_queue), ENAMETOOLONG, "at most");
	FAILS(cow_queue_open(region, NULL, 1, 0, &no_queue), EINVAL, "empty");
	FAILS(cow_queue_open(NULL, "new", 1, 0, &no_queue), EINVAL, "no region");
	FAILS(cow_queue_open(region, "new", 1, 4, &no_queue), EINVAL, "unknown roles");
	FAILS(cow_queue_open(region, "new", SIZE_MAX, 0, &no_queue), ERANGE, "past the limit");
	FAILS(cow_queue_open(region, "new", COW_QUEUE_MAX, 0, &no_queue), ENOSPC, "budget");
	FAILS(cow_queue_unlink(region, "new"), ENOENT, "'new'");
	FAILS(cow_queue_push(idle, buf, 0, 0), EPERM, "not opened as a producer");
	FAILS(t_try_pop(idle), EPERM, "not opened as a consumer");
	FAILS(cow_queue_push(queue, NULL, 0, 0), EINVAL, "NULL");
	FAILS(cow_queue_push(NULL, buf, 0, 0), EINVAL, "NULL");
	FAILS(cow_queue_pop(queue, 0, NULL, NULL), EINVAL, "nowhere");
	FAILS(t_try_pop(NULL), EINVAL, "no handle");
	FAILS(cow_queue_stat(queue, NULL), EINVAL, "nowhere");
	cow_release(buf);
	cow_queue_close(idle);
	close_both();
}

Test(errors, bad_arguments_of_counts_are_named)
{
	cow_pending_layout *layout;
	cow_pending *empty;

	OK(cow_pending_layout_new(&layout));
	FAILS(cow_pending_layout_add(layout, 1, UINT32_MAX, NULL), ERANGE, "past the limit");
	FAILS(cow_pending_layout_add_claimable(layout, COW_INPUTS_MAX + 1, NULL), ERANGE, "65536");
	OK(cow_pending_create(region, NULL, layout, &empty));
	FAILS(cow_pending_get(empty, 0, NULL), ERANGE, "it has 0 nodes");
	cow_pending_close(empty);
	FAILS(cow_pending_create(region, "", layout, &no_set), EINVAL, "empty");
	FAILS(cow_pending_create(region, "new", NULL, &no_set), EINVAL, "no layout");
	for (int node = 0; node < COW_NODES_MAX; node++)
		OK(cow_pending_layout_add(layout, 8, 0, NULL));
	FAILS(cow_pending_layout_add(layout, 8, 0, NULL), ERANGE, "the limit");
	FAILS(cow_pending_create(region, "new", layout, &no_set), ENOSPC, "budget");
	cow_pending_layout_free(layout);
	FAILS(cow_pending_open(region, "new", &no_set), ENOENT, "'new'");
	FAILS(cow_pending_activate(set, 1, false, NULL), ERANGE, "'counts': it has 1 nodes");
	FAILS(cow_pending_activate(NULL, 0, false, NULL), EINVAL, "no handle");
	FAILS(cow_pending_claim(set, 0, 0), ENOTSUP, "not claimable");
	FAILS(cow_pending_wait(set, 0, 4, 0, NULL), EINVAL, "no state");
	close_both();
}

/* Fail each allocation or system call of @call in turn, and check @unchanged each time. */
#define FAIL_IN_TURN(call, unchanged)                   \
	for (unsigned nth = 1;; nth++) {                \
		int err = (cw_testing_fail(nth), call); \
                                                        \
		cw_testing_fail(0);                     \
		if (!err) {                             \
			CHECK(nth > 1);                 \
			break;                          \
		}                                       \
		CHECK(unchanged);                       \
		OK(cow_region_check(region));           \
	}

Test(errors, open_that_fails_anywhere_leaves_nothing_behind)
{
	cow_queue *second;
	cow_pending *clone;

	FAIL_IN_TURN(cow_queue_open(region, "new", 1 << 18, COW_PRODUCER, &second),
		     t_stat(region, COW_STAT_NAMES) == 2);
	EQUAL(t_queue_info(second).died + t_queue_info(second).finished, 0);
	OK(cow_queue_unlink(region, "new"));
	cow_queue_close(second);
	FAIL_IN_TURN(cow_pending_clone(set, "new", &clone), t_stat(region, COW_STAT_NAMES) == 2);
	OK(cow_pending_unlink(region, "new"));
	cow_pending_close(clone);
	FAIL_IN_TURN(cow_pending_inspect(region, "counts", ignore_node, NULL), err == -ENOMEM);
	close_both();
}

Test(errors, push_or_pop_that_fails_anywhere_loses_nothing)
{
	cow_buf *buf = t_buffer(region, MIB, 0, 1), *base;
	char *data = t_map(buf);
	uint64_t tag = 0;

	base = t_clone(buf);
	data[5] = 42;
	OK(cow_tensor_describe(buf, &(struct cow_layout){ COW_UINT8, 1, 0, { MIB }, { 1 } }));
	FAIL_IN_TURN(cow_queue_push(queue, buf, 7, 0), data[5] == 42 && !t_queue_info(queue).depth);
	t_push(queue, region, 10, 8);
	FAIL_IN_TURN(cow_queue_pop(queue, 0, &buf, &tag), !tag && t_queue_info(queue).depth == 2);
	CHECK(tag == 7 && ((const char *)cow_tensor_data(buf))[5] == 42 && t_holds(base, 1));
	cow_release(buf);
	cow_release(base);
	close_both();
}

/* Make @check while @field is damaged. */
#define WITH(field, value, check)        \
	do {                             \
		uint64_t good = (field); \
                                         \
		(field) = (value);       \
		check;                   \
		(field) = good;          \
	} while (0)

static void queue_is_refused(const char *words)
{
	FAILS(cow_queue_open(region, "queue", 1, COW_PRODUCER, &no_queue), EUCLEAN, words);
	FAILS(cow_queue_inspect(region, "queue", &(struct cow_queue_info){ 0 }), EUCLEAN, words);
}

Test(errors, damaged_queue_is_refused_by_name)
{
	struct cw_ring *ring = cw_ring_of(queue);

	t_push(queue, region, 10, 1);
	WITH(ring->capacity, 0, queue_is_refused("queue 'queue': damaged: its capacity"));
	WITH(ring->capacity, 5, queue_is_refused("capacity"));
	WITH(ring->roles[0], UINT32_MAX, queue_is_refused("roles"));
	WITH(ring->roles[1], ring->roles[0], queue_is_refused("roles"));
	WITH(ring->sides[CW_PRODUCING].position, 5, queue_is_refused("positions"));
	WITH(ring->sides[CW_PRODUCING].passed, 1, queue_is_refused("positions"));
	WITH(ring->sides[CW_CONSUMING].position, 3, queue_is_refused("positions"));
	WITH(ring->slots[0].hold, UINT32_MAX, FAILS(t_try_pop(queue), EUCLEAN, "its first item"));
	WITH(ring->slots[0].hold, queue->object.hold,
	     FAILS(t_try_pop(queue), EUCLEAN, "its first item"));
	t_expect_item(queue, 1);
	close_both();
}

static void set_is_refused(void)
{
	FAILS(cow_pending_open(region, "counts", &no_set), EUCLEAN, "'counts': damaged");
	FAILS(cow_pending_inspect(region, "counts", ignore_node, NULL), EUCLEAN, "damaged");
}

Test(errors, damaged_set_is_refused_by_name)
{
	struct cw_set *shared = set->object.bytes;

	WITH(shared->nodes, 2, set_is_refused());
	WITH(shared->nodes, UINT32_MAX, set_is_refused());
	WITH(shared->stretch_count, UINT32_MAX, set_is_refused());
	WITH(shared->stretches[0].nodes, 2, set_is_refused());
	WITH(shared->stretches[0].kind, CW_NODE_PACKED, set_is_refused());
	WITH(shared->stretches[0].kind, CW_NODE_CLAIMABLE, set_is_refused());
	WITH(shared->stretches[0].kind, CW_NODE_KINDS, set_is_refused());
	WITH(shared->stretches[0].max_dead, UINT32_MAX, set_is_refused());
	close_both();
}
