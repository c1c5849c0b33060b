/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "surroundings/fixture.h"

#include <endian.h>
#include <ftw.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#define REASON_MAX 200

static char *skipped;

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

void s_run(void (*test)(void))
{
	char folder[] = "/var/tmp/cowshm-test-XXXXXX";
	int signal;
	pid_t pid;

	skipped = t_shared(REASON_MAX);
	CHECK(mkdtemp(folder));
	IN_CHILD (pid) {
		OK(chdir(folder));
		setenv("COWSHM_DIR", folder, 1);
		test();
	}
	signal = t_wait(pid);
	nftw(folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
	if (*skipped)
		cr_skip_test("%s", skipped);
	cr_assert_eq(signal, 0);
}

void s_need(bool able, const char *why)
{
	if (able)
		return;
	snprintf(skipped, REASON_MAX, "%s", why);
	t_exit();
}

static bool tell(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	return fd >= 0 && dprintf(fd, "%s", text) > 0 && !close(fd);
}

void s_own_mounts(void)
{
	char user[32], group[32];

	snprintf(user, sizeof(user), "0 %u 1", geteuid());
	snprintf(group, sizeof(group), "0 %u 1", getegid());
	s_need(!unshare(CLONE_NEWUSER | CLONE_NEWNS) && tell("/proc/self/setgroups", "deny") &&
		       tell("/proc/self/uid_map", user) && tell("/proc/self/gid_map", group) &&
		       !mount("", "/", "", MS_REC | MS_PRIVATE, NULL),
	       "user and mount namespaces are not allowed");
}

void s_need_users(void)
{
	s_need(!geteuid() && !chown(".", 65534, 65534) && !chown(".", 0, 0),
	       "becoming other users needs root");
	OK(chmod(".", 01777));
}

void s_become(uid_t user, gid_t group)
{
	s_need_users();
	OK(setgroups(0, NULL));
	OK(setgid(group));
	OK(setuid(user));
	/* The change has undone it. */
	OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

cow_region *s_open(const char *name, unsigned flags)
{
	cow_region *region;

	OK(cow_region_open(name, 32 * MIB, flags, &region));
	return region;
}

bool s_marked(const char *name)
{
	cow_region *region = s_open(name, 0);
	cow_buf *buf = NULL;
	bool marked = !cow_lookup(region, "mark", &buf) && t_holds(buf, 1);

	cow_release(buf);
	cow_region_close(region);
	return marked;
}

struct holder s_holder(const char *name, void (*then)(void))
{
	struct holder holder = { .step = t_shared(sizeof(int)) };

	IN_CHILD (holder.pid) {
		cow_region *region = s_open(name, 0);
		cow_buf *buf = t_buffer(region, HELD, 0, 2);

		t_publish(region, "mark", 100 * KIB, 1);
		if (then)
			then();
		t_post(holder.step);
		t_await(holder.step, 2);
		CHECK(t_holds(buf, 2));
		t_post(holder.step);
	}
	t_await(holder.step, 1);
	return holder;
}

void s_holder_end(struct holder holder)
{
	t_post(holder.step);
	t_await(holder.step, 3);
	t_join(holder.pid);
}

void s_await_members(cow_region *region, unsigned members)
{
	for (int tries = 0; t_stat(region, COW_STAT_MEMBERS) > members && tries < 10000; tries++)
		usleep(1000);
	EQUAL(t_stat(region, COW_STAT_MEMBERS), members);
}

void s_trample(const char *name, unsigned members)
{
	cow_region *region = s_open(name, COW_EXISTING);
	unsigned count = 0;
	cow_buf *bufs[32];

	s_await_members(region, members);
	OK(cow_region_trim(region));
	while (!cow_alloc(region, 2 * MIB, 0, &bufs[count]))
		memset(t_mutable(bufs[count++]), 'B', 2 * MIB);
	CHECK(count >= 4);
	while (count)
		cow_release(bufs[--count]);
	OK(cow_region_check(region));
	cow_region_close(region);
}

void s_fake(int call, int argument, uint32_t value, int code)
{
	uint32_t low = offsetof(struct seccomp_data, args) + 8 * MAX(argument, 0) +
		       4 * (BYTE_ORDER == BIG_ENDIAN);
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, low),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, argument != ANY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { CW_COUNT(steps), steps };

	s_need(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
		       !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program),
	       "this kernel has no seccomp filters");
}
