/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Copy, conversion and comparison, one element at a time. */
#include <stdlib.h>

#include "copy/copy.h"
#include "copy/layout.h"
#include "copy/pair.h"
#include "os/error.h"
#include "os/memory.h"

void cw_copy(void *dst, const void *src, size_t size)
{
	memcpy(dst, src, size);
}

void cw_copy_cold(void *dst, const void *src, size_t size)
{
	memcpy(dst, src, size);
}

bool cw_equal(const void *a, const void *b, size_t size)
{
	return !memcmp(a, b, size);
}

static int64_t locate(const struct cw_layout *l, int64_t i, char **at)
{
	int64_t index = l->first_index;

	at[0] = l->at[0];
	at[1] = l->at[1];
	for (int k = 0; k < l->ndim; i /= l->axis[k++].n) {
		at[0] += i % l->axis[k].n * l->axis[k].step[0];
		at[1] += i % l->axis[k].n * l->axis[k].step[1];
		index += i % l->axis[k].n * l->axis[k].index;
	}
	return index;
}

static void convert(char *dst, enum cow_dtype to, const char *src, enum cow_dtype from,
		    double scale)
{
	union cow_value value = cw_value_at(src, from);
	double x = from == COW_UINT8 ? (double)value.u : value.f;
	uint16_t half;
	float single;

	x = to == COW_FLOAT64 || from == COW_FLOAT64 ? x * scale : (float)x * (float)scale;
	single = (float)x;
	half = to == COW_FLOAT16 ? cw_to_float16(cw_round_to_odd(x)) : cw_to_bfloat16(single);
	memcpy(dst,
	       to == COW_FLOAT64 ? (void *)&x :
	       to == COW_FLOAT32 ? (void *)&single :
				   &half,
	       cow_dtype_size(to));
}

static int move(const struct cw_operand *operands, const int64_t *shape, int ndim,
		enum cow_dtype to, enum cow_dtype from, double scale)
{
	struct cw_layout l;
	char *at[2], *spare;
	int err = cw_layout_init(&l, "copy", operands, shape, ndim, true);

	if (err || !l.count)
		return err;
	spare = cw_os_calloc(l.count, l.elem[CW_SRC]);
	if (!spare)
		return -ENOMEM;
	for (int64_t i = 0; i < l.count; i++) {
		locate(&l, i, at);
		memcpy(spare + i * l.elem[CW_SRC], at[CW_SRC], l.elem[CW_SRC]);
	}
	for (int64_t i = 0; i < l.count; i++) {
		locate(&l, i, at);
		if (to)
			convert(at[CW_DST], to, spare + i * l.elem[CW_SRC], from, scale);
		else
			memcpy(at[CW_DST], spare + i * l.elem[CW_SRC], l.elem[CW_SRC]);
	}
	free(spare);
	return 0;
}

int cow_copy_strided(void *dst, const int64_t *dst_strides, const void *src,
		     const int64_t *src_strides, const int64_t *shape, int ndim, size_t elem_size)
{
	struct cw_operand operands[] = { { dst, dst_strides, elem_size },
					 { src, src_strides, elem_size } };

	if (!elem_size)
		return cw_fail(EINVAL, "copy: the element size is 0");
	return move(operands, shape, ndim, 0, 0, 1);
}

int cow_convert_strided(void *dst, const int64_t *dst_strides, enum cow_dtype dst_dtype,
			const void *src, const int64_t *src_strides, enum cow_dtype src_dtype,
			const int64_t *shape, int ndim, double scale)
{
	struct cw_operand operands[] = { { dst, dst_strides, cow_dtype_size(dst_dtype) },
					 { src, src_strides, cow_dtype_size(src_dtype) } };

	if (!operands[0].elem || !operands[1].elem)
		return cw_fail(EINVAL, "convert: unknown dtype");
	if (dst_dtype == src_dtype && scale == 1)
		return move(operands, shape, ndim, 0, 0, 1);
	if (dst_dtype < COW_FLOAT16 || dst_dtype > COW_FLOAT64 || src_dtype > COW_FLOAT64 ||
	    (src_dtype < COW_FLOAT16 && src_dtype != COW_UINT8))
		return cw_fail(ENOTSUP, "convert %s to %s: not supported",
			       cow_dtype_name(src_dtype), cow_dtype_name(dst_dtype));
	return move(operands, shape, ndim, dst_dtype, src_dtype, scale);
}

int cow_compare_strided(const void *a, const int64_t *a_strides, const void *b,
			const int64_t *b_strides, const int64_t *shape, int ndim,
			enum cow_dtype dtype, double tolerance, unsigned flags,
			struct cow_comparison *out)
{
	size_t elem = cow_dtype_size(dtype);
	struct cw_operand operands[] = { { a, a_strides, elem }, { b, b_strides, elem } };
	struct cw_layout l;
	int err;

	if (!elem || !out || !(tolerance >= 0) || flags & ~COW_NAN_EQUAL)
		return cw_fail(EINVAL, "compare: bad dtype, tolerance, flags or result");
	err = cw_layout_init(&l, "compare", operands, shape, ndim, false);
	if (err)
		return err;
	*out = (struct cow_comparison){
		.count = l.count, .tolerance = tolerance, .dtype = dtype, .ndim = ndim
	};
	for (int i = 0; i < ndim; i++)
		out->shape[i] = shape[i];
	for (int64_t i = 0; i < l.count; i++) {
		char *at[2];
		struct cow_mismatch pair = { .index = locate(&l, i, at) };

		pair.a = cw_value_at(at[0], dtype);
		pair.b = cw_value_at(at[1], dtype);
		if (cw_pair_fails(&pair.a, &pair.b, dtype, tolerance, flags, &pair.error)) {
			out->failures++;
			cw_keep_worst(out->worst, &out->nworst, &pair);
		}
	}
	return 0;
}

int cow_compare(const void *a, const void *b, size_t count, enum cow_dtype dtype, double tolerance,
		unsigned flags, struct cow_comparison *out)
{
	const int64_t extent = (int64_t)count, stride = 1;

	return cow_compare_strided(a, &stride, b, &stride, &extent, 1, dtype, tolerance, flags,
				   out);
}

int cow_set_threads(int count)
{
	return count < 0 || count > 256 ?
		       cw_fail(EINVAL, "set threads: %d is outside 0 to 256", count) :
		       0;
}

int cow_threads(void)
{
	return 1;
}
