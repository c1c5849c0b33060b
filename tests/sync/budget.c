/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Waiting for budget, and making a COW_SHARED buffer an ordinary one. */
#include <criterion/criterion.h>
#include <signal.h>

#include "buffer/buffer.h"
#include "sync/helpers.h"

static cow_region *region;

static void open_region(void)
{
	region = t_region(16 * MIB);
}

TestSuite(budget, .init = open_region, .timeout = 60);
TestSuite(unshare, .init = open_region, .timeout = 60);

Test(budget, wait_times_out_naming_the_limit_and_is_refused_at_once_if_hopeless)
{
	cow_buf *held = t_buffer(region, 10 * MIB, 0, 1), *buf;

	FAILS(cow_alloc_wait(region, 10 * MIB, 0, 0, &buf), ETIMEDOUT, "budget");
	FAILS(cow_alloc_wait(region, 10 * MIB, 0, 20, &buf), ETIMEDOUT, "budget");
	FAILS(cow_alloc_wait(region, 17 * MIB, 0, -1, &buf), ENOSPC, "budget");
	CHECK(t_holds(held, 1));
	cow_release(held);
	t_region_done(region);
}

Test(budget, waiter_gets_what_a_holder_releases_or_dies_with)
{
	int *step = t_shared(sizeof(int));
	cow_buf *buf;
	pid_t pid;

	for (int dies = 0; dies < 2; dies++) {
		IN_CHILD (pid) {
			buf = t_buffer(region, 10 * MIB, 0, 1);
			cw_event_wake(&region->core, &region->core.header->freed);
			t_post(step);
			t_await_sleeper(&region->core.header->freed);
			if (dies)
				raise(SIGKILL);
			cow_release(buf);
			t_await(step, 2);
		}
		t_await(step, 1 + 2 * dies);
		OK(cow_alloc_wait(region, 10 * MIB, 0, -1, &buf));
		t_post(step);
		EQUAL(t_wait(pid), dies ? SIGKILL : 0);
		cow_release(buf);
	}
	t_region_done(region);
}

Test(budget, producer_of_ten_times_the_budget_is_held_back_by_its_consumer)
{
	cow_queue *queue = t_queue(region, "queue", 1000, COW_CONSUMER);
	pid_t pid;

	IN_CHILD (pid) {
		queue = t_queue(region, "queue", 0, COW_PRODUCER);
		for (int tag = 0; tag < 80; tag++) {
			size_t size = (1 + tag % 3) * MIB;
			cow_buf *buf;

			OK(cow_alloc_wait(region, size, 0, T_PATIENCE_MS, &buf));
			t_fill(t_mutable(buf), size, tag);
			OK(cow_queue_push(queue, buf, tag, 0));
		}
	}
	t_await_sleeper(&region->core.header->freed);
	for (int tag = 0; tag < 80; tag++)
		t_expect_item(queue, tag);
	t_join(pid);
	OK(cow_queue_unlink(region, "queue"));
	cow_queue_close(queue);
	t_region_done(region);
}

Test(budget, full_region_can_still_be_drained)
{
	cow_queue *queue = t_queue(region, "queue", 4096, COW_PRODUCER | COW_CONSUMER);
	cow_buf *tensor;
	int pushed = 0;

	while (!cow_tensor_alloc(region, COW_UINT8, (int64_t[]){ 16 * KIB }, 1, 0, &tensor)) {
		t_fill(t_mutable(tensor), 16 * KIB, pushed);
		OK(cow_queue_push(queue, tensor, pushed++, 0));
	}
	CHECK(pushed > 900);
	for (int tag = 0; tag < pushed; tag++)
		t_expect_item(queue, tag);
	cow_queue_close(queue);
}

Test(unshare, waits_for_every_other_holder_and_then_copies_nothing)
{
	cow_queue *queue = t_queue(region, "queue", 1, COW_PRODUCER | COW_CONSUMER);
	cow_buf *buf = t_buffer(region, MIB, COW_SHARED, 1), *other = t_clone(buf);
	const void *data = cow_data(buf);

	FAILS(cow_unshare(buf), EBUSY, "other holders");
	OK(cow_queue_push(queue, other, 0, 0));
	FAILS(cow_unshare(buf), EBUSY, "other holders");
	other = t_pop(queue, NULL);
	t_fill(t_mutable(other), MIB, 2);
	cow_release(other);
	OK(cow_unshare(buf));
	CHECK(!cow_flags(buf) && t_mutable(buf) == data && t_holds(buf, 2));
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	FAILS(cow_unshare(buf), EINVAL, "not COW_SHARED");
	cow_queue_close(queue);
}

Test(unshare, later_holders_are_isolated_whether_or_not_it_was_mapped)
{
	cow_queue *queue = t_queue(region, "queue", 1, COW_PRODUCER | COW_CONSUMER);

	for (int mapped = 0; mapped < 2; mapped++) {
		cow_buf *buf = t_buffer(region, MIB, COW_SHARED, 1), *other;

		if (mapped)
			t_map(buf);
		OK(cow_unshare(buf));
		OK(cow_queue_push(queue, t_clone(buf), 0, 0));
		t_fill(t_mutable(buf), MIB, 2);
		other = t_pop(queue, NULL);
		CHECK(!cow_flags(other) && t_holds(other, 1));
		t_fill(t_mutable(other), MIB, 3);
		CHECK(t_holds(buf, 2));
		cow_release(other);
		cow_release(buf);
	}
	cow_queue_close(queue);
}
