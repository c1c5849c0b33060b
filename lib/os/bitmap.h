/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Runs of bits in arrays of 64-bit words. */
#ifndef CW_OS_BITMAP_H
#define CW_OS_BITMAP_H

#include "os/util.h"

static inline bool cw_bit(const uint64_t *bitmap, size_t i)
{
	return bitmap[i / 64] >> (i % 64) & 1;
}

/* Give bits [@from, @to) the @value. */
static inline void cw_bits_fill(uint64_t *bitmap, size_t from, size_t to, bool value)
{
	while (from < to) {
		size_t n = MIN(to - from, 64 - from % 64);
		uint64_t mask = UINT64_MAX >> (64 - n) << (from % 64);

		bitmap[from / 64] = value ? bitmap[from / 64] | mask : bitmap[from / 64] & ~mask;
		from += n;
	}
}

/* The first bit in [@from, @to) that has the @value, else @to. */
static inline size_t cw_bits_find(const uint64_t *bitmap, size_t from, size_t to, bool value)
{
	while (from < to) {
		uint64_t word = (value ? bitmap[from / 64] : ~bitmap[from / 64]) >> (from % 64);

		if (word)
			return MIN(from + __builtin_ctzll(word), to);
		from += 64 - from % 64;
	}
	return to;
}

/* Step [*@from, *@to) on to the next run of set bits below @bits. Start with both at 0. */
static inline bool cw_bits_next_run(const uint64_t *bitmap, size_t bits, size_t *from, size_t *to)
{
	*from = cw_bits_find(bitmap, *to, bits, true);
	*to = cw_bits_find(bitmap, *from, bits, false);
	return *from < bits;
}

static inline size_t cw_bits_count(const uint64_t *bitmap, size_t bits)
{
	size_t count = 0;

	for (size_t i = 0; i < cw_div_up(bits, 64); i++)
		count += __builtin_popcountll(bitmap[i]);
	return count;
}

#endif
