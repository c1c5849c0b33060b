/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels for any processor, in the compiler's own vectors of 16 bytes. */
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "copy/scalar.h"

#define VECTOR 16
#define WINDOW 16
#define LEAST_ROW 8
#define TARGET
#include "copy/simd/types.h"

typedef uint8_t vec_u8 __attribute__((vector_size(VECTOR)));

#ifdef __clang__
#define PICK(type, a, b, ...) (vec) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define PICK(type, a, b, ...) (vec) __builtin_shuffle((type)(a), (type)(b), (type){ __VA_ARGS__ })
#endif

INLINE void copy_part(char *to, const char *from, int64_t bytes)
{
	memcpy(to, from, bytes);
}

/* Arm's cores notice whole lines being written, and stream by themselves. */
INLINE void stream(char *to, vec value)
{
	store(to, value);
}

INLINE void fence(void)
{
}

INLINE bool any(vec value)
{
	return value[0] | value[1];
}

INLINE void interleave(vec a, vec b, int unit, vec *low, vec *high)
{
	if (unit == 1) {
		*low = PICK(vec_u8, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
		*high = PICK(vec_u8, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
			     31);
	} else if (unit == 2) {
		*low = PICK(vec_u16, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
		*high = PICK(vec_u16, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
	} else if (unit == 4) {
		*low = PICK(vec_u32, a, b, 0, 4, 1, 5);
		*high = PICK(vec_u32, a, b, 2, 6, 3, 7);
	} else {
		*low = (vec){ a[0], b[0] };
		*high = (vec){ a[1], b[1] };
	}
}

INLINE vec load_row(const char *const from[TILES], int64_t offset, int bytes)
{
	long long first, last;

	if (bytes == WINDOW)
		return load(*from + offset);
	memcpy(&first, *from + offset, 8);
	memcpy(&last, *from + offset + bytes - 8, 8);
	return (vec){ first, last };
}

INLINE void store_row(char *const to[TILES], int64_t offset, vec value, int bytes)
{
	const long long first = value[0], last = value[1];

	if (bytes == WINDOW) {
		store(*to + offset, value);
	} else {
		memcpy(*to + offset, &first, 8);
		memcpy(*to + offset + bytes - 8, &last, 8);
	}
}

INLINE vec load_window(const uint8_t *from)
{
	return load(from);
}

INLINE vec look_up(vec windows, vec indices)
{
#ifdef __aarch64__
	return (vec)vqtbl1q_u8((uint8x16_t)windows, (uint8x16_t)indices);
#else
	vec_u8 found = { 0 };

	for (int i = 0; i < VECTOR; i++)
		found[i] = ((vec_u8)windows)[((vec_u8)indices)[i] % WINDOW];
	return (vec)found;
#endif
}

INLINE vec_i32 load_u8(const char *from)
{
	const uint8_t *bytes = (const uint8_t *)from;

	return (vec_i32){ bytes[0], bytes[1], bytes[2], bytes[3] };
}

INLINE vec_i32 load_u16(const char *from)
{
	uint16_t words[FLOATS];

	memcpy(words, from, sizeof(words));
	return (vec_i32){ words[0], words[1], words[2], words[3] };
}

static inline void store_u16(char *to, vec_i32 value)
{
	const uint16_t words[FLOATS] = { value[0], value[1], value[2], value[3] };

	memcpy(to, words, sizeof(words));
}

INLINE void store_upper_halves(char *to, vec_u32 value)
{
	store_u16(to, (vec_i32)(value >> 16));
}

INLINE vec_u32 unless_nan(vec_f32 value, vec_u32 number, vec_u32 nan)
{
	return (vec_u32)choose((vec)(((vec_i32)value & INT32_MAX) > 0x7f800000), (vec)nan,
			       (vec)number);
}

#ifdef __aarch64__

INLINE vec_f32 from_float16(vec_i32 bits)
{
	return (vec_f32)vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32((int32x4_t)bits)));
}

INLINE void store_float16(char *to, vec_f32 value)
{
	vst1_u8((uint8_t *)to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)value)));
}

#else

INLINE vec_f32 from_float16(vec_i32 bits)
{
	vec_f32 value = { 0 };

	for (int i = 0; i < FLOATS; i++)
		value[i] = cw_from_float16(bits[i]);
	return value;
}

INLINE void store_float16(char *to, vec_f32 value)
{
	vec_i32 bits = { 0 };

	for (int i = 0; i < FLOATS; i++)
		bits[i] = cw_to_float16(value[i]);
	store_u16(to, bits);
}

#endif

INLINE vec_f32 load_float16(const char *from)
{
	return from_float16(load_u16(from));
}

INLINE void widen(vec_f32 value, vec_f64 wide[2])
{
	wide[0] = (vec_f64){ value[0], value[1] };
	wide[1] = (vec_f64){ value[2], value[3] };
}

INLINE vec_f32 narrow(const vec_f64 wide[2])
{
	return (vec_f32){ (float)wide[0][0], (float)wide[0][1], (float)wide[1][0],
			  (float)wide[1][1] };
}

INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b)
{
	return (vec_f32)((vec_i32)b ^ (((vec_i32)a ^ (vec_i32)b) & (a > b)));
}

INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b)
{
	return (vec_f64)((vec)b ^ (((vec)a ^ (vec)b) & (vec)(a > b)));
}

#include "copy/simd/table.h"

const struct cw_kernels cw_kernels_portable = KERNELS("portable");
