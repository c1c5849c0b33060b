/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/thread.h"

#include <signal.h>

#include "os/util.h"

#ifdef __SANITIZE_ADDRESS__

/*
 * ASan allocates while a thread starts, and gcc's leaves its own locks held in a forked child. So
 * the caller waits until that is over.
 */
struct start {
	void *(*run)(void *arg);
	void *arg;
	bool begun;
};

static void *begin(void *arg)
{
	struct start *theirs = arg, start = *theirs;

	cw_release(&theirs->begun, true);
	return start.run(start.arg);
}

static int create(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
	struct start start = { run, arg };
	int err = pthread_create(thread, NULL, begin, &start);

	while (!err && !cw_acquire(&start.begun))
		sched_yield();
	return err;
}

#else

static int create(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
	return pthread_create(thread, NULL, run, arg);
}

#endif

int cw_os_thread_start(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
	/* Blocked, these would kill the process without running the program's handler. */
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t blocked, before;
	int err;

	sigfillset(&blocked);
	for (size_t i = 0; i < CW_COUNT(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	err = create(thread, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -err;
}
