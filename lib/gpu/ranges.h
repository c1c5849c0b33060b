/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The parts of regions' windows and aliases that this process has registered with CUDA. */
#ifndef CW_GPU_RANGES_H
#define CW_GPU_RANGES_H

#include <cowshm/base.h>

struct cw_alias;

/* Whole pages of a window or an alias. */
struct cw_pages {
	char *start, *end;
};

enum cw_range_state {
	CW_UNREGISTERED,
	CW_REGISTERED,
	CW_CHANGING,
};

/* ranges.c */

/* How many forks lie between this process and the one that loaded the library. */
unsigned cw_forks(void);
/* Under RCU: the state of the byte at @at. *@size is cut to the next border. @unheld says that DMA
 * may follow which holds no buffer. */
enum cw_range_state cw_range_at(const char *at, size_t *size, bool unheld);

/*
 * The rest with fork blocked, and with a held buffer on these pages. With an @alias, of which the
 * caller is a user, the pages are all of that instead.
 */

/* Register what is not yet of the blocks that they touch, if they are in the pinned pool. */
int cw_ranges_cover(cow_region *region, struct cw_alias *alias, struct cw_pages pages, int device);
/* See to it that one registration has all of them, and count a pin on it. */
int cw_ranges_pin(cow_region *region, struct cw_alias *alias, struct cw_pages *pages, int device);
/* These need no buffer. */
void cw_ranges_unpin(struct cw_pages pages);
/* End the registrations outside the pinned pool that no pin needs, unless they are changing. */
void cw_ranges_tidy(void);

/* capture.c */

/* Bracket a call on a whole context. -EBUSY while the program says that it is capturing. */
int cw_whole_context_begin(void);
void cw_whole_context_end(void);

/* pin.c */

/* A layered snapshot has a base and chunks. */
#define CW_EXTENTS_MAX 65

/*
 * A handle that keeps the shared memory beneath @buf, without sharing it: @buf stays as lazy as it
 * was. Children do not inherit it. It is NULL if the bytes have a private home. With fork blocked.
 */
int cw_hold_beneath(const cow_buf *buf, cow_buf **out);
/*
 * The allocations that an unmapped handle's bytes are in. Gives their number: 0 if it is wrapped.
 */
unsigned cw_extents_of(const cow_buf *buf, struct cw_pages extents[CW_EXTENTS_MAX]);

/* driver.c, or absent.c */

/* 0 or -ENODEV. */
int cw_cuda_has_device(int device);
int cw_cuda_register(int device, char *start, size_t size);
/* No DMA may be using it. */
void cw_cuda_unregister(int device, char *start);
/* Wait for all work on all devices: -EBUSY during a graph capture, or -ETIMEDOUT. */
int cw_cuda_drain(void);
/* Record the events that a graph capture has put off. */
void cw_transfers_mark(void);
/* Let go of the buffers of transfers that have ended. Gives whether any are left. */
bool cw_transfers_reap(void);
/* Whether a job or a transfer holds a buffer on any of these pages. With fork blocked. */
bool cw_transfers_hold(struct cw_pages pages);

#endif
