/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernels that change the order of units by single moves, and by byte patterns. */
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
 * already if @adds. A row's last period starts at item @last, and so may repeat some items.
 */
INLINE void shuffle_as(const struct cw_rows *rows, const struct cw_pattern *pattern, int64_t last,
		       int offset, int first, int terms, bool adds)
{
	const int64_t dst_step = pattern->period * pattern->item, dst_last = last * pattern->item;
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
	int64_t last = rows->bytes / pattern->item - pattern->period;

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
