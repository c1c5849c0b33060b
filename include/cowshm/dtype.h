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
	COW_FLOAT8_E4M3FNUZ = 18,
	COW_FLOAT8_E5M2FNUZ = 19,
	COW_FLOAT8_E8M0FNU = 20,

	/*
	 * Packed types, whose numbers share bytes. An element is one byte of that encoding, so the
	 * last axis counts bytes. They are copied and compared as bytes, and never converted.
	 */
	COW_FLOAT4_E2M1FN_X2 = 48,
	COW_FLOAT6_E2M3FN_X4 = 49, /* 4 numbers in 3 bytes */
	COW_FLOAT6_E3M2FN_X4 = 50,
	/* The blocks of GGUF, each at 64 more than its number there. */
	COW_Q4_0 = 66,
	COW_Q4_1 = 67,
	COW_Q5_0 = 70,
	COW_Q5_1 = 71,
	COW_Q8_0 = 72,
	COW_Q2_K = 74,
	COW_Q3_K = 75,
	COW_Q4_K = 76,
	COW_Q5_K = 77,
	COW_Q6_K = 78,
	COW_Q8_K = 79,
	COW_IQ2_XXS = 80,
	COW_IQ2_XS = 81,
	COW_IQ3_XXS = 82,
	COW_IQ1_S = 83,
	COW_IQ4_NL = 84,
	COW_IQ3_S = 85,
	COW_IQ2_S = 86,
	COW_IQ4_XS = 87,
	COW_IQ1_M = 93,
	COW_TQ1_0 = 98,
	COW_TQ2_0 = 99,
	COW_MXFP4 = 103,
	COW_NVFP4 = 104,
	COW_Q1_0 = 105,
};

/**
 * cow_dtype_size() - The bytes of one element, or 0 if @dtype is no type.
 */
COW_API size_t cow_dtype_size(enum cow_dtype dtype);

/**
 * cow_dtype_kind() - What sort of type @dtype is, as a letter.
 *
 * Return: as in NumPy 'b' for bool, 'i' signed, 'u' unsigned, 'f' floating or 'c' complex; 'p' for
 * a packed type; 0 if it is no type.
 */
COW_API char cow_dtype_kind(enum cow_dtype dtype);

/**
 * cow_dtype_name() - A type's name in NumPy and PyTorch, such as "float32"; NULL if it is no type.
 *
 * Those of GGUF have its names in lower case, such as "q4_k".
 */
COW_API const char *cow_dtype_name(enum cow_dtype dtype);

/**
 * cow_dtype_from_name() - The type that cow_dtype_name() calls @name.
 *
 * Return: 0, or -EINVAL if there is none.
 */
COW_API int cow_dtype_from_name(const char *name, enum cow_dtype *out);

#endif
