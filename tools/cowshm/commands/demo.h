/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What cowshm demo and its workers say to each other, over the worker's standard input. */
#ifndef COWSHM_TOOL_DEMO_H
#define COWSHM_TOOL_DEMO_H

#include <cowshm.h>

#define DEMO_NAME "model"

/* The demo sends one of these as a byte, and waits for the reply. */
enum demo_step {
	DEMO_START,  /* nothing: the worker is running */
	DEMO_MAP,    /* get a view by cow_map() */
	DEMO_COPY,   /* get one by malloc() and memcpy() */
	DEMO_EDIT,   /* the reply has the number of bytes changed */
	DEMO_VERIFY, /* the reply has the checksum of the view with the worker's own edits undone */
};

struct demo_reply {
	double seconds;
	uint64_t value;
};

/* Worker 0 stands for one that has edited nothing. */
uint64_t demo_checksum(const void *data, size_t size, int worker);

/* Serve as worker @number, from 1, until the demo hangs up. It returns the exit status. */
int demo_worker(const char *region, int number);

#endif
