/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The kernel that copies units one at a time. */
#ifndef CW_COPY_SIMD_MOVE_H
#define CW_COPY_SIMD_MOVE_H

#include "copy/simd/pace.h"

/* One move of @width bytes if @exact, else two that overlap; a loop if @width is 0. */
INLINE void move_unit(char *to, const char *from, int64_t unit, int width, bool exact,
		      struct pace *pace)
{
	if (!width) {
		/* The first vector and the last overlap the others, so that those can be aligned.
		 */
		int64_t done = VECTOR - (int64_t)((uintptr_t)to % VECTOR);

		if (!pace->chores && unit >= CW_LONG_RUN) {
			memcpy(to, from, unit);
			return;
		}
		store(to, load(from));
		keep_pace(pace, done);
		for (; done + CW_BURST < unit; done += CW_BURST) {
			keep_pace(pace, CW_BURST);
			UNROLL
			for (int i = 0; i < CW_BURST; i += CW_LINE)
				copy_line(to + done + i, from + done + i, false);
		}
		keep_pace(pace, unit - done);
		for (; done < unit - VECTOR; done += VECTOR)
			store(to + done, load(from + done));
		store(to + unit - VECTOR, load(from + unit - VECTOR));
		return;
	}
	memcpy(to, from, width);
	if (!exact)
		memcpy(to + unit - width, from + unit - width, width);
}

INLINE void move_as(char *dst, const char *src, const struct cw_axis *axis, int ndim, int64_t unit,
		    int width, bool exact, struct pace *pace)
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

			if (width)
				keep_pace(pace, n * unit);
			/* Four at a time, where the loop would cost more than the move. */
			for (; exact && left >= 4; left -= 4) {
				UNROLL
				for (int i = 0; i < 4; i++, to += dst_step, from += src_step)
					move_unit(to, from, unit, width, exact, pace);
			}
			for (; left; left--, to += dst_step, from += src_step)
				move_unit(to, from, unit, width, exact, pace);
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
INLINE void fill(char *dst, const char *src, const struct cw_axis *axis, int64_t unit,
		 struct pace *pace)
{
	int64_t bytes = axis[0].n * unit;

	for (int64_t row = 0; row < axis[1].n; row++) {
		char *to = dst + row * axis[1].step[CW_DST], word[8];
		const char *from = src + row * axis[1].step[CW_SRC];
		long long all;

		keep_pace(pace, bytes);
		UNROLL
		for (int i = 0; i < 8; i++)
			word[i] = from[i & (unit - 1)];
		memcpy(&all, word, sizeof(all));
		for (int64_t i = 0; i < bytes; i += VECTOR)
			store(to + MIN(i, bytes - VECTOR), (vec){ 0 } + all);
	}
}

KERNEL void move(char *dst, const char *src, const struct cw_axis *axis, int ndim, int64_t unit,
		 struct cw_chores *chores)
{
	struct pace own = start_pace(chores), *pace = &own;

	if (!axis->step[CW_SRC] && ndim == 2 && axis->step[CW_DST] == unit && !(8 % unit) &&
	    axis->n * unit >= VECTOR)
		fill(dst, src, axis, unit, pace);
	else if (unit == 4)
		move_as(dst, src, axis, ndim, unit, 4, true, pace);
	else if (unit == 8)
		move_as(dst, src, axis, ndim, unit, 8, true, pace);
	else if (unit == 2)
		move_as(dst, src, axis, ndim, unit, 2, true, pace);
	else if (unit == 1)
		move_as(dst, src, axis, ndim, unit, 1, true, pace);
	else if (unit == 16)
		move_as(dst, src, axis, ndim, unit, 16, true, pace);
	else if (unit == 3)
		move_as(dst, src, axis, ndim, unit, 2, false, pace);
	else if (unit < 8)
		move_as(dst, src, axis, ndim, unit, 4, false, pace);
	else if (unit < 16)
		move_as(dst, src, axis, ndim, unit, 8, false, pace);
	else if (unit <= 32)
		move_as(dst, src, axis, ndim, unit, 16, false, pace);
	else if (VECTOR > 32 && unit < VECTOR)
		move_as(dst, src, axis, ndim, unit, 32, false, pace);
	else
		move_as(dst, src, axis, ndim, unit, 0, false, pace);
	end_pace(pace);
}

#endif
