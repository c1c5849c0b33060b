/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Plain names while a process is stopped or killed. Every step of their protocol is a system call,
 * so a tracer can try each moment there is. These attach without joining, which takes no lock.
 */
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "surroundings/fixture.h"

#define NAME "train"

static char parent[] = "/dev/shm/cowshm-test-XXXXXX", folder[32], file[64];

static void begin(void)
{
	/* Thousands of rounds would be slow on a disk. */
	CHECK(mkdtemp(parent));
	OK(chdir(parent));
	setenv("COWSHM_DIR", parent, 1);
	snprintf(folder, sizeof(folder), "cowshm-%u", geteuid());
	snprintf(file, sizeof(file), "%s/" NAME, folder);
}

static void attach(struct cw_region *r, const char *name)
{
	memset(r, 0, sizeof(*r));
	OK(cw_region_open(r, name, 2 * MIB, 0));
}

/* A creator clears away whatever the dead have left. */
static void expect_nothing_left(void)
{
	struct cw_region r;

	attach(&r, "sweeper");
	cw_region_close(&r);
	OK(rmdir(folder));
}

static void end(void)
{
	expect_nothing_left();
	OK(rmdir(parent));
}

static void leave_stale(void)
{
	struct cw_region r;

	APART ()
		attach(&r, NAME);
}

static int ignore(const char *name, void *unused)
{
	(void)name, (void)unused;
	return 0;
}

enum deed {
	OPEN,
	CLOSE,
	INSPECT,
	LIST,
	REMOVE,
	DEEDS
};

enum start {
	MISSING,
	STALE,
	LIVE,
	STARTS
};

/* What it attached to comes back in *@inode, while it still is attached. */
static pid_t start_victim(enum deed deed, ino_t *inode)
{
	struct cw_region r = { 0 };
	pid_t pid;

	IN_CHILD (pid) {
		if (deed == CLOSE)
			attach(&r, NAME);
		if (ptrace(PTRACE_TRACEME, 0, 0, 0))
			t_exit();
		raise(SIGSTOP);
		if (deed == OPEN)
			attach(&r, NAME);
		else if (deed == CLOSE ||
			 (deed == INSPECT && !cw_region_open(&r, NAME, 0, COW_INSPECT)))
			cw_region_close(&r);
		else if (deed == LIST)
			OK(cow_region_list(ignore, NULL));
		else if (deed == REMOVE)
			cow_region_remove(NAME);
		*inode = deed == OPEN ? r.inode : 1;
		raise(SIGSTOP);
	}
	return pid;
}

static void await_stop(pid_t pid)
{
	int status;

	EQUAL(waitpid(pid, &status, WUNTRACED), pid);
	CHECK(!WIFSIGNALED(status));
	s_need(WIFSTOPPED(status), "ptrace is not allowed");
}

/* Gives whether the victim had finished by its system call number @calls. */
static bool play(enum start start, enum deed deed, int calls, bool killed, ino_t *inode)
{
	struct cw_region first, second, third;
	struct stat waited, named;
	bool finished;
	int waiter, *step = (int *)(inode + 1);
	pid_t victim, member = 0;

	*inode = *step = 0;
	if (start == STALE)
		leave_stale();
	if (start == LIVE) {
		IN_CHILD (member) {
			attach(&first, NAME);
			t_post(step);
			pause();
		}
		t_await(step, 1);
	}
	victim = start_victim(deed, inode);
	await_stop(victim);
	waiter = open(file, O_RDONLY);
	for (int stops = 0; stops < 2 * calls && !*inode; stops++) {
		OK(ptrace(PTRACE_SYSCALL, victim, 0, 0));
		await_stop(victim);
	}
	finished = *inode;
	if (member)
		t_kill(member);
	if (killed)
		t_kill(victim);
	/* libcowshm 0.1 takes a file that it has opened for the name's, while it has a link. */
	if (waiter >= 0 && !fstat(waiter, &waited) && waited.st_nlink)
		CHECK(!lstat(file, &named) && named.st_ino == waited.st_ino);
	close(waiter);

	OK(cow_region_list(ignore, NULL));
	attach(&second, NAME);
	if (!killed && !finished) {
		OK(ptrace(PTRACE_CONT, victim, 0, 0));
		await_stop(victim);
	}
	if (!killed && deed == OPEN)
		EQUAL(*inode, second.inode);
	attach(&third, NAME);
	if (deed != REMOVE || killed || finished)
		EQUAL(third.inode, second.inode);
	cw_region_close(&second);
	cw_region_close(&third);
	if (!killed)
		t_kill(victim);
	expect_nothing_left();
	return finished;
}

static void play_all(bool killed)
{
	ino_t *inode = t_shared(2 * sizeof(*inode));

	begin();
	for (enum start start = 0; start < STARTS; start++)
		for (enum deed deed = 0; deed < DEEDS; deed++)
			for (int calls = 0; !play(start, deed, calls, killed, inode);)
				calls++;
	end();
}

CASE(names, a_process_stopped_at_any_system_call_holds_up_nobody_and_splits_no_name)
{
	play_all(false);
}

CASE(names, a_process_killed_at_any_system_call_leaves_a_name_that_works)
{
	play_all(true);
}

CASE(names, members_that_come_and_go_under_random_stops_always_meet)
{
	struct {
		ino_t inodes[4];
		unsigned rounds;
	} *shared = t_shared(sizeof(*shared));
	uint64_t seed = 1;
	pid_t pids[4];

	begin();
	for (int i = 0; i < 4; i++) {
		IN_CHILD (pids[i]) {
			for (struct cw_region r;; cw_add(&shared->rounds, 1)) {
				attach(&r, NAME);
				cw_swap(&shared->inodes[i], r.inode);
				for (int other = 0; other < 4; other++) {
					ino_t theirs = cw_add(&shared->inodes[other], 0);

					CHECK(!theirs || theirs == r.inode);
				}
				cw_swap(&shared->inodes[i], 0);
				cw_region_close(&r);
			}
		}
	}
	for (int round = 0; round < 100; round++) {
		int runner = t_random(&seed) % 4;

		usleep(t_random(&seed) % 2000);
		for (int i = 0; i < 4; i++)
			if (i != runner && !kill(pids[i], SIGSTOP))
				await_stop(pids[i]);
		t_await((int *)&shared->rounds, cw_load(&shared->rounds) + 3);
		for (int i = 0; i < 4; i++)
			OK(kill(pids[i], SIGCONT));
	}
	for (int i = 0; i < 4; i++)
		t_kill(pids[i]);
	end();
}

/* As libcowshm 0.1 does whenever it looks at a name. */
static pid_t stop_with_the_guard(void)
{
	pid_t pid;

	IN_CHILD (pid) {
		OK(cw_os_lock_byte(open(file, O_RDWR), 0, F_WRLCK));
		raise(SIGSTOP);
	}
	await_stop(pid);
	return pid;
}

CASE(names, a_stopped_process_of_the_first_release_holds_up_only_reuse_and_removal)
{
	struct holder holder;
	cow_region *region;
	char words[32];
	pid_t old;

	begin();
	holder = s_holder(NAME, NULL);
	old = stop_with_the_guard();
	snprintf(words, sizeof(words), "pid %d ", old);
	CHECK(s_marked(NAME));
	cow_region_close(s_open(NAME, COW_INSPECT));
	FAILS(cow_region_remove(NAME), EBUSY, words);
	s_holder_end(holder);
	OK(cow_region_list(ignore, NULL));
	FAILS(cow_region_open(NAME, 0, COW_INSPECT, &region), ENOENT, NAME);
	FAILS(cow_region_open(NAME, 0, 0, &region), EBUSY, words);
	t_kill(old);
	CHECK(!s_marked(NAME));
	end();
}
