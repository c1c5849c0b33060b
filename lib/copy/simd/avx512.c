/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels for AVX-512 with byte permutes: Ice Lake, Zen 4 and later. */
#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR 64
#define WINDOW 64
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,bmi2")))
#include "copy/simd/types.h"

INLINE __mmask64 first_bytes(int64_t count)
{
	return _bzhi_u64(UINT64_MAX, count);
}

INLINE vec load_part(const char *from, int64_t bytes)
{
	return _mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

INLINE void store_part(char *to, vec value, int64_t bytes)
{
	_mm512_mask_storeu_epi8(to, first_bytes(bytes), value);
}

INLINE void copy_part(char *to, const char *from, int64_t bytes)
{
	store_part(to, load_part(from, bytes), bytes);
}

INLINE void fill_line(char *line, int64_t offset, const char *from, int64_t bytes)
{
	store(line, _mm512_mask_loadu_epi8(load(line), first_bytes(bytes) << offset,
					   (const void *)((uintptr_t)from - offset)));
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
	*low = unit == 1 ? _mm512_unpacklo_epi8(a, b) :
	       unit == 2 ? _mm512_unpacklo_epi16(a, b) :
	       unit == 4 ? _mm512_unpacklo_epi32(a, b) :
			   _mm512_unpacklo_epi64(a, b);
	*high = unit == 1 ? _mm512_unpackhi_epi8(a, b) :
		unit == 2 ? _mm512_unpackhi_epi16(a, b) :
		unit == 4 ? _mm512_unpackhi_epi32(a, b) :
			    _mm512_unpackhi_epi64(a, b);
}

INLINE __m128i load_lane(const char *from, int64_t bytes)
{
	return bytes >= 16 ? _mm_loadu_si128((const void *)from) :
			     _mm_maskz_loadu_epi8(first_bytes(bytes), from);
}

INLINE vec load_lanes(const char *from, const int64_t *row, int step, int64_t bytes)
{
	vec value = _mm512_castsi128_si512(load_lane(from + row[0], bytes));

	value = _mm512_inserti32x4(value, load_lane(from + row[step], bytes), 1);
	value = _mm512_inserti32x4(value, load_lane(from + row[2 * step], bytes), 2);
	return _mm512_inserti32x4(value, load_lane(from + row[3 * step], bytes), 3);
}

INLINE void store_lane(char *to, vec value, int lane)
{
	_mm_storeu_si128((void *)to, lane == 0 ? _mm512_castsi512_si128(value) :
				     lane == 1 ? _mm512_extracti32x4_epi32(value, 1) :
				     lane == 2 ? _mm512_extracti32x4_epi32(value, 2) :
						 _mm512_extracti32x4_epi32(value, 3));
}

INLINE void transpose_lanes(vec rows[LANES])
{
	vec a = _mm512_shuffle_i64x2(rows[0], rows[1], 0x44);
	vec b = _mm512_shuffle_i64x2(rows[0], rows[1], 0xee);
	vec c = _mm512_shuffle_i64x2(rows[2], rows[3], 0x44);
	vec d = _mm512_shuffle_i64x2(rows[2], rows[3], 0xee);

	rows[0] = _mm512_shuffle_i64x2(a, c, 0x88);
	rows[1] = _mm512_shuffle_i64x2(a, c, 0xdd);
	rows[2] = _mm512_shuffle_i64x2(b, d, 0x88);
	rows[3] = _mm512_shuffle_i64x2(b, d, 0xdd);
}

INLINE vec load_window(const char *from)
{
	return load(from);
}

INLINE vec look_up(vec window, vec indices)
{
	return _mm512_maskz_permutexvar_epi8(_mm512_movepi8_mask(~indices), indices, window);
}

INLINE vec_i32 load_u8(const char *from)
{
	return (vec_i32)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE vec_i32 load_u16(const char *from)
{
	return (vec_i32)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

INLINE void store_u16(char *to, vec_i32 value)
{
	_mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((vec)value));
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
