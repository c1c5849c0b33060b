/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Small arithmetic and compiler helpers that every layer uses. */
#ifndef CW_OS_UTIL_H
#define CW_OS_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <unistd.h>

/* The kernel's pages are of 4, 16 or 64 KiB. */
#define CW_PAGE cw_page_size()
#define CW_PAGE_MIN ((size_t)4096)
#define CW_HUGE ((size_t)2 << 20)

#define CW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define cw_likely(x) __builtin_expect(!!(x), 1)
#define cw_unlikely(x) __builtin_expect(!!(x), 0)

/* For fields that are also accessed plainly, under a lock or by their sole owner. */
#define cw_load(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define cw_store(p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
#define cw_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define cw_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define cw_add(p, v) __atomic_add_fetch(p, v, __ATOMIC_SEQ_CST)
#define cw_sub(p, v) __atomic_sub_fetch(p, v, __ATOMIC_SEQ_CST)
#define cw_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
#define cw_cas(p, expected, v) \
	__atomic_compare_exchange_n(p, expected, v, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

/* ThreadSanitizer knows no fences. */
#if defined(__SANITIZE_THREAD__)
#define cw_fence(order) ((void)0)
#else
#define cw_fence(order) __atomic_thread_fence(order)
#endif

/* Around reads of what may be changing, whose result is checked before anything relies on it. */
#if defined(__SANITIZE_THREAD__)
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define cw_guess_begin() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
#define cw_guess_end() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#else
#define cw_guess_begin() ((void)0)
#define cw_guess_end() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#endif

static inline size_t cw_page_size(void)
{
#if defined(__x86_64__)
	return CW_PAGE_MIN;
#else
	/* Spelled as a power of two, so that dividing by it is a shift. */
	return (size_t)1 << __builtin_ctz(getpagesize());
#endif
}

static inline uint64_t cw_div_up(uint64_t n, uint64_t unit)
{
	return n / unit + (n % unit != 0);
}

static inline uint64_t cw_round_up(uint64_t n, uint64_t unit)
{
	return cw_div_up(n, unit) * unit;
}

static inline uint64_t cw_round_down(uint64_t n, uint64_t unit)
{
	return n - n % unit;
}

/* One turn of a spin loop. */
static inline void cw_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

static inline void cw_prefetch_to_write(const void *at)
{
#if defined(__x86_64__)
	/* For the baseline processor the compiler would only prefetch to read. */
	__asm__("prefetchw (%0)" : : "r"(at));
#else
	__builtin_prefetch(at, 1);
#endif
}

#endif
