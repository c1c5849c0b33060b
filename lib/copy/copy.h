/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Flat copies for the layers above. None can fail, changes errno or waits for another caller. They
 * allocate nothing, but for the few hundred bytes that pthread_create() takes from calloc() when
 * a process's first large copy starts the pool.
 */
#ifndef CW_COPY_COPY_H
#define CW_COPY_COPY_H

#include <stdbool.h>
#include <stddef.h>

/* memcpy(), with streaming stores and the thread pool when it is large. */
void cw_copy(void *dst, const void *src, size_t size);

/* The same for bytes that nobody will read soon, such as one page of a snapshot. */
void cw_copy_cold(void *dst, const void *src, size_t size);

bool cw_equal(const void *a, const void *b, size_t size);

/* Compare a page, and prefetch the next pair: the processor's own prefetching ends with a page. */
bool cw_page_equal(const void *a, const void *b, const void *next_a, const void *next_b);

#endif
