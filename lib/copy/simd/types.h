/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The vector types of the kernels. An instruction set's file defines VECTOR, WINDOW, LEAST_ROW and
 * TARGET, includes this, supplies the operations declared here, and then includes table.h.
 */
#ifndef CW_COPY_SIMD_TYPES_H
#define CW_COPY_SIMD_TYPES_H

#include <string.h>

#include "copy/kernels.h"

#define KERNEL static TARGET
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(CW_EMULATED)
/* With a check on every access, all the variants would take a minute to compile. */
#define INLINE static inline TARGET
#define UNROLL
#else
/* Arguments that select a variant are constants once it is inlined. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* How many tiles are done at once, each in a window of its own. */
#define TILES (VECTOR / WINDOW)
#define FLOATS (VECTOR / 4)
#define DOUBLES (VECTOR / 8)

typedef long long vec __attribute__((vector_size(VECTOR)));
typedef unsigned long long vec_u64 __attribute__((vector_size(VECTOR)));
typedef int32_t vec_i32 __attribute__((vector_size(VECTOR)));
typedef uint32_t vec_u32 __attribute__((vector_size(VECTOR)));
typedef uint16_t vec_u16 __attribute__((vector_size(VECTOR)));
typedef float vec_f32 __attribute__((vector_size(VECTOR)));
typedef double vec_f64 __attribute__((vector_size(VECTOR)));

INLINE vec load(const void *from)
{
	typedef long long unaligned __attribute__((vector_size(VECTOR), aligned(1), may_alias));

	return *(const unaligned *)from;
}

INLINE void store(void *to, vec value)
{
	typedef long long unaligned __attribute__((vector_size(VECTOR), aligned(1), may_alias));

	*(unaligned *)to = value;
}

/* @yes where @mask is set. */
INLINE vec choose(vec mask, vec yes, vec no)
{
	return (yes & mask) | (no & ~mask);
}

/* Up to a line's bytes. */
INLINE void copy_part(char *to, const char *from, int64_t bytes);
/* An aligned store past the caches, and the fence that orders such stores. */
INLINE void stream(char *to, vec value);
INLINE void fence(void);
INLINE bool any(vec value);

/*
 * In each 16 bytes, alternate the units of @a and @b: those of the lower halves, and of the upper.
 * Larger units go the other way, in the whole window: the even ones of both, and the odd ones.
 */
INLINE void interleave(vec a, vec b, int unit, vec *low, vec *high);
/* A row of each tile: @bytes at @offset, and no others. kernels.h says how a short one lies. */
INLINE vec load_row(const char *const from[TILES], int64_t offset, int bytes);
INLINE void store_row(char *const to[TILES], int64_t offset, vec value, int bytes);
/* WINDOW bytes, repeated to fill a vector; and in each window the bytes that @indices name. */
INLINE vec load_window(const uint8_t *from);
INLINE vec look_up(vec windows, vec indices);

/* These take and give FLOATS elements. */
INLINE vec_i32 load_u8(const char *from);
INLINE vec_i32 load_u16(const char *from);
INLINE void store_upper_halves(char *to, vec_u32 value);
/* @number, but @nan where @value is one. */
INLINE vec_u32 unless_nan(vec_f32 value, vec_u32 number, vec_u32 nan);
INLINE vec_f32 from_float16(vec_i32 bits);
INLINE vec_f32 load_float16(const char *from);
INLINE void store_float16(char *to, vec_f32 value);
INLINE void widen(vec_f32 value, vec_f64 wide[2]);
INLINE vec_f32 narrow(const vec_f64 wide[2]);
/* Either one, if there is a NaN. */
INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b);
INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b);

#endif
