/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels for AVX-512 with byte permutes: Ice Lake, Zen 4 and later. */
#ifdef __x86_64__
/* A test builds this file a second time, with its own stand-ins for the instructions. */
#ifndef CW_EMULATED
#include <immintrin.h>
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,bmi2")))
#endif

#define VECTOR 64
#define WINDOW 64
#define LEAST_ROW 0
#include "copy/simd/types.h"

INLINE __mmask64 first_bytes(int64_t count)
{
	return _bzhi_u64(UINT64_MAX, count);
}

INLINE void copy_part(char *to, const char *from, int64_t bytes)
{
	_mm512_mask_storeu_epi8(to, first_bytes(bytes),
				_mm512_maskz_loadu_epi8(first_bytes(bytes), from));
}

INLINE void stream(char *to, vec value)
{
	_mm512_stream_si512((void *)to, value);
}

INLINE void fence(void)
{
	_mm_sfence();
}

INLINE bool any(vec value)
{
	return _mm512_test_epi32_mask(value, value);
}

INLINE void interleave(vec a, vec b, int unit, vec *low, vec *high)
{
	if (unit >= 16) {
		*low = unit == 32 ? _mm512_shuffle_i64x2(a, b, 0x44) :
				    _mm512_shuffle_i64x2(a, b, 0x88);
		*high = unit == 32 ? _mm512_shuffle_i64x2(a, b, 0xee) :
				     _mm512_shuffle_i64x2(a, b, 0xdd);
		return;
	}
	*low = unit == 1 ? _mm512_unpacklo_epi8(a, b) :
	       unit == 2 ? _mm512_unpacklo_epi16(a, b) :
	       unit == 4 ? _mm512_unpacklo_epi32(a, b) :
			   _mm512_unpacklo_epi64(a, b);
	*high = unit == 1 ? _mm512_unpackhi_epi8(a, b) :
		unit == 2 ? _mm512_unpackhi_epi16(a, b) :
		unit == 4 ? _mm512_unpackhi_epi32(a, b) :
			    _mm512_unpackhi_epi64(a, b);
}

INLINE vec load_row(const char *const from[TILES], int64_t offset, int bytes)
{
	if (__builtin_constant_p(bytes) && bytes == WINDOW)
		return load(*from + offset);
	return _mm512_maskz_loadu_epi8(first_bytes(bytes), *from + offset);
}

INLINE void store_row(char *const to[TILES], int64_t offset, vec value, int bytes)
{
	if (__builtin_constant_p(bytes) && bytes == WINDOW)
		store(*to + offset, value);
	else
		_mm512_mask_storeu_epi8(*to + offset, first_bytes(bytes), value);
}

INLINE vec load_window(const uint8_t *from)
{
	return load(from);
}

INLINE vec look_up(vec windows, vec indices)
{
	return _mm512_permutexvar_epi8(indices, windows);
}

INLINE vec_i32 load_u8(const char *from)
{
	return (vec_i32)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE vec_i32 load_u16(const char *from)
{
	return (vec_i32)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

INLINE void store_upper_halves(char *to, vec_u32 value)
{
	const vec_u16 bytes =
		(vec_u16){ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 } * 0x404 + 0x302;

	_mm256_storeu_si256((void *)to, _mm512_castsi512_si256(look_up((vec)value, (vec)bytes)));
}

INLINE vec_u32 unless_nan(vec_f32 value, vec_u32 number, vec_u32 nan)
{
	return (vec_u32)_mm512_mask_mov_epi32(
		(vec)number, _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q), (vec)nan);
}

INLINE vec_f32 from_float16(vec_i32 bits)
{
	return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((vec)bits));
}

INLINE vec_f32 load_float16(const char *from)
{
	return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

INLINE void store_float16(char *to, vec_f32 value)
{
	_mm256_storeu_si256((void *)to,
			    _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void widen(vec_f32 value, vec_f64 wide[2])
{
	wide[0] = _mm512_cvtps_pd(_mm512_castps512_ps256(value));
	wide[1] = _mm512_cvtps_pd(_mm512_extractf32x8_ps(value, 1));
}

INLINE vec_f32 narrow(const vec_f64 wide[2])
{
	return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(wide[0])),
				  _mm512_cvtpd_ps(wide[1]), 1);
}

INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b)
{
	return _mm512_max_ps(a, b);
}

INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b)
{
	return _mm512_max_pd(a, b);
}

#include "copy/simd/table.h"

const struct cw_kernels cw_kernels_avx512 = KERNELS("avx512");
#endif
