/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels for AVX2. Every processor that has it also converts float16. */
#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR 32
#define WINDOW 16
#define TARGET __attribute__((target("avx2,f16c")))
#include "copy/simd/unmasked.h"

INLINE vec load_part(const char *from, int64_t bytes)
{
	if (bytes % 4)
		return load_bytes(from, bytes);
	return _mm256_maskload_epi32((const void *)from,
				     (vec)((vec_i32){ 0, 4, 8, 12, 16, 20, 24, 28 } < (int)bytes));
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

INLINE vec load_lanes(const char *from, const int64_t *row, int step, int64_t bytes)
{
	if (bytes >= 16)
		return _mm256_loadu2_m128i((const void *)(from + row[step]),
					   (const void *)(from + row[0]));
	return _mm256_permute2x128_si256(load_part(from + row[0], bytes),
					 load_part(from + row[step], bytes), 0x20);
}

INLINE void store_lane(char *to, vec value, int lane)
{
	_mm_storeu_si128((void *)to,
			 lane ? _mm256_extracti128_si256(value, 1) : _mm256_castsi256_si128(value));
}

INLINE void transpose_lanes(vec rows[LANES])
{
	vec low = _mm256_permute2x128_si256(rows[0], rows[1], 0x20);

	rows[1] = _mm256_permute2x128_si256(rows[0], rows[1], 0x31);
	rows[0] = low;
}

INLINE vec load_window(const char *from)
{
	return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
}

INLINE vec look_up(vec window, vec indices)
{
	return _mm256_shuffle_epi8(window, indices);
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

INLINE void store_u16(char *to, vec_i32 value)
{
	_mm_storeu_si128((void *)to, pack_u16(value));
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
