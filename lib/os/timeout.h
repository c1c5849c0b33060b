/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * How long the calling thread may wait for other processes. A call with a timeout says so here, and
 * every wait below it asks, so that no function in between has to pass it on.
 */
#ifndef CW_OS_TIMEOUT_H
#define CW_OS_TIMEOUT_H

#include "os/util.h"

struct cw_timeout {
	bool set;
	int ms;
	uint64_t start; /* 0 until something asks, which spares most calls the clock */
};

/* Bound all waits together by @timeout_ms, until cw_timeout_end() is given what this returns. */
struct cw_timeout cw_timeout_begin(int timeout_ms);
void cw_timeout_end(struct cw_timeout outer);

/* When a wait for something to happen ends. */
uint64_t cw_timeout_deadline(void);
/* When a wait for another member to get out of the way ends, if it begins now. */
uint64_t cw_timeout_for_member(void);
/* Whether chores should be cut short. */
bool cw_timeout_passed(void);
/* Whether a signal ends a wait for another member. */
bool cw_timeout_interruptible(void);

#endif
