/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * C++'s operator new and operator delete, by their linker names.
 *
 * Those of the C++ library call malloc() and free(), and are left to it. jemalloc and mimalloc have
 * their own, which do not, so large requests are diverted here. And a C program has none until it
 * opens a C++ plugin, out of dlsym()'s reach: then the plugin gets the standard behaviour from
 * here.
 *
 * All their arguments are words, so one prototype passes on those of every variant.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "preload/preload.h"

typedef void *cxx_call(uintptr_t first, uintptr_t second, uintptr_t third);

/* Each variant: its name, whether its second argument is an alignment, and whether it throws. */
#define EACH_NEW(each)                                                                            \
	each(_Znwm, false, true) each(_Znam, false, true) each(_ZnwmRKSt9nothrow_t, false, false) \
		each(_ZnamRKSt9nothrow_t, false, false) each(_ZnwmSt11align_val_t, true, true)    \
			each(_ZnamSt11align_val_t, true, true)                                    \
				each(_ZnwmSt11align_val_tRKSt9nothrow_t, true, false)             \
					each(_ZnamSt11align_val_tRKSt9nothrow_t, true, false)
#define EACH_DELETE(each)                                                                          \
	each(_ZdlPv) each(_ZdaPv) each(_ZdlPvm) each(_ZdaPvm) each(_ZdlPvRKSt9nothrow_t)           \
		each(_ZdaPvRKSt9nothrow_t) each(_ZdlPvSt11align_val_t) each(_ZdaPvSt11align_val_t) \
			each(_ZdlPvmSt11align_val_t) each(_ZdaPvmSt11align_val_t)                  \
				each(_ZdlPvSt11align_val_tRKSt9nothrow_t)                          \
					each(_ZdaPvSt11align_val_tRKSt9nothrow_t)

#define DECLARE(name, ...) \
	cxx_call name;     \
	static cxx_call *next##name;
EACH_NEW(DECLARE)
EACH_DELETE(DECLARE)

static bool found;
/* Whether the next operators belong to the next allocator. */
static bool bypassing;

static void *object_of(const void *address)
{
	Dl_info info;

	return address && dladdr(address, &info) ? info.dli_fbase : NULL;
}

#define FIND(name, ...) cw_store(&next##name, (cxx_call *)dlsym(RTLD_NEXT, #name));

/* Threads may race here: they all find the same. */
void cw_operators_find(void)
{
	int saved = errno;

	if (cw_acquire(&found))
		return;
	FIND(_Znwm)
	if (next_Znwm) {
		cw_store(&bypassing, object_of(next_Znwm) == object_of(cw_after()->malloc));
		EACH_NEW(FIND)
		EACH_DELETE(FIND)
	}
	dlerror();
	cw_release(&found, true);
	errno = saved;
}

/* The one that @caller would have had, which knows how to call the new-handler and to throw. */
static cxx_call *plugins_own(const char *name, const void *caller)
{
	Dl_info info;
	const char *objects[] = { dladdr(caller, &info) ? info.dli_fname : "", "libstdc++.so.6",
				  "libc++.so.1" };

	for (size_t i = 0; i < CW_COUNT(objects); i++) {
		void *object = dlopen(objects[i], RTLD_LAZY | RTLD_NOLOAD);
		void *own = object ? dlsym(object, name) : NULL;

		if (object)
			dlclose(object);
		if (own && object_of(own) != object_of(plugins_own))
			return own;
	}
	return NULL;
}

struct variant {
	const char *name;
	cxx_call **next;
	bool aligned, throws;
};

static __attribute__((noinline)) void *new_slowly(uintptr_t size, uintptr_t second, uintptr_t third,
						  const struct variant *variant, const void *caller)
{
	cxx_call *next;
	void *data;

	cw_operators_find();
	next = *variant->next;
	if (next)
		data = bypassing ? cw_divert(size, variant->aligned ? second : 1, 0, caller) : NULL;
	else
		data = variant->aligned ? aligned_alloc(second, MAX(size, 1)) :
					  malloc(MAX(size, 1));
	if (data)
		return data;
	if (next || (next = plugins_own(variant->name, caller)))
		return next(size, second, third);
	if (variant->throws)
		abort();
	return NULL;
}

static __attribute__((noinline)) void *delete_slowly(uintptr_t data, uintptr_t second,
						     uintptr_t third, cxx_call **next)
{
	cw_operators_find();
	if (!*next)
		free((void *)data);
	else if (!bypassing || !data || !cw_free_own((void *)data))
		(*next)(data, second, third);
	return NULL;
}

#define DEFINE_NEW(name, aligned, throws)                                                      \
	CW_INTERPOSE void *name(uintptr_t size, uintptr_t second, uintptr_t third)             \
	{                                                                                      \
		static const struct variant variant = { #name, &next##name, aligned, throws }; \
		cxx_call *next = cw_load(&next##name);                                         \
		void *data;                                                                    \
                                                                                               \
		if (cw_likely(size < cw_load(&cw_min_size))) {                                 \
			if (next)                                                              \
				return next(size, second, third);                              \
			if (!(aligned) && cw_acquire(&found) && size && (data = malloc(size))) \
				return data;                                                   \
		}                                                                              \
		return new_slowly(size, second, third, &variant, CW_CALLER);                   \
	}

#define DEFINE_DELETE(name)                                                        \
	CW_INTERPOSE void *name(uintptr_t data, uintptr_t second, uintptr_t third) \
	{                                                                          \
		cxx_call *next = cw_load(&next##name);                             \
                                                                                   \
		if (cw_likely(next && data % CW_PAGE_MIN))                         \
			return next(data, second, third);                          \
		return delete_slowly(data, second, third, &next##name);            \
	}

EACH_NEW(DEFINE_NEW)
EACH_DELETE(DEFINE_DELETE)
