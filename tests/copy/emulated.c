/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The AVX-512 kernels, built on plain C in place of the instructions, so that they are tested on
 * any x86 processor. Where the processor has them, both builds pass the same tests. A masked access
 * touches only its own bytes here, so the sanitizers can check it.
 */
#ifdef __x86_64__
#include <stdlib.h>

#include "copy/scalar.h"

#define LANES(name, type, bytes) typedef type name __attribute__((vector_size(bytes)))
LANES(m128, uint8_t, 16);
LANES(m256, uint16_t, 32);
LANES(m512, long long, 64);
LANES(u32x16, uint32_t, 64);
LANES(f32x8, float, 32);
LANES(f32x16, float, 64);
LANES(f64x8, double, 64);
typedef uint64_t __mmask64;

#define BYTES(value) ((uint8_t *)&(value))
/* A function whose result has @count lanes, of which number i is @lane. */
#define BY_LANE(type, name, parameters, count, lane)          \
	static __attribute__((noinline)) type name parameters \
	{                                                     \
		type out = { 0 };                             \
                                                              \
		for (int i = 0; i < (count); i++)             \
			out[i] = (lane);                      \
		return out;                                   \
	}

static uint64_t _bzhi_u64(uint64_t bits, int64_t count)
{
	return (count & 0xff) < 64 ? bits & ((UINT64_C(1) << (count & 0xff)) - 1) : bits;
}

static m512 _mm512_maskz_loadu_epi8(uint64_t mask, const char *from)
{
	m512 out = { 0 };

	for (; mask; mask &= mask - 1)
		BYTES(out)[__builtin_ctzll(mask)] = from[__builtin_ctzll(mask)];
	return out;
}

static void _mm512_mask_storeu_epi8(char *to, uint64_t mask, m512 value)
{
	for (; mask; mask &= mask - 1)
		to[__builtin_ctzll(mask)] = (char)BYTES(value)[__builtin_ctzll(mask)];
}

static void _mm512_stream_si512(void *to, m512 value)
{
	if ((uintptr_t)to % sizeof(value))
		abort();
	memcpy(to, &value, sizeof(value));
}

#define _mm_sfence() ((void)0)
#define _mm_loadu_si128(from) (*(m128 *)memcpy(&(m128){ 0 }, from, sizeof(m128)))
#define _mm256_loadu_si256(from) (*(m256 *)memcpy(&(m256){ 0 }, from, sizeof(m256)))

static void _mm256_storeu_si256(void *to, m256 value)
{
	memcpy(to, &value, sizeof(value));
}

static unsigned _mm512_test_epi32_mask(m512 a, m512 b)
{
	unsigned mask = 0;

	for (int i = 0; i < 16; i++)
		mask |= !!((u32x16)(a & b))[i] << i;
	return mask;
}

static unsigned unordered(f32x16 a, f32x16 b)
{
	unsigned mask = 0;

	for (int i = 0; i < 16; i++)
		mask |= isunordered(a[i], b[i]) << i;
	return mask;
}

#define _mm512_cmp_ps_mask(a, b, how) how(a, b)
#define _CMP_UNORD_Q unordered

static __attribute__((noinline)) m512 unpack(m512 a, m512 b, int unit, int half)
{
	m512 out;

	for (int i = 0; i < 64; i++) {
		int nth = i % 16 / unit, from = (i & -16) + half + nth / 2 * unit + i % unit;

		BYTES(out)[i] = nth % 2 ? BYTES(b)[from] : BYTES(a)[from];
	}
	return out;
}

#define _mm512_unpacklo_epi8(a, b) unpack(a, b, 1, 0)
#define _mm512_unpacklo_epi16(a, b) unpack(a, b, 2, 0)
#define _mm512_unpacklo_epi32(a, b) unpack(a, b, 4, 0)
#define _mm512_unpacklo_epi64(a, b) unpack(a, b, 8, 0)
#define _mm512_unpackhi_epi8(a, b) unpack(a, b, 1, 8)
#define _mm512_unpackhi_epi16(a, b) unpack(a, b, 2, 8)
#define _mm512_unpackhi_epi32(a, b) unpack(a, b, 4, 8)
#define _mm512_unpackhi_epi64(a, b) unpack(a, b, 8, 8)

static __attribute__((noinline)) m512 _mm512_permutexvar_epi8(m512 indices, m512 value)
{
	m512 out;

	for (int i = 0; i < 64; i++)
		BYTES(out)[i] = BYTES(value)[BYTES(indices)[i] % 64];
	return out;
}

BY_LANE(m512, _mm512_shuffle_i64x2, (m512 a, m512 b, int picks), 8,
	(i < 4 ? a : b)[(picks >> (i & 6) & 3) * 2 + i % 2])
BY_LANE(u32x16, _mm512_mask_mov_epi32, (m512 no, unsigned mask, m512 yes), 16,
	((u32x16)(mask >> i & 1 ? yes : no))[i])
BY_LANE(m256, _mm512_castsi512_si256, (m512 a), 16, (uint16_t)(((u32x16)a)[i / 2] >> i % 2 * 16))
BY_LANE(u32x16, _mm512_cvtepu8_epi32, (m128 a), 16, a[i])
BY_LANE(u32x16, _mm512_cvtepu16_epi32, (m256 a), 16, a[i])
BY_LANE(m256, _mm512_cvtepi32_epi16, (m512 a), 16, (uint16_t)((u32x16)a)[i])
BY_LANE(f32x16, _mm512_cvtph_ps, (m256 a), 16, cw_from_float16(a[i]))
BY_LANE(m256, to_nearest_float16, (unsigned mask, f32x16 a), 16,
	mask >> i & 1 ? cw_to_float16(a[i]) : 0)
BY_LANE(f64x8, _mm512_cvtps_pd, (f32x8 a), 8, a[i])
BY_LANE(f32x8, _mm512_cvtpd_ps, (f64x8 a), 8, (float)a[i])
BY_LANE(f32x8, _mm512_extractf32x8_ps, (f32x16 a, int half), 8, a[8 * half + i])
BY_LANE(f32x16, _mm512_castps256_ps512, (f32x8 a), 8, a[i])
BY_LANE(f32x16, _mm512_insertf32x8, (f32x16 a, f32x8 b, int half), 16,
	i / 8 == half ? b[i % 8] : a[i])
BY_LANE(f32x16, _mm512_max_ps, (f32x16 a, f32x16 b), 16, a[i] > b[i] ? a[i] : b[i])
BY_LANE(f64x8, _mm512_max_pd, (f64x8 a, f64x8 b), 8, a[i] > b[i] ? a[i] : b[i])

#define _mm512_castps512_ps256(a) _mm512_extractf32x8_ps(a, 0)
#define _mm512_maskz_cvtps_ph(mask, a, rounding) rounding(mask, a)
#define _MM_FROUND_TO_NEAREST_INT to_nearest_float16

#define CW_EMULATED
#define TARGET
#define cw_kernels_avx512 emulated_avx512
#include "copy/simd/avx512.c" /* NOLINT(bugprone-suspicious-include) */
#endif
