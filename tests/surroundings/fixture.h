/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each test runs in a child, in a folder of its own that is also its COWSHM_DIR. */
#ifndef TESTS_SURROUNDINGS_FIXTURE_H
#define TESTS_SURROUNDINGS_FIXTURE_H

#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "support/support.h"

#define CASE(suite, name)                 \
	static void case_##name(void);    \
	Test(suite, name, .timeout = 120) \
	{                                 \
		s_run(case_##name);       \
	}                                 \
	static void case_##name(void)

void s_run(void (*test)(void));
/* Skip the test, from any of its processes, unless @able. */
void s_need(bool able, const char *why);
/* Become root of a new user namespace, with mounts of its own. */
void s_own_mounts(void);
/* Skip unless this process may become other users, and open the test's folder to them. */
void s_need_users(void);
/* That, and become one, with no other groups. */
void s_become(uid_t user, gid_t group);
/* Run the block that follows in a child, and wait for it. */
#define APART() for (pid_t apart = t_fork(); !apart || (t_join(apart), false); t_exit())

cow_region *s_open(const char *name, unsigned flags);
/* Whether @name has a buffer published as "mark". */
bool s_marked(const char *name);

/* A process that opens a region, publishes "mark", and holds a buffer of its own. */
struct holder {
	pid_t pid;
	int *step;
};

#define HELD (8 * MIB)

/* It calls @then, if any, once it has the buffer. */
struct holder s_holder(const char *name, void (*then)(void));
/* Have it check its bytes and exit, without closing anything. */
void s_holder_end(struct holder holder);
/* On an overlay, the kernel lets go of an ended member's lock a moment later. */
void s_await_members(cow_region *region, unsigned members);
/* Join, reap, and overwrite all the memory that can be had, as one of so many @members. */
void s_trample(const char *name, unsigned members);

/* Have a system call give -@code, or for 0 do nothing and succeed, if an argument has @value. */
void s_fake(int call, int argument, uint32_t value, int code);
#define ANY (-1)

#endif
