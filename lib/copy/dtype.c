/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The name, the size and the kind of each element type. */
#include <cowshm/dtype.h>
#include <string.h>

#include "os/error.h"
#include "os/util.h"

static const struct {
	const char *name;
	unsigned char size;
	char kind;
} types[] = {
	[COW_BOOL] = { "bool", 1, 'b' },
	[COW_INT8] = { "int8", 1, 'i' },
	[COW_INT16] = { "int16", 2, 'i' },
	[COW_INT32] = { "int32", 4, 'i' },
	[COW_INT64] = { "int64", 8, 'i' },
	[COW_UINT8] = { "uint8", 1, 'u' },
	[COW_UINT16] = { "uint16", 2, 'u' },
	[COW_UINT32] = { "uint32", 4, 'u' },
	[COW_UINT64] = { "uint64", 8, 'u' },
	[COW_FLOAT16] = { "float16", 2, 'f' },
	[COW_BFLOAT16] = { "bfloat16", 2, 'f' },
	[COW_FLOAT32] = { "float32", 4, 'f' },
	[COW_FLOAT64] = { "float64", 8, 'f' },
	[COW_FLOAT8_E4M3FN] = { "float8_e4m3fn", 1, 'f' },
	[COW_FLOAT8_E5M2] = { "float8_e5m2", 1, 'f' },
	[COW_COMPLEX64] = { "complex64", 8, 'c' },
	[COW_COMPLEX128] = { "complex128", 16, 'c' },
	[COW_FLOAT8_E4M3FNUZ] = { "float8_e4m3fnuz", 1, 'f' },
	[COW_FLOAT8_E5M2FNUZ] = { "float8_e5m2fnuz", 1, 'f' },
	[COW_FLOAT8_E8M0FNU] = { "float8_e8m0fnu", 1, 'f' },
	[COW_FLOAT4_E2M1FN_X2] = { "float4_e2m1fn_x2", 1, 'p' },
	[COW_FLOAT6_E2M3FN_X4] = { "float6_e2m3fn_x4", 1, 'p' },
	[COW_FLOAT6_E3M2FN_X4] = { "float6_e3m2fn_x4", 1, 'p' },
	[COW_Q4_0] = { "q4_0", 1, 'p' },
	[COW_Q4_1] = { "q4_1", 1, 'p' },
	[COW_Q5_0] = { "q5_0", 1, 'p' },
	[COW_Q5_1] = { "q5_1", 1, 'p' },
	[COW_Q8_0] = { "q8_0", 1, 'p' },
	[COW_Q2_K] = { "q2_k", 1, 'p' },
	[COW_Q3_K] = { "q3_k", 1, 'p' },
	[COW_Q4_K] = { "q4_k", 1, 'p' },
	[COW_Q5_K] = { "q5_k", 1, 'p' },
	[COW_Q6_K] = { "q6_k", 1, 'p' },
	[COW_Q8_K] = { "q8_k", 1, 'p' },
	[COW_IQ2_XXS] = { "iq2_xxs", 1, 'p' },
	[COW_IQ2_XS] = { "iq2_xs", 1, 'p' },
	[COW_IQ3_XXS] = { "iq3_xxs", 1, 'p' },
	[COW_IQ1_S] = { "iq1_s", 1, 'p' },
	[COW_IQ4_NL] = { "iq4_nl", 1, 'p' },
	[COW_IQ3_S] = { "iq3_s", 1, 'p' },
	[COW_IQ2_S] = { "iq2_s", 1, 'p' },
	[COW_IQ4_XS] = { "iq4_xs", 1, 'p' },
	[COW_IQ1_M] = { "iq1_m", 1, 'p' },
	[COW_TQ1_0] = { "tq1_0", 1, 'p' },
	[COW_TQ2_0] = { "tq2_0", 1, 'p' },
	[COW_MXFP4] = { "mxfp4", 1, 'p' },
	[COW_NVFP4] = { "nvfp4", 1, 'p' },
	[COW_Q1_0] = { "q1_0", 1, 'p' },
};

size_t cow_dtype_size(enum cow_dtype dtype)
{
	return (size_t)dtype < CW_COUNT(types) ? types[dtype].size : 0;
}

char cow_dtype_kind(enum cow_dtype dtype)
{
	return (size_t)dtype < CW_COUNT(types) ? types[dtype].kind : 0;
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
		if (types[i].name && !strcmp(name, types[i].name)) {
			*out = (enum cow_dtype)i;
			return 0;
		}
	}
	return cw_fail(EINVAL, "look up dtype \"%s\": no such type", name);
}
