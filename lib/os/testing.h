/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Crash points and fault injection. Both cost nothing unless built with COWSHM_TESTING. */
#ifndef CW_OS_TESTING_H
#define CW_OS_TESTING_H

#include <errno.h>
#include <stdbool.h>

#ifdef COWSHM_TESTING

/* Every point of the test build, gathered by the linker. */
extern const char *const __start_cw_points[], *const __stop_cw_points[];

/* Have this process raise @signal the @nth time (from 1) that it passes the point @name. */
void cw_testing_arm(const char *name, unsigned nth, int signal);
/* Have @trace called at every point. */
void cw_testing_trace(void (*trace)(const char *name));
void cw_testing_pass(const char *name);

/* Fail the @nth system call or allocation from now (0: none). Gives what was left to count. */
unsigned cw_testing_fail(unsigned nth);
bool cw_fault(int code);

#define CW_POINT(name)                                                                             \
	do {                                                                                       \
		static const char *const point __attribute__((used, section("cw_points"))) = name; \
		cw_testing_pass(name);                                                             \
	} while (0)

#else

/*
 * Follows each store to shared metadata. A process can be killed between any two instructions, so
 * the compiler must not move stores across it. The processor may: a kill drains its stores.
 */
#define CW_POINT(name) __atomic_signal_fence(__ATOMIC_SEQ_CST)

/* True, with errno set to @code, if a test wants the call that follows to fail. */
#define cw_fault(code) false

#endif
#endif
