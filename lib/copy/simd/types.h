/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The vector types of the kernels. An instruction set's file defines VECTOR, WINDOW and TARGET,
 * includes this, supplies the operations declared here, and then includes table.h.
 */
#ifndef CW_COPY_SIMD_TYPES_H
#define CW_COPY_SIMD_TYPES_H

#include <string.h>

#include "copy/kernels.h"

#define KERNEL static TARGET
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* With a check on every access, all the variants would take a minute to compile. */
#define INLINE static inline TARGET
#define UNROLL
#else
/* Arguments that select a variant are constants once it is inlined. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Most shuffles stay inside lanes of 16 bytes. */
#define LANES (VECTOR / 16)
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

/* Up to a vector's bytes, touching no others. The rest is zero. */
INLINE vec load_part(const char *from, int64_t bytes);
INLINE void store_part(char *to, vec value, int64_t bytes);
/* Up to a line's bytes. */
INLINE void copy_part(char *to, const char *from, int64_t bytes);
/* The same into an aligned line, at @offset, such that loading the line next does not stall. */
INLINE void fill_line(char *line, int64_t offset, const char *from, int64_t bytes);
/* An aligned store past the caches, and the fence that orders such stores. */
INLINE void stream(char *to, vec value);
INLINE void fence(void);
INLINE bool any(vec value);

/* In each lane, alternate the units of @a and @b: those of the lower halves, and of the upper. */
INLINE void interleave(vec a, vec b, int unit, vec *low, vec *high);
/* Lane i from @from + @row[i * @step], of which only @bytes may be read; and lane @lane to @to. */
INLINE vec load_lanes(const char *from, const int64_t *row, int step, int64_t bytes);
INLINE void store_lane(char *to, vec value, int lane);
/* Lane j of vector i changes places with lane i of vector j. */
INLINE void transpose_lanes(vec rows[LANES]);
/*
 * WINDOW bytes, repeated to fill a vector; and those of them that @indices name, or zero for 0x80.
 */
INLINE vec load_window(const char *from);
INLINE vec look_up(vec window, vec indices);

/* These take and give FLOATS elements. */
INLINE vec_i32 load_u8(const char *from);
INLINE vec_i32 load_u16(const char *from);
INLINE void store_u16(char *to, vec_i32 value);
INLINE vec_f32 from_float16(vec_i32 bits);
INLINE vec_f32 load_float16(const char *from);
INLINE void store_float16(char *to, vec_f32 value);
INLINE void widen(vec_f32 value, vec_f64 wide[2]);
INLINE vec_f32 narrow(const vec_f64 wide[2]);
/* Either one, if there is a NaN. */
INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b);
INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b);

#endif
