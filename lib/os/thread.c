/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/thread.h"

#include <signal.h>

#include "os/util.h"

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
	err = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -err;
}
