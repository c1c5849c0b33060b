/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernel that transposes. It pads units of odd sizes, as far as the lookups allow. */
#ifndef CW_COPY_SIMD_TRANSPOSE_H
#define CW_COPY_SIMD_TRANSPOSE_H

#include "copy/simd/tiles.h"

#if WINDOW == 64
#define ANY_UNIT 16

/* Units of @size bytes, such as pixels, as if they had @unit. */
INLINE void transpose_padded(char *stage, const char *src, const int64_t *row, int64_t nx,
			     int64_t ny, int64_t size, int unit)
{
	const int64_t side = VECTOR / unit;
	struct tile tile = { .pitch = nx * size };
	vec_u16 at = { 0 }, pad = { 0 }, unpad = { 0 };

	for (int i = 0; i < VECTOR / 2; i++)
		at[i] = 2 * i;
	/* The even bytes, then the odd ones. The multiplication divides by the size. */
	for (int shift = 0; shift <= 8; shift += 8, at += 1) {
		pad |= (at / (uint16_t)unit * (uint16_t)size + at % (uint16_t)unit) << shift;
		unpad |= (at + (at * (uint16_t)(1024 / size + 1) >> 10) * (uint16_t)(unit - size))
			 << shift;
	}
	tile.pad = (vec)pad;
	tile.unpad = (vec)unpad;
	for (int64_t y = 0; y < ny; y += side) {
		tile.src = src + y * size;
		tile.read = (ny - y) * size;
		for (int64_t x = 0; x < nx; x += side) {
			tile.to = stage + y * tile.pitch + x * size;
			tile.row = row + x;
			tile.write = (nx - x) * size;
			transpose_tile(&tile, unit, true);
		}
	}
}

#elif LANES == 2
#define ANY_UNIT 8

/*
 * Lookups stay inside a lane. A row of a tile is more than one lane and less than two, so it is
 * read and written as its first 16 bytes and its last, which start at @last.
 */
struct padding {
	int64_t last;
	vec pad, unpad_first, unpad_last[2]; /* from the left half of a tile, and from the right */
};

/* The compiler works this out. */
INLINE struct padding plan_padding(int size, int unit)
{
	const int half = 16 / unit * size, last = 2 * half - 16;
	uint8_t pad[2][16], first[16], rest[2][16];

	UNROLL
	for (int i = 0; i < 16; i++) {
		int right = last + i >= half, at = last + i - right * half;

		pad[0][i] = i / unit * size + i % unit;
		pad[1][i] = pad[0][i] + half - last;
		first[i] = i / size * unit + i % size;
		rest[right][i] = at / size * unit + at % size;
		rest[!right][i] = 0x80;
	}
	return (struct padding){ last,
				 load(pad),
				 load_window((char *)first),
				 { load_window((char *)rest[0]), load_window((char *)rest[1]) } };
}

INLINE void transpose_halves(char *to, int64_t pitch, const char *src, const int64_t *row,
			     const struct padding *how, int unit)
{
	const int count = 16 / unit;
	const int64_t ends[] = { 0, how->last };
	vec halves[2][16];

	UNROLL
	for (int right = 0; right < 2; right++, row += count) {
		UNROLL
		for (int i = 0; i < count; i++)
			halves[right][i] = look_up(load_lanes(src + row[i], ends, 1, 16), how->pad);
		transpose_units(halves[right], unit);
	}
	UNROLL
	for (int i = 0; i < count; i++) {
		vec first = look_up(halves[0][i], how->unpad_first);
		vec last = look_up(halves[0][i], how->unpad_last[0]) |
			   look_up(halves[1][i], how->unpad_last[1]);

		UNROLL
		for (int lane = 0; lane < 2; lane++) {
			store_lane(to + (lane * count + i) * pitch, first, lane);
			store_lane(to + (lane * count + i) * pitch + how->last, last, lane);
		}
	}
}

/* Units of @size bytes as if they had @unit. Tiles at the edges overlap their neighbours. */
INLINE void transpose_padded(char *stage, const char *src, const int64_t *row, int64_t nx,
			     int64_t ny, int size, int unit)
{
	const int64_t side = VECTOR / unit, pitch = nx * size;
	const struct padding how = plan_padding(size, unit);

	if (nx < side || ny < side) {
		for (int64_t y = 0; y < ny; y++)
			for (int64_t x = 0; x < nx; x++)
				memcpy(stage + y * pitch + x * size, src + row[x] + y * size, size);
		return;
	}
	for (int64_t left = 0; left < nx; left += side) {
		int64_t x = MIN(left, nx - side);

		/* The line that the next strip ends in. */
		UNROLL
		for (int i = 0; i < side; i++)
			__builtin_prefetch(src + row[x + i] + ny * size + CW_LINE - 1);
		for (int64_t top = 0; top < ny; top += side) {
			int64_t y = MIN(top, ny - side);

			transpose_halves(stage + y * pitch + x * size, pitch, src + y * size,
					 row + x, &how, unit);
		}
	}
}

#else
#define ANY_UNIT 2
#endif

KERNEL void transpose(char *stage, const char *src, const int64_t *row, int64_t nx, int64_t ny,
		      int64_t unit)
{
	if (unit == 1)
		transpose_as(stage, src, row, nx, ny, 1);
	else if (unit == 2)
		transpose_as(stage, src, row, nx, ny, 2);
	else if (unit == 4)
		transpose_as(stage, src, row, nx, ny, 4);
	else if (unit == 8)
		transpose_as(stage, src, row, nx, ny, 8);
	else if (unit == 16)
		transpose_as(stage, src, row, nx, ny, 16);
#if ANY_UNIT == 16
	else if (unit == 3)
		transpose_padded(stage, src, row, nx, ny, 3, 4);
	else if (unit < 8)
		transpose_padded(stage, src, row, nx, ny, unit, 8);
	else
		transpose_padded(stage, src, row, nx, ny, unit, 16);
#elif ANY_UNIT == 8
	else if (unit == 3)
		transpose_padded(stage, src, row, nx, ny, 3, 4);
	else if (unit == 5)
		transpose_padded(stage, src, row, nx, ny, 5, 8);
	else if (unit == 6)
		transpose_padded(stage, src, row, nx, ny, 6, 8);
	else
		transpose_padded(stage, src, row, nx, ny, 7, 8);
#endif
}

#endif
