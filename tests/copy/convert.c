/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Conversion under every layout. test_numbers.py checks the rounding against NumPy and PyTorch. */
#include <criterion/criterion.h>
#include <errno.h>

#include "copy/cases.h"
#include "copy/pair.h"

/* To nearest, ties to even, with @digits bits and none below 2^@least. */
static float round_to(double value, int digits, int least)
{
	int exponent;

	frexp(value, &exponent);
	exponent = isfinite(value) && exponent - digits > least ? exponent - digits : least;
	return (float)ldexp(nearbyint(ldexp(value, -exponent)), exponent);
}

static double converted(const char *at, enum cow_dtype from, enum cow_dtype to, double scale)
{
	union cow_value given = cw_value_at(at, from);
	double value = from == COW_UINT8 ? (double)given.u : given.f;

	value = from == COW_FLOAT64 || to == COW_FLOAT64 ? value * scale :
							   (float)value * (float)scale;
	if (to == COW_FLOAT16)
		return cw_from_float16(cw_to_float16(round_to(value, 11, -24)));
	if (to == COW_BFLOAT16)
		return round_to(value, 8, -133);
	return to == COW_FLOAT32 ? (float)value : value;
}

static void convert_random_layouts(void)
{
	enum cow_dtype to = COW_FLOAT16 + random_below(4);
	enum cow_dtype from = random_below(4) ? COW_FLOAT16 + random_below(4) : COW_UINT8;
	double scale = random_below(2) ? 1 : 1.0 / 255;
	struct shape shape = random_shape(30000);
	struct array dst = random_array(0, &shape, cow_dtype_size(to), false);
	/* Sometimes in the same memory. */
	struct array src = random_array(random_below(8) != 0, &shape, cow_dtype_size(from), true);
	int64_t *dst_at = offsets_of(&dst, &shape), *src_at = offsets_of(&src, &shape);
	char *untouched = memcpy(malloc(dst.bytes), dst.low, dst.bytes);
	double *expected = calloc(shape.count, sizeof(*expected));

	for (int64_t i = 0; i < shape.count; i++)
		expected[i] = converted(src.data + src_at[i], from, to, scale);
	cr_assert_eq(cow_convert_strided(dst.data, dst.strides, to, src.data, src.strides, from,
					 shape.extent, shape.ndim, scale),
		     0);
	for (int64_t i = 0; i < shape.count; i++) {
		double got = cw_value_at(dst.data + dst_at[i], to).f;

		if (isnan(got) ? !isnan(expected[i]) :
				 got != expected[i] || !signbit(got) != !signbit(expected[i]))
			cr_assert_fail("%s to %s: %a, not %a; %s", cow_dtype_name(from),
				       cow_dtype_name(to), got, expected[i],
				       describe(&shape, &dst, &src));
		memcpy(untouched + (dst.data - dst.low) + dst_at[i], dst.data + dst_at[i],
		       dst.elem);
	}
	cr_assert_eq(memcmp(untouched, dst.low, dst.bytes), 0, "%s", describe(&shape, &dst, &src));
	free(expected);
	free(untouched);
	free(src_at);
	free(dst_at);
}

Test(convert, random_layouts_match_a_naive_loop)
{
	under_every_tuning(240, convert_random_layouts);
}

Test(convert, other_types_are_only_copied)
{
	int32_t src = 7, dst = 0;

	cr_assert_eq(
		cow_convert_strided(&dst, NULL, COW_FLOAT32, &src, NULL, COW_INT32, NULL, 0, 1),
		-ENOTSUP);
	cr_assert_not_null(strstr(cow_last_error(), "int32 to float32"));
	cr_assert_eq(cow_convert_strided(&dst, NULL, COW_INT32, &src, NULL, COW_INT32, NULL, 0, 2),
		     -ENOTSUP);
	cr_assert_eq(cow_convert_strided(&dst, NULL, 999, &src, NULL, COW_INT32, NULL, 0, 1),
		     -EINVAL);
	cr_assert_eq(dst, 0);
	cr_assert_eq(cow_convert_strided(&dst, NULL, COW_INT32, &src, NULL, COW_INT32, NULL, 0, 1),
		     0);
	cr_assert_eq(dst, 7);
}

Test(dtype, names_lead_back_to_their_types)
{
	enum cow_dtype found;

	for (enum cow_dtype dtype = COW_BOOL; dtype <= COW_Q1_0; dtype++) {
		if (dtype > COW_FLOAT8_E8M0FNU && cow_dtype_kind(dtype) != 'p')
			continue;
		cr_assert_eq(cow_dtype_from_name(cow_dtype_name(dtype), &found), 0);
		cr_assert_eq(found, dtype);
	}
	cr_assert_eq(cow_dtype_from_name("float", &found), -EINVAL);
	cr_assert_null(cow_dtype_name(0));
	cr_assert_eq(cow_dtype_size(COW_FLOAT8_E8M0FNU + 1), 0);
}
