/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Containers that share only a volume, each with a user of its own, and one group in common. */
#include <grp.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "surroundings/fixture.h"

#define PATH "./region"
#define FIRST 61001
#define SECOND 61002
#define TEAM 61100

static void become(uid_t user)
{
	OK(setgroups(1, &(gid_t){ TEAM }));
	OK(setgid(user));
	OK(setuid(user));
}

/* Run @work as @user, and as the first process of new pid, mount and network namespaces. */
static pid_t contain(uid_t user, void (*work)(int *step), int *step)
{
	pid_t outer, inner;

	IN_CHILD (outer) {
		OK(unshare(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS));
		OK(mount("", "/", "", MS_REC | MS_PRIVATE, NULL));
		IN_CHILD (inner) {
			OK(mount("proc", "/proc", "proc", 0, NULL));
			OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m"));
			become(user);
			work(step);
		}
		t_join(inner);
	}
	return outer;
}

static cow_region *open_for_team(unsigned flags, unsigned mode)
{
	cow_region *region;

	OK(cow_region_open_group(PATH, 32 * MIB, flags, TEAM, mode, &region));
	return region;
}

static void first_container(int *step)
{
	cow_region *region = open_for_team(0, 0660);
	cow_buf *own = t_buffer(region, HELD, 0, 2);

	t_publish(region, "mark", 100 * KIB, 1);
	t_post(step);
	t_await(step, 2);
	CHECK(t_holds(own, 2) && t_holds(t_lookup(region, "mark"), 1));
	CHECK(t_holds(t_lookup(region, "reply"), 3));
	s_await_members(region, 1);
	OK(cow_region_check(region));
}

static void second_container(int *step)
{
	cow_region *region;

	(void)step;
	FAILS(cow_region_open(PATH, 0, 0, &region), EACCES, "COWSHM_GROUP=61100");
	FAILS(cow_region_open_group(PATH, 0, 0, SECOND, 0660, &region), EACCES, "user 61001");
	setenv("COWSHM_GROUP", "61100", 1);
	s_trample(PATH, 2);
	region = s_open(PATH, 0);
	memset(t_map(t_lookup(region, "mark")), 0, 100 * KIB);
	APART ()
		t_publish(region, "reply", MIB, 3);
}

CASE(groups, two_containers_of_other_users_share_a_region_and_strangers_stay_out)
{
	int *step = t_shared(sizeof(*step));
	struct stat status;
	cow_region *region;
	pid_t first;

	s_need_users();
	APART ()
		s_need(!unshare(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS),
		       "these namespaces are not allowed");
	umask(077);
	first = contain(FIRST, first_container, step);
	t_await(step, 1);
	OK(stat(PATH, &status));
	CHECK(status.st_gid == TEAM && (status.st_mode & 07777) == 0660);
	t_join(contain(SECOND, second_container, step));
	t_post(step);
	t_join(first);
	s_become(SECOND, SECOND);
	FAILS(cow_region_open_group(PATH, 0, COW_INSPECT, TEAM, 0660, &region), EACCES, "0660");
	FAILS(cow_region_open_group("./new", 0, 0, TEAM, 0660, &region), EPERM, "must be in");
	EQUAL(access("new", F_OK), -1);
}

CASE(groups, a_region_is_private_by_default_and_not_trusted_if_anybody_may_write)
{
	cow_region *region;

	s_need_users();
	umask(0);
	APART () {
		become(FIRST);
		cow_region_close(s_open("./private", 0));
		cow_region_close(open_for_team(0, 0660));
		OK(chmod(PATH, 0666));
	}
	become(SECOND);
	FAILS(cow_region_open_group("./private", 0, 0, TEAM, 0660, &region), EACCES, "mode 0600");
	FAILS(cow_region_open_group(PATH, 0, 0, TEAM, 0660, &region), EACCES, "anybody may write");
}

CASE(groups, a_server_that_drops_root_for_the_group_keeps_forking_members)
{
	cow_region *region;

	s_need_users();
	region = open_for_team(0, 0660);
	become(FIRST);
	APART ()
		t_publish(region, "child's", MIB, 1);
	CHECK(t_holds(t_lookup(region, "child's"), 1));
}

CASE(groups, bad_groups_and_modes_are_refused_by_name)
{
	const char *const groups[] = { "staff", "-1", "12 ", "4294967295" };
	cow_region *region;

	FAILS(cow_region_open_group(PATH, 0, 0, getegid(), 0666, &region), EINVAL, "0666");
	FAILS(cow_region_open_group("plain", 0, 0, getegid(), 0660, &region), EINVAL, "path");
	setenv("COWSHM_MODE", "640", 1);
	FAILS(cow_region_open(PATH, 0, 0, &region), EINVAL, "needs COWSHM_GROUP");
	for (size_t i = 0; i < CW_COUNT(groups); i++) {
		setenv("COWSHM_GROUP", groups[i], 1);
		FAILS(cow_region_open(PATH, 0, 0, &region), EINVAL, groups[i]);
	}
	EQUAL(access(PATH, F_OK), -1);
}

static void read_only(int *step)
{
	cow_region *region, *own = t_region(32 * MIB);
	uint64_t version = 0;
	cow_buf *buf;

	FAILS(cow_region_open_group(PATH, 0, 0, TEAM, 0640, &region), EACCES, "only to read");
	region = open_for_team(COW_INSPECT, 0640);
	FAILS(cow_alloc(region, 1, 0, &buf), EROFS, "inspection");
	EQUAL(mprotect(region->core.window, CW_PAGE, PROT_READ | PROT_WRITE), -1);
	EQUAL(pwrite(cow_region_fd(region), "", 1, 0), -1);
	FAILS(cow_peek_copy(region, "none", &version, 0, own, &buf), ETIMEDOUT, "none");
	t_post(step);
	/* Each copy is of one publication, though the last one's memory is reused at once. */
	for (int seen = 0; seen < 20; seen++) {
		int err = cow_peek_copy(region, "x", &version, -1, own, &buf);

		if (err == -ESTALE)
			continue;
		OK(err);
		CHECK(t_holds(buf, version));
		memset(t_mutable(buf), 0, cow_size(buf));
		cow_release(buf);
	}
	t_region_done(own);
}

CASE(groups, one_that_may_only_read_gets_whole_copies_and_changes_nothing)
{
	int *step = t_shared(sizeof(*step));
	pid_t reader = getpid(), writer;

	s_need_users();
	IN_CHILD (writer) {
		cow_region *region;
		uint64_t version = 0;

		become(FIRST);
		region = open_for_team(0, 0640);
		t_post(step);
		t_await(step, 2);
		while (cw_load(step) == 2 && getppid() == reader) {
			t_publish(region, "x", 256 * KIB, ++version);
			usleep(version % 4 * 100);
		}
		CHECK(t_holds(t_lookup(region, "x"), version));
	}
	t_await(step, 1);
	become(SECOND);
	read_only(step);
	t_post(step);
	t_join(writer);
}
