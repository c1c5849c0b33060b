/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The name and the size of each element type. */
#include <cowshm/dtype.h>
#include <string.h>

#include "os/error.h"
#include "os/util.h"

static const struct {
	const char *name;
	size_t size;
} types[] = {
	[COW_BOOL] = { "bool", 1 },
	[COW_INT8] = { "int8", 1 },
	[COW_INT16] = { "int16", 2 },
	[COW_INT32] = { "int32", 4 },
	[COW_INT64] = { "int64", 8 },
	[COW_UINT8] = { "uint8", 1 },
	[COW_UINT16] = { "uint16", 2 },
	[COW_UINT32] = { "uint32", 4 },
	[COW_UINT64] = { "uint64", 8 },
	[COW_FLOAT16] = { "float16", 2 },
	[COW_BFLOAT16] = { "bfloat16", 2 },
	[COW_FLOAT32] = { "float32", 4 },
	[COW_FLOAT64] = { "float64", 8 },
	[COW_FLOAT8_E4M3FN] = { "float8_e4m3fn", 1 },
	[COW_FLOAT8_E5M2] = { "float8_e5m2", 1 },
	[COW_COMPLEX64] = { "complex64", 8 },
	[COW_COMPLEX128] = { "complex128", 16 },
};

size_t cow_dtype_size(enum cow_dtype dtype)
{
	return (size_t)dtype < CW_COUNT(types) ? types[dtype].size : 0;
}

const char *cow_dtype_name(enum cow_dtype dtype)
{
	return (size_t)dtype < CW_COUNT(types) ? types[dtype].name : NULL;
}

int cow_dtype_from_name(const char *name, enum cow_dtype *out)
{
	if (!name || !out)
		return cw_fail(EINVAL, "look up dtype: NULL argument");
	for (size_t i = COW_BOOL; i < CW_COUNT(types); i++) {
		if (!strcmp(name, types[i].name)) {
			*out = (enum cow_dtype)i;
			return 0;
		}
	}
	return cw_fail(EINVAL, "look up dtype \"%s\": no such type", name);
}
