/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels for AVX2. Every processor that has it also converts float16. */
#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR 32
#define WINDOW 16
#define LEAST_ROW 8
#define TARGET __attribute__((target("avx2,f16c")))
#include "copy/simd/types.h"

INLINE void copy_part(char *to, const char *from, int64_t bytes)
{
	memcpy(to, from, bytes);
}

INLINE void stream(char *to, vec value)
{
	_mm256_stream_si256((void *)to, value);
}

INLINE void fence(void)
{
	_mm_sfence();
}

INLINE bool any(vec value)
{
	return !_mm256_testz_si256(value, value);
}

INLINE void interleave(vec a, vec b, int unit, vec *low, vec *high)
{
	*low = unit == 1 ? _mm256_unpacklo_epi8(a, b) :
	       unit == 2 ? _mm256_unpacklo_epi16(a, b) :
	       unit == 4 ? _mm256_unpacklo_epi32(a, b) :
			   _mm256_unpacklo_epi64(a, b);
	*high = unit == 1 ? _mm256_unpackhi_epi8(a, b) :
		unit == 2 ? _mm256_unpackhi_epi16(a, b) :
		unit == 4 ? _mm256_unpackhi_epi32(a, b) :
			    _mm256_unpackhi_epi64(a, b);
}

INLINE vec load_eight(const char *from)
{
	return _mm256_broadcastq_epi64(_mm_loadu_si64(from));
}

INLINE vec load_row(const char *const from[TILES], int64_t offset, int bytes)
{
	const char *a = from[0] + offset, *b = from[1] + offset;

	if (bytes == WINDOW)
		return _mm256_loadu2_m128i((const void *)b, (const void *)a);
	return _mm256_blend_epi32(
		_mm256_blend_epi32(load_eight(a), load_eight(a + bytes - 8), 0xcc),
		_mm256_blend_epi32(load_eight(b), load_eight(b + bytes - 8), 0xcc), 0xf0);
}

INLINE void store_halves(char *to, __m128i value, int bytes)
{
	_mm_storeu_si64(to, value);
	_mm_storeh_pi((void *)(to + bytes - 8), (__m128)value);
}

INLINE void store_row(char *const to[TILES], int64_t offset, vec value, int bytes)
{
	if (bytes == WINDOW) {
		_mm256_storeu2_m128i((void *)(to[1] + offset), (void *)(to[0] + offset), value);
	} else {
		store_halves(to[0] + offset, _mm256_castsi256_si128(value), bytes);
		store_halves(to[1] + offset, _mm256_extracti128_si256(value, 1), bytes);
	}
}

INLINE vec load_window(const uint8_t *from)
{
	return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
}

INLINE vec look_up(vec windows, vec indices)
{
	return _mm256_shuffle_epi8(windows, indices);
}

INLINE vec_i32 load_u8(const char *from)
{
	return (vec_i32)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

INLINE vec_i32 load_u16(const char *from)
{
	return (vec_i32)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

INLINE __m128i pack_u16(vec_i32 value)
{
	return _mm_packus_epi32(_mm256_castsi256_si128((vec)value),
				_mm256_extracti128_si256((vec)value, 1));
}

INLINE void store_upper_halves(char *to, vec_u32 value)
{
	const long long bytes = 0x0f0e0b0a07060302;
	vec halves = look_up((vec)value, (vec){ bytes, 0, bytes, 0 });

	_mm_storeu_si128((void *)to,
			 _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 0x08)));
}

INLINE vec_u32 unless_nan(vec_f32 value, vec_u32 number, vec_u32 nan)
{
	return (vec_u32)_mm256_blendv_ps((vec_f32)number, (vec_f32)nan,
					 _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
}

INLINE vec_f32 from_float16(vec_i32 bits)
{
	return _mm256_cvtph_ps(pack_u16(bits));
}

INLINE vec_f32 load_float16(const char *from)
{
	return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

INLINE void store_float16(char *to, vec_f32 value)
{
	_mm_storeu_si128((void *)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void widen(vec_f32 value, vec_f64 wide[2])
{
	wide[0] = _mm256_cvtps_pd(_mm256_castps256_ps128(value));
	wide[1] = _mm256_cvtps_pd(_mm256_extractf128_ps(value, 1));
}

INLINE vec_f32 narrow(const vec_f64 wide[2])
{
	return _mm256_set_m128(_mm256_cvtpd_ps(wide[1]), _mm256_cvtpd_ps(wide[0]));
}

INLINE vec_f32 max_f32(vec_f32 a, vec_f32 b)
{
	return _mm256_max_ps(a, b);
}

INLINE vec_f64 max_f64(vec_f64 a, vec_f64 b)
{
	return _mm256_max_pd(a, b);
}

#include "copy/simd/table.h"

const struct cw_kernels cw_kernels_avx2 = KERNELS("avx2");
#endif
