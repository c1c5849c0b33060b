/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels that change the order of units. */
#ifndef CW_COPY_SIMD_ARRANGE_H
#define CW_COPY_SIMD_ARRANGE_H

#include "copy/simd/types.h"

/* One move of @width bytes if @exact, else two that overlap; a loop if @width is 0. */
INLINE void move_unit(char *to, const char *from, int64_t unit, int width, bool exact)
{
	if (!width) {
		for (int64_t i = 0; i < unit - VECTOR; i += VECTOR)
			store(to + i, load(from + i));
		store(to + unit - VECTOR, load(from + unit - VECTOR));
		return;
	}
	memcpy(to, from, width);
	if (!exact)
		memcpy(to + unit - width, from + unit - width, width);
}

INLINE void move_as(char *dst, const char *src, const struct cw_axis *axis, int ndim, int64_t unit,
		    int width, bool exact)
{
	const int64_t n = axis[0].n, dst_step = axis[0].step[CW_DST],
		      src_step = axis[0].step[CW_SRC];
	const int64_t rows = axis[1].n, dst_pitch = axis[1].step[CW_DST],
		      src_pitch = axis[1].step[CW_SRC];
	int64_t index[COW_MAX_DIMS + 1];
	int k, started = 2;

	do {
		for (int64_t row = 0; row < rows; row++) {
			char *to = dst + row * dst_pitch;
			const char *from = src + row * src_pitch;
			int64_t left = n;

			/* Four at a time, where the loop would cost more than the move. */
			for (; exact && left >= 4; left -= 4) {
				UNROLL
				for (int i = 0; i < 4; i++, to += dst_step, from += src_step)
					move_unit(to, from, unit, width, exact);
			}
			for (; left; left--, to += dst_step, from += src_step)
				move_unit(to, from, unit, width, exact);
		}
		for (k = 2; k < ndim; k++) {
			int64_t by;

			if (k == started)
				index[started++] = 0;
			by = index[k] + 1 < axis[k].n ? 1 : -index[k];
			index[k] += by;
			dst += by * axis[k].step[CW_DST];
			src += by * axis[k].step[CW_SRC];
			if (by > 0)
				break;
		}
	} while (k < ndim);
}

/* Rows that each repeat one unit of 1, 2, 4 or 8 bytes. */
KERNEL void fill(char *dst, const char *src, const struct cw_axis *axis, int64_t unit)
{
	int64_t bytes = axis[0].n * unit;

	for (int64_t row = 0; row < axis[1].n; row++) {
		char *to = dst + row * axis[1].step[CW_DST], word[8];
		const char *from = src + row * axis[1].step[CW_SRC];
		long long all;

		UNROLL
		for (int i = 0; i < 8; i++)
			word[i] = from[i & (unit - 1)];
		memcpy(&all, word, sizeof(all));
		for (int64_t i = 0; i < bytes; i += VECTOR)
			store(to + MIN(i, bytes - VECTOR), (vec){ 0 } + all);
	}
}

KERNEL void move(char *dst, const char *src, const struct cw_axis *axis, int ndim, int64_t unit)
{
	if (!axis->step[CW_SRC] && ndim == 2 && axis->step[CW_DST] == unit && !(8 % unit) &&
	    axis->n * unit >= VECTOR)
		fill(dst, src, axis, unit);
	else if (unit == 4)
		move_as(dst, src, axis, ndim, unit, 4, true);
	else if (unit == 8)
		move_as(dst, src, axis, ndim, unit, 8, true);
	else if (unit == 2)
		move_as(dst, src, axis, ndim, unit, 2, true);
	else if (unit == 1)
		move_as(dst, src, axis, ndim, unit, 1, true);
	else if (unit == 3)
		move_as(dst, src, axis, ndim, unit, 2, false);
	else if (unit < 8)
		move_as(dst, src, axis, ndim, unit, 4, false);
	else if (unit <= 16)
		move_as(dst, src, axis, ndim, unit, 8, false);
	else if (unit <= 32)
		move_as(dst, src, axis, ndim, unit, 16, false);
	else if (VECTOR > 32 && unit < VECTOR)
		move_as(dst, src, axis, ndim, unit, 32, false);
	else
		move_as(dst, src, axis, ndim, unit, 0, false);
}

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
	else if (unit == 16 || WINDOW < CW_LINE)
		transpose_as(stage, src, row, nx, ny, 16);
	else if (unit == 3)
		transpose_padded(stage, src, row, nx, ny, 3, 4);
	else if (unit < 8)
		transpose_padded(stage, src, row, nx, ny, unit, 8);
	else
		transpose_padded(stage, src, row, nx, ny, unit, 16);
}

INLINE void shuffle_vector(char *to, const char *from, const int64_t *window, const vec *indices,
			   int terms, bool adds)
{
	vec sum = adds ? load(to) : (vec){ 0 };

	UNROLL
	for (int t = 0; t < terms; t++)
		sum |= look_up(load_window(from + window[t]), indices[t]);
	store(to, sum);
}

/*
 * One vector of every period, from @terms terms that stay in registers, and from what is there
 * already if @adds. A row's last period starts at cell @last, and so may repeat some cells.
 */
INLINE void shuffle_as(const struct cw_rows *rows, const struct cw_pattern *pattern, int64_t last,
		       int offset, int first, int terms, bool adds)
{
	const int64_t dst_step = pattern->period * pattern->cell, dst_last = last * pattern->cell;
	const int64_t src_step = pattern->period * pattern->src_step,
		      src_last = last * pattern->src_step;
	int64_t window[4];
	vec indices[4];

	UNROLL
	for (int t = 0; t < terms; t++) {
		window[t] = pattern->window[first + t];
		indices[t] = load(pattern->lookup + (first + t) * VECTOR);
	}
	for (int64_t row = 0; row < rows->count; row++) {
		char *dst = rows->dst + row * rows->dst_pitch + offset;
		const char *src = rows->src + row * rows->src_pitch, *from = src;

		for (char *to = dst; to < dst + dst_last; to += dst_step, from += src_step)
			shuffle_vector(to, from, window, indices, terms, adds);
		shuffle_vector(dst + dst_last, src + src_last, window, indices, terms, adds);
	}
}

KERNEL void shuffle(const struct cw_rows *rows, const struct cw_pattern *pattern)
{
	int64_t last = rows->bytes / pattern->cell - pattern->period;

	for (int v = 0, first = 0; v < pattern->vectors; v++) {
		int offset = pattern->vector[v].offset, terms = pattern->vector[v].terms;
		int odd = (terms - 1) % 4 + 1;

		if (odd == 1)
			shuffle_as(rows, pattern, last, offset, first, 1, false);
		else if (odd == 2)
			shuffle_as(rows, pattern, last, offset, first, 2, false);
		else if (odd == 3)
			shuffle_as(rows, pattern, last, offset, first, 3, false);
		else
			shuffle_as(rows, pattern, last, offset, first, 4, false);
		for (int t = odd; t < terms; t += 4)
			shuffle_as(rows, pattern, last, offset, first + t, 4, true);
		first += terms;
	}
}

#endif
