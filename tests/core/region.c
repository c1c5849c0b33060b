/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding, creating and leaving regions. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "support/support.h"

static char folder[] = "/dev/shm/cowshm-test-XXXXXX", path[64], rendezvous[64];

static void make_folder(void)
{
	CHECK(mkdtemp(folder));
	snprintf(path, sizeof(path), "%s/file", folder);
	snprintf(rendezvous, sizeof(rendezvous), "%s/cowshm-%u", folder, geteuid());
	setenv("COWSHM_DIR", folder, 1);
}

/* It fails if a test left anything behind. */
static void remove_folder(void)
{
	CHECK(!rmdir(rendezvous) || errno == ENOENT);
	OK(rmdir(folder));
}

TestSuite(region, .init = make_folder, .fini = remove_folder, .timeout = 60);

static cow_region *open_region(const char *name, unsigned flags)
{
	cow_region *region;

	OK(cow_region_open(name, 64 * MIB, flags, &region));
	return region;
}

static void expect_published(cow_region *region)
{
	cow_buf *buf = t_lookup(region, "x");

	CHECK(t_holds(buf, 1));
	cow_release(buf);
}

Test(region, flags_decide_between_finding_and_creating)
{
	const char *names[] = { "train", path };
	cow_region *region, *again;

	for (int i = 0; i < 2; i++) {
		FAILS(cow_region_open(names[i], 0, COW_EXISTING, &region), ENOENT, names[i]);
		FAILS(cow_region_open(names[i], 0, COW_INSPECT, &region), ENOENT, names[i]);
		FAILS(cow_region_open(names[i], 0, COW_EXISTING | COW_EXCL, &region), EINVAL,
		      "flags");
		region = open_region(names[i], COW_EXCL);
		cr_assert_str_eq(cow_region_name(region), names[i]);
		FAILS(cow_region_open(names[i], 0, COW_EXCL, &again), EEXIST, names[i]);
		again = open_region(names[i], COW_EXISTING);
		EQUAL(t_stat(again, COW_STAT_MEMBERS), 1);
		cow_region_close(again);
		OK(cow_region_remove(names[i]));
		FAILS(cow_region_remove(names[i]), ENOENT, names[i]);
		t_region_done(region);
	}
}

Test(region, bad_names_and_limits_are_refused)
{
	char long_name[202] = "";
	cow_region *region;

	memset(long_name, 'x', sizeof(long_name) - 1);
	FAILS(cow_region_open("", 0, 0, &region), EINVAL, "name");
	FAILS(cow_region_open("..", 0, 0, &region), EINVAL, "name");
	FAILS(cow_region_open(long_name, 0, 0, &region), ENAMETOOLONG, "200");
	FAILS(cow_region_open("huge", SIZE_MAX, 0, &region), EINVAL, "4 TiB");
	long_name[200] = '\0';
	t_region_done(open_region(long_name, 0));
}

Test(region, no_name_means_the_environment_s_or_a_fresh_one)
{
	cow_region *a = t_region(0), *b = t_region(0), *c;

	cr_assert_str_neq(cow_region_name(a), cow_region_name(b));
	setenv("COWSHM_REGION", cow_region_name(a), 1);
	c = open_region(NULL, COW_EXISTING);
	cr_assert_str_eq(cow_region_name(c), cow_region_name(a));
	cow_region_close(c);
	t_region_done(a);
	t_region_done(b);
}

Test(region, racing_creators_end_up_in_one_region)
{
	const char *names[] = { "race", path };

	for (int i = 0; i < 2; i++) {
		int *step = t_shared(2 * sizeof(*step));
		pid_t pids[8];

		for (int p = 0; p < 8; p++) {
			IN_CHILD (pids[p]) {
				cow_region *region;

				t_await(step, 1);
				region = open_region(names[i], 0);
				t_post(step);
				t_await(step, 9);
				EQUAL(t_stat(region, COW_STAT_MEMBERS), 8);
				t_post(step + 1);
				t_await(step + 1, 8);
				cow_region_close(region);
			}
		}
		t_post(step);
		for (int p = 0; p < 8; p++)
			t_join(pids[p]);
	}
	OK(cow_region_remove(path));
}

static int count_name(const char *name, void *count)
{
	cr_assert_str_eq(name, "train");
	++*(int *)count;
	return 0;
}

Test(region, a_plain_name_outlives_its_creator_and_ends_with_its_last_member)
{
	int *step = t_shared(sizeof(*step)), count = 0;
	pid_t creator, second;
	cow_region *region;

	IN_CHILD (creator) {
		t_publish(open_region("train", COW_EXCL), "x", 100 * KIB, 1);
		t_post(step);
		pause();
	}
	t_await(step, 1);
	IN_CHILD (second) {
		open_region("train", COW_EXISTING);
		t_post(step);
		pause();
	}
	t_await(step, 2);
	region = open_region("train", COW_EXISTING);
	t_kill(creator);
	cow_region_close(region);
	region = open_region("train", COW_EXISTING);
	expect_published(region);
	cow_region_close(region);
	OK(cow_region_list(count_name, &count));
	EQUAL(count, 1);
	t_kill(second);
	t_region_done(open_region("train", COW_EXCL));
	OK(cow_region_list(count_name, &count));
	EQUAL(count, 1);
}

Test(region, a_file_region_keeps_its_names_without_members)
{
	cow_region *region = open_region(path, 0);
	struct stat status;

	t_publish(region, "x", 100 * KIB, 1);
	cow_region_close(region);
	OK(stat(path, &status));
	EQUAL(status.st_mode & 0777, 0600);
	OK(chdir(folder));
	region = open_region("./file", COW_EXISTING);
	cr_assert_str_eq(cow_region_name(region), path);
	expect_published(region);
	cow_region_close(region);
	OK(cow_region_remove(path));
}

Test(region, a_descriptor_attaches_and_keeps_the_name_alive)
{
	cow_region *region = open_region("train", 0);
	int fd = dup(cow_region_fd(region));

	t_publish(region, "x", 100 * KIB, 1);
	cow_region_close(region);
	OK(cow_region_open_fd(fd, 0, &region));
	OK(close(fd));
	cr_assert_str_eq(cow_region_name(region), "train");
	cow_region_close(open_region("train", COW_EXISTING));
	expect_published(region);
	cow_region_close(region);
	FAILS(cow_region_open_fd(-1, 0, &region), EBADF, "descriptor");
}

Test(region, handles_keep_a_closed_region_attached)
{
	unsigned descriptors = t_descriptors();
	cow_region *region = open_region("train", 0);
	cow_buf *a = t_buffer(region, 100, 0, 1), *b;

	cow_region_close(region);
	b = t_clone(a);
	t_fill(t_mutable(b), 100, 2);
	CHECK(t_holds(a, 1));
	cow_release(a);
	cow_release(b);
	FAILS(cow_region_open("train", 0, COW_EXISTING, &region), ENOENT, "train");
	EQUAL(t_descriptors(), descriptors);
}

Test(region, an_inspector_is_no_member_and_works_while_the_lock_is_held)
{
	cow_region *region = open_region("train", 0), *looker = open_region("train", COW_INSPECT);
	cow_buf *buf;

	t_publish(region, "x", 128 * KIB, 1);
	FAILS(cow_alloc(looker, 1, 0, &buf), EROFS, "inspection");
	FAILS(cow_lookup(looker, "x", &buf), EROFS, "inspection");
	OK(cow_region_check(looker));
	OK(cw_lock(&region->core, CW_PATIENTLY));
	EQUAL(t_stat(looker, COW_STAT_MEMBERS), 1);
	EQUAL(t_stat(looker, COW_STAT_NAMES), 1);
	EQUAL(t_stat(looker, COW_STAT_USED), 128 * KIB);
	cw_unlock(&region->core);
	cow_region_close(looker);
	cow_region_close(region);
}

Test(region, a_closed_and_reused_descriptor_is_never_acted_on)
{
	cow_region *region = open_region(path, 0);
	int fd = cow_region_fd(region), other = open(folder, O_TMPFILE | O_RDWR, 0600);
	cow_buf *buf = t_buffer(region, 100, 0, 1), *large;
	struct stat status;
	pid_t pid;

	EQUAL(dup2(other, fd), fd);
	IN_CHILD (pid)
		EQUAL(t_stat(region, COW_STAT_MEMBERS), 2);
	t_join(pid);
	large = t_buffer(region, 8 * MIB, 0, 2);
	CHECK(t_filled(t_map(large), 8 * MIB, 2) && t_holds(buf, 1));
	cow_release(large);
	cow_release(buf);
	t_region_done(region);
	OK(fstat(fd, &status));
	EQUAL(status.st_size + status.st_blocks, 0);
	OK(cow_region_remove(path));
}

Test(region, a_member_that_cannot_be_reached_is_an_error_and_never_a_second_region)
{
	cow_region *region = open_region("train", 0), *again;

	OK(close(cow_region_fd(region)));
	FAILS(cow_region_open("train", 0, 0, &again), EHOSTUNREACH, "/proc");
	cow_region_close(region);
}

Test(region, a_stopped_member_keeps_what_it_holds)
{
	cow_region *region = open_region("train", 0);
	int *step = t_shared(sizeof(*step));
	pid_t pid;

	IN_CHILD (pid) {
		t_buffer(region, MIB, 0, 1);
		closefrom(3);
		t_post(step);
		raise(SIGSTOP);
	}
	t_await(step, 1);
	OK(cow_region_trim(region));
	EQUAL(t_stat(region, COW_STAT_USED), MIB);
	t_kill(pid);
	t_region_done(region);
}

static void overwrite(off_t offset, const void *bytes, size_t size)
{
	int fd = open(path, O_WRONLY | O_CREAT, 0600);

	EQUAL(pwrite(fd, bytes, size, offset), size);
	OK(close(fd));
}

static uint32_t digest(void)
{
	static char start[4 * MIB];
	int fd = open(path, O_RDONLY);
	ssize_t size = read(fd, start, sizeof(start));

	OK(close(fd));
	return cw_hash(start, size);
}

static void expect_refusal(int code, const char *words)
{
	uint32_t before = digest();
	cow_region *region;

	FAILS(cow_region_open(path, 0, 0, &region), code, words);
	CHECK(t_error_says(path));
	EQUAL(digest(), before);
}

Test(region, a_foreign_file_is_refused_and_left_alone)
{
	overwrite(0, "", 0);
	expect_refusal(EMEDIUMTYPE, "not a cowshm region");
	overwrite(0, "precious data\n", 14);
	expect_refusal(EMEDIUMTYPE, "not a cowshm region");
	FAILS(cow_region_remove(path), EMEDIUMTYPE, "not a cowshm region");
	OK(unlink(path));
}

static struct cw_geometry fresh_file(void)
{
	cow_region *region;
	struct cw_geometry layout;

	unlink(path);
	region = open_region(path, COW_EXCL);
	layout = region->core.layout;
	t_publish(region, "x", 100 * KIB, 1);
	cow_region_close(region);
	return layout;
}

Test(region, a_newer_truncated_or_damaged_region_is_refused_and_left_alone)
{
	struct cw_geometry layout = fresh_file();

	overwrite(offsetof(struct cw_identity, version), &(uint32_t){ CW_FORMAT_VERSION + 1 }, 4);
	expect_refusal(EPROTONOSUPPORT, "newer");
	fresh_file();
	overwrite(offsetof(struct cw_identity, limit), "x", 1);
	expect_refusal(EUCLEAN, "header");
	fresh_file();
	OK(truncate(path, MIB));
	expect_refusal(EUCLEAN, "truncated");
	fresh_file();
	overwrite(layout.table_offset[CW_CONTEXTS] + sizeof(struct cw_context) +
			  offsetof(struct cw_context, count),
		  "\x07", 1);
	expect_refusal(EUCLEAN, "counts 7 holds");
	fresh_file();
	overwrite(offsetof(struct cw_header, lock), "\x04", 1);
	expect_refusal(EUCLEAN, "lock");
	OK(cow_region_remove(path));
}

Test(region, a_rendezvous_folder_that_others_could_write_to_is_refused)
{
	cow_region *region;

	OK(mkdir(rendezvous, 0700));
	OK(chmod(rendezvous, 0777));
	FAILS(cow_region_open("train", 0, 0, &region), EACCES, "not private");
	OK(rmdir(rendezvous));
	OK(symlink(folder, rendezvous));
	CHECK(cow_region_open("train", 0, 0, &region) < 0);
	OK(unlink(rendezvous));
}

Test(region, another_user_can_open_neither_kind)
{
	cow_region *region;
	int *step = t_shared(sizeof(*step));
	pid_t pid;

	if (geteuid())
		cr_skip_test("becoming another user needs root");
	OK(chmod(folder, 01777));
	IN_CHILD (pid) {
		OK(setresuid(65534, 65534, 65534));
		t_await(step, 1);
		FAILS(cow_region_open(path, 0, 0, &region), EACCES, path);
		FAILS(cow_region_open("train", 0, COW_EXISTING, &region), ENOENT, "train");
		OK(chdir(folder));
		OK(rmdir("cowshm-65534"));
		EQUAL(chdir(rendezvous), -1);
	}
	cow_region_close(open_region(path, 0));
	region = open_region("train", 0);
	t_post(step);
	t_join(pid);
	cow_region_close(region);
	OK(cow_region_remove(path));
}
