/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Waiting so that Ctrl-C and other threads get their turn. Python code must not run inside the
 * library, so a call is given a short timeout, and is made again if that runs out: it has then
 * changed nothing.
 */
#include "module.h"

#include <math.h>
#include <time.h>

/* A signal that falls between two sleeps, or on another thread, is noticed this much later. */
#define SLICE_MS 50

/* For the calls that have no timeout of their own, on the clock of time.monotonic(). */
static _Thread_local double deadline_ms = INFINITY;

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

static int time_left(double until_ms, double most_ms)
{
	return ceil(fmax(fmin(until_ms - now_ms(), most_ms), 0));
}

void cw_attempt_begin(struct attempts *attempts)
{
	attempts->outer_ms = cow_set_timeout(attempts->timeout_ms);
	if (attempts->locked)
		return;
	attempts->began_ms = now_ms();
	attempts->saved = PyEval_SaveThread();
}

bool cw_attempt_end(struct attempts *attempts, int *err)
{
	double lost_ms;

	if (!attempts->locked)
		PyEval_RestoreThread(attempts->saved);
	cow_set_timeout(attempts->outer_ms);
	if (*err != -ETIMEDOUT || PyErr_Occurred() || now_ms() >= deadline_ms)
		return false;
	if (PyErr_CheckSignals()) {
		*err = -ECANCELED;
		return false;
	}
	/* A long call that had to start over waits longer, or short delays could keep it from
	 * ending. */
	lost_ms = attempts->locked ? 0 : now_ms() - attempts->began_ms - attempts->timeout_ms;
	attempts->timeout_ms = time_left(deadline_ms, fmax(lost_ms, SLICE_MS));
	attempts->locked = false;
	return true;
}

int cw_wait(PyObject *seconds, int (*attempt)(void *arg, int timeout_ms), void *arg)
{
	double left = seconds == Py_None ? INFINITY : PyFloat_AsDouble(seconds) * 1e3;
	double deadline = seconds == Py_None ? INFINITY : now_ms() + left;

	if (!(left >= 0)) {
		if (!PyErr_Occurred())
			PyErr_SetString(PyExc_ValueError, "timeout must be a non-negative number");
		return -ECANCELED;
	}
	for (;;) {
		int err;

		UNLOCKED(err = attempt(arg, left < SLICE_MS ? (int)ceil(left) : SLICE_MS));
		if ((err != -ETIMEDOUT && err != -EINTR) || PyErr_Occurred())
			return err;
		left = fmax(deadline - now_ms(), 0);
		if (err == -ETIMEDOUT && left == 0)
			return err;
		if (PyErr_CheckSignals())
			return -ECANCELED;
	}
}

/* Gives the deadline before. */
static PyObject *set_deadline(PyObject *Py_UNUSED(module), PyObject *seconds)
{
	double before = deadline_ms, value = PyFloat_AsDouble(seconds);

	if (PyErr_Occurred())
		return NULL;
	deadline_ms = value * 1e3;
	return PyFloat_FromDouble(before / 1e3);
}

PyMethodDef cw_wait_functions[] = { { "set_deadline", set_deadline, METH_O }, { NULL } };
