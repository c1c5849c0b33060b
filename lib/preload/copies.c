/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * memcpy() and its variants, in libcowshm-merge.so. A small copy costs one comparison and one jump.
 * All end in memmove(), because old programs count on memcpy() to allow overlaps.
 *
 * And memset(), because C++ clears a vector before a file is read into it.
 */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "preload/load.h"

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room);
void *__memmove_chk(void *to, const void *from, size_t size, size_t room);
void *__mempcpy_chk(void *to, const void *from, size_t size, size_t room);
_Noreturn void __chk_fail(void);

static void *first_move(void *to, const void *from, size_t size);
static void *first_set(void *to, int byte, size_t size);

static __typeof__(memmove) *next_move = first_move;
static __typeof__(memset) *next_set = first_set;

/*
 * Early, because dlsym() cannot be called from everywhere that memcpy() can. The C library does not
 * call its own copies by name, so the search does not come back here.
 */
__attribute__((constructor)) static void find_copies(void)
{
	int saved = errno;

	cw_store(&next_move, (__typeof__(next_move))dlsym(RTLD_NEXT, "memmove"));
	cw_store(&next_set, (__typeof__(next_set))dlsym(RTLD_NEXT, "memset"));
	errno = saved;
}

static void *first_move(void *to, const void *from, size_t size)
{
	find_copies();
	return next_move(to, from, size);
}

static void *first_set(void *to, int byte, size_t size)
{
	find_copies();
	return next_set(to, byte, size);
}

static size_t copy(void *to, size_t size, struct cw_load *load)
{
	next_move(to, load->from, size);
	return size;
}

static __attribute__((noinline)) void *move_large(void *to, const void *from, size_t size,
						  const void *caller)
{
	struct cw_load load = { to, size, caller, copy, from };
	bool apart =
		(uintptr_t)to - (uintptr_t)from >= size && (uintptr_t)from - (uintptr_t)to >= size;

	if (!apart || !cw_load_wanted(&load))
		return next_move(to, from, size);
	cw_load_run(&load);
	return to;
}

static inline __attribute__((always_inline)) void *move(void *to, const void *from, size_t size)
{
	if (cw_likely(size < CW_LOAD_MIN))
		return cw_load(&next_move)(to, from, size);
	return move_large(to, from, size, CW_CALLER);
}

CW_INTERPOSE void *memcpy(void *to, const void *from, size_t size)
{
	return move(to, from, size);
}

CW_INTERPOSE void *memmove(void *to, const void *from, size_t size)
{
	return move(to, from, size);
}

CW_INTERPOSE void *mempcpy(void *to, const void *from, size_t size)
{
	return (char *)move(to, from, size) + size;
}

CW_INTERPOSE void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return move(to, from, size);
}

CW_INTERPOSE void *__memmove_chk(void *to, const void *from, size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return move(to, from, size);
}

CW_INTERPOSE void *__mempcpy_chk(void *to, const void *from, size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return (char *)move(to, from, size) + size;
}

static __attribute__((noinline)) void *set_large(char *to, int byte, size_t size)
{
	char *from = (char *)cw_round_up((uintptr_t)to, CW_PAGE);
	char *end = (char *)cw_round_down((uintptr_t)to + size, CW_PAGE);

	if (byte || !cw_load_clear(from, end - from))
		return next_set(to, byte, size);
	next_set(end, 0, to + size - end);
	return next_set(to, 0, from - to);
}

CW_INTERPOSE void *memset(void *to, int byte, size_t size)
{
	if (cw_likely(size < CW_LOAD_MIN))
		return cw_load(&next_set)(to, byte, size);
	return set_large(to, byte, size);
}
