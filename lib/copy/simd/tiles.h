/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernel that copies tiles (kernels.h). */
#ifndef CW_COPY_SIMD_TILES_H
#define CW_COPY_SIMD_TILES_H

#include "copy/simd/pace.h"

/* A tile's fields. They are constants if it is plain: full, and without lookups. */
struct form {
	vec spread, collect;
	bool spreads, collects;
	int loads, stores, load_bytes, store_bytes;
	const int64_t *from, *to;
};

/* As many perfect shuffles as the number of rows has bits, or as many of their inverse. */
INLINE void transpose(vec *rows, int count, int unit)
{
	UNROLL
	for (int round = 1; round < count; round *= 2) {
		vec mixed[16];

		UNROLL
		for (int i = 0; i < count / 2; i++) {
			if (unit < 16)
				interleave(rows[i], rows[i + count / 2], unit, &mixed[2 * i],
					   &mixed[2 * i + 1]);
			else
				interleave(rows[2 * i], rows[2 * i + 1], unit, &mixed[i],
					   &mixed[i + count / 2]);
		}
		UNROLL
		for (int i = 0; i < count; i++)
			rows[i] = mixed[i];
	}
}

INLINE void load_band(vec *band, const char *const src[TILES], const struct form *form, int first,
		      int count, int cell)
{
	vec rows[16];

	UNROLL
	for (int i = 0; i < count; i++) {
		rows[i] = (vec){ 0 };
		if (first + i < form->loads) {
			rows[i] = load_row(src, form->from[first + i], form->load_bytes);
			rows[i] = form->spreads ? look_up(rows[i], form->spread) : rows[i];
		}
	}
	if (first < form->loads)
		transpose(rows, count, cell);
	UNROLL
	for (int i = 0; i < count; i++)
		band[i] = rows[i];
}

INLINE void store_across(char *const dst[TILES], vec bands[][16], const struct form *form, int i,
			 int count, int cell)
{
	const int lanes = WINDOW / cell / count;
	vec rows[WINDOW / 16];

	UNROLL
	for (int lane = 0; lane < lanes; lane++)
		rows[lane] = bands[lane][i];
	transpose(rows, lanes, count * cell);
	UNROLL
	for (int lane = 0; lane < lanes; lane++) {
		const int row = lane * count + i;

		if (row >= form->stores)
			continue;
		/* A store that straddles two lines is slow to miss, so fetch for the next tile. */
		if (WINDOW == CW_LINE)
			__builtin_prefetch(*dst + form->to[row] + 2 * CW_LINE - 1);
		store_row(dst, form->to[row],
			  form->collects ? look_up(rows[lane], form->collect) : rows[lane],
			  form->store_bytes);
	}
}

/*
 * Most shuffles stay inside lanes of 16 bytes. So bands of as many rows as a lane has cells are
 * transposed first, and then the lanes across the bands.
 */
INLINE void copy_tile(char *const dst[TILES], const char *const src[TILES], const struct form *form,
		      int cell, struct pace *pace, int64_t bytes)
{
	const int count = MAX(16 / cell, 1), lanes = WINDOW / cell / count;
	vec bands[WINDOW / 16][16];

	/* More rows exceed the registers, and unrolling gains nothing. */
	if (count * lanes > 16) {
		for (int lane = 0; lane < lanes; lane++) {
			load_band(bands[lane], src, form, lane * count, count, cell);
			keep_pace(pace, bytes / 2 / lanes);
		}
		for (int i = 0; i < count; i++) {
			store_across(dst, bands, form, i, count, cell);
			keep_pace(pace, bytes / 2 / count);
		}
		return;
	}
	UNROLL
	for (int lane = 0; lane < lanes; lane++)
		load_band(bands[lane], src, form, lane * count, count, cell);
	UNROLL
	for (int i = 0; i < count; i++)
		store_across(dst, bands, form, i, count, cell);
}

/* The loop between two stops has no call, so that small tiles can keep all in registers. */
INLINE void copy_tiles(char *dst, const char *src, const struct form *form, int cell,
		       const struct cw_place *places, int64_t count, struct pace *pace,
		       int64_t bytes)
{
	const struct cw_place *last = places + count - 1;
	const int64_t turn = pace->chores ? TILES * MAX(TURN / (TILES * (int)bytes), 1) : count;

	while (places <= last) {
		const struct cw_place *first = places,
				      *stop = places + MIN(turn - 1, last - places);

		for (; places <= stop; places += TILES) {
			const char *from[TILES];
			char *to[TILES];

			UNROLL
			for (int i = 0; i < TILES; i++) {
				from[i] = src + places[i].src;
				to[i] = dst + places[i].dst;
			}
			copy_tile(to, from, form, cell, pace, TILES * bytes);
		}
		if (WINDOW / cell <= 16 && pace->chores)
			catch_up(pace->chores, (places - first) * bytes);
	}
}

INLINE void tiles_as(char *dst, const char *src, const struct cw_tile *tile, int side,
		     const struct cw_place *places, int64_t count, struct pace *pace, int64_t bytes)
{
	const int cell = WINDOW / side;
	const bool small = side <= 4;
	int64_t from[4], to[4];
	struct form form = { load_window(tile->spread),
			     load_window(tile->collect),
			     tile->spreads,
			     tile->collects,
			     tile->loads,
			     tile->stores,
			     tile->load_bytes,
			     tile->store_bytes,
			     small ? from : tile->from,
			     small ? to : tile->to };

	UNROLL
	for (int i = 0; small && i < side; i++) {
		from[i] = tile->from[i];
		to[i] = tile->to[i];
	}
	if (!form.spreads && !form.collects && form.loads == side && form.stores == side &&
	    form.load_bytes == WINDOW && form.store_bytes == WINDOW) {
		form = (struct form){ .loads = side,
				      .stores = side,
				      .load_bytes = WINDOW,
				      .store_bytes = WINDOW,
				      .from = form.from,
				      .to = form.to };
		copy_tiles(dst, src, &form, cell, places, count, pace, bytes);
		return;
	}
	/* In a small tile, a needless lookup or load costs less than asking whether it is needed.
	 */
	if (small) {
		form.spreads = true;
		form.collects = side > 1;
		form.loads = side;
		form.stores = side == 1 ? 1 : form.stores;
	}
	if (small && LEAST_ROW && form.load_bytes == WINDOW && form.store_bytes == WINDOW) {
		form.load_bytes = form.store_bytes = WINDOW;
		copy_tiles(dst, src, &form, cell, places, count, pace, bytes);
	} else {
		copy_tiles(dst, src, &form, cell, places, count, pace, bytes);
	}
}

KERNEL void tiles(char *dst, const char *src, const struct cw_tile *tile,
		  const struct cw_place *places, int64_t count, int64_t bytes,
		  struct cw_chores *chores)
{
	struct pace pace = start_pace(chores);

	if (tile->side == 1)
		tiles_as(dst, src, tile, 1, places, count, &pace, bytes);
	else if (tile->side == 2)
		tiles_as(dst, src, tile, 2, places, count, &pace, bytes);
	else if (tile->side == 4)
		tiles_as(dst, src, tile, 4, places, count, &pace, bytes);
	else if (tile->side == 8)
		tiles_as(dst, src, tile, 8, places, count, &pace, bytes);
#if WINDOW == 64
	else if (tile->side == 16)
		tiles_as(dst, src, tile, 16, places, count, &pace, bytes);
	else if (tile->side == 32)
		tiles_as(dst, src, tile, 32, places, count, &pace, bytes);
#endif
	else
		tiles_as(dst, src, tile, WINDOW, places, count, &pace, bytes);
	end_pace(&pace);
}

#endif
