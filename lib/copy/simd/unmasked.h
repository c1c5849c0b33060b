/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Parts of vectors, for instruction sets that cannot mask single bytes. */
#ifndef CW_COPY_SIMD_UNMASKED_H
#define CW_COPY_SIMD_UNMASKED_H

#include "copy/simd/types.h"

INLINE void copy_part(char *to, const char *from, int64_t bytes)
{
	memcpy(to, from, bytes);
}

INLINE void store_part(char *to, vec value, int64_t bytes)
{
	memcpy(to, &value, bytes);
}

INLINE void fill_line(char *line, int64_t offset, const char *from, int64_t bytes)
{
	memcpy(line + offset, from, bytes);
}

KERNEL __attribute__((noinline)) vec load_bytes(const char *from, int64_t bytes)
{
	vec value = { 0 };

	memcpy(&value, from, bytes);
	return value;
}

#endif
