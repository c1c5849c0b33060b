/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tensors: buffers with a description, which travels with clones, tickets, names and queue items.
 * Include <cowshm.h>.
 *
 * Wherever a tensor is wanted, anything else gives -EPROTOTYPE, and a damaged description
 * -EUCLEAN. A negative @axis counts from the last one.
 */
#ifndef COWSHM_TENSOR_H
#define COWSHM_TENSOR_H

#include <cowshm/copy.h>
#include <cowshm/dtype.h>

/* Where a tensor's elements are in its buffer. */
struct cow_layout {
	enum cow_dtype dtype;
	int ndim;
	size_t offset; /* in bytes, from cow_data() to the element whose indices are all 0 */
	int64_t shape[COW_MAX_DIMS];
	int64_t strides[COW_MAX_DIMS]; /* in elements; may be negative or 0 */
};

/**
 * cow_layout_init() - Lay out @shape densely in C order, at offset 0.
 *
 * Return: 0, -EINVAL for a bad dtype, rank or extent, -EOVERFLOW past 2^63 - 1 bytes.
 */
COW_API int cow_layout_init(struct cow_layout *layout, enum cow_dtype dtype, const int64_t *shape,
			    int ndim);

/**
 * cow_layout_count() - The number of elements of a valid layout.
 */
COW_API size_t cow_layout_count(const struct cow_layout *layout);

/**
 * cow_layout_is_contiguous() - Whether the elements of a valid layout are dense and in C order.
 */
COW_API bool cow_layout_is_contiguous(const struct cow_layout *layout);

/**
 * cow_layout_span() - The bytes from the lowest element to the end of the highest.
 *
 * Return: as cow_layout_init(), or -ERANGE if an element would lie before the buffer's start.
 */
COW_API int cow_layout_span(const struct cow_layout *layout, size_t *first, size_t *size);

/* The values are stored in regions and never change. */
enum cow_kind {
	COW_KIND_UNKNOWN = 0, /* described by a later release */
	COW_KIND_BYTES = 1,   /* no description */
	COW_KIND_TENSOR = 2,
	COW_KIND_CHECKPOINT = 3,
	COW_KIND_BUNDLE = 4,
};

/**
 * cow_kind_of() - What @buf is described as.
 */
COW_API enum cow_kind cow_kind_of(const cow_buf *buf);

/**
 * cow_tensor_alloc() - Allocate a dense tensor in C order. @flags are those of cow_alloc().
 *
 * Return: as cow_layout_init() or cow_alloc().
 */
COW_API int cow_tensor_alloc(cow_region *region, enum cow_dtype dtype, const int64_t *shape,
			     int ndim, unsigned flags, cow_buf **out);

/**
 * cow_tensor_describe() - Make @buf a tensor, or with @layout NULL plain bytes.
 *
 * This replaces any description of this handle, ragged offsets included, and of no other handle.
 * No other thread may use @buf meanwhile. Elements need not be aligned.
 *
 * Return: as cow_layout_span(), or -ERANGE if an element is outside @buf.
 */
COW_API int cow_tensor_describe(cow_buf *buf, const struct cow_layout *layout);

/**
 * cow_tensor_layout() - Read a tensor's description. All its elements are inside the buffer.
 */
COW_API int cow_tensor_layout(const cow_buf *tensor, struct cow_layout *out);

/**
 * cow_tensor_data() - cow_data() plus the layout's offset, or NULL if @tensor is none.
 */
COW_API const void *cow_tensor_data(const cow_buf *tensor);

/*
 * Views. Each is a lazy clone of the bytes that it spans, with a description of its own: nothing
 * is copied, and neither side sees the other's later writes. The caller releases it. Ragged offsets
 * come along if the first axis is left as it is.
 */

/**
 * cow_tensor_slice() - View @count positions of @axis: @start, @start + @step, and so on.
 *
 * @step may be negative, but not 0.
 *
 * Return: 0, -EINVAL, -ERANGE if a position is outside the axis, or as cow_slice().
 */
COW_API int cow_tensor_slice(cow_buf *tensor, int axis, int64_t start, int64_t count, int64_t step,
			     cow_buf **out);

/**
 * cow_tensor_select() - View position @index of @axis, without that axis.
 *
 * Return: as cow_tensor_slice().
 */
COW_API int cow_tensor_select(cow_buf *tensor, int axis, int64_t index, cow_buf **out);

/**
 * cow_tensor_permute() - View with axis i being @axes[i] of @tensor, for each of its axes.
 *
 * Return: 0, -EINVAL if @axes is no permutation, or as cow_slice().
 */
COW_API int cow_tensor_permute(cow_buf *tensor, const int *axes, cow_buf **out);

/**
 * cow_tensor_reshape() - View the same elements, in C order, with another shape.
 *
 * One extent may be -1, for whatever is left.
 *
 * Return: 0, -EINVAL if the number of elements differs, -ENOTSUP if no strides can express it (use
 * cow_tensor_contiguous() first), or as cow_slice().
 */
COW_API int cow_tensor_reshape(cow_buf *tensor, const int64_t *shape, int ndim, cow_buf **out);

/*
 * Copies. A new tensor is dense, in C order, in the region of the first source, and allocated with
 * the @flags of cow_alloc(). The caller releases it.
 */

/**
 * cow_tensor_copy() - Write the elements of @src over those of @dst, which has the same shape.
 *
 * It converts if the dtypes differ. @dst is materialized as by cow_mutable_data().
 *
 * Return: 0, -EINVAL if the shapes differ or @dst repeats an element through a zero stride,
 * -ENOTSUP if there is no such conversion, or as cow_mutable_data().
 */
COW_API int cow_tensor_copy(cow_buf *dst, const cow_buf *src);

/**
 * cow_tensor_convert() - Make a new tensor of @dtype, each element multiplied by @scale.
 *
 * With the same dtype and a scale of 1 it copies any tensor. Ragged offsets come along.
 *
 * Return: 0, -ENOTSUP if there is no such conversion, or as cow_alloc().
 */
COW_API int cow_tensor_convert(const cow_buf *tensor, enum cow_dtype dtype, double scale,
			       unsigned flags, cow_buf **out);

/**
 * cow_tensor_contiguous() - Clone @tensor if it is dense and in C order, else copy it so.
 */
COW_API int cow_tensor_contiguous(cow_buf *tensor, cow_buf **out);

/**
 * cow_tensor_concat() - Join @count tensors along @axis. All else about them must agree.
 *
 * Along the first axis, ragged offsets are joined too. Along any other the result has none.
 *
 * Return: 0, -EINVAL, or as cow_alloc().
 */
COW_API int cow_tensor_concat(cow_buf *const *tensors, size_t count, int axis, unsigned flags,
			      cow_buf **out);

/**
 * cow_tensor_stack() - Join @count tensors of one dtype and shape along a new @axis.
 *
 * The result has no ragged offsets.
 *
 * Return: 0, -EINVAL, or as cow_alloc().
 */
COW_API int cow_tensor_stack(cow_buf *const *tensors, size_t count, int axis, unsigned flags,
			     cow_buf **out);

/**
 * cow_tensor_compare() - cow_compare_strided() on the elements of two tensors.
 *
 * Return: 0 whether or not pairs failed, or -EINVAL if the dtypes or shapes differ.
 */
COW_API int cow_tensor_compare(const cow_buf *a, const cow_buf *b, double tolerance, unsigned flags,
			       struct cow_comparison *out);

#endif
