/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Between the calls that libcowshm-merge.so stands in front of, and the merging of their bytes. */
#ifndef CW_PRELOAD_LOAD_H
#define CW_PRELOAD_LOAD_H

#include "preload/preload.h"

/* Smaller writes are left alone: a system call for each would cost more than their pages. */
#define CW_LOAD_MIN ((size_t)32 << 10)

#pragma GCC visibility push(hidden)

/* One call that writes to memory, and so owns that until it returns. */
struct cw_load {
	char *to;
	size_t size;
	const void *caller;
	/* Gives the next bytes, and fewer than asked only at their end. NULL if they are there. */
	size_t (*fill)(void *to, size_t size, struct cw_load *load);
	const char *from; /* of a copy: its source, which must not overlap @to */
	struct cw_block *block;
	bool ended;
};

/* What this thread has last read from, however little. */
extern CW_THREAD_LOCAL int cw_latest_read;

/* Zero whole pages without giving them memory, if a load is likely to follow; else false. */
bool cw_load_clear(char *at, size_t size);
/* Some bytes have been read, wherever to. */
void cw_load_note_read(void);
/* Whether the write looks like part of loading a block. */
bool cw_load_wanted(struct cw_load *load);
/* Whether a file with @left bytes to go can fill much of the block. */
bool cw_load_fits(const struct cw_load *load, uint64_t left);
/* Do a wanted write, merged as far as may be. Gives the bytes written. */
size_t cw_load_run(struct cw_load *load);

#pragma GCC visibility pop

#endif
