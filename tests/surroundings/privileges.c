/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Servers that start as root and become another user, which closes their part of /proc. */
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "os/file.h"
#include "surroundings/fixture.h"

#define USER 61001
#define GROUP 61001

static void serve(void)
{
	s_open("plain", COW_SERVE);
}

static void drop_root(void)
{
	s_become(USER, GROUP);
	EQUAL(prctl(PR_GET_DUMPABLE), 0);
}

static void allocate_in_a_child(cow_region *region, cow_buf *inherited)
{
	APART () {
		CHECK(t_holds(inherited, 1));
		t_publish(region, "child's", 8 * MIB, 2);
		EQUAL(t_stat(region, COW_STAT_MEMBERS), 2);
	}
	CHECK(t_holds(t_lookup(region, "child's"), 2));
	EQUAL(t_stat(region, COW_STAT_MEMBERS), 1);
}

CASE(privileges, a_child_forked_after_setuid_is_a_member)
{
	cow_region *region = s_open("plain", 0);
	cow_buf *buf = t_buffer(region, MIB, 0, 1);

	s_become(USER, GROUP);
	allocate_in_a_child(region, buf);
	CHECK(s_open("plain", COW_EXISTING) == region && s_open("plain", 0) == region);
}

CASE(privileges, a_child_that_a_fork_left_out_joins_later_as_its_new_user)
{
	cow_region *region = s_open("plain", 0);

	s_become(USER, GROUP);
	cw_testing_fail(1);
	APART () {
		CHECK(region->lost);
		t_publish(region, "child's", MIB, 2);
	}
	CHECK(t_holds(t_lookup(region, "child's"), 2));
}

CASE(privileges, a_member_that_is_not_dumpable_is_reached_only_if_it_serves)
{
	struct holder holder;
	cow_region *region;

	drop_root();
	holder = s_holder("plain", NULL);
	FAILS(cow_region_open("plain", 0, COW_SERVE, &region), EHOSTUNREACH, "none serves it");
	s_holder_end(holder);
	holder = s_holder("plain", serve);
	cow_region_close(s_open("plain", COW_INSPECT));
	CHECK(s_marked("plain"));
	s_trample("plain", 2);
	s_holder_end(holder);
}

CASE(privileges, a_member_of_another_primary_group_is_reached)
{
	int *step = t_shared(sizeof(*step));
	pid_t first;

	s_need_users();
	IN_CHILD (first) {
		s_become(USER, GROUP + 1);
		OK(prctl(PR_SET_DUMPABLE, 1));
		t_publish(s_open("plain", COW_SERVE), "mark", 100 * KIB, 1);
		t_post(step);
		t_await(step, 2);
	}
	t_await(step, 1);
	s_become(USER, GROUP);
	CHECK(s_marked("plain"));
	t_post(step);
	t_join(first);
}

static void stop(pid_t pid)
{
	OK(kill(pid, SIGSTOP));
	EQUAL(waitpid(pid, NULL, WUNTRACED), pid);
}

CASE(privileges, stopped_and_killed_servers_are_passed_over_and_leave_nothing)
{
	struct holder holders[3];
	cow_region *region;

	drop_root();
	for (size_t i = 0; i < CW_COUNT(holders); i++)
		holders[i] = s_holder("plain", serve);
	t_kill(holders[0].pid);
	stop(holders[1].pid);
	CHECK(s_marked("plain"));
	t_kill(holders[2].pid);
	FAILS(cow_region_open("plain", 0, 0, &region), EHOSTUNREACH, "do not answer");
	OK(kill(holders[1].pid, SIGCONT));
	CHECK(s_marked("plain"));
	t_kill(holders[1].pid);
	FAILS(cow_region_open("plain", 0, COW_EXISTING, &region), ENOENT, "no such region");
}

/* The descriptor that the server gives for @key, or a negative errno. */
static int request(const struct cw_offer *offer, size_t key_size)
{
	int sender = cw_os_datagram_socket(), ends[2];
	char byte;

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	OK(cw_os_socket_pass(sender, offer->address, offer->key, key_size, ends[1]));
	OK(close(ends[1]));
	CHECK(cw_os_socket_await(ends[0], cw_os_deadline(30000)));
	return cw_os_socket_take(ends[0], &byte, 1);
}

CASE(privileges, only_the_key_in_the_private_folder_gets_an_answer)
{
	struct cw_offer offer = s_open("plain", COW_SERVE)->offer, wrong = offer;
	struct cw_offer none = { .address = offer.address };

	s_open("not-served", 0);
	wrong.key[1]++;
	EQUAL(request(&wrong, sizeof(offer.key)), -ENOMSG);
	EQUAL(request(&none, sizeof(offer.key)), -ENOMSG);
	EQUAL(request(&offer, sizeof(offer.key) - 1), -ENOMSG);
	CHECK(request(&offer, sizeof(offer.key)) >= 0);
}

static unsigned threads(void)
{
	return t_memory("/proc/self/status", "Threads") / KIB;
}

CASE(privileges, serving_takes_one_thread_and_one_descriptor_and_ends_with_the_last_region)
{
	unsigned descriptors = t_descriptors(), before = threads();
	cow_region *first = s_open("first", COW_SERVE), *second = s_open("second", COW_SERVE);

	EQUAL(threads(), before + 1);
	EQUAL(t_descriptors(), descriptors + 3);
	APART ()
		EQUAL(t_descriptors(), descriptors + 2);
	cow_region_close(first);
	EQUAL(t_descriptors(), descriptors + 2);
	cow_region_close(second);
	EQUAL(t_descriptors(), descriptors);
	for (int tries = 0; threads() > before && tries < 10000; tries++)
		usleep(1000);
	EQUAL(threads(), before);
}

CASE(privileges, the_thread_does_not_keep_a_process_whose_own_threads_have_ended)
{
#ifdef __SANITIZE_ADDRESS__
	s_need(false, "LeakSanitizer cannot follow the end of the main thread");
#endif
	APART () {
		serve();
		pthread_exit(NULL);
	}
}
