/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/testing.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "os/util.h"

#ifdef COWSHM_TESTING

static const char *armed_name;
static unsigned armed_left, fault_left;
static int armed_signal;
static void (*tracer)(const char *name);

void cw_testing_arm(const char *name, unsigned nth, int signal)
{
	armed_left = nth;
	armed_signal = signal;
	armed_name = name;
}

void cw_testing_trace(void (*trace)(const char *name))
{
	tracer = trace;
}

void cw_testing_pass(const char *name)
{
	if (tracer)
		tracer(name);
	if (armed_name && !strcmp(name, armed_name) && !cw_sub(&armed_left, 1))
		raise(armed_signal);
}

unsigned cw_testing_fail(unsigned nth)
{
	return cw_swap(&fault_left, nth);
}

bool cw_fault(int code)
{
	if (!cw_load(&fault_left) || cw_sub(&fault_left, 1))
		return false;
	errno = code;
	return true;
}

#endif
