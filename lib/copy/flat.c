/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Copying and comparing adjacent bytes. A small copy is memcpy(). A large one is divided by pages
 * among the pool's threads, and bypasses the cache if it would not fit.
 */
#include <string.h>

#include "copy/copy.h"
#include "copy/kernels.h"
#include "copy/pool.h"

struct flat {
	char *dst;
	const char *src;
	size_t size;
	bool stream;
};

/* Threads part at the destination's page borders. */
static size_t page_start(const struct flat *flat, int64_t page)
{
	return page ? MIN(page * CW_PAGE - (uintptr_t)flat->dst % CW_PAGE, flat->size) : 0;
}

static void copy_pages(void *arg, int thread, int64_t first, int64_t end)
{
	const struct flat *flat = arg;
	size_t from = page_start(flat, first), size = page_start(flat, end) - from;

	(void)thread;
	if (flat->stream)
		cw_tuning()->kernels->stream_flat(flat->dst + from, flat->src + from, size);
	else
		memcpy(flat->dst + from, flat->src + from, size);
}

static void copy_large(void *dst, const void *src, size_t size, bool stream)
{
	struct flat flat = { dst, src, size, stream };

	cw_pool_run(copy_pages, &flat, (int64_t)(size / CW_PAGE) + 2,
		    cw_pool_threads((int64_t)size));
}

void cw_copy(void *dst, const void *src, size_t size)
{
	if ((int64_t)size < cw_tuned.lookahead_from)
		memcpy(dst, src, size);
	else
		copy_large(dst, src, size, (int64_t)size >= cw_tuning()->stream_from);
}

void cw_copy_cold(void *dst, const void *src, size_t size)
{
	if (size < CW_PAGE)
		memcpy(dst, src, size);
	else
		copy_large(dst, src, size, true);
}

bool cw_equal(const void *a, const void *b, size_t size)
{
	return cw_tuning()->kernels->equal(a, b, size, a, b);
}

bool cw_page_equal(const void *a, const void *b, const void *next_a, const void *next_b)
{
	return cw_tuning()->kernels->equal(a, b, CW_PAGE, next_a, next_b);
}
