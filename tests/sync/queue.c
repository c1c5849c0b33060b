/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a queue carries, in which order, and how long it lasts. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "sync/helpers.h"
#include "sync/queue.h"

static cow_region *region;
static cow_queue *queue;

static void open_queue(void)
{
	region = t_region(256 * MIB);
	queue = t_queue(region, "queue", 5, COW_PRODUCER | COW_CONSUMER);
}

/* Whatever a test leaves in the queue goes with it. */
static void close_queue(void)
{
	OK(cow_queue_unlink(region, "queue"));
	cow_queue_close(queue);
	t_region_done(region);
}

TestSuite(queue, .init = open_queue, .timeout = 60);

static cow_buf *pass(cow_buf *buf)
{
	OK(cow_queue_push(queue, buf, 0, 0));
	return t_pop(queue, NULL);
}

/* Release a handle that can be written without a copy. */
static void expect_sole(cow_buf *buf)
{
	const void *data = cow_data(buf);

	CHECK(!cow_is_lazy(buf) && t_mutable(buf) == data);
	cow_release(buf);
}

Test(queue, items_come_out_in_order_with_their_tags_over_many_laps)
{
	uint64_t state = 1, in = 0, out = 0;

	while (out < 2000) {
		if (in == out || (in - out < 5 && t_random(&state) % 2)) {
			t_push(queue, region, t_random(&state) % (40 * KIB), UINT64_MAX - in++);
		} else {
			t_expect_item(queue, UINT64_MAX - out++);
		}
		EQUAL(t_queue_info(queue).depth, in - out);
	}
	EQUAL(t_queue_info(queue).pushed, in);
	close_queue();
}

Test(queue, positions_may_outgrow_a_slots_turn_and_a_holds_owner)
{
	struct cw_ring *ring = cw_ring_of(queue);
	const uint64_t start = (UINT64_C(1) << (CW_OWNER_SHIFT - CW_CONTEXT_BITS)) - 8;

	ring->sides[CW_PRODUCING].position = ring->sides[CW_CONSUMING].position = start;
	for (uint64_t position = start - 8; position < start; position++)
		ring->slots[position % 8].turn = position + 1;
	for (uint64_t tag = 0; tag < 21; tag += 3) {
		for (int i = 0; i < 3; i++)
			t_push(queue, region, 64, tag + i);
		OK(cow_region_check(region));
		for (int i = 0; i < 3; i++)
			t_expect_item(queue, tag + i);
		FAILS(t_try_pop(queue), ETIMEDOUT, "waiting for an item");
	}
	close_queue();
}

Test(queue, takes_exactly_its_capacity_and_a_refused_buffer_stays_the_callers)
{
	cow_buf *buf = t_buffer(region, 100, 0, 9);

	for (int tag = 0; tag < 5; tag++)
		t_push(queue, region, 100, tag);
	FAILS(cow_queue_push(queue, buf, 9, 0), ETIMEDOUT,
	      "queue 'queue': timed out waiting for room");
	FAILS(cow_queue_push(queue, buf, 9, 5), ETIMEDOUT, "waiting for room");
	CHECK(t_holds(buf, 9) && !cow_is_lazy(buf));
	t_expect_item(queue, 0);
	OK(cow_queue_push(queue, buf, 9, 0));
	close_queue();
}

Test(queue, buffer_arrives_at_its_address_with_a_sole_holder)
{
	for (size_t size = 0; size <= 16 * MIB; size = size * 64 + 64) {
		cow_buf *buf = t_buffer(region, size, 0, 1);
		const void *data = cow_data(buf);

		buf = pass(buf);
		CHECK(cow_data(buf) == data && cow_size(buf) == size && t_holds(buf, 1));
		expect_sole(buf);
	}
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	close_queue();
}

Test(queue, mapped_buffer_arrives_with_its_writes_and_no_copy)
{
	cow_buf *buf = t_buffer(region, MIB, 0, 1);

	t_fill(t_map(buf), MIB, 2);
	buf = pass(buf);
	CHECK(t_holds(buf, 2));
	expect_sole(buf);
	EQUAL(t_stat(region, COW_STAT_COPIED), 0);
	close_queue();
}

Test(queue, tensor_arrives_with_its_description_and_a_sole_holder)
{
	struct cow_layout layout;
	cow_buf *tensor, *turned;

	OK(cow_tensor_alloc(region, COW_FLOAT16, (int64_t[]){ 3, 500 }, 2, COW_PINNED, &tensor));
	t_fill(t_mutable(tensor), 3000, 4);
	OK(cow_tensor_permute(tensor, (int[]){ 1, 0 }, &turned));
	cow_release(tensor);
	tensor = pass(turned);
	OK(cow_tensor_layout(tensor, &layout));
	CHECK(layout.dtype == COW_FLOAT16 && layout.shape[0] == 500 && layout.strides[1] == 500);
	CHECK(t_holds(tensor, 4) && cow_flags(tensor) == COW_PINNED);
	expect_sole(tensor);
	close_queue();
}

Test(queue, pushed_clone_and_its_original_do_not_see_each_others_writes)
{
	cow_buf *original = t_buffer(region, MIB, 0, 1), *first, *second;

	first = pass(t_clone(original));
	OK(cow_queue_push(queue, t_clone(original), 0, 0));
	t_fill(t_mutable(first), MIB, 2);
	t_fill(t_mutable(original), MIB, 3);
	second = t_pop(queue, NULL);
	CHECK(t_holds(second, 1) && t_holds(first, 2) && t_holds(original, 3));
	cow_release(original);
	cow_release(first);
	expect_sole(second);
	close_queue();
}

Test(queue, snapshot_of_a_dirtied_mapping_stays_as_it_was_pushed)
{
	cow_buf *buf = t_buffer(region, MIB, 0, 1);
	char *data = t_map(buf);

	for (int generation = 0; generation < 4; generation++) {
		data[0] = generation;
		OK(cow_queue_push(queue, t_clone(buf), generation, 0));
	}
	data[0] = 4;
	OK(cow_queue_push(queue, buf, 4, 0));
	for (int generation = 0; generation <= 4; generation++) {
		buf = t_pop(queue, NULL);
		EQUAL(*(const char *)cow_data(buf), generation);
		cow_release(buf);
	}
	close_queue();
}

static void push_from_callback(void *data)
{
	free(data);
	t_push(queue, region, 10, 2);
}

Test(queue, wrapped_memory_is_copied_and_its_callback_may_use_the_queue)
{
	void *data = malloc(1000);
	cow_buf *buf;

	t_fill(data, 1000, 1);
	OK(cow_wrap(region, data, 1000, push_from_callback, data, &buf));
	OK(cow_queue_push(queue, buf, 1, 0));
	t_expect_item(queue, 1);
	t_expect_item(queue, 2);
	close_queue();
}

Test(queue, buffer_of_another_region_is_copied)
{
	cow_region *other = t_region(16 * MIB);

	t_push(queue, other, 100 * KIB, 7);
	t_region_done(other);
	t_expect_item(queue, 7);
	close_queue();
}

Test(queue, items_wait_under_the_name_while_no_handle_is_open)
{
	t_push(queue, region, 100, 1);
	cow_queue_close(queue);
	OK(cow_region_trim(region));
	queue = t_queue(region, "queue", 1000, COW_CONSUMER);
	EQUAL(t_queue_info(queue).capacity, 5);
	t_expect_item(queue, 1);
	close_queue();
}

Test(queue, unlinked_queue_serves_its_handles_and_its_name_is_free)
{
	cow_queue *old = queue;

	t_push(old, region, 100, 1);
	OK(cow_queue_unlink(region, "queue"));
	FAILS(cow_queue_open(region, "queue", 0, 0, &queue), ENOENT, "'queue'");
	queue = t_queue(region, "queue", 2, COW_CONSUMER);
	t_push(old, region, MIB, 2);
	t_expect_item(old, 1);
	EQUAL(t_queue_info(queue).depth, 0);
	cow_queue_close(old);
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	close_queue();
}

Test(queue, handle_keeps_a_closed_region_attached)
{
	cow_buf *buf;

	t_push(queue, region, 100, 1);
	cow_region_close(region);
	buf = t_pop(queue, NULL);
	cow_queue_close(queue);
	CHECK(t_holds(buf, 1));
	cow_release(buf);
}

Test(queue, inspector_sees_depth_and_roles)
{
	cow_queue *second = t_queue(region, "queue", 0, COW_PRODUCER);
	struct cow_queue_info info;
	cow_region *inspector;

	t_push(queue, region, 1, 0);
	t_push(second, region, 1, 1);
	t_expect_item(queue, 0);
	cow_queue_close(t_queue(region, "queue", 0, COW_PRODUCER));
	OK(cow_region_open(cow_region_name(region), 0, COW_INSPECT, &inspector));
	for (int member = 0; member < 2; member++) {
		OK(cow_queue_inspect(member ? region : inspector, "queue", &info));
		OK(memcmp(&info, &(struct cow_queue_info){ 5, 1, 2, 2, 1, 1, 0 }, sizeof(info)));
	}
	FAILS(cow_queue_open(inspector, "queue", 0, 0, &second), EROFS, "inspection");
	cow_region_close(inspector);
	cow_queue_close(second);
	close_queue();
}

#define CROWD 8
#define EACH 2000

Test(queue, crowd_on_a_small_queue_gets_each_item_once_and_in_its_producers_order)
{
	int *times = t_shared(sizeof(int[CROWD * EACH]));
	pid_t pids[2 * CROWD];

	for (int i = 0; i < CROWD; i++) {
		IN_CHILD (pids[i]) {
			cow_queue *mine = t_queue(region, "queue", 0, COW_PRODUCER);

			for (int item = 0; item < EACH; item++)
				t_push(mine, region, 64, i * EACH + item);
			cow_queue_close(mine);
		}
		IN_CHILD (pids[CROWD + i]) {
			cow_queue *mine = t_queue(region, "queue", 0, COW_CONSUMER);
			uint64_t tag, next[CROWD] = { 0 };
			cow_buf *buf;

			while (!cow_queue_pop(mine, T_PATIENCE_MS, &buf, &tag)) {
				CHECK(t_holds(buf, tag) && tag >= next[tag / EACH]);
				next[tag / EACH] = tag + 1;
				t_post(&times[tag]);
				cow_release(buf);
			}
			CHECK(t_error_says("producers have gone"));
		}
	}
	for (int i = 0; i < CROWD; i++)
		t_join(pids[i]);
	cow_queue_close(queue);
	for (int i = 0; i < CROWD; i++)
		t_join(pids[CROWD + i]);
	for (int tag = 0; tag < CROWD * EACH; tag++)
		EQUAL(times[tag], 1);
	queue = NULL;
	close_queue();
}

Test(queue, racing_creators_end_up_in_one_queue)
{
	int *started = t_shared(sizeof(int));
	struct cow_queue_info info;
	pid_t pids[CROWD];

	for (int i = 0; i < CROWD; i++) {
		IN_CHILD (pids[i]) {
			t_post(started);
			t_await(started, CROWD);
			queue = t_queue(region, "raced", 1 << 16, COW_PRODUCER);
			t_push(queue, region, 8, i);
			cow_queue_close(queue);
		}
	}
	for (int i = 0; i < CROWD; i++)
		t_join(pids[i]);
	OK(cow_queue_inspect(region, "raced", &info));
	CHECK(info.depth == CROWD && info.finished == CROWD && !info.died);
	OK(cow_unpublish(region, "raced"));
	close_queue();
}
