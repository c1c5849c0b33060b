/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* An allocator's block, made by hand, for tests of cow_merge_write(). */
#ifndef TESTS_MERGE_BLOCK_H
#define TESTS_MERGE_BLOCK_H

#include <string.h>
#include <sys/mman.h>

#include "support/support.h"

static inline char *m_pages(size_t size, uint64_t seed)
{
	char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(data != MAP_FAILED);
	if (seed)
		t_fill(data, size, seed);
	return data;
}

static inline cow_buf *m_block(cow_region *region, size_t size)
{
	cow_buf *buf;

	OK(cow_wrap(region, m_pages(size, 0), size, NULL, NULL, &buf));
	t_map(buf);
	OK(cow_cede(buf));
	return buf;
}

static inline void m_free(cow_buf *buf)
{
	char *data = t_map(buf);
	size_t size = cow_size(buf);

	cow_release(buf);
	OK(munmap(data, size));
}

static inline size_t m_copy(void *to, size_t size, void *from)
{
	memcpy(to, *(const char **)from, size);
	*(const char **)from += size;
	return size;
}

/* Fill a block from @seed as the preload would. Gives the last error. */
static inline int m_load(cow_buf *buf, uint64_t seed)
{
	size_t size = cow_size(buf), done = 0;
	char *source = m_pages(size, seed), *from = source;
	int err = 0;

	while (done < size && !err) {
		struct cow_write write = { size, done, size - done, m_copy, &from };

		err = cow_merge_write(buf, &write);
		done += write.done;
	}
	memcpy(t_map(buf) + done, from, size - done);
	OK(munmap(source, size));
	return err;
}

#endif
