/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * For those who replace malloc(), as libcowshm-preload(8) does. Programs need none of it. Include
 * <cowshm.h>.
 */
#ifndef COWSHM_ALLOCATOR_H
#define COWSHM_ALLOCATOR_H

#include <cowshm/base.h>

/* The most that cow_merge_write() has produced in one call. */
#define COW_WRITE_STEP ((size_t)2 << 20)

/* One write to a block, for cow_merge_write(). */
struct cow_write {
	size_t block_size; /* whole pages at the buffer's start, which equal blocks have too */
	size_t offset, size;
	/* Produces the next bytes, and says how many. NULL if they are in the block already. */
	size_t (*fill)(void *to, size_t size, void *arg);
	void *arg;
	const void *from; /* NULL, or where @fill would copy from: it may then go uncalled */
	bool alone;	  /* nothing else can write to the page that @offset is in */
	/* Set by the call. */
	size_t done;   /* bytes from @offset on that are in place */
	size_t merged; /* of those, the ones that are merged */
	size_t saved;  /* and of those, the ones that another process had put in the region */
};

/**
 * cow_merge_write() - Write the first part of a range of a block, and merge its whole pages.
 * @buf: wraps private anonymous pages, and is mapped and ceded. Once any are merged they are a
 *       file's: they must not be resized or discarded, and only be unmapped after the release.
 *
 * Call it again for the rest. The caller owns the range meanwhile: nobody else writes to it, nor
 * reads it unless @write->fill is NULL. That is called at most once, perhaps with a lock that other
 * members wait for, and must return. No malloc() is called, so this may run in a signal handler.
 * A write of no bytes lets go of the twins if most of their pages have been written over.
 *
 * Return: 0, or why the part was not merged, which may be written all the same: -ENODATA if it is
 * unlike its twins or has no memory yet, -EDEADLK if the thread was interrupted inside the library,
 * -EINVAL, -ERANGE, or as cow_merge().
 */
COW_API int cow_merge_write(cow_buf *buf, struct cow_write *write);

/**
 * cow_set_merger() - Name the function that does cow_merge_at() for the allocator's blocks.
 * @merge: adds to *merged, and gives 0 or -ENOENT. For cow_merge_all() the address is NULL.
 */
COW_API void cow_set_merger(int (*merge)(const void *address, size_t size, size_t *merged));

/* Why a block is not merged. */
enum cow_unmerged {
	COW_UNMERGED_COMPUTED,
	COW_UNMERGED_REWRITTEN,
	COW_UNMERGED_SHORT_LIVED,
	COW_UNMERGED_DIFFERENT,
	COW_UNMERGED_CEDED,
	COW_UNMERGED_PINNED,
	COW_UNMERGED_FULL,
	COW_UNMERGED_BUSY,
};

/**
 * cow_unmerged_text() - A reason in words, or NULL past the last.
 */
COW_API const char *cow_unmerged_text(enum cow_unmerged why);

/**
 * cow_note_unmerged() - Let surveys show the @bytes that this process has not merged, and @why.
 */
COW_API int cow_note_unmerged(cow_region *region, uint64_t bytes, enum cow_unmerged why);

/**
 * cow_note_warm() - Tell the members how many freed @bytes this process keeps for reuse.
 * @others: gets the sum of what the other members have told.
 */
COW_API int cow_note_warm(cow_region *region, uint64_t bytes, uint64_t *others);

#endif
