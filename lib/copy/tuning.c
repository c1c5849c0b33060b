/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Choosing, once for a process, the best kernels that the processor can run and COWSHM_DISABLE
 * allows, and the size from which stores bypass the cache.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/kernels.h"

struct cw_tuning cw_tuned = {
	.plan_from = 384,
	.lookahead_from = 1 << 20,
	.share = 512 << 10,
	.idle_ms = 1000,
};

const struct cw_kernels *cw_kernels_usable(int nth)
{
#ifdef __x86_64__
	/* A preloaded malloc can get here before the constructors have run. */
	__builtin_cpu_init();
	if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vl") && !nth--)
		return &cw_kernels_avx512;
	if (__builtin_cpu_supports("avx2") && !nth--)
		return &cw_kernels_avx2;
#endif
	return nth ? NULL : &cw_kernels_portable;
}

static void tune(void)
{
	const char *disabled = getenv("COWSHM_DISABLE");
	long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
	int nth = 0;

	while (disabled && cw_kernels_usable(nth + 1) &&
	       strstr(disabled, cw_kernels_usable(nth)->name))
		nth++;
	/*
	 * Stream once source and destination no longer fit the last cache. One core sees little
	 * more than 32 MiB of it, however much the whole package reports.
	 */
	cw_tuned.stream_from = MIN(MAX(cache, 8 << 20), 32 << 20) * 3 / 8;
	cw_release(&cw_tuned.kernels, cw_kernels_usable(nth));
}

void cw_tune(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, tune);
}
