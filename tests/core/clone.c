/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Lazy clones and materializing, in one process. */
#include <criterion/criterion.h>
#include <string.h>

#include "os/util.h"
#include "support/support.h"

TestSuite(clone, .timeout = 60);

static void count_call(void *calls)
{
	++*(int *)calls;
}

Test(clone, wrapped_memory_is_released_once_by_its_last_handle)
{
	cow_region *region = t_region(0);
	char memory[7];
	cow_buf *a, *b;
	int calls = 0;

	OK(cow_wrap(region, memory, sizeof(memory), count_call, &calls, &a));
	b = t_clone(a);
	CHECK(cow_data(b) == memory);
	cow_release(a);
	EQUAL(calls, 0);
	cow_release(b);
	EQUAL(calls, 1);
	OK(cow_wrap(region, memory, sizeof(memory), count_call, &calls, &a));
	cow_release(a);
	EQUAL(calls, 2);
	t_region_done(region);
}

Test(clone, wrapped_memory_is_written_in_place_only_by_a_sole_holder)
{
	cow_region *region = t_region(0);
	char memory[100];
	cow_buf *a, *b;
	int calls = 0;

	t_fill(memory, sizeof(memory), 1);
	OK(cow_wrap(region, memory, sizeof(memory), count_call, &calls, &a));
	b = t_clone(a);
	CHECK(t_mutable(a) != memory && t_holds(a, 1));
	CHECK(t_mutable(b) == memory && t_map(b) == memory);
	cow_release(a);
	a = t_clone(b);
	t_fill(memory, sizeof(memory), 2);
	CHECK(t_holds(a, 1));
	cow_release(b);
	EQUAL(calls, 1);
	cow_release(a);
	t_region_done(region);
}

Test(clone, borrowed_memory_cannot_be_cloned_but_can_be_sent)
{
	cow_region *region = t_region(0);
	cow_buf *buf, *other = NULL;
	cow_ticket ticket;
	char memory[100];

	t_fill(memory, sizeof(memory), 1);
	OK(cow_wrap(region, memory, sizeof(memory), NULL, NULL, &buf));
	FAILS(cow_clone(buf, &other), ENOTSUP, "borrowed");
	FAILS(cow_slice(buf, 0, 1, &other), ENOTSUP, "borrowed");
	CHECK(!other && !cow_is_lazy(buf) && t_mutable(buf) == memory);
	OK(cow_export(buf, 0, &ticket));
	t_fill(t_mutable(buf), sizeof(memory), 2);
	CHECK(t_holds(other = t_import(region, &ticket), 1));
	cow_release(other);
	cow_release(buf);
	t_region_done(region);
}

static void for_each_kind(void (*check)(cow_buf *buf))
{
	static const size_t sizes[] = { 7, 4096, 20000, 100 * KIB, 3 * MIB };
	cow_region *region = t_region(0);

	for (size_t i = 0; i < CW_COUNT(sizes); i++) {
		check(t_buffer(region, sizes[i], 0, 1));
		check(t_buffer(region, sizes[i], COW_PINNED, 1));
	}
	t_region_done(region);
}

static void clones_are_lazy(cow_buf *a)
{
	cow_buf *b, *c;

	CHECK(!cow_is_lazy(a) && t_mutable(a) == cow_data(a));
	b = t_clone(a);
	c = t_clone(b);
	CHECK(a != b && b != c && cow_is_lazy(a) && cow_is_lazy(b) && cow_is_lazy(c));
	CHECK(cow_data(a) == cow_data(b) && cow_data(b) == cow_data(c));
	EQUAL(t_stat(cow_region_of(a), COW_STAT_BUFFERS), 1);
	EQUAL(t_stat(cow_region_of(a), COW_STAT_COPIED), 0);
	cow_release(a);
	cow_release(b);
	cow_release(c);
}

Test(clone, clones_are_lazy_and_give_one_pointer)
{
	for_each_kind(clones_are_lazy);
}

static void last_holder_takes_over(cow_buf *a)
{
	const void *before = cow_data(a);

	cow_release(t_clone(a));
	CHECK(cow_is_lazy(a) && t_mutable(a) == before && !cow_is_lazy(a));
	cow_release(a);
}

Test(clone, last_holder_writes_in_place)
{
	for_each_kind(last_holder_takes_over);
}

static void original_writes(cow_buf *a)
{
	cow_buf *b = t_clone(a);
	const void *before = cow_data(b);

	CHECK(t_mutable(a) != before && t_holds(a, 1) && cow_size(a) == cow_size(b));
	EQUAL(cow_flags(a), cow_flags(b));
	t_fill(t_mutable(a), cow_size(a), 2);
	CHECK(cow_data(b) == before && t_holds(b, 1) && t_mutable(b) == before);
	cow_release(a);
	cow_release(b);
}

Test(clone, write_through_original_is_not_seen_by_clone)
{
	for_each_kind(original_writes);
}

Test(clone, failed_materialize_leaves_the_handle_as_it_was)
{
	cow_region *region = t_region(8 * MIB);
	cow_buf *a = t_buffer(region, 6 * MIB, 0, 1), *b = t_clone(a);
	void *data = NULL;

	FAILS(cow_mutable_data(b, &data), ENOSPC, "8388608");
	CHECK(!data && cow_is_lazy(b) && cow_data(b) == cow_data(a) && t_holds(b, 1));
	cow_release(a);
	CHECK(t_mutable(b) == cow_data(b));
	cow_release(b);
	t_region_done(region);
}

Test(clone, shared_buffers_share_writes_until_unshared)
{
	cow_region *region = t_region(0);
	cow_buf *a = t_buffer(region, 100 * KIB, COW_SHARED, 1), *b = t_clone(a);
	char *data = t_map(a);
	pid_t pid;

	CHECK(!cow_is_lazy(a) && !cow_is_lazy(b) && t_mutable(b) == data);
	IN_CHILD (pid)
		t_fill(t_mutable(b), 100 * KIB, 2);
	t_join(pid);
	CHECK(t_holds(a, 2));
	FAILS(cow_unshare(b), EBUSY, "other holders");
	cow_release(a);
	OK(cow_unshare(b));
	a = t_clone(b);
	CHECK(cow_data(a) == data && t_mutable(b) != data);
	cow_release(a);
	cow_release(b);
	t_region_done(region);
}

Test(clone, slice_shares_bytes_and_checks_its_range)
{
	cow_region *region = t_region(0);
	cow_buf *whole = t_buffer(region, MIB, 0, 1), *part;

	FAILS(cow_slice(whole, MIB, 1, &part), ERANGE, "1048576");
	FAILS(cow_slice(whole, 1, SIZE_MAX, &part), ERANGE, "slice");
	OK(cow_slice(whole, 5000, 300, &part));
	CHECK(cow_data(part) == (const char *)cow_data(whole) + 5000 && cow_size(part) == 300);
	OK(memcmp(t_mutable(part), (const char *)cow_data(whole) + 5000, 300));
	memset(t_mutable(part), 0, 300);
	CHECK(t_holds(whole, 1));
	EQUAL(t_stat(region, COW_STAT_COPIED), 300);
	cow_release(whole);
	cow_release(part);
	t_region_done(region);
}

Test(clone, eager_copy_leaves_the_original_sole)
{
	cow_region *region = t_region(0);
	cow_buf *a = t_buffer(region, MIB, 0, 1), *b;

	OK(cow_copy(a, &b));
	CHECK(!cow_is_lazy(a) && !cow_is_lazy(b) && cow_data(a) != cow_data(b) && t_holds(b, 1));
	cow_release(a);
	cow_release(b);
	t_region_done(region);
}

Test(clone, null_arguments_are_errors)
{
	cow_region *region = t_region(0);
	cow_buf *buf;
	void *data;

	FAILS(cow_alloc(NULL, 1, 0, &buf), EINVAL, "region");
	FAILS(cow_alloc(region, 1, 0, NULL), EINVAL, "allocate");
	FAILS(cow_alloc(region, 1, 1 << 20, &buf), EINVAL, "flags");
	FAILS(cow_wrap(region, NULL, 1, NULL, NULL, &buf), EINVAL, "NULL");
	FAILS(cow_clone(NULL, &buf), EINVAL, "NULL");
	FAILS(cow_map(NULL, &data), EINVAL, "NULL");
	FAILS(cow_mutable_data(NULL, &data), EINVAL, "NULL");
	FAILS(cow_import(region, NULL, &buf), EINVAL, "ticket");
	FAILS(cow_lookup(region, NULL, &buf), EINVAL, "name");
	cow_release(NULL);
	cow_region_close(NULL);
	t_region_done(region);
}
