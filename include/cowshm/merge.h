/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Merging: keeping one copy of bytes that several processes have come by separately. Include
 * <cowshm.h>.
 *
 * Merged pages are mapped copy-on-write from a twin: a copy in the region that any member finds by
 * its content, and that goes with its last user. Addresses and bytes stay as they are, and every
 * holder may go on writing. The first to merge some bytes saves nothing, and each later one saves
 * the pages that are equal. Two blocks meet if they have the same size and begin alike.
 *
 * These calls replace pages. So while one runs, nobody may write to the bytes that it was given,
 * and no device may have them page-locked. Reading them is fine.
 */
#ifndef COWSHM_MERGE_H
#define COWSHM_MERGE_H

#include <cowshm/base.h>

/**
 * cow_merge() - Merge a buffer with any equal one in its region. It is mapped, as by cow_map().
 *
 * A buffer under 64 KiB, or a COW_SPARSE one that is not filled, is left as it is.
 *
 * Return: 0, -ENOTSUP if @buf is COW_SHARED, COW_PINNED, ceded or wrapped, -ETIMEDOUT if a member
 * that is filling the twin has stopped, or as cow_alloc().
 */
COW_API int cow_merge(cow_buf *buf);

/**
 * cow_merged() - How many of a buffer's bytes have been merged. Later writes may not be deducted.
 */
COW_API size_t cow_merged(const cow_buf *buf);

/**
 * cow_merge_at() - Merge @size bytes at @address, in a diverted block or a mapped buffer.
 * @merged: gets the bytes that were merged, unless it is NULL.
 *
 * Under `cowshm run --merge` any part of a block will do. Otherwise the bytes must be all of the
 * block or buffer. What cannot be merged, as in a full region, is left as it is and is no error.
 *
 * Return: 0, or -ENOENT if the address is in neither.
 */
COW_API int cow_merge_at(const void *address, size_t size, size_t *merged);

/**
 * cow_merge_all() - cow_merge_at() for every diverted block, and give back freed ones.
 *
 * No other thread may write to any large block from malloc() meanwhile. Call it when the program
 * has loaded what it needs, before it starts to serve. Without `cowshm run` it does nothing.
 */
COW_API int cow_merge_all(size_t *merged);

#endif
