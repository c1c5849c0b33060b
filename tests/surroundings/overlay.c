/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Regions and plain names on a real overlay, as on a container's own disk. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "surroundings/fixture.h"

static const char *const names[] = { "merged/region", "plain" };

/* Run the block that follows with each as `name`. */
#define EACH_NAME() for (const char *const *at = names, *name; at < names + 2 && (name = *at); at++)

static void keep_names_in(const char *folder)
{
	char path[PATH_MAX];

	CHECK(realpath(folder, path));
	setenv("COWSHM_DIR", path, 1);
}

static void mount_at(const char *folder)
{
	char options[96];

	snprintf(options, sizeof(options), "lowerdir=lower,upperdir=upper,workdir=%s.work", folder);
	mkdir(folder, 0700);
	mkdir(strrchr(options, '=') + 1, 0700);
	s_need(!mount("overlay", folder, "overlay", 0, options),
	       "an overlay cannot be mounted in a user namespace here");
	keep_names_in(folder);
}

static void make_layers(void)
{
	s_own_mounts();
	OK(mkdir("lower", 0700));
	OK(mkdir("upper", 0700));
}

static void mount_overlay(void)
{
	make_layers();
	mount_at("merged");
}

/* With a pid namespace and a /dev/shm of its own. The caller waits outside, and then exits. */
static void enter_container(void)
{
	pid_t pid;

	OK(unshare(CLONE_NEWPID | CLONE_NEWNS));
	OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL));
	pid = t_fork();
	if (pid) {
		t_join(pid);
		t_exit();
	}
	s_need(!mount("proc", "/proc", "proc", 0, NULL), "/proc cannot be mounted afresh here");
}

static void close_all(void)
{
	closefrom(3);
}

CASE(overlay, a_member_keeps_its_buffer_and_its_name_until_it_dies)
{
	mount_overlay();
	EACH_NAME () {
		struct holder holder = s_holder(name, NULL);
		cow_region *region;

		CHECK(s_marked(name));
		s_trample(name, 2);
		s_holder_end(holder);
		holder = s_holder(name, NULL);
		region = s_open(name, COW_EXISTING);
		t_kill(holder.pid);
		s_await_members(region, 1);
		OK(cow_unpublish(region, "mark"));
		t_region_done(region);
	}
	t_region_done(s_open("plain", COW_EXCL));
	/* A lock that lingers can keep the last member from removing the file. The next does. */
	FAILS(cow_region_open("plain", 0, COW_EXISTING, &(cow_region *){ 0 }), ENOENT, "no such");
	OK(rmdir("merged/cowshm-0"));
}

CASE(overlay, a_member_without_descriptors_is_alive_to_another_container)
{
	struct holder holder;
	cow_region *region;

	mount_overlay();
	holder = s_holder("merged/region", close_all);
	APART () {
		enter_container();
		s_trample("merged/region", 2);
	}
	s_holder_end(holder);
	holder = s_holder("plain", close_all);
	APART () {
		enter_container();
		FAILS(cow_region_open("plain", 0, 0, &region), EHOSTUNREACH, "has members");
	}
	s_holder_end(holder);
}

static void daemonize(void)
{
	int null = open("/dev/null", O_RDONLY);

	OK(chdir("/"));
	OK(clearenv());
	if (fork())
		t_exit();
	/* All but the region's, without which a plain name cannot be reached. */
	for (int fd = 3; fd < 64; fd++)
		if (fd != cow_region_fd(cw_regions()))
			dup2(null, fd);
}

CASE(overlay, a_forked_child_outlives_its_parent_as_a_member)
{
	mount_overlay();
	EACH_NAME () {
		struct holder holder = s_holder(name, daemonize);

		t_join(holder.pid);
		CHECK(s_marked(name));
		s_trample(name, 2);
		t_post(holder.step);
		t_await(holder.step, 3);
	}
}

CASE(overlay, exec_ends_a_membership)
{
	mount_overlay();
	EACH_NAME () {
		cow_region *region = s_open(name, 0);
		int ends[2];
		pid_t pid;

		OK(pipe(ends));
		IN_CHILD (pid) {
			t_buffer(region, MIB, 0, 1);
			dup2(ends[1], STDOUT_FILENO);
			execlp("sh", "sh", "-c", "echo; exec sleep 100", NULL);
		}
		EQUAL(read(ends[0], &(char){ 0 }, 1), 1);
		s_await_members(region, 1);
		t_kill(pid);
		t_region_done(region);
	}
}

CASE(overlay, a_route_that_does_not_share_the_members_locks_is_refused)
{
	const char *const pairs[][2] = { { "merged/a", "upper/a" },
					 { "upper/b", "merged/b" },
					 { "merged/c", "second/c" } };
	cow_region *region;

	mount_overlay();
	mount_at("second");
	for (size_t i = 0; i < CW_COUNT(pairs); i++) {
		struct holder holder = s_holder(pairs[i][0], close_all);

		APART () {
			enter_container();
			FAILS(cow_region_open(pairs[i][1], 0, 0, &region), EXDEV, "same mount");
			EQUAL(t_stat(s_open(pairs[i][1], COW_INSPECT), COW_STAT_MEMBERS), 1);
		}
		s_holder_end(holder);
		CHECK(s_marked(pairs[i][1]));
		s_trample(pairs[i][1], 1);
	}
}

static void lose_the_witness(void)
{
	struct cw_region *r = &cw_regions()->core;

	OK(syscall(SYS_munlockall));
	OK(madvise(r->window, r->layout.pool_offset[0], MADV_DONTNEED));
}

CASE(overlay, the_upper_folder_is_refused_even_if_a_member_maps_nothing_of_the_tables)
{
	struct holder holder;
	cow_region *region;

	mount_overlay();
	holder = s_holder("merged/region", lose_the_witness);
	APART () {
		enter_container();
		FAILS(cow_region_open("upper/region", 0, 0, &region), EXDEV, "through an overlay");
	}
	s_holder_end(holder);
}

CASE(overlay, a_plain_name_is_one_region_through_the_upper_folder_too)
{
	const char *const folders[] = { "merged", "upper" };
	cow_region *region;

	mount_overlay();
	for (int first = 0; first < 2; first++) {
		const char *name = folders[first];
		struct holder holder;

		keep_names_in(folders[first]);
		holder = s_holder(name, NULL);
		keep_names_in(folders[!first]);
		APART () {
			enter_container();
			FAILS(cow_region_open(name, 0, 0, &region), EHOSTUNREACH, "has members");
		}
		CHECK(s_marked(name));
		s_holder_end(holder);
	}
}

CASE(overlay, a_restarted_container_s_workers_open_its_region_at_once)
{
	int *step = t_shared(sizeof(*step));
	pid_t pids[6];

	make_layers();
	APART () {
		enter_container();
		mount_at("merged");
		t_kill(s_holder("merged/region", NULL).pid);
		t_kill(s_holder("plain", NULL).pid);
	}
	/* These take the device numbers that the overlay had. */
	for (int i = 0; i < 8; i++)
		OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL));
	mount_at("merged");
	EQUAL(t_stat(s_open("merged/region", COW_INSPECT), COW_STAT_MEMBERS), 0);
	for (size_t i = 0; i < CW_COUNT(pids); i++) {
		IN_CHILD (pids[i]) {
			t_post(step);
			t_await(step, CW_COUNT(pids));
			CHECK(s_marked("merged/region"));
			CHECK(!s_marked("plain"));
		}
	}
	for (size_t i = 0; i < CW_COUNT(pids); i++)
		t_join(pids[i]);
	s_trample("merged/region", 1);
}

static void copy_up_under_an_inspector(void)
{
	struct holder holder;
	cow_region *looker;

	APART () {
		enter_container();
		t_publish(s_open("lower/region", 0), "stored", MIB, 3);
	}
	mount_at("merged");
	looker = s_open("merged/region", COW_INSPECT);
	EQUAL(t_stat(looker, COW_STAT_NAMES), 1);
	EQUAL(access("upper/region", F_OK), -1);
	holder = s_holder("merged/region", NULL);
	EQUAL(t_stat(looker, COW_STAT_NAMES), 2);
	EQUAL(t_stat(looker, COW_STAT_MEMBERS), 1);
	OK(cow_region_check(looker));
	s_trample("merged/region", 2);
	CHECK(t_holds(t_lookup(s_open("merged/region", 0), "stored"), 3));
	s_holder_end(holder);
	CHECK(!s_marked("lower/region"));
}

CASE(overlay, an_inspector_follows_a_region_that_is_copied_up)
{
	make_layers();
	copy_up_under_an_inspector();
}

CASE(overlay, an_inspector_follows_a_region_that_is_copied_up_from_another_file_system)
{
	make_layers();
	OK(mount("tmpfs", "lower", "tmpfs", 0, NULL));
	copy_up_under_an_inspector();
}

/* As a member of libcowshm 0.1 is: no route, no witness, and a lock that is gone. */
static void pass_for_old(void)
{
	struct cw_region *r = &cw_regions()->core;

	cw_os_anchor_drop(&r->self.anchor);
	while (cw_os_locked(r->fd, r->self.id, 1))
		usleep(1000);
	lose_the_witness();
	r->header->route = r->header->file = r->header->proofs = 0;
}

CASE(overlay, a_member_of_the_first_release_is_not_taken_for_dead)
{
	struct holder holder;
	cow_region *region;

	mount_overlay();
	holder = s_holder("merged/region", pass_for_old);
	FAILS(cow_region_open("merged/region", 0, 0, &region), EXDEV, "libcowshm 0.1");
	s_holder_end(holder);
	CHECK(s_marked("merged/region"));
}

CASE(overlay, without_asynchronous_requests_it_is_refused_but_can_be_inspected)
{
	cow_region *region;

	mount_overlay();
	s_holder_end(s_holder("merged/region", NULL));
	s_fake(SYS_io_setup, ANY, 0, ENOSYS);
	EACH_NAME ()
		FAILS(cow_region_open(name, 0, 0, &region), ENOLCK, "use a volume or /dev/shm");
	EQUAL(t_stat(s_open("merged/region", COW_INSPECT), COW_STAT_NAMES), 1);
}

static void fork_in_a_sandbox(void)
{
	s_fake(SYS_io_setup, ANY, 0, EPERM);
	if (fork())
		t_exit();
	closefrom(3);
}

CASE(overlay, a_child_whose_lock_is_lost_is_dead_only_once_its_pid_is_gone)
{
	struct holder holder;
	cow_region *region;
	int status;

	mount_overlay();
	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	holder = s_holder("merged/region", fork_in_a_sandbox);
	t_join(holder.pid);
	s_trample("merged/region", 2);
	t_post(holder.step);
	CHECK(wait(&status) > 0 && !status);
	s_trample("merged/region", 1);

	holder = s_holder("plain", fork_in_a_sandbox);
	t_join(holder.pid);
	FAILS(cow_region_open("plain", 0, 0, &region), EHOSTUNREACH, "has members");
	t_post(holder.step);
	CHECK(wait(&status) > 0 && !status);
	CHECK(!s_marked("plain"));
}
