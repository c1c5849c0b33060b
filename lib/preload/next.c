/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding the functions that this library stands in front of, on the first call of any of them. */
#include <dlfcn.h>
#include <errno.h>

#include "preload/preload.h"

/* For dlsym(), should it allocate. A page each, so that free() looks at them; never reused. */
#define EARLY_PAGES 16

static _Alignas(CW_PAGE_MIN) char early[EARLY_PAGES][CW_PAGE_MIN];
static unsigned early_used;
static CW_THREAD_LOCAL bool searching;

static void *early_page(size_t count, size_t size)
{
	unsigned page = cw_add(&early_used, 1) - 1;

	if (page < EARLY_PAGES && (!count || size <= CW_PAGE_MIN / count))
		return early[page];
	errno = ENOMEM;
	return NULL;
}

size_t cw_early_size(const void *data)
{
	return (uintptr_t)data - (uintptr_t)early < sizeof(early) ? CW_PAGE_MIN : 0;
}

static void *first_malloc(size_t size)
{
	return searching ? early_page(1, size) : cw_after()->malloc(size);
}

static void *first_calloc(size_t count, size_t size)
{
	return searching ? early_page(count, size) : cw_after()->calloc(count, size);
}

static void *first_realloc(void *data, size_t size)
{
	return data ? cw_after()->realloc(data, size) : first_malloc(size);
}

static void first_free(void *data)
{
	if (!searching)
		cw_after()->free(data);
}

struct cw_next cw_next = { first_malloc, first_calloc, first_realloc, first_free };

#define FIND(name) cw_store(&cw_next.name, (__typeof__(cw_next.name))dlsym(RTLD_NEXT, #name))

/* Threads may race here: they all find the same. */
void cw_next_find(void)
{
	int saved = errno;

	if (searching)
		return;
	searching = true;
	FIND(free);
	FIND(realloc);
	FIND(malloc_usable_size);
	FIND(madvise);
	FIND(mprotect);
	FIND(close);
	FIND(close_range);
	FIND(closefrom);
	FIND(dup2);
	FIND(dup3);
	FIND(mlock);
	FIND(mlock2);
	FIND(mlockall);
	FIND(pthread_attr_setstack);
	FIND(malloc_trim);
	FIND(memalign);
	FIND(aligned_alloc);
	FIND(posix_memalign);
	/* Last, because from here on the next allocator may run, and call any of the above. */
	FIND(calloc);
	FIND(malloc);
	searching = false;
	cw_release(&cw_next.found, true);
	errno = saved;
}

void cw_next_find_optional(void)
{
	FIND(sdallocx);
	if (!cw_next.sdallocx)
		dlerror();
}
