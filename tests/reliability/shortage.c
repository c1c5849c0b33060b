/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Every kind of shortage gives an error that names it, or a slower path, and never a signal. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/limits.h"
#include "region/format.h"
#include "support/support.h"

TestSuite(shortage, .timeout = 200);

/* The test runner has threads, and needs its own limits. */
static void in_child(void (*test)(void))
{
	pid_t pid;

	IN_CHILD (pid)
		test();
	t_join(pid);
}

static void skip_under_asan(void)
{
#ifdef __SANITIZE_ADDRESS__
	cr_skip_test("AddressSanitizer needs address space and mappings of its own");
#endif
}

static void limit(int resource, rlim_t value)
{
	struct rlimit old;

	OK(getrlimit(resource, &old));
	OK(setrlimit(resource, &(struct rlimit){ value, old.rlim_max }));
}

static void own_mounts(void)
{
	OK(unshare(CLONE_NEWNS));
	OK(mount("", "/", "", MS_REC | MS_PRIVATE, NULL));
}

static void need_mounts(void)
{
	bool *able = t_shared(1);
	pid_t pid;

	IN_CHILD (pid)
		*able = !unshare(CLONE_NEWNS) && !mount("", "/", "", MS_REC | MS_PRIVATE, NULL);
	t_join(pid);
	if (!*able)
		cr_skip_test("mounting a small tmpfs needs CAP_SYS_ADMIN");
}

static void fill_a_tmpfs(void)
{
	cow_region *region, *memfd;
	cow_buf *bufs[8], *large;
	int count = 0, err;

	own_mounts();
	OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=16m"));
	memfd = t_region(0);
	OK(cow_region_open("/dev/shm/small", GIB, 0, &region));
	for (; !(err = cow_alloc(region, 3 * MIB, 0, &bufs[count])); count++)
		t_fill(t_map(bufs[count]), 3 * MIB, count);
	FAILS(err, ENOSPC, "file system is full");
	EQUAL(count, 4);
	large = t_buffer(memfd, 100 * MIB, 0, 9);
	CHECK(t_holds(large, 9));
	cow_release(large);
	while (count--) {
		CHECK(t_holds(bufs[count], count));
		cow_release(bufs[count]);
	}
	t_region_done(region);
	t_region_done(memfd);
}

Test(shortage, a_full_tmpfs_refuses_a_file_region_and_does_not_bound_a_plain_one)
{
	need_mounts();
	in_child(fill_a_tmpfs);
}

static void obey_a_cgroup(void)
{
	cow_region *region;
	cow_buf *buf;
	int fd;

	/* Every cgroup's path ends at this folder, as it does inside a container. */
	own_mounts();
	OK(mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL));
	fd = open("/sys/fs/cgroup/memory.max", O_WRONLY | O_CREAT, 0644);
	CHECK(dprintf(fd, "%zu\n", 64 * MIB) > 0);
	region = t_region(0);
	EQUAL(t_stat(region, COW_STAT_LIMIT), 48 * MIB);
	FAILS(cow_alloc(region, 50 * MIB, 0, &buf), ENOSPC, "48 MiB");
	t_region_done(region);
	for (size_t high = 32 * MIB; high <= 96 * MIB; high += 64 * MIB) {
		fd = open("/sys/fs/cgroup/memory.high", O_WRONLY | O_CREAT, 0644);
		CHECK(dprintf(fd, "%zu\n", high) > 0);
		region = t_region(0);
		EQUAL(t_stat(region, COW_STAT_LIMIT), high < 64 * MIB ? 24 * MIB : 48 * MIB);
		t_region_done(region);
	}
}

Test(shortage, the_default_budget_stays_below_the_cgroup_s_limit)
{
	need_mounts();
	if (access("/proc/self/cgroup", F_OK))
		cr_skip_test("this kernel has no cgroups");
	in_child(obey_a_cgroup);
}

static void small_address_space(void)
{
	cow_region *region, *other;
	cow_buf *buf, *clone;
	void *data;

	limit(RLIMIT_AS, t_memory("/proc/self/status", "VmSize") + GIB);
	FAILS(cow_region_open(NULL, 4 * GIB, 0, &other), ENOMEM, "RLIMIT_AS");
	region = t_region(0);
	buf = t_buffer(region, 80 * MIB, 0, 1);
	clone = t_clone(buf);
	limit(RLIMIT_AS, t_memory("/proc/self/status", "VmSize") + MIB);
	FAILS(cow_map(clone, &data), ENOMEM, "RLIMIT_AS");
	CHECK(t_holds(clone, 1));
	cow_release(clone);
	cow_release(buf);
	t_region_done(region);
}

Test(shortage, rlimit_as_is_named_and_bounds_the_default_budget)
{
	skip_under_asan();
	in_child(small_address_space);
}

static void small_files(void)
{
	cow_region *region;

	limit(RLIMIT_FSIZE, 100 * MIB);
	FAILS(cow_region_open(NULL, GIB, 0, &region), EFBIG, "RLIMIT_FSIZE");
	region = t_region(0);
	cow_release(t_buffer(region, 10 * MIB, COW_PINNED, 1));
	t_region_done(region);
}

Test(shortage, rlimit_fsize_is_named_and_bounds_the_default_budget)
{
	in_child(small_files);
}

/* Sharing a dirtied mapping, which needs no descriptor and no new mapping to be right. */
static void snapshots_are_right(cow_buf *buf)
{
	for (int seed = 2; seed < 5; seed++) {
		cow_buf *clone;

		t_fill(t_map(buf), cow_size(buf), seed);
		clone = t_clone(buf);
		t_map(buf)[0]++;
		CHECK(t_holds(clone, seed));
		cow_release(clone);
	}
}

static void no_descriptors(void)
{
	cow_region *region = t_region(0), *other;

	limit(RLIMIT_NOFILE, 0);
	FAILS(cow_region_open(NULL, 0, 0, &other), EMFILE, "RLIMIT_NOFILE");
	snapshots_are_right(t_buffer(region, 4 * MIB, 0, 1));
}

Test(shortage, rlimit_nofile_is_named_and_stops_no_open_region)
{
	in_child(no_descriptors);
}

static void no_mappings(void)
{
	cow_region *region = t_region(0), *other;
	cow_buf *buf = t_buffer(region, 64 * KIB, 0, 1), *named;
	int protection = PROT_NONE;

	t_publish(region, "x", MIB, 1);
	while (mmap(NULL, 4096, protection ^= PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
	       MAP_FAILED)
		;
	FAILS(cow_region_open(NULL, 0, 0, &other), ENOMEM, "vm.max_map_count");
	CHECK(t_holds(named = t_lookup(region, "x"), 1));
	cow_release(named);
	OK(cow_unpublish(region, "x"));
	cow_release(t_buffer(region, MIB, 0, 2));
	snapshots_are_right(buf);
}

Test(shortage, the_mapping_limit_is_named_and_mapping_falls_back_to_copies)
{
	skip_under_asan();
	if (cw_os_mapping_limit() > 1 << 21)
		cr_skip_test("vm.max_map_count is too high to reach");
	in_child(no_mappings);
}

Test(shortage, tickets_count_against_the_budget)
{
	cow_region *region = t_region(4 * MIB);
	cow_buf *buf = t_buffer(region, 100, 0, 1);
	cow_ticket ticket;
	uint64_t scope;
	int err;

	OK(cow_scope_open(region, &scope));
	while (!(err = cow_export(buf, scope, &ticket)))
		;
	EQUAL(err, -ENOSPC);
	CHECK(t_error_says("table of references is full") || t_error_says("budget"));
	cow_release(buf);
	CHECK(t_holds(buf = t_import(region, &ticket), 1));
	cow_release(buf);
	OK(cow_scope_close(region, scope));
	t_region_done(region);
}
