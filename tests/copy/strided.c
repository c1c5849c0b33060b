/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "copy/cases.h"
#include "copy/copy.h"
#include "os/testing.h"
#include "os/util.h"

#define LIST(...) ((int64_t[]){ __VA_ARGS__ })

/* The whole span must come out as a loop over a snapshot of the source would leave it. */
static void check_copy(const struct shape *shape, const struct array *dst, const struct array *src)
{
	int64_t *to = offsets_of(dst, shape), *from = offsets_of(src, shape);
	char *expected = malloc(dst->bytes);
	int err;

	memcpy(expected, dst->low, dst->bytes);
	for (int64_t i = 0; i < shape->count; i++)
		memcpy(expected + (dst->data - dst->low) + to[i], src->data + from[i], dst->elem);
	err = cow_copy_strided(dst->data, dst->strides, src->data, src->strides, shape->extent,
			       shape->ndim, dst->elem);
	if (err || memcmp(expected, dst->low, dst->bytes) != 0)
		cr_assert_fail("%s: %s", err ? cow_last_error() : "wrong bytes",
			       describe(shape, dst, src));
	free(expected);
	free(from);
	free(to);
}

static size_t random_size(void)
{
	static const size_t odd[] = { 3, 5, 6, 7, 12, 24, 33, 64, 100, 511, 1024, 5000 };

	return random_below(5) ? (size_t)1 << random_below(5) : odd[random_below(CW_COUNT(odd))];
}

static void copy_random_layouts(void)
{
	size_t elem = random_size();
	struct shape shape = random_shape(MIN(60000, 400000 / elem));
	struct array dst = random_array(0, &shape, elem, false),
		     src = random_array(1, &shape, elem, true);

	check_copy(&shape, &dst, &src);
}

Test(copy, random_layouts_match_a_naive_loop)
{
	under_every_tuning(500, copy_random_layouts);
}

/* [n][a][b] to [n][b][a], where an axis may be reversed. */
static void copy_batch(int64_t n, int64_t a, int64_t b, size_t elem)
{
	struct shape shape = { 3, n * a * b, { n, a, b } };
	int64_t strides[] = { a * b, b, 1 };
	struct array dst = place_array(0, &shape, LIST(a * b, 1, a), elem), src;

	if (!random_below(4))
		strides[random_below(3)] *= -1;
	src = place_array(1, &shape, strides, elem);
	check_copy(&shape, &dst, &src);
}

static void copy_channels(void)
{
	size_t elem = (size_t)1 << random_below(4);
	int64_t channels = 2 + random_below(random_below(2) ? 3 : 14),
		pixels = 1 + random_below(6000);

	copy_batch(2, pixels, channels, elem);
	copy_batch(2, channels, pixels, elem);
	copy_batch(1 + random_below(300), channels, 2 + random_below(9), elem);
}

Test(copy, channels_and_small_matrices_match_a_naive_loop)
{
	under_every_tuning(60, copy_channels);
}

static void copy_matrix(void)
{
	size_t elem = random_below(3) ? (size_t)1 << random_below(5) : 3 + random_below(13);

	copy_batch(1, 300 + random_below(1200 / elem), 150 + random_below(1500 / elem), elem);
}

Test(copy, matrices_of_many_blocks_match_a_naive_loop)
{
	under_every_tuning(6, copy_matrix);
}

static void copy_pixels(void)
{
	size_t elem = 3 + random_below(13);

	copy_batch(1 + random_below(20), 2 + random_below(70), 2 + random_below(70), elem);
}

Test(copy, small_images_of_odd_pixels_match_a_naive_loop)
{
	under_every_tuning(150, copy_pixels);
}

/* Dense on both sides, so that the axes of a tile meet in every way. */
static void copy_permuted(struct shape *shape, size_t elem, int64_t row_unit)
{
	int64_t strides[2][COW_MAX_DIMS] = { 0 };
	struct array dst, src;

	for (int side = 0; side < 2; side++) {
		int order[COW_MAX_DIMS] = { 0 };
		int64_t stride = 1;

		for (int i = 0; i < shape->ndim; i++) {
			int other = (int)random_below(i + 1);

			order[i] = order[other];
			order[other] = i;
		}
		for (int i = 0; i < shape->ndim; i++) {
			strides[side][order[i]] = random_below(8) ? stride : -stride;
			stride *= shape->extent[order[i]];
			stride = side || i ? stride : (int64_t)cw_round_up(stride, row_unit);
		}
	}
	dst = place_array(0, shape, strides[0], elem);
	src = place_array(1, shape, strides[1], elem);
	check_copy(shape, &dst, &src);
}

static void copy_short_axes(void)
{
	struct shape shape = { 3 + random_below(4), 1 };

	for (int i = 0; i < shape.ndim; shape.count *= shape.extent[i++])
		shape.extent[i] = 2 + random_below(i || shape.ndim > 5 ? 6 : 40);
	copy_permuted(&shape, (size_t)1 << random_below(4), 1);
}

Test(copy, many_short_axes_match_a_naive_loop)
{
	under_every_tuning(200, copy_short_axes);
}

/* Many panels, whose rows continue each other or adjoin; half the time they all lie alike. */
static void copy_long_rows(void)
{
	const size_t elem = (size_t)1 << random_below(5);
	struct shape shape = { 3,
			       1,
			       { 2 + random_below(3), (400 + random_below(900)) / elem,
				 20 + random_below(90) } };

	shape.count = shape.extent[0] * shape.extent[1] * shape.extent[2];
	copy_permuted(&shape, elem, random_below(2) ? 64 / (int64_t)elem : 1);
}

Test(copy, rows_that_share_lines_match_a_naive_loop)
{
	under_every_tuning(16, copy_long_rows);
}

static void copy_overlapping(void)
{
	size_t elem = random_size();
	struct shape shape = random_shape(20000 / elem);
	struct array dst = random_array(0, &shape, elem, false),
		     src = random_array(0, &shape, elem, true);

	check_copy(&shape, &dst, &src);
}

Test(copy, overlap_gives_the_result_of_a_temporary)
{
	under_every_tuning(150, copy_overlapping);
}

Test(copy, overlap_without_memory_changes_nothing)
{
	char text[] = "abcd";

	cw_testing_fail(1);
	cr_assert_eq(cow_copy_strided(text, LIST(1), text + 3, LIST(-1), LIST(4), 1, 1), -ENOMEM);
	cr_assert_str_eq(text, "abcd");
	cr_assert_eq(cow_copy_strided(text, LIST(1), text + 3, LIST(-1), LIST(4), 1, 1), 0);
	cr_assert_str_eq(text, "dcba");
}

Test(copy, large_copies_are_right_with_the_real_thresholds)
{
	cr_assert_eq(cow_set_threads(2), 0);
	copy_batch(1, 1301, 1499, 8);
	copy_batch(5, 3, 150001, 8);
}

/* Each row has pages of its own, and all between the rows is inaccessible. */
static void copy_across_gaps(void)
{
	const int64_t rows = 70, pitch = INT64_C(75) << 20, elem = 1 + random_below(5);
	const int64_t columns = 1 + random_below(random_below(2) ? 20 : 800);
	char *map = mmap(NULL, rows * pitch, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
			 -1, 0);
	char *sparse = random_below(2) ? map : map + CW_PAGE - columns * elem;
	struct shape shape = { 2, rows * columns, { rows, columns } };
	struct array in = place_array(0, &shape, LIST(1, rows), elem),
		     out = place_array(1, &shape, in.strides, elem);

	cr_assert_neq(map, MAP_FAILED);
	for (int64_t row = 0; row < rows; row++)
		cr_assert_eq(mprotect(map + row * pitch, CW_PAGE, PROT_READ | PROT_WRITE), 0);
	cr_assert_eq(cow_copy_strided(sparse, LIST(pitch / elem, 1), in.data, in.strides,
				      shape.extent, 2, elem),
		     0);
	cr_assert_arr_eq(sparse + (rows - 1) * pitch, in.data + (rows - 1) * elem, elem);
	cr_assert_eq(cow_copy_strided(out.data, out.strides, sparse, LIST(pitch / elem, 1),
				      shape.extent, 2, elem),
		     0);
	cr_assert_eq(memcmp(out.data, in.data, shape.count * elem), 0);
	munmap(map, rows * pitch);
}

Test(copy, spans_past_4_gib_touch_only_their_elements)
{
	under_every_tuning(8, copy_across_gaps);
}

static void copy_flat(void)
{
	struct shape shape = { 1, 1 + random_below(random_below(2) ? 300 : 50000) };
	struct array dst, src;
	char *expected;

	shape.extent[0] = shape.count;
	dst = place_array(0, &shape, LIST(1), 1);
	src = place_array(1, &shape, LIST(1), 1);
	expected = memcpy(malloc(dst.bytes), dst.low, dst.bytes);
	memcpy(expected + (dst.data - dst.low), src.data, shape.count);
	cr_assert_eq(cow_copy_part(dst.data, src.data, shape.count, random_below(2) * SIZE_MAX), 0);
	cr_assert_eq(memcmp(expected, dst.low, dst.bytes), 0, "%s", describe(&shape, &dst, &src));
	cr_assert(cw_equal(dst.data, src.data, shape.count));
	dst.data[random_below(shape.count)] ^= 1 << random_below(8);
	cr_assert_not(cw_equal(dst.data, src.data, shape.count));
	free(expected);
}

Test(copy, flat_copies_are_equal_until_a_bit_changes)
{
	under_every_tuning(100, copy_flat);
}

Test(copy, parts_may_overlap_and_bad_ones_are_refused)
{
	static char bytes[40000], expected[sizeof(bytes)];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = expected[i] = (char)random_below(256);
	memmove(expected + 100, expected, 30000);
	cr_assert_eq(cow_copy_part(bytes + 100, bytes, 30000, SIZE_MAX), 0);
	cr_assert_eq(cow_copy_part(NULL, NULL, 0, SIZE_MAX), 0);
	cr_assert_eq(cow_copy_part(bytes, NULL, 1, SIZE_MAX), -EINVAL);
	cr_assert_eq(cow_copy_part(bytes, expected, SIZE_MAX, SIZE_MAX), -EOVERFLOW);
	cr_assert_arr_eq(bytes, expected, sizeof(bytes));
}

Test(copy, strides_can_swap_the_middle_axes)
{
	double src[2][3][4][5], dst[2][4][3][5];

	for (int i = 0; i < 120; i++)
		src[i / 60][i / 20 % 3][i / 5 % 4][i % 5] = i;
	cr_assert_eq(cow_copy_strided(dst, LIST(60, 5, 15, 1), src, LIST(60, 20, 5, 1),
				      LIST(2, 3, 4, 5), 4, 8),
		     0);
	for (int i = 0; i < 120; i++)
		cr_assert_eq(dst[i / 60][i / 5 % 4][i / 20 % 3][i % 5], i);
}

Test(copy, block_leaves_the_rest_of_a_matrix_zero)
{
	int src[12] = { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12 }, dst[50] = { 0 };

	cr_assert_eq(cow_copy_strided(dst + 3, LIST(5, 1), src, LIST(2, 1), LIST(6, 2), 2, 4), 0);
	for (int i = 0; i < 50; i++)
		cr_assert_eq(dst[i], i < 30 && i % 5 >= 3 ? i / 5 * 2 + i % 5 - 2 : 0);
}

Test(copy, rank_0_copies_one_element_and_extent_0_none)
{
	int src = 7, dst = 0;

	cr_assert_eq(cow_copy_strided(NULL, LIST(0, 1, 1), NULL, LIST(1, 1, 1),
				      LIST(INT64_MAX, INT64_MAX, 0), 3, 4),
		     0);
	cr_assert_eq(cow_copy_strided(&dst, NULL, &src, NULL, NULL, 0, 4), 0);
	cr_assert_eq(dst, 7);
}

static void refused(int got, int code, const char *cause)
{
	cr_assert_eq(got, -code, "%d instead of %s", got, cause);
	cr_assert_not_null(strstr(cow_last_error(), cause), "%s", cow_last_error());
}

Test(copy, bad_arguments_are_refused_with_their_cause)
{
	int64_t *one = LIST(1, 1), *rows = LIST(2, 1), *shape = LIST(2, 2), big = INT64_C(1) << 62;
	int src[4] = { 1, 2, 3, 4 }, dst[4] = { 0 };

	refused(cow_copy_strided(dst, rows, src, rows, LIST(0, -1), 2, 4), EINVAL,
		"negative extent");
	refused(cow_copy_strided(dst, rows, src, rows, shape, 17, 4), EINVAL, "rank 17");
	refused(cow_copy_strided(dst, rows, src, rows, shape, -1, 4), EINVAL, "rank -1");
	refused(cow_copy_strided(dst, rows, src, rows, shape, 2, 0), EINVAL, "element size");
	refused(cow_copy_strided(dst, rows, src, rows, NULL, 2, 4), EINVAL, "shape is NULL");
	refused(cow_copy_strided(dst, rows, NULL, rows, shape, 2, 4), EINVAL,
		"source has NULL data");
	refused(cow_copy_strided(dst, NULL, src, rows, shape, 2, 4), EINVAL, "NULL strides");
	refused(cow_copy_strided(dst, LIST(0, 1), src, rows, shape, 2, 4), EINVAL,
		"stride 0 on axis 0");
	refused(cow_copy_strided(dst, one, src, rows, shape, 2, 4), EINVAL, "aliases itself");
	refused(cow_copy_strided(dst, rows, src, rows, LIST(big, 4), 2, 4), EOVERFLOW, "63 bits");
	refused(cow_copy_strided(dst, rows, src, LIST(big, 1), shape, 2, 4), EOVERFLOW,
		"source spans");
	refused(cow_copy_strided(dst, LIST(-big, 1), src, rows, shape, 2, 1), EOVERFLOW,
		"destination spans");
	refused(cow_copy_strided(dst, rows, src, LIST(INT64_MIN, 1), shape, 2, 1), EOVERFLOW,
		"spans");
	refused(cow_copy_strided(dst, rows, src, rows, shape, 2, SIZE_MAX), EOVERFLOW, "spans");
	refused(cow_coalesce(LIST(2, -2), &(int){ 2 }, &rows, 1), EINVAL, "negative extent");
	refused(cow_coalesce(LIST(big, 4), &(int){ 2 }, &rows, 1), EOVERFLOW, "63 bits");
	refused(cow_coalesce(shape, NULL, &rows, 1), EINVAL, "NULL");
	cr_assert_eq(dst[0] | dst[1] | dst[2] | dst[3], 0);
}

Test(coalesce, neighbouring_axes_merge_if_they_do_in_every_operand)
{
	struct axes {
		int ndim;
		int64_t shape[4], a[4], b[4];
	} cases[][2] = {
		{ { 2, { 5, 3 }, { 3, 1 }, { 3, 1 } }, { 1, { 15 }, { 1 }, { 1 } } },
		{ { 3, { 5, 1, 3 }, { 3, 3, 1 }, { 3, 3, 1 } }, { 1, { 15 }, { 1 }, { 1 } } },
		{ { 4, { 1, 5, 1, 3 }, { 3, 3, 3, 1 }, { 3, 3, 3, 1 } },
		  { 1, { 15 }, { 1 }, { 1 } } },
		{ { 2, { 20, 10 }, { 320, 1 }, { 320, 1 } },
		  { 2, { 20, 10 }, { 320, 1 }, { 320, 1 } } },
		{ { 3, { 10, 2, 20 }, { 320, 20, 1 }, { 320, 20, 1 } },
		  { 2, { 10, 40 }, { 320, 1 }, { 320, 1 } } },
		{ { 2, { 5, 3 }, { 3, 1 }, { 6, 1 } }, { 2, { 5, 3 }, { 3, 1 }, { 6, 1 } } },
		{ { 2, { 4, 1 }, { 4, 1 }, { 1, 1 } }, { 1, { 4 }, { 4 }, { 1 } } },
		{ { 2, { 5, 3 }, { -3, -1 }, { 0, 0 } }, { 1, { 15 }, { -1 }, { 0 } } },
		{ { 2, { 1, 1 }, { 1, 1 }, { 1, 1 } }, { 1, { 1 }, { 1 }, { 1 } } },
		{ { 0 }, { 0 } },
	};

	for (size_t i = 0; i < CW_COUNT(cases); i++) {
		struct axes *got = &cases[i][0], *want = &cases[i][1];

		cr_assert_eq(
			cow_coalesce(got->shape, &got->ndim, (int64_t *[]){ got->a, got->b }, 2),
			0);
		cr_assert_eq(got->ndim, want->ndim, "case %zu", i);
		for (int k = 0; k < want->ndim; k++)
			cr_assert(got->shape[k] == want->shape[k] && got->a[k] == want->a[k] &&
					  got->b[k] == want->b[k],
				  "case %zu", i);
	}
}
