/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Comparison within a tolerance, in three steps. A quick test in the data's own width skips what
 * surely passes. The rest is compared exactly, as vectors of doubles. Only a pair that may be among
 * the worst is looked at on its own.
 *
 * The operands are walked by the same plan as a copy, with the first as its destination. Each
 * thread keeps its own count and worst pairs. Ties go to the lower index, so the merged result does
 * not depend on how the work was split.
 */
#include <stdlib.h>

#include "copy/pair.h"
#include "copy/plan.h"
#include "copy/pool.h"
#include "os/error.h"

/* Elements that are compared exactly before the quick test gets another try. */
#define BATCH 256

/* One thread's findings, on cache lines of their own. */
struct tally {
	_Alignas(CW_LINE) struct cw_exact_test test;
	int nworst;
	struct cow_mismatch worst[COW_COMPARE_WORST];
};

struct comparison {
	const struct cw_kernels *kernels;
	const struct cw_layout *layout;
	enum cow_dtype dtype;
	unsigned flags;
	bool in_order; /* each thread meets the pairs by rising index, so a tie never matters */
	struct tally *tallies;
};

/* From an element's place in the first operand's memory order to its row-major index. */
static uint64_t index_of(const struct cw_layout *layout, int64_t place)
{
	int64_t index = layout->first_index;

	for (int k = 0; k < layout->ndim; place /= layout->axis[k++].n)
		index += place % layout->axis[k].n * layout->axis[k].step[CW_INDEX];
	return index;
}

static int64_t rank_of(double error)
{
	int64_t bits;

	memcpy(&bits, &error, sizeof(bits));
	return isnan(error) ? INT64_MAX : bits;
}

static void compare_singly(const struct comparison *how, struct tally *tally, const char *a,
			   const char *b, int64_t count, int64_t place)
{
	int64_t elem = how->layout->elem[0];

	for (int64_t i = 0; i < count; i++) {
		struct cow_mismatch pair = { .a = cw_value_at(a + i * elem, how->dtype),
					     .b = cw_value_at(b + i * elem, how->dtype) };

		if (!cw_pair_fails(&pair.a, &pair.b, how->dtype, tally->test.tolerance, how->flags,
				   &pair.error))
			continue;
		tally->test.failures++;
		if (rank_of(pair.error) <= tally->test.threshold)
			continue;
		pair.index = index_of(how->layout, place + i);
		cw_keep_worst(tally->worst, &tally->nworst, &pair);
		if (tally->nworst == COW_COMPARE_WORST)
			tally->test.threshold =
				rank_of(tally->worst[COW_COMPARE_WORST - 1].error) - !how->in_order;
	}
}

/* The vector kernels know nothing of these but their bytes. */
static bool is_rare_float(enum cow_dtype dtype)
{
	return dtype >= COW_FLOAT8_E4M3FNUZ && dtype <= COW_FLOAT8_E8M0FNU;
}

static void compare_batch(const struct comparison *how, struct tally *tally, const char *a,
			  const char *b, int64_t count, int64_t place)
{
	const struct cw_conversion widen = { COW_FLOAT64, how->dtype, 1 };
	int64_t elem = how->layout->elem[0];
	_Alignas(CW_LINE) double x[BATCH], y[BATCH];

	/* A double cannot stand for a 64-bit integer or a complex number. */
	if ((elem >= 8 && how->dtype != COW_FLOAT64) || is_rare_float(how->dtype)) {
		compare_singly(how, tally, a, b, count, place);
		return;
	}
	how->kernels->convert((char *)x, a, count, &widen, NULL);
	how->kernels->convert((char *)y, b, count, &widen, NULL);
	for (int64_t done = 0, n; done < count; done += n) {
		done += how->kernels->count_failures(x + done, y + done, count - done,
						     &tally->test);
		n = MIN(how->kernels->vector / 8, count - done);
		compare_singly(how, tally, a + done * elem, b + done * elem, n, place + done);
	}
}

static void compare_run(void *arg, int thread, const char *a, const char *b, int64_t count,
			int64_t place)
{
	const struct comparison *how = arg;
	struct tally *tally = &how->tallies[thread];
	int shift = __builtin_ctzll(how->layout->elem[0]);

	if (is_rare_float(how->dtype) && !(how->flags & COW_NAN_EQUAL)) {
		compare_singly(how, tally, a, b, count, place);
		return;
	}
	for (int64_t done = 0, n; done < count; done += n) {
		done += how->kernels->skip_passing(a + (done << shift), b + (done << shift),
						   (count - done) << shift, how->dtype,
						   tally->test.tolerance) >>
			shift;
		n = MIN(BATCH, count - done);
		if (n)
			compare_batch(how, tally, a + (done << shift), b + (done << shift), n,
				      place + done);
	}
}

static void compare(const struct cw_layout *layout, unsigned flags, struct cow_comparison *out)
{
	enum cow_dtype dtype = cow_dtype_kind(out->dtype) == 'p' ? COW_UINT8 : out->dtype;
	struct comparison how = { cw_tuning()->kernels, layout, dtype, flags };
	int threads = cw_pool_threads(cw_layout_bytes(layout));
	struct tally alone,
		*many = threads > 1 ? aligned_alloc(CW_LINE, threads * sizeof(*many)) : NULL;
	struct cw_layout places = *layout;
	int64_t step = 1;

	threads = many ? threads : 1;
	how.tallies = many ? many : &alone;
	for (int i = 0; i < threads; i++) {
		how.tallies[i].test =
			(struct cw_exact_test){ out->tolerance, flags & COW_NAN_EQUAL, -1 };
		how.tallies[i].nworst = 0;
	}
	/* Counting in memory order lets axes merge that the row-major index would keep apart. */
	places.first_index = 0;
	for (int k = 0; k < places.ndim; step *= places.axis[k++].n)
		places.axis[k].step[CW_INDEX] = step;
	cw_layout_merge(&places);
	how.in_order = layout->ndim == 1 && layout->axis[0].step[CW_INDEX] > 0;

	cw_run(&places, &(struct cw_action){ .sink = compare_run, .arg = &how }, threads);
	for (int i = 0; i < threads; i++) {
		out->failures += how.tallies[i].test.failures;
		for (int k = 0; k < how.tallies[i].nworst; k++)
			cw_keep_worst(out->worst, &out->nworst, &how.tallies[i].worst[k]);
	}
	free(many);
}

int cow_compare_strided(const void *a, const int64_t *a_strides, const void *b,
			const int64_t *b_strides, const int64_t *shape, int ndim,
			enum cow_dtype dtype, double tolerance, unsigned flags,
			struct cow_comparison *out)
{
	size_t elem = cow_dtype_size(dtype);
	const struct cw_operand operands[] = { { a, a_strides, elem }, { b, b_strides, elem } };
	struct cow_comparison result = { .tolerance = tolerance, .dtype = dtype, .ndim = ndim };
	struct cw_layout layout;
	int err;

	if (!elem)
		return cw_fail(EINVAL, "compare: %d is no dtype", dtype);
	if (!(tolerance >= 0))
		return cw_fail(EINVAL, "compare: the tolerance is %g, and must be 0 or more",
			       tolerance);
	if (flags & ~COW_NAN_EQUAL)
		return cw_fail(EINVAL, "compare: unknown flags %#x", flags & ~COW_NAN_EQUAL);
	if (!out)
		return cw_fail(EINVAL, "compare: the result is NULL");
	err = cw_layout_init(&layout, "compare", operands, shape, ndim, false);
	if (err)
		return err;
	/* Bytes that are close can stand for numbers that are not. */
	if (cow_dtype_kind(dtype) == 'p')
		result.tolerance = 0;
	result.count = layout.count;
	for (int i = 0; i < ndim; i++)
		result.shape[i] = shape[i];
	if (layout.count)
		compare(&layout, flags, &result);
	*out = result;
	return 0;
}

int cow_compare(const void *a, const void *b, size_t count, enum cow_dtype dtype, double tolerance,
		unsigned flags, struct cow_comparison *out)
{
	const int64_t extent = (int64_t)count, stride = 1;

	if (extent < 0)
		return cw_fail(EOVERFLOW, "compare: %zu elements do not fit 63 bits", count);
	return cow_compare_strided(a, &stride, b, &stride, &extent, 1, dtype, tolerance, flags,
				   out);
}
