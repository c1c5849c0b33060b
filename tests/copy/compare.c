/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <criterion/criterion.h>
#include <errno.h>

#include "copy/cases.h"
#include "copy/pair.h"

static int by_badness(const void *x, const void *y)
{
	return cw_is_worse(y, x) - cw_is_worse(x, y);
}

/* Make @b like @a, but for one element in @rarity, which gets a bit flipped. */
static void make_similar(const struct shape *shape, const struct array *a, const int64_t *a_at,
			 const struct array *b, const int64_t *b_at)
{
	uint64_t rarity = UINT64_C(1) << random_below(14);

	/* Few distinct values give ties; a clear bit in each byte keeps floats finite. */
	for (size_t i = 0, mask = (size_t[]){ 0xff, 0xbf, 0xbf, 0x01 }[random_below(4)];
	     i < a->bytes; i++)
		a->low[i] &= (char)mask;
	for (int64_t i = 0; i < shape->count; i++) {
		memcpy(b->data + b_at[i], a->data + a_at[i], a->elem);
		if (!random_below(rarity))
			b->data[b_at[i] + (int64_t)random_below(b->elem)] ^= 1 << random_below(8);
	}
}

static void compare_random_layouts(void)
{
	enum cow_dtype dtype = COW_BOOL + random_below(COW_COMPLEX128);
	double tolerance = (double[]){ 0, 1e-12, 1e-6, 1e-3, 0.25, 1.5, INFINITY }[random_below(7)];
	unsigned flags = random_below(2) ? COW_NAN_EQUAL : 0;
	struct shape shape = random_shape(20000);
	struct array a = random_array(0, &shape, cow_dtype_size(dtype), true);
	struct array b = random_below(3) ? random_array(1, &shape, a.elem, true) :
					   place_array(1, &shape, a.strides, a.elem);
	int64_t *a_at = offsets_of(&a, &shape), *b_at = offsets_of(&b, &shape);
	struct cow_mismatch *failed = calloc(shape.count, sizeof(*failed)), *next = failed;
	struct cow_comparison result;

	make_similar(&shape, &a, a_at, &b, b_at);
	for (int64_t i = 0; i < shape.count; i++) {
		*next = (struct cow_mismatch){ i, 0, cw_value_at(a.data + a_at[i], dtype),
					       cw_value_at(b.data + b_at[i], dtype) };
		next += cw_pair_fails(&next->a, &next->b, dtype, tolerance, flags, &next->error);
	}
	qsort(failed, next - failed, sizeof(*failed), by_badness);
	cr_assert_eq(cow_compare_strided(a.data, a.strides, b.data, b.strides, shape.extent,
					 shape.ndim, dtype, tolerance, flags, &result),
		     0);
	cr_assert(result.failures == (uint64_t)(next - failed) &&
			  result.nworst == (next - failed < 8 ? next - failed : 8) &&
			  !memcmp((const char *)result.worst, (const char *)failed,
				  result.nworst * sizeof(*failed)),
		  "%s within %g: %s", cow_dtype_name(dtype), tolerance, describe(&shape, &a, &b));
	free(failed);
	free(b_at);
	free(a_at);
}

Test(compare, random_layouts_match_a_naive_loop)
{
	under_every_tuning(320, compare_random_layouts);
}

/* How many of 100 equal pairs fail: enough for whole vectors and a rest. */
static uint64_t failures_of(double a, double b, double tolerance, unsigned flags)
{
	struct cow_comparison wide, narrow;
	double x[100], y[100];
	float p[100], q[100];

	for (int i = 0; i < 100; i++) {
		x[i] = p[i] = (float)a;
		y[i] = q[i] = (float)b;
	}
	cr_assert_eq(cow_compare(x, y, 100, COW_FLOAT64, tolerance, flags, &wide), 0);
	cr_assert_eq(cow_compare(p, q, 100, COW_FLOAT32, tolerance, flags, &narrow), 0);
	cr_assert_eq(wide.failures, narrow.failures);
	return wide.failures;
}

static void compare_special_values(void)
{
	cr_assert_eq(failures_of(3, 2, 0.25, 0), 0);
	cr_assert_eq(failures_of(3, 2, nextafter(0.25, 0), 0), 100);
	cr_assert_eq(failures_of(0.0, -0.0, 0, 0), 0);
	cr_assert_eq(failures_of(0x1p-149, 0, 0, 0), 100);
	cr_assert_eq(failures_of(3e38, -3e38, 2, 0), 0);
	cr_assert_eq(failures_of(3e38, -3e38, 1.9, 0), 100);
	cr_assert_eq(failures_of(INFINITY, INFINITY, 0, 0), 0);
	cr_assert_eq(failures_of(INFINITY, -INFINITY, 9, 0), 100);
	cr_assert_eq(failures_of(1, INFINITY, INFINITY, 0), 100);
	cr_assert_eq(failures_of(NAN, NAN, 9, 0), 100);
	cr_assert_eq(failures_of(NAN, -NAN, 0, COW_NAN_EQUAL), 0);
	cr_assert_eq(failures_of(NAN, 1, 9, COW_NAN_EQUAL), 100);
}

Test(compare, the_border_passes_and_infinities_and_nan_follow_their_rules)
{
	under_every_tuning(1, compare_special_values);
}

Test(compare, differences_of_64_bit_integers_are_exact)
{
	const int64_t a[] = { INT64_MAX, INT64_MIN, 5 }, b[] = { INT64_MAX - 1, INT64_MAX, 5 };
	struct cow_comparison result;

	cr_assert_eq(cow_compare(a, b, 3, COW_INT64, 0, 0, &result), 0);
	cr_assert_eq(result.failures, 2);
	cr_assert_eq(result.worst[0].error, 2);
	cr_assert_eq(result.worst[1].error, 0x1p-63);
	cr_assert_eq(result.worst[1].b.i, INT64_MAX - 1);
}

Test(compare, message_lists_nan_first_and_then_the_largest_errors)
{
	const float a[] = { 1, 0.1F, 3, INFINITY, 5, NAN }, b[] = { 1, 0.2F, 1, 0, 5, 6 };
	const int64_t shape[] = { 2, 3 }, strides[] = { 3, 1 };
	const char *expected = "4 of 6 elements differ by more than 0.001\n"
			       "  [1, 2]: nan vs 6, error nan\n"
			       "  [1, 0]: inf vs 0, error inf\n"
			       "  [0, 2]: 3 vs 1, error 0.5\n"
			       "  [0, 1]: 0.1 vs 0.2, error 0.0833333";
	struct cow_comparison result;
	char text[4096];

	cr_assert_eq(cow_compare_strided(a, strides, b, strides, shape, 2, COW_FLOAT32, 1e-3, 0,
					 &result),
		     0);
	cr_assert_eq(cow_comparison_format(&result, text, sizeof(text)), strlen(expected));
	cr_assert_str_eq(text, expected);
	cr_assert_eq(cow_comparison_format(&result, text, 7), strlen(expected));
	cr_assert_str_eq(text, "4 of 6");
	cr_assert_eq(cow_compare(a, b, 1, COW_COMPLEX64, 0, 0, &result), 0);
	cow_comparison_format(&result, text, sizeof(text));
	cr_assert_not_null(strstr(text, "[0]: 1+0.1j vs 1+0.2j"), "%s", text);
}

Test(compare, no_elements_are_equal_and_bad_arguments_are_refused)
{
	struct cow_comparison result;
	float one = 1;

	cr_assert_eq(cow_compare(NULL, NULL, 0, COW_FLOAT32, 0, 0, &result), 0);
	cr_assert_eq(result.failures + result.count + result.nworst, 0);
	cr_assert_eq(cow_compare(&one, NULL, 1, COW_FLOAT32, 0, 0, &result), -EINVAL);
	cr_assert_str_eq(cow_last_error(), "compare: the second operand has NULL data");
	cr_assert_eq(cow_compare(&one, &one, 1, COW_FLOAT32, -1, 0, &result), -EINVAL);
	cr_assert_eq(cow_compare(&one, &one, 1, COW_FLOAT32, NAN, 0, &result), -EINVAL);
	cr_assert_eq(cow_compare(&one, &one, 1, COW_FLOAT32, 0, 2, &result), -EINVAL);
	cr_assert_eq(cow_compare(&one, &one, 1, 0, 0, 0, &result), -EINVAL);
	cr_assert_eq(cow_compare(&one, &one, 1, COW_FLOAT32, 0, 0, NULL), -EINVAL);
	cr_assert_eq(cow_compare(&one, &one, SIZE_MAX, COW_FLOAT32, 0, 0, &result), -EOVERFLOW);
}
