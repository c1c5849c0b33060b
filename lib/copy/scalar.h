/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The narrow floating-point formats, one value at a time. Valid C, C++ and CUDA. */
#ifndef CW_COPY_SCALAR_H
#define CW_COPY_SCALAR_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define CW_SCALAR static inline __host__ __device__
#else
#define CW_SCALAR static inline
#endif

CW_SCALAR float cw_float_of_bits(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

CW_SCALAR uint32_t cw_bits_of_float(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

CW_SCALAR float cw_from_bfloat16(uint16_t bits)
{
	return cw_float_of_bits((uint32_t)bits << 16);
}

CW_SCALAR float cw_from_float16(uint16_t bits)
{
	uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = bits & 0x7fff;

	if (rest < 0x400)
		return cw_float_of_bits(sign | cw_bits_of_float((float)rest / (1 << 24)));
	return cw_float_of_bits(sign | ((rest << 13) + ((rest < 0x7c00 ? 112U : 224U) << 23)));
}

CW_SCALAR float cw_from_float8_e5m2(uint8_t bits)
{
	return cw_from_float16((uint16_t)(bits << 8));
}

/* Its bits, moved to their places in a float16, are 1/256 of its value. It has no infinity. */
CW_SCALAR float cw_from_float8_e4m3fn(uint8_t bits)
{
	uint32_t rest = bits & 0x7f;

	return cw_from_float16(
		       (uint16_t)((bits & 0x80) << 8 | (rest == 0x7f ? 0x7e00 : rest << 7))) *
	       256;
}

/* With @width bits of fraction. There is no infinity, and the one NaN stands for minus zero. */
CW_SCALAR float cw_from_float8_fnuz(uint8_t bits, int width)
{
	int exponent = (bits & 0x7f) >> width, fraction = bits & ((1 << width) - 1);
	int power = (exponent ? exponent : 1) - (64 >> width) - width;
	float size = (float)(exponent ? fraction | 1 << width : fraction) *
		     cw_float_of_bits((uint32_t)(127 + power) << 23);

	return bits == 0x80 ? NAN : bits & 0x80 ? -size : size;
}

/* A float's exponent alone, with no zero. */
CW_SCALAR float cw_from_float8_e8m0fnu(uint8_t bits)
{
	return bits == 0xff ? NAN : cw_float_of_bits(bits ? (uint32_t)bits << 23 : 1U << 22);
}

CW_SCALAR uint16_t cw_to_float16(float value)
{
	uint32_t bits = cw_bits_of_float(value), sign = bits >> 16 & 0x8000;
	uint32_t rest = bits & 0x7fffffff;

	if (rest > 0x7f800000)
		return (uint16_t)(sign | 0x7e00 | (rest >> 13 & 0x3ff));
	if (rest >= 0x477ff000) /* 65520, halfway to the first value that does not fit */
		return (uint16_t)(sign | 0x7c00);
	if (rest <
	    113U << 23) /* Subnormal: the last bit of 0.5 is worth 2^-24, so the sum rounds. */
		return (uint16_t)(sign | (cw_bits_of_float(cw_float_of_bits(rest) + 0.5F) & 0x7ff));
	return (uint16_t)(sign | (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

#endif
