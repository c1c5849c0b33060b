/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Members that have closed all their descriptors, and cannot open the region again. */
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "os/file.h"
#include "surroundings/fixture.h"

static cow_region *region;

/* A peer that has closed its descriptors too, and stands still with the region's lock. */
static pid_t lose_descriptors_with_a_peer(const char *name, uint64_t *id)
{
	uint64_t *shared = t_shared(sizeof(*shared));
	pid_t peer;

	region = s_open(name, 0);
	cow_release(t_buffer(region, 100, 0, 1));
	IN_CHILD (peer) {
		closefrom(3);
		*shared = region->core.self.id;
		OK(cw_lock(&region->core, CW_PATIENTLY));
		raise(SIGSTOP);
	}
	EQUAL(waitpid(peer, NULL, WUNTRACED), peer);
	*id = *shared;
	OK(cow_region_remove(name));
	closefrom(3);
	return peer;
}

static void kill_and_leave_a_zombie(pid_t pid)
{
	OK(kill(pid, SIGKILL));
	OK(waitid(P_PID, pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
}

static void expect_recovery(uint64_t id)
{
	EQUAL(cw_member_state(&region->core, id), 0);
	t_publish(region, "x", 100, 1);
	EQUAL(t_stat(region, COW_STAT_REPAIRS), 1);
	EQUAL(t_stat(region, COW_STAT_MEMBERS), 1);
	OK(cow_region_check(region));
}

CASE(closed, a_dead_peer_s_lock_is_taken_over_and_a_stopped_one_s_is_not)
{
	const char *const names[] = { "plain", "./removed" };

	t_drop_capabilities();
	for (size_t i = 0; i < CW_COUNT(names); i++) {
		APART () {
			uint64_t id;
			pid_t peer = lose_descriptors_with_a_peer(names[i], &id);

			FAILS(cow_region_fd(region), EBADF, "closed its descriptor");
			EQUAL(cw_member_state(&region->core, id), 1);
			t_kill(peer);
			expect_recovery(id);
		}
	}
}

CASE(closed, without_the_list_of_locks_only_an_ended_pid_tells)
{
	char words[32];
	uint64_t id;
	pid_t peer;

	s_need(!close((int)syscall(SYS_pidfd_open, getpid(), 0)), "no pidfd tells of a zombie");
	s_own_mounts();
	OK(mount("/dev/null", "/proc/locks", "", MS_BIND, NULL));
	peer = lose_descriptors_with_a_peer("plain", &id);
	snprintf(words, sizeof(words), "(pid %d)", peer);
	FAILS(cw_member_state(&region->core, id), EBADF, words);
	CHECK(t_error_says("closed its descriptor"));
	kill_and_leave_a_zombie(peer);
	expect_recovery(id);
}

CASE(closed, a_short_list_of_locks_tells_of_a_peer_in_another_pid_namespace)
{
	char text[2 * KIB];
	uint64_t id;
	int state;

	t_drop_capabilities();
	t_kill(lose_descriptors_with_a_peer("plain", &id));
	region->core.members[region->core.self.entry + 1].pid_namespace++;
	state = cw_member_state(&region->core, id);
	s_need(!state || read(open("/proc/locks", O_RDONLY), text, sizeof(text)) < (ssize_t)KIB,
	       "this machine has too many locks to list at once");
	expect_recovery(id);
}

CASE(closed, proc_is_not_searched_at_every_poll)
{
	uint64_t id, searched;
	unsigned searches = 0;
	pid_t peer;

	t_drop_capabilities();
	peer = lose_descriptors_with_a_peer("plain", &id);
	searched = cw_os_now_ns();
	for (uint64_t last = 0, poll = 0; poll < 20; poll++) {
		EQUAL(cw_member_state(&region->core, id), 1);
		searches += region->core.search_after_ns != last;
		last = region->core.search_after_ns;
	}
	CHECK(searches && searches <= 1 + (cw_os_now_ns() - searched) / 1000000000);
	t_kill(peer);
}

CASE(closed, root_finds_the_region_again_through_its_mapping)
{
	uint64_t id;
	int probe;

	t_kill(lose_descriptors_with_a_peer("plain", &id));
	probe = cw_os_reopen_mapped(region->core.self.anchor.page, O_RDONLY);
	s_need(probe != -EPERM, "opening a mapped file needs CAP_CHECKPOINT_RESTORE");
	OK(close(probe));
	expect_recovery(id);
	CHECK(t_holds(t_buffer(region, 8 * MIB, 0, 2), 2));
}
