/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The malloc family. A small request costs one comparison, and so does a pointer that is not
 * page-aligned. Whatever is not diverted, every invalid request included, is the next allocator's
 * to answer, so that its edge cases stay as they are.
 */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload/preload.h"

/*
 * From here on calloc() stays anonymous, where even reading costs no memory. Below it glibc too may
 * clear a block by writing it.
 */
#define CALLOC_ANONYMOUS ((size_t)32 << 20)
/* From here on a block that outgrows its room becomes anonymous, and moves with no more copies. */
#define REALLOC_ANONYMOUS ((size_t)64 << 20)
/* Such a block is copied and given back in steps, so that it is never in memory twice. */
#define MOVE_STEP (8 * CW_HUGE)
/* More than there are addresses. Keeping under it keeps all sums from overflowing. */
#define SIZE_BEYOND ((size_t)1 << 56)

#define SLOW static __attribute__((noinline))

/* C23's and jemalloc's, which this C library's headers may lack. */
void free_sized(void *data, size_t size);
void free_aligned_sized(void *data, size_t alignment, size_t size);
void sdallocx(void *data, size_t size, int flags);

static bool is_small(size_t size)
{
	return cw_likely(size < cw_load(&cw_min_size));
}

static bool is_unaligned(const void *data)
{
	return cw_likely((uintptr_t)data % CW_PAGE_MIN);
}

char *cw_divert(size_t size, size_t alignment, unsigned wishes, const void *caller)
{
	struct cw_block *block = NULL;

	if (is_small(size) || size >= SIZE_BEYOND || alignment >= SIZE_BEYOND || !alignment ||
	    alignment & (alignment - 1) || cw_exempt(caller))
		return NULL;
	if (cw_section_enter()) {
		block = cw_block_new(size, alignment, wishes);
		cw_section_leave();
	}
	if (!block)
		cw_count(CW_FELL_BACK, size);
	return block ? block->data : NULL;
}

SLOW void *malloc_large(size_t size, const void *caller)
{
	void *data = cw_divert(size, 1, 0, caller);

	return data ? data : cw_next.malloc(size);
}

CW_INTERPOSE void *malloc(size_t size)
{
	return is_small(size) ? cw_next.malloc(size) : malloc_large(size, CW_CALLER);
}

SLOW void *calloc_large(size_t size, const void *caller)
{
	void *data = cw_divert(size, 1, size < CALLOC_ANONYMOUS ? CW_WISH_ZERO : CW_WISH_ANONYMOUS,
			       caller);

	return data ? data : cw_next.calloc(1, size);
}

CW_INTERPOSE void *calloc(size_t count, size_t size)
{
	size_t total;

	if (__builtin_mul_overflow(count, size, &total) || is_small(total))
		return cw_next.calloc(count, size);
	return calloc_large(total, CW_CALLER);
}

__attribute__((noinline)) bool cw_free_own(void *data)
{
	struct cw_block *block = cw_table_find(data);

	if (block)
		cw_section_free(block);
	return block || cw_early_size(data);
}

SLOW void free_aligned(void *data)
{
	if (data && !cw_free_own(data))
		cw_next.free(data);
}

CW_INTERPOSE void free(void *data)
{
	if (is_unaligned(data))
		cw_next.free(data);
	else if (data)
		free_aligned(data);
}

CW_INTERPOSE void free_sized(void *data, size_t size)
{
	(void)size;
	free(data);
}

CW_INTERPOSE void free_aligned_sized(void *data, size_t alignment, size_t size)
{
	(void)alignment, (void)size;
	free(data);
}

/* Libraries that find it in the process call it on what malloc() gave them. */
CW_INTERPOSE void sdallocx(void *data, size_t size, int flags)
{
	if (!cw_next.sdallocx)
		free(data);
	else if (is_unaligned(data) || !cw_free_own(data))
		cw_next.sdallocx(data, size, flags);
}

CW_INTERPOSE size_t malloc_usable_size(void *data)
{
	const struct cw_block *block;

	if (is_unaligned(data))
		return cw_after()->malloc_usable_size(data);
	block = data ? cw_table_find(data) : NULL;
	if (block || cw_early_size(data))
		return block ? block->size : cw_early_size(data);
	return cw_after()->malloc_usable_size(data);
}

/* Onto zeroed memory, of which what is to stay zero stays untouched. */
static void copy_sparsely(char *to, const char *from, size_t size)
{
	static const char zeros[CW_PAGE_MIN];

	for (size_t done = 0; done < size; done += sizeof(zeros))
		if (memcmp(from + done, zeros, sizeof(zeros)) != 0)
			memcpy(to + done, from + done, sizeof(zeros));
}

static void move_in_steps(char *to, struct cw_block *block, size_t size)
{
	for (size_t done = 0, step; done < size; done += step) {
		char *from = block->data + done;

		step = MIN(size - done, MOVE_STEP);
		copy_sparsely(to + done, from, step);
		if (size > REALLOC_ANONYMOUS && cw_section_enter()) {
			cw_pages_abandon(block, from, from + step);
			cw_section_leave();
		}
	}
}

static void *realloc_block(struct cw_block *block, size_t size, const void *caller)
{
	bool anonymous = size >= REALLOC_ANONYMOUS, sparse;
	size_t kept = MIN(size, block->size);
	char *moved;

	if (!is_small(size) && size < SIZE_BEYOND && cw_section_enter()) {
		bool resized = cw_block_resize(block, size);

		cw_section_leave();
		if (resized)
			return block->data;
	}
	block->sparse = !cw_block_filled(block);
	sparse = anonymous || block->sparse;
	moved = cw_divert(size, 1,
			  (anonymous ? CW_WISH_ANONYMOUS :
			   sparse    ? CW_WISH_ZERO :
				       0) |
				  (size > block->size ? CW_WISH_GROWING : 0),
			  caller);
	if (moved && sparse)
		move_in_steps(moved, block, cw_round_up(kept, CW_PAGE));
	else if (moved || (moved = cw_next.malloc(size)))
		memcpy(moved, block->data, kept);
	else
		return size <= block->size ? block->data : NULL;
	cw_section_free(block);
	return moved;
}

SLOW void *realloc_slowly(void *data, size_t size, const void *caller)
{
	struct cw_block *block = is_unaligned(data) || !data ? NULL : cw_table_find(data);
	size_t had;
	char *moved;

	if (!data)
		return is_small(size) ? cw_next.realloc(NULL, size) : malloc_large(size, caller);
	if (block && !size) {
		cw_section_free(block);
		return NULL;
	}
	if (block)
		return realloc_block(block, size, caller);
	if (cw_early_size(data)) {
		moved = cw_next.malloc(size);
		return moved ? memcpy(moved, data, MIN(size, cw_early_size(data))) : NULL;
	}
	if (is_small(size))
		return cw_next.realloc(data, size);
	/* What has once fallen back stays there, where it may move with no copy. */
	had = cw_after()->malloc_usable_size(data);
	moved = had / 2 < cw_load(&cw_min_size) ?
			cw_divert(size, 1, size < REALLOC_ANONYMOUS ? CW_WISH_GROWING : 0, caller) :
			NULL;
	if (!moved)
		return cw_next.realloc(data, size);
	memcpy(moved, data, MIN(size, had));
	cw_next.free(data);
	return moved;
}

CW_INTERPOSE void *realloc(void *data, size_t size)
{
	if (is_small(size) && is_unaligned(data))
		return cw_next.realloc(data, size);
	return realloc_slowly(data, size, CW_CALLER);
}

CW_INTERPOSE void *memalign(size_t alignment, size_t size)
{
	void *data = is_small(size) ? NULL : cw_divert(size, alignment, 0, CW_CALLER);

	return data ? data : cw_after()->memalign(alignment, size);
}

CW_INTERPOSE void *aligned_alloc(size_t alignment, size_t size)
{
	void *data = is_small(size) ? NULL : cw_divert(size, alignment, 0, CW_CALLER);

	return data ? data : cw_after()->aligned_alloc(alignment, size);
}

CW_INTERPOSE int posix_memalign(void **out, size_t alignment, size_t size)
{
	void *data = is_small(size) || alignment < sizeof(void *) ?
			     NULL :
			     cw_divert(size, alignment, 0, CW_CALLER);

	if (!data)
		return cw_after()->posix_memalign(out, alignment, size);
	*out = data;
	return 0;
}

/*
 * An allocator that is preloaded ahead of this library may lack the next three, and will free what
 * they give. So they call whichever realloc() and memalign() come first in the process.
 */
static void *(*volatile const first_realloc)(void *data, size_t size) = realloc;
static void *(*volatile const first_memalign)(size_t alignment, size_t size) = memalign;

CW_INTERPOSE void *reallocarray(void *data, size_t count, size_t size)
{
	size_t total;

	if (!__builtin_mul_overflow(count, size, &total))
		return first_realloc(data, total);
	errno = ENOMEM;
	return NULL;
}

CW_INTERPOSE void *valloc(size_t size)
{
	return first_memalign(getpagesize(), size);
}

CW_INTERPOSE void *pvalloc(size_t size)
{
	size_t page = getpagesize();

	return first_memalign(page, size < SIZE_BEYOND ? cw_round_up(size, page) : size);
}

CW_INTERPOSE int malloc_trim(size_t pad)
{
	bool any = false;

	if (cw_section_enter()) {
		any = cw_blocks_trim();
		cw_section_leave();
	}
	return cw_after()->malloc_trim(pad) || any;
}
