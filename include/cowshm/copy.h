/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Strided copy, conversion and comparison on plain pointers. Include <cowshm.h>.
 *
 * A pointer addresses the element whose indices are all 0, and needs no alignment. Strides count
 * elements, and are signed. Rank 0 is one element, and needs no shape or strides. If an extent is
 * 0, nothing is touched and the data pointers may be NULL. Any number of threads may call at once.
 */
#ifndef COWSHM_COPY_H
#define COWSHM_COPY_H

#include <cowshm/dtype.h>

/**
 * cow_copy_strided() - Copy every element of @shape from one layout to another.
 *
 * Source and destination may overlap: the result is that of copying through a temporary. Bytes
 * between the destination's elements are never written.
 *
 * Return: 0; -EINVAL for a negative extent, a rank outside 0 to COW_MAX_DIMS, a NULL pointer, an
 * @elem_size of 0, or a destination with a zero stride or more elements than its span has room for;
 * -EOVERFLOW if a size or span does not fit 63 bits or the address space; -ENOMEM if overlapping
 * operands need a temporary and there is no memory for it.
 */
COW_API int cow_copy_strided(void *dst, const int64_t *dst_strides, const void *src,
			     const int64_t *src_strides, const int64_t *shape, int ndim,
			     size_t elem_size);

/**
 * cow_copy_part() - Copy @size adjacent bytes, as one of several copies that move @total in all.
 *
 * The result is that of memmove(). If @total is too much for the cache, this part bypasses it too,
 * however small: quicker for many tensors that are copied now and read later.
 *
 * Return: as cow_copy_strided().
 */
COW_API int cow_copy_part(void *dst, const void *src, size_t size, size_t total);

/**
 * cow_coalesce() - Merge neighbouring axes in place, keeping their order, and update *@ndim.
 * @strides: @nstrides arrays of *@ndim strides. Two axes merge if they do in all of them.
 *
 * Axes of extent 1 go, but one axis always stays, unless the rank was 0.
 *
 * Return: 0, -EINVAL for a negative extent, a bad rank or a NULL pointer, or -EOVERFLOW.
 */
COW_API int cow_coalesce(int64_t *shape, int *ndim, int64_t *const *strides, int nstrides);

/**
 * cow_convert_strided() - Copy as cow_copy_strided() does, changing the type on the way.
 * @scale: multiplies every element; 1 for none. The product is taken in float64 if either type is
 *         float64. Otherwise @scale is rounded to float32 and the product is taken in that.
 *
 * It converts from uint8, float16, bfloat16, float32 and float64 to the last four, rounding to
 * nearest, ties to even. Equal types of any kind with a @scale of 1 are a plain copy.
 *
 * Return: as cow_copy_strided(), or -ENOTSUP for another pair of types.
 */
COW_API int cow_convert_strided(void *dst, const int64_t *dst_strides, enum cow_dtype dst_dtype,
				const void *src, const int64_t *src_strides,
				enum cow_dtype src_dtype, const int64_t *shape, int ndim,
				double scale);

#define COW_COMPARE_WORST 8

enum cow_compare_flags {
	COW_NAN_EQUAL = 1 << 0, /* a NaN passes against another NaN */
};

/* An element's exact value. */
union cow_value {
	double c[2]; /* complex types: real, imaginary */
	double f;    /* floating-point types */
	int64_t i;   /* signed integers */
	uint64_t u;  /* unsigned integers and bool */
};

struct cow_mismatch {
	uint64_t index; /* in row-major order of the shape, whatever the strides */
	double error;	/* NaN if either value is; else infinite if either value is */
	union cow_value a, b;
};

struct cow_comparison {
	uint64_t count;	   /* pairs compared */
	uint64_t failures; /* pairs that failed */
	double tolerance;
	enum cow_dtype dtype;
	int ndim;
	int64_t shape[COW_MAX_DIMS];
	int nworst;
	/* NaN first, then the largest error; of equals, the lowest index. */
	struct cow_mismatch worst[COW_COMPARE_WORST];
};

/**
 * cow_compare_strided() - Count the pairs of elements that differ by more than @tolerance.
 * @flags: enum cow_compare_flags.
 *
 * With arithmetic as in double, the error of a pair is |a - b| / (max(|a|, |b|) + 1), and it passes
 * if |a - b| <= @tolerance * (max(|a|, |b|) + 1). An infinity passes only against the same one. The
 * difference of integers is exact. For complex types |x| is the modulus.
 *
 * Return: 0 whether or not pairs failed; -EINVAL for a bad shape, type or flag, a NULL pointer, or
 * a @tolerance that is negative or NaN; -EOVERFLOW as cow_copy_strided().
 */
COW_API int cow_compare_strided(const void *a, const int64_t *a_strides, const void *b,
				const int64_t *b_strides, const int64_t *shape, int ndim,
				enum cow_dtype dtype, double tolerance, unsigned flags,
				struct cow_comparison *out);

/**
 * cow_compare() - cow_compare_strided() for @count adjacent elements.
 */
COW_API int cow_compare(const void *a, const void *b, size_t count, enum cow_dtype dtype,
			double tolerance, unsigned flags, struct cow_comparison *out);

/**
 * cow_comparison_format() - Describe a result: a summary, then a line for each of the worst pairs.
 *
 * Return: the length of the whole message, which is cut to fit @size and terminated, as by
 * snprintf(). It has no final newline. 4096 bytes always suffice.
 */
COW_API size_t cow_comparison_format(const struct cow_comparison *result, char *text, size_t size);

/**
 * cow_set_threads() - Set how many threads may work on one large copy or comparison.
 * @count: includes the caller, so 1 uses no others. 0 restores the default: $COWSHM_THREADS, or
 *         else what the affinity mask and the cgroup's quota allow, up to 16.
 *
 * Threads start at first need. A caller that finds them busy works alone and does not wait.
 *
 * Return: 0, or -EINVAL if @count is negative or over 256.
 */
COW_API int cow_set_threads(int count);

/**
 * cow_threads() - How many threads may work on one large copy or comparison.
 */
COW_API int cow_threads(void);

#endif
