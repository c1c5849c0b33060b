/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels that convert and compare. scalar.h and pair.h have the same rules for one value. */
#ifndef CW_COPY_SIMD_NUMBERS_H
#define CW_COPY_SIMD_NUMBERS_H

#include <float.h>
#include <math.h>

#include "copy/simd/pace.h"

INLINE int64_t size_of(enum cow_dtype dtype)
{
	if (dtype == COW_FLOAT64)
		return 8;
	if (dtype == COW_FLOAT32 || dtype == COW_INT32 || dtype == COW_UINT32)
		return 4;
	return dtype == COW_FLOAT16 || dtype == COW_BFLOAT16 || dtype == COW_INT16 ||
			       dtype == COW_UINT16 ?
		       2 :
		       1;
}

INLINE vec_f32 abs_f32(vec_f32 value)
{
	return (vec_f32)((vec_i32)value & INT32_MAX);
}

INLINE vec_f64 abs_f64(vec_f64 value)
{
	return (vec_f64)((vec)value & INT64_MAX);
}

INLINE vec_f32 to_floats(vec_i32 value)
{
	return __builtin_convertvector(value, vec_f32);
}

/* Any type whose values all fit a float. */
INLINE vec_f32 load_floats(const char *from, enum cow_dtype dtype)
{
	vec_i32 bits;

	switch (dtype) {
	case COW_BOOL:
		return to_floats(-(load_u8(from) != 0));
	case COW_INT8:
		return to_floats((load_u8(from) ^ 0x80) - 0x80);
	case COW_UINT8:
		return to_floats(load_u8(from));
	case COW_INT16:
		return to_floats((load_u16(from) ^ 0x8000) - 0x8000);
	case COW_UINT16:
		return to_floats(load_u16(from));
	case COW_FLOAT8_E4M3FN:
		bits = load_u8(from);
		return from_float16((bits & 0x80) << 8 | (bits & 0x7f) << 7 |
				    (((bits & 0x7f) == 0x7f) & 0x7e00)) *
		       256;
	case COW_FLOAT8_E5M2:
		return from_float16(load_u8(from) << 8);
	case COW_FLOAT16:
		return load_float16(from);
	case COW_BFLOAT16:
		return (vec_f32)((vec_u32)load_u16(from) << 16);
	default:
		return (vec_f32)load(from);
	}
}

INLINE void load_doubles(const char *from, enum cow_dtype dtype, vec_f64 wide[2])
{
	if (dtype == COW_FLOAT64) {
		wide[0] = (vec_f64)load(from);
		wide[1] = (vec_f64)load(from + VECTOR);
	} else if (dtype == COW_INT32 || dtype == COW_UINT32) {
		/* Each half fits a float. */
		vec_i32 bits = (vec_i32)load(from);
		vec_f64 low[2];

		widen(to_floats(dtype == COW_INT32 ? bits >> 16 : (vec_i32)((vec_u32)bits >> 16)),
		      wide);
		widen(to_floats(bits & 0xffff), low);
		wide[0] = wide[0] * 65536 + low[0];
		wide[1] = wide[1] * 65536 + low[1];
	} else {
		widen(load_floats(from, dtype), wide);
	}
}

INLINE void store_floats(char *to, enum cow_dtype dtype, vec_f32 value)
{
	vec_u32 bits = (vec_u32)value;

	if (dtype == COW_FLOAT16)
		store_float16(to, value);
	else if (dtype == COW_BFLOAT16)
		store_upper_halves(
			to, unless_nan(value, bits + 0x7fff + (bits >> 16 & 1), bits | 0x400000));
	else
		store(to, (vec)value);
}

/*
 * A value that rounds to float and then to @dtype as @value would at once: cut to a float's
 * precision, with the last bit set if anything was lost. Where floats are subnormal they have less
 * precision, so there it is rounded to bfloat16 now, by adding a number whose last bit is 2^-133.
 */
INLINE vec_f64 round_to_odd(vec_f64 value, enum cow_dtype dtype)
{
	const unsigned long long lost = (1ULL << 29) - 1;
	vec_u64 bits = (vec_u64)value;
	vec_f64 size = abs_f64(value);
	vec odd = (vec)((bits | ((bits & lost) + lost)) & ~lost);

	if (dtype == COW_FLOAT16)
		return (vec_f64)odd;
	return (vec_f64)choose((vec)(size < FLT_MIN),
			       (vec)(size + 0x1p-81 - 0x1p-81) | ((vec)value & INT64_MIN), odd);
}

INLINE void convert_vector(char *to, enum cow_dtype to_type, const char *from,
			   enum cow_dtype from_type, double scale, bool scales)
{
	vec_f64 wide[2];

	if (to_type != COW_FLOAT64 && from_type != COW_FLOAT64) {
		vec_f32 value = load_floats(from, from_type);

		store_floats(to, to_type, scales ? value * (float)scale : value);
		return;
	}
	load_doubles(from, from_type, wide);
	UNROLL
	for (int i = 0; i < 2; i++) {
		wide[i] = scales ? wide[i] * scale : wide[i];
		if (to_type == COW_FLOAT64)
			store(to + i * VECTOR, (vec)wide[i]);
		else if (to_type != COW_FLOAT32)
			wide[i] = round_to_odd(wide[i], to_type);
	}
	if (to_type != COW_FLOAT64)
		store_floats(to, to_type, narrow(wide));
}

/* For two vectors of elements. The processor's own prefetching stops short of the first cache. */
INLINE void prefetch_pair(const char *dst, int64_t size, const char *src, int64_t from_size)
{
	UNROLL
	for (int i = 0; i < 2 * FLOATS * from_size; i += CW_LINE)
		__builtin_prefetch(src + 4 * CW_BURST + i);
	UNROLL
	for (int i = 0; i < 2 * FLOATS * size; i += CW_LINE)
		__builtin_prefetch(dst + 4 * CW_BURST + i);
}

INLINE void convert_as(char *dst, enum cow_dtype to, const char *src, enum cow_dtype from,
		       int64_t count, double scale, struct cw_chores *chores)
{
	const int64_t size = size_of(to), from_size = size_of(from), last = count - FLOATS;
	const int64_t turn = chores ? TURN / MAX(size, from_size) : count;
	const bool scales = scale != 1;
	/* The first vector and the last overlap the others, so that those can be aligned. */
	int64_t done = (int64_t)(-(uintptr_t)dst % (FLOATS * size)) / size;

	if (done)
		convert_vector(dst, to, src, from, scale, scales);
	for (int64_t start = 0; start < count; start += turn) {
		const int64_t end = MIN(start + turn, last);

		for (; !scales && done + FLOATS < end; done += 2 * FLOATS) {
			if (!chores)
				prefetch_pair(dst + done * size, size, src + done * from_size,
					      from_size);
			convert_vector(dst + done * size, to, src + done * from_size, from, 1,
				       false);
			convert_vector(dst + (done + FLOATS) * size, to,
				       src + (done + FLOATS) * from_size, from, 1, false);
		}
		for (; done < end; done += FLOATS)
			convert_vector(dst + done * size, to, src + done * from_size, from, scale,
				       scales);
		if (chores)
			catch_up(chores, MIN(turn, count - start) * size);
	}
	convert_vector(dst + last * size, to, src + last * from_size, from, scale, scales);
}

INLINE void convert_from(char *dst, const char *src, enum cow_dtype from, int64_t count,
			 const struct cw_conversion *how, struct cw_chores *chores)
{
	if (how->to == COW_FLOAT32)
		convert_as(dst, COW_FLOAT32, src, from, count, how->scale, chores);
	else if (how->to == COW_FLOAT16)
		convert_as(dst, COW_FLOAT16, src, from, count, how->scale, chores);
	else if (how->to == COW_BFLOAT16)
		convert_as(dst, COW_BFLOAT16, src, from, count, how->scale, chores);
	else
		convert_as(dst, COW_FLOAT64, src, from, count, how->scale, chores);
}

/* At least one vector. */
KERNEL void convert_many(char *dst, const char *src, int64_t count, const struct cw_conversion *how,
			 struct cw_chores *chores)
{
	if (how->from == COW_UINT8)
		convert_from(dst, src, COW_UINT8, count, how, chores);
	else if (how->from == COW_FLOAT16)
		convert_from(dst, src, COW_FLOAT16, count, how, chores);
	else if (how->from == COW_BFLOAT16)
		convert_from(dst, src, COW_BFLOAT16, count, how, chores);
	else if (how->from == COW_FLOAT32)
		convert_from(dst, src, COW_FLOAT32, count, how, chores);
	else if (how->from == COW_FLOAT64)
		convert_from(dst, src, COW_FLOAT64, count, how, chores);
	else
		convert_as(dst, COW_FLOAT64, src, how->from, count, 1, chores);
}

KERNEL void convert(char *dst, const char *src, int64_t count, const struct cw_conversion *how,
		    struct cw_chores *chores)
{
	if (count >= FLOATS) {
		convert_many(dst, src, count, how, chores);
	} else {
		double in[FLOATS] = { 0 }, out[FLOATS];

		memcpy(in, src, count * size_of(how->from));
		convert_many((char *)out, (const char *)in, FLOATS, how, NULL);
		memcpy(dst, out, count * size_of(how->to));
	}
}

/*
 * Nonzero where a pair may fail. COW_UINT8 stands for any integers, which pass if they are equal.
 * Otherwise what is left of the allowance must not be negative; a NaN or an infinity makes it NaN.
 */
INLINE vec doubts(const char *a, const char *b, enum cow_dtype dtype, double tolerance)
{
	if (dtype == COW_UINT8)
		return load(a) ^ load(b);
	if (dtype == COW_FLOAT64) {
		vec_f64 x = (vec_f64)load(a), y = (vec_f64)load(b);

		return ~(vec)((max_f64(abs_f64(x), abs_f64(y)) + 1) * tolerance - abs_f64(x - y) >=
			      0);
	} else {
		vec_f32 x = load_floats(a, dtype), y = load_floats(b, dtype);

		return ~(vec)((max_f32(abs_f32(x), abs_f32(y)) + 1) * (float)tolerance -
				      abs_f32(x - y) >=
			      0);
	}
}

INLINE int64_t skip_passing_as(const char *a, const char *b, int64_t bytes, enum cow_dtype dtype,
			       double tolerance)
{
	const int64_t step =
		dtype == COW_UINT8 || dtype == COW_FLOAT64 ? VECTOR : FLOATS * size_of(dtype);

	if (bytes < step)
		return 0;
	for (int64_t done = 0; done < bytes; done += CW_BURST) {
		vec doubt = { 0 };

		for (int64_t i = done; i < MIN(done + CW_BURST, bytes); i += step) {
			int64_t at = MIN(i, bytes - step);

			doubt |= doubts(a + at, b + at, dtype, tolerance);
		}
		if (any(doubt))
			return done;
	}
	return bytes;
}

KERNEL int64_t skip_passing(const char *a, const char *b, int64_t bytes, enum cow_dtype dtype,
			    double tolerance)
{
	/* Less by more than all rounding in float can add up to. */
	double sure = tolerance < FLT_MIN ? 0 : MIN(tolerance, 1) * (1 - 0x1p-20);

	/* A complex pair passes if both its parts pass 1 / sqrt(2) of the tolerance. */
	if (dtype == COW_COMPLEX64 || dtype == COW_COMPLEX128)
		sure *= 0.7;
	switch (dtype) {
	case COW_FLOAT8_E4M3FN:
	case COW_FLOAT8_E5M2:
		return skip_passing_as(
			a, b, bytes, dtype == COW_FLOAT8_E5M2 ? COW_FLOAT8_E5M2 : COW_FLOAT8_E4M3FN,
			sure);
	case COW_FLOAT16:
		return skip_passing_as(a, b, bytes, COW_FLOAT16, sure);
	case COW_BFLOAT16:
		return skip_passing_as(a, b, bytes, COW_BFLOAT16, sure);
	case COW_FLOAT32:
	case COW_COMPLEX64:
		return skip_passing_as(a, b, bytes, COW_FLOAT32, sure);
	case COW_FLOAT64:
	case COW_COMPLEX128:
		return skip_passing_as(a, b, bytes, COW_FLOAT64, sure);
	default:
		return skip_passing_as(a, b, bytes, COW_UINT8, 0);
	}
}

KERNEL int64_t count_failures(const double *a, const double *b, int64_t count,
			      struct cw_exact_test *test)
{
	const vec infinity = (vec)((vec_f64){ 0 } + INFINITY), none = { 0 };
	const vec excuses_nan = none - (int)test->nan_equal, threshold = none + test->threshold;
	const double tolerance = test->tolerance;
	vec failures = none;
	int64_t done = 0;

	for (; done + DOUBLES <= count; done += DOUBLES) {
		vec_f64 x = (vec_f64)load(a + done), y = (vec_f64)load(b + done);
		vec_f64 gap = abs_f64(x - y), scale = max_f64(abs_f64(x), abs_f64(y)) + 1;
		vec x_nan = (vec)((vec)abs_f64(x) > infinity),
		    y_nan = (vec)((vec)abs_f64(y) > infinity);
		vec finite = (vec)(scale <= DBL_MAX);
		vec fails = ~((vec)(x == y) | ((vec)(gap <= scale * tolerance) & finite) |
			      (x_nan & y_nan & excuses_nan));
		vec rank = choose(x_nan | y_nan, none + INT64_MAX,
				  choose(finite, (vec)(gap / scale), infinity));

		if (any(fails & (vec)(rank > threshold)))
			break;
		failures -= fails;
	}
	for (int i = 0; i < DOUBLES; i++)
		test->failures += failures[i];
	return done;
}

#endif
