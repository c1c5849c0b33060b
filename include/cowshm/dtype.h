/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The types of a tensor's elements. Include <cowshm.h>. */
#ifndef COWSHM_DTYPE_H
#define COWSHM_DTYPE_H

#include <cowshm/base.h>

#define COW_MAX_DIMS 16

/* In the machine's byte order. The values are stored in regions and never change; 0 is no type. */
enum cow_dtype {
	COW_BOOL = 1, /* one byte; anything but 0 is true */
	COW_INT8 = 2,
	COW_INT16 = 3,
	COW_INT32 = 4,
	COW_INT64 = 5,
	COW_UINT8 = 6,
	COW_UINT16 = 7,
	COW_UINT32 = 8,
	COW_UINT64 = 9,
	COW_FLOAT16 = 10,
	COW_BFLOAT16 = 11,
	COW_FLOAT32 = 12,
	COW_FLOAT64 = 13,
	COW_FLOAT8_E4M3FN = 14,
	COW_FLOAT8_E5M2 = 15,
	COW_COMPLEX64 = 16,
	COW_COMPLEX128 = 17,
};

/**
 * cow_dtype_size() - The bytes of one element, or 0 if @dtype is no type.
 */
COW_API size_t cow_dtype_size(enum cow_dtype dtype);

/**
 * cow_dtype_name() - A type's name in NumPy and PyTorch, such as "float32"; NULL if it is no type.
 */
COW_API const char *cow_dtype_name(enum cow_dtype dtype);

/**
 * cow_dtype_from_name() - The type that cow_dtype_name() calls @name.
 *
 * Return: 0, or -EINVAL if there is none.
 */
COW_API int cow_dtype_from_name(const char *name, enum cow_dtype *out);

#endif
