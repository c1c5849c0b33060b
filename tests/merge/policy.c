/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What is not worth merging is left alone, and the reason is told. */
#include "merge/fixture.h"

SUITE(policy);

Test(policy, later_loader_takes_no_memory_even_for_a_moment)
{
	int fd = m_file(8 * SIZE, 1);
	char *data = m_read(fd, 8 * SIZE);
	size_t before = m_memory();

	CHECK(m_merged(m_read(fd, 8 * SIZE)) == 8 * SIZE && m_memory() < before + MIB);
	EQUAL(m_why(), -1);
	free(data);
}

Test(policy, copy_of_what_the_program_computed_waits_for_cow_merge_all)
{
	char *from = malloc(SIZE), *to = malloc(SIZE), *untouched = malloc(SIZE);
	size_t before = m_memory(), bytes;

	t_fill(from, SIZE, 1);
	memcpy(to, from, SIZE);
	CHECK(!m_merged(to) && m_why() == COW_UNMERGED_COMPUTED);
	OK(cow_merge_all(&bytes));
	CHECK(bytes == 2 * SIZE && t_filled(to, SIZE, 1) && m_memory() < before + SIZE + 3 * MIB);
	free(untouched);
	free(from);
	free(to);
	EQUAL(m_why(), -1);
}

Test(policy, block_that_is_cleared_takes_no_memory_only_if_a_file_is_about_to_fill_it)
{
	char *data = malloc(SIZE), *used = malloc(SIZE), *plain = malloc(SIZE),
	     *zeros = m_pages(SIZE, 0);
	int fd = m_file(SIZE + 8, 1);
	size_t before = m_memory();

	EQUAL(read(fd, data, 8), 8);
	CHECK(memset(data + 1, 0, SIZE - 2) == data + 1 && m_memory() < before + 3 * MIB);
	used[5 * MIB] = 1;
	CHECK(!memcmp(data + 1, zeros, SIZE - 2) && !memcmp(memset(used, 0, SIZE), zeros, SIZE));
	EQUAL(read(fd, data, SIZE), SIZE);
	before = m_memory();
	memset(plain, 0, SIZE);
	CHECK(m_memory() >= before + SIZE && m_merged(data) == SIZE);
	OK(lseek(fd, 1, SEEK_SET) - 1);
	CHECK(!memcmp(memset(data, 0, SIZE), zeros, SIZE));
	free(plain);
	free(used);
	free(data);
}

Test(policy, small_file_in_a_large_buffer_is_not_merged)
{
	char *data = malloc(SIZE);

	EQUAL(read(m_file(100000, 1), data, SIZE), 100000);
	CHECK(!m_merged(data) && t_filled(data, 100000, 1));
	free(data);
}

Test(policy, block_whose_parts_are_changed_as_they_arrive_is_given_up_at_the_second)
{
	int fd = m_file(SIZE, 1);
	char *data = malloc(SIZE);

	NEED_SCAN();
	for (size_t done = 0; done < SIZE; done += MIB) {
		EQUAL(read(fd, data + done, MIB), MIB);
		t_fill(data + done, MIB, 2);
	}
	CHECK(!m_merged(data) && m_why() == COW_UNMERGED_REWRITTEN);
	EQUAL(t_stat(m_region, COW_STAT_BUFFERS), 0);
	free(data);
}

Test(policy, twin_that_is_written_over_goes_at_a_later_large_call)
{
	char *data = m_read(m_file(SIZE, 1), SIZE);

	NEED_SCAN();
	t_fill(data + MIB, SIZE - MIB, 2);
	for (; t_stat(m_region, COW_STAT_BUFFERS); usleep(10000))
		free(malloc(MIB));
	OK(cow_region_trim(m_region));
	CHECK(t_filled(data, MIB, 1) && t_filled(data + MIB, SIZE - MIB, 2));
	free(data);
}

Test(policy, merging_new_bytes_again_and_again_keeps_one_twin)
{
	char *data = malloc(SIZE);
	size_t bytes;

	for (int round = 1; round <= 12; round++) {
		t_fill(data, SIZE, round);
		OK(cow_merge_at(data, SIZE, &bytes));
		CHECK(bytes == SIZE && t_stat(m_region, COW_STAT_USED) < 2 * SIZE);
	}
	free(data);
}

Test(policy, place_that_loads_only_to_free_is_passed_over)
{
	int fd = m_file(MIB, 1), merged = 0;

	for (int round = 0; round < 200; round++) {
		char *data = m_read(fd, MIB);

		merged += !!m_merged(data);
		CHECK(m_merged(data) || m_why() == COW_UNMERGED_SHORT_LIVED);
		free(data);
	}
	CHECK(merged >= 3 && merged < 50);
	CHECK(t_stat(m_region, COW_STAT_WARM) < MIB);
	EQUAL(m_merged(m_read(m_file(SIZE, 1), SIZE)), SIZE);
}
