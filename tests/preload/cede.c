/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The calls of libcowshm that the preload builds on. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "support/support.h"

static void free_it(void *data)
{
	free(data);
}

Test(cede, discarded_pages_are_zero_for_the_holder_and_its_later_clones_only)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *buf = t_buffer(region, 8 * MIB, 0, 1), *before, *after;
	char *data = t_map(buf);

	before = t_clone(buf);
	OK(cow_cede(buf));
	OK(cow_discard(buf, 4 * MIB, 4 * MIB));
	OK(cow_compact(buf));
	after = t_clone(buf);
	CHECK(t_filled(data, 4 * MIB, 1) && !data[4 * MIB] &&
	      !memcmp(data + 4 * MIB, data + 4 * MIB + 1, 4 * MIB - 1));
	CHECK(t_holds(before, 1) && !memcmp(cow_data(after), data, 8 * MIB));
	cow_release(before);
	cow_release(after);
	cow_release(buf);
	t_region_done(region);
}

Test(cede, discarding_gives_a_sole_holders_memory_back)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *buf = t_buffer(region, 8 * MIB, 0, 1);

	t_map(buf);
	OK(cow_cede(buf));
	for (size_t at = 2 * MIB; at < 8 * MIB; at += 64 * KIB)
		OK(cow_discard(buf, at, 64 * KIB));
	EQUAL(t_stat(region, COW_STAT_COMMITTED), 2 * MIB);
	cow_release(buf);
	t_region_done(region);
}

Test(cede, wrapped_memory_is_found_by_address_once_ceded)
{
	cow_region *region = t_region(64 * MIB);
	char *data = aligned_alloc(PAGE, MIB);
	cow_buf *buf, *slice;

	t_fill(data, MIB, 1);
	OK(cow_wrap(region, data, MIB, free_it, data, &buf));
	t_map(buf);
	CHECK(!cow_mapped_at(data));
	OK(cow_cede(buf));
	OK(cow_slice_at(data, MIB, &slice));
	OK(cow_discard(buf, 0, MIB));
	CHECK(!data[MIB - 1] && t_holds(slice, 1));
	cow_release(buf);
	cow_release(slice);
	t_region_done(region);
}

Test(cede, wrong_use_is_refused_and_changes_nothing)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *buf = t_buffer(region, MIB, 0, 1), *shared = t_buffer(region, MIB, COW_SHARED, 2);

	FAILS(cow_cede(NULL), EINVAL, "NULL");
	FAILS(cow_cede(buf), EINVAL, "not mapped");
	t_map(buf);
	t_map(shared);
	FAILS(cow_cede(shared), ENOTSUP, "shared address");
	FAILS(cow_discard(buf, 0, MIB), EINVAL, "not ceded");
	OK(cow_cede(buf));
	FAILS(cow_discard(buf, 4096, MIB), ERANGE, "the buffer has");
	FAILS(cow_discard(buf, 1, 4096), EINVAL, "whole pages");
	CHECK(t_holds(buf, 1));
	cow_release(buf);
	cow_release(shared);
	t_region_done(region);
}

Test(cede, region_goes_on_with_its_descriptor_moved)
{
	cow_region *region = t_region(64 * MIB);
	int old = cow_region_fd(region), fd = cow_region_move_fd(region);

	CHECK(fd > 2 && fd != old && fd == cow_region_fd(region));
	EQUAL(fcntl(old, F_GETFD), -1);
	cow_release(t_buffer(region, 4 * MIB, 0, 1));
	t_region_done(region);
}
