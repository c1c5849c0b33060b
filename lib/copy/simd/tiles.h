/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Transposing in registers, for units whose size is a power of two. */
#ifndef CW_COPY_SIMD_TILES_H
#define CW_COPY_SIMD_TILES_H

#include "copy/simd/types.h"

/* Transpose within each lane: as many perfect shuffles as the number of rows has bits. */
INLINE void transpose_units(vec *rows, int unit)
{
	const int count = 16 / unit;

	UNROLL
	for (int round = 1; round < count; round *= 2) {
		vec mixed[16];

		UNROLL
		for (int i = 0; i < count / 2; i++)
			interleave(rows[i], rows[i + count / 2], unit, &mixed[2 * i],
				   &mixed[2 * i + 1]);
		UNROLL
		for (int i = 0; i < count; i++)
			rows[i] = mixed[i];
	}
}

/* A square of units whose side is one vector, once each unit is padded to a power of two. */
struct tile {
	char *to;
	int64_t pitch;
	const char *src;
	const int64_t *row;
	int64_t read; /* bytes that each of the source's rows has left */
	/* The tile after this one, to bring into the first cache; or NULL. */
	const char *next_src;
	const int64_t *next_row;
	/* For units that need padding: the bytes that each row of the output has left, and the
	 * lookups. */
	int64_t write;
	vec pad, unpad;
};

/* The rows that end up in one lane. */
INLINE void load_band(vec *band, const struct tile *tile, int lane, int unit, bool pads)
{
	const int count = 16 / unit;
	const int64_t *row = tile->row + lane * count;
	vec rows[16];

	if (tile->next_row) {
		UNROLL
		for (int i = 0; i < count; i++)
			__builtin_prefetch(tile->next_src + tile->next_row[lane * count + i]);
	}
	if (cw_likely(tile->read >= VECTOR)) {
		UNROLL
		for (int i = 0; i < count; i++)
			rows[i] = load(tile->src + row[i]);
	} else {
		UNROLL
		for (int i = 0; i < count; i++)
			rows[i] = load_part(tile->src + row[i], tile->read);
	}
	UNROLL
	for (int i = 0; i < count; i++)
		rows[i] = pads ? look_up(rows[i], tile->pad) : rows[i];
	transpose_units(rows, unit);
	UNROLL
	for (int i = 0; i < count; i++)
		band[i] = rows[i];
}

INLINE void store_lanes(const struct tile *tile, vec bands[LANES][16], int i, int unit, bool pads)
{
	vec rows[LANES];

	UNROLL
	for (int lane = 0; lane < LANES; lane++)
		rows[lane] = bands[lane][i];
	transpose_lanes(rows);
	UNROLL
	for (int lane = 0; lane < LANES; lane++) {
		char *to = tile->to + (lane * (16 / unit) + i) * tile->pitch;
		vec value = pads ? look_up(rows[lane], tile->unpad) : rows[lane];

		if (pads && tile->write < VECTOR)
			store_part(to, value, tile->write);
		else
			store(to, value);
	}
}

/* With small units it exceeds the registers, and unrolling gains nothing. */
INLINE void transpose_tile(const struct tile *tile, int unit, bool pads)
{
	const int count = 16 / unit;
	vec bands[LANES][16];

	if (unit < 4) {
		for (int lane = 0; lane < LANES; lane++)
			load_band(bands[lane], tile, lane, unit, pads);
		for (int i = 0; i < count; i++)
			store_lanes(tile, bands, i, unit, pads);
		return;
	}
	UNROLL
	for (int lane = 0; lane < LANES; lane++)
		load_band(bands[lane], tile, lane, unit, pads);
	UNROLL
	for (int i = 0; i < count; i++)
		store_lanes(tile, bands, i, unit, pads);
}

/*
 * A tile that is one lane wide. Its rows are stored from the top, each over the last one's excess.
 */
INLINE void transpose_narrow(const struct tile *tile, int unit)
{
	const int count = 16 / unit;
	char *to = tile->to;
	vec band[16];

	load_band(band, tile, 0, unit, false);
	UNROLL
	for (int lane = 0; lane < LANES; lane++) {
		UNROLL
		for (int i = 0; i < count; i++, to += tile->pitch)
			store_lane(to, band[i], lane);
	}
}

/* A tile that is one lane high. */
INLINE void transpose_low(const struct tile *tile, int unit)
{
	const int count = 16 / unit;
	vec rows[16];

	if (tile->read >= 16) {
		UNROLL
		for (int i = 0; i < count; i++)
			rows[i] = load_lanes(tile->src, tile->row + i, count, 16);
	} else {
		UNROLL
		for (int i = 0; i < count; i++)
			rows[i] = load_lanes(tile->src, tile->row + i, count, tile->read);
	}
	transpose_units(rows, unit);
	UNROLL
	for (int i = 0; i < count; i++)
		store(tile->to + i * tile->pitch, rows[i]);
}

/*
 * Whole tiles, and smaller ones at the edges. A row's last tile may be too wide, and then runs over
 * into the next row, so it comes first.
 */
INLINE void transpose_as(char *stage, const char *src, const int64_t *row, int64_t nx, int64_t ny,
			 int unit)
{
	const int64_t side = VECTOR / unit, lane = 16 / unit, pitch = nx * unit;
	const int64_t width = nx & -side, height = ny & -side;

	for (int64_t y = 0; y < height; y += side) {
		struct tile tile = { .pitch = pitch, .src = src + y * unit, .read = VECTOR };

		for (int64_t x = (nx - 1) & -lane; width < nx && x >= width; x -= lane) {
			tile.to = stage + y * pitch + x * unit;
			tile.row = row + x;
			transpose_narrow(&tile, unit);
		}
		for (int64_t x = width - side; x >= 0; x -= side) {
			tile.to = stage + y * pitch + x * unit;
			tile.row = row + x;
			tile.next_row = row + (x ? x : width) - side;
			tile.next_src = tile.src + (x ? VECTOR : 2 * VECTOR) - 1;
			transpose_tile(&tile, unit, false);
		}
	}
	for (int64_t done = height; done < ny; done += lane) {
		/* Repeating some rows is cheaper than loading parts of lanes. */
		int64_t y = MAX(MIN(done, ny - lane), 0);

		for (int64_t x = (nx - 1) & -side; x >= 0; x -= side)
			transpose_low(&(struct tile){ stage + y * pitch + x * unit, pitch,
						      src + y * unit, row + x, (ny - y) * unit },
				      unit);
	}
}

#endif
