/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The library's own threads. */
#ifndef CW_OS_THREAD_H
#define CW_OS_THREAD_H

#include <pthread.h>

/* Start one that leaves signals to the program's threads. Gives a negative errno with no detail. */
int cw_os_thread_start(pthread_t *thread, void *(*run)(void *arg), void *arg);

#endif
