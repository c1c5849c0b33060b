/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The rule that decides on a pair of elements, and the list of the worst. Valid C, C++ and CUDA. */
#ifndef CW_COPY_PAIR_H
#define CW_COPY_PAIR_H

#include <cowshm/copy.h>

#include "copy/scalar.h"

/* The same as hypot(), which would tie a build to glibc 2.35 if it was made on that or later. */
CW_SCALAR double cw_modulus(double real, double imaginary)
{
#ifdef __cplusplus
	return hypot(real, imaginary);
#else
	return __builtin_cabs(__builtin_complex(real, imaginary));
#endif
}

/* The element at @at, which needs no alignment. */
CW_SCALAR union cow_value cw_value_at(const void *at, enum cow_dtype dtype)
{
	union cow_value value = { { 0, 0 } };
	uint8_t u8 = *(const uint8_t *)at;
	uint16_t u16;
	uint32_t u32;
	float f32[2];

	switch (dtype) {
	case COW_BOOL:
		value.u = u8 != 0;
		break;
	case COW_INT8:
	case COW_UINT8:
		value.i = dtype == COW_INT8 ? (int64_t)(u8 ^ 0x80) - 0x80 : (int64_t)u8;
		break;
	case COW_INT16:
	case COW_UINT16:
		memcpy(&u16, at, 2);
		value.i = dtype == COW_INT16 ? (int64_t)(int16_t)u16 : (int64_t)u16;
		break;
	case COW_INT32:
	case COW_UINT32:
		memcpy(&u32, at, 4);
		value.i = dtype == COW_INT32 ? (int64_t)(int32_t)u32 : (int64_t)u32;
		break;
	case COW_FLOAT8_E4M3FN:
		value.f = cw_from_float8_e4m3fn(u8);
		break;
	case COW_FLOAT8_E5M2:
		value.f = cw_from_float8_e5m2(u8);
		break;
	case COW_FLOAT8_E4M3FNUZ:
	case COW_FLOAT8_E5M2FNUZ:
		value.f = cw_from_float8_fnuz(u8, dtype == COW_FLOAT8_E4M3FNUZ ? 3 : 2);
		break;
	case COW_FLOAT8_E8M0FNU:
		value.f = cw_from_float8_e8m0fnu(u8);
		break;
	case COW_FLOAT16:
	case COW_BFLOAT16:
		memcpy(&u16, at, 2);
		value.f = dtype == COW_FLOAT16 ? cw_from_float16(u16) : cw_from_bfloat16(u16);
		break;
	case COW_FLOAT32:
		memcpy(f32, at, 4);
		value.f = f32[0];
		break;
	case COW_COMPLEX64:
		memcpy(f32, at, 8);
		value.c[0] = f32[0];
		value.c[1] = f32[1];
		break;
	case COW_COMPLEX128:
		memcpy(&value, at, 16);
		break;
	default:
		memcpy(&value, at, 8);
	}
	return value;
}

/* Each of these tells whether a pair fails, and sets *@error if it does. */

CW_SCALAR bool cw_gap_fails(double gap, double larger, double tolerance, double *error)
{
	if (gap <= tolerance * (larger + 1))
		return false;
	*error = gap / (larger + 1);
	return true;
}

CW_SCALAR bool cw_nan_fails(bool both, unsigned flags, double *error)
{
	*error = NAN;
	return !both || !(flags & COW_NAN_EQUAL);
}

CW_SCALAR bool cw_real_fails(double a, double b, double tolerance, unsigned flags, double *error)
{
	double larger = fabs(a) > fabs(b) ? fabs(a) : fabs(b);

	if (a == b)
		return false;
	if (isnan(a) || isnan(b))
		return cw_nan_fails(isnan(a) && isnan(b), flags, error);
	*error = INFINITY;
	return isinf(larger) || cw_gap_fails(fabs(a - b), larger, tolerance, error);
}

CW_SCALAR bool cw_complex_fails(const double *a, const double *b, double tolerance, unsigned flags,
				double *error)
{
	bool a_nan = isnan(a[0]) || isnan(a[1]), b_nan = isnan(b[0]) || isnan(b[1]);
	double larger;

	if (a[0] == b[0] && a[1] == b[1])
		return false;
	if (a_nan || b_nan)
		return cw_nan_fails(a_nan && b_nan, flags, error);
	larger = fmax(cw_modulus(a[0], a[1]), cw_modulus(b[0], b[1]));
	*error = INFINITY;
	return isinf(larger) ||
	       cw_gap_fails(cw_modulus(a[0] - b[0], a[1] - b[1]), larger, tolerance, error);
}

CW_SCALAR bool cw_pair_fails(const union cow_value *a, const union cow_value *b,
			     enum cow_dtype dtype, double tolerance, unsigned flags, double *error)
{
	switch (dtype) {
	case COW_INT8:
	case COW_INT16:
	case COW_INT32:
	case COW_INT64:
		return cw_gap_fails((double)(a->i > b->i ? a->u - b->u : b->u - a->u),
				    fmax(fabs((double)a->i), fabs((double)b->i)), tolerance, error);
	case COW_BOOL:
	case COW_UINT8:
	case COW_UINT16:
	case COW_UINT32:
	case COW_UINT64:
		return cw_gap_fails((double)(a->u > b->u ? a->u - b->u : b->u - a->u),
				    (double)(a->u > b->u ? a->u : b->u), tolerance, error);
	case COW_COMPLEX64:
	case COW_COMPLEX128:
		return cw_complex_fails(a->c, b->c, tolerance, flags, error);
	default:
		return cw_real_fails(a->f, b->f, tolerance, flags, error);
	}
}

/* Whether @x comes before @y in the list of the worst. */
CW_SCALAR bool cw_is_worse(const struct cow_mismatch *x, const struct cow_mismatch *y)
{
	bool x_nan = isnan(x->error), y_nan = isnan(y->error);

	if (x_nan != y_nan)
		return x_nan;
	return x_nan || x->error == y->error ? x->index < y->index : x->error > y->error;
}

/* Put @pair in its place among the *@count of @worst, if it has one. */
CW_SCALAR void cw_keep_worst(struct cow_mismatch *worst, int *count,
			     const struct cow_mismatch *pair)
{
	int at = *count;

	if (at < COW_COMPARE_WORST)
		++*count;
	else if (!cw_is_worse(pair, &worst[--at]))
		return;
	for (; at && cw_is_worse(pair, &worst[at - 1]); at--)
		worst[at] = worst[at - 1];
	worst[at] = *pair;
}

#endif
