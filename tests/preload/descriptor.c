/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Programs that close or overwrite descriptors that they never opened. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "preload/fixture.h"

SUITE(descriptor);

/* In a child, because the test runner has descriptors too. */
static void survives(void (*abuse)(int fd))
{
	pid_t child;

	IN_CHILD (child) {
		char *data = p_block(8 * MIB, 1);

		abuse(cow_region_fd(p_region()));
		free(p_block(4 * MIB, 2));
		CHECK(p_shares(data, 8 * MIB) && t_filled(data, 8 * MIB, 1));
		free(data);
	}
	t_join(child);
}

static void close_each(int fd)
{
	REFUSED(close(fd), EBADF);
	for (int other = 3; other < 100; other++)
		close(other);
}

static void close_from(int fd)
{
	int above = fcntl(STDERR_FILENO, F_DUPFD, fd);

	closefrom(STDIN_FILENO);
	REFUSED(fcntl(STDIN_FILENO, F_GETFD), EBADF);
	REFUSED(fcntl(above, F_GETFD), EBADF);
}

static void close_as_range(int fd)
{
	int above = fcntl(STDERR_FILENO, F_DUPFD, fd);

	OK(close_range(fd, fd, 0));
	OK(close_range(STDIN_FILENO, ~0U, 0));
	REFUSED(fcntl(STDIN_FILENO, F_GETFD), EBADF);
	REFUSED(fcntl(above, F_GETFD), EBADF);
}

static void overwrite(int fd)
{
	int ends[2];
	char byte;

	OK(pipe(ends));
	EQUAL(dup2(ends[1], fd), fd);
	EQUAL(write(fd, "x", 1), 1);
	OK(close(fd));
	fd = cow_region_fd(p_region());
	EQUAL(dup3(ends[0], fd, O_CLOEXEC), fd);
	EQUAL(read(fd, &byte, 1), 1);
	close_each(cow_region_fd(p_region()));
}

Test(descriptor, region_leaves_the_lowest_number_free)
{
	int before = dup(STDERR_FILENO);

	OK(close(before));
	free(p_block(2 * MIB, 0));
	EQUAL(dup(STDERR_FILENO), before);
}

Test(descriptor, program_that_opened_the_region_first_keeps_its_number)
{
	cow_region *region = t_region(64 * MIB);
	int fd = cow_region_fd(region);

	OK(setenv("COWSHM_REGION", cow_region_name(region), 1));
	CHECK(p_region() == region && cow_region_fd(region) == fd);
}

Test(descriptor, region_survives_close)
{
	survives(close_each);
}

Test(descriptor, region_survives_closefrom)
{
	survives(close_from);
}

Test(descriptor, region_survives_close_range)
{
	if (close_range(~0U, ~0U, 0))
		cr_skip_test("this kernel has no close_range");
	survives(close_as_range);
}

Test(descriptor, region_makes_way_for_dup2_and_dup3)
{
	survives(overwrite);
}

Test(descriptor, number_closed_behind_the_guard_is_the_programs_again)
{
	char *data = p_block(8 * MIB, 1), *more;
	int fd = cow_region_fd(p_region()), file = memfd_create("own", 0);
	struct stat status;
	pid_t child;

	/* Root would find the region again, through its mapping. */
	t_drop_capabilities();
	EQUAL(syscall(SYS_dup3, file, fd, 0), fd);
	more = malloc(8 * MIB);
	CHECK(more && !cow_mapped_at(more));
	IN_CHILD (child) {
		CHECK(t_filled(data, 8 * MIB, 1));
		t_fill(data, 8 * MIB, 2);
	}
	t_join(child);
	CHECK(t_filled(data, 8 * MIB, 1));
	free(more);
	free(data);
	CHECK(!fstat(fd, &status) && !status.st_size && !status.st_blocks);
	OK(close(fd));
}

Test(descriptor, fork_with_no_descriptor_to_spare_keeps_blocks_apart_and_protected)
{
	char *data = p_block(4 * MIB, 1), *guarded = p_block(4 * MIB, 2);
	int *step = t_shared(sizeof(*step));
	struct rlimit limit;
	pid_t child;

	OK(mprotect(guarded, PAGE, PROT_NONE));
	OK(getrlimit(RLIMIT_NOFILE, &limit));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
	child = t_fork();
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	if (!child) {
		t_await(step, 1);
		CHECK(p_faults(guarded));
		OK(mprotect(guarded, PAGE, PROT_READ));
		CHECK(t_filled(data, 4 * MIB, 1) && t_filled(guarded, 4 * MIB, 2));
		OK(madvise(data, 4 * MIB, MADV_DONTNEED));
		CHECK(p_zero(data, 4 * MIB));
		free(p_block(4 * MIB, 5));
		t_exit();
	}
	free(data);
	free(guarded);
	free(p_block(8 * MIB, 3));
	t_post(step);
	t_join(child);
}
