/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Doing the chores (kernels.h) at an even pace. */
#ifndef CW_COPY_SIMD_PACE_H
#define CW_COPY_SIMD_PACE_H

#include "copy/simd/write.h"

/* Bytes of work between two stops. A core takes about as many streaming stores without waiting. */
#define TURN 1024

INLINE const int64_t *prefetch(const int64_t *fetch, const int64_t *end, const char *origin,
			       bool near)
{
	for (; near && fetch < end; fetch += 4) {
		UNROLL
		for (int i = 0; i < 4; i++)
			__builtin_prefetch(origin + fetch[i], 0, 3);
	}
	for (; fetch < end; fetch += 4) {
		UNROLL
		for (int i = 0; i < 4; i++)
			__builtin_prefetch(origin + fetch[i], 0, 2);
	}
	return fetch;
}

/* Rows of any kind. A long one is left at a line's end, where nothing has to wait. */
KERNEL __attribute__((noinline)) int64_t write_rows(struct cw_chores *chores, int64_t due)
{
	const struct cw_seams seams = chores->seams;
	const struct cw_row *row = chores->row;
	int64_t done = chores->done;

	while (due > 0 && row < chores->row_end) {
		char *to = chores->dst + row->dst + done;
		const char *from = chores->src + row->staged + done;
		int64_t bytes = chores->bytes - done;
		const int64_t tail = chores->tail + row->tail,
			      border = chores->border + row->border;

		if (bytes > TURN + CW_BURST) {
			bytes = TURN - in_line(to);
			done += bytes;
		} else {
			done = 0;
			row++;
		}
		if (seams.tail)
			stream_row(&seams, tail, border, chores->ends && !done, to, from, bytes);
		else
			store_bytes(to, from, bytes);
		due -= bytes;
	}
	chores->row = row;
	chores->done = done;
	return due;
}

/*
 * The inside of a transposition has rows of a few lines, and only a few cycles to spend on each.
 * This writes those that touch no seam, or only go on from their tails, and stops at any other.
 */
INLINE int64_t stream_short_rows(struct cw_chores *chores, int64_t due, int64_t bytes)
{
	const struct cw_row *row = chores->row, *end = chores->row_end;
	char **tail_ends = chores->seams.tail_end + chores->tail, *dst = chores->dst;
	char(*tails)[CW_LINE] = chores->seams.tail + chores->tail;
	const bool ends = chores->ends;
	const char *src = chores->src;

	for (; due > 0 && row < end; row++, due -= bytes) {
		char *to = dst + row->dst;
		const int64_t offset = in_line(to), number = row->tail;
		const char *from = src + row->staged - offset;
		int64_t done = CW_LINE, last = __builtin_constant_p(bytes) ? bytes : offset + bytes;

		if (!offset && !(bytes % CW_LINE)) {
			copy_line(to, from, true);
		} else if (!ends && tail_ends[number] == to) {
			join_line(to - offset, tails[number], from, offset, true);
			copy_line(tails[number], from + (last & -CW_LINE), false);
			tail_ends[number] = to + bytes;
		} else {
			break;
		}
		for (; done + CW_LINE <= last; done += CW_LINE)
			copy_line(to - offset + done, from + done, true);
	}
	chores->row = row;
	return due;
}

KERNEL __attribute__((noinline)) void catch_up(struct cw_chores *chores, int64_t bytes)
{
	const int64_t fetches = chores->fetches_due + chores->fetch_pace * bytes;
	const int64_t *fetch = chores->fetch,
		      *end = MIN(fetch + 4 * (fetches >> CW_PACE), chores->fetch_end);
	int64_t due = chores->writes_due + (chores->write_pace * bytes >> CW_PACE);

	fetch = prefetch(fetch, MIN(end, chores->fetch_middle), chores->origin[CW_SRC],
			 chores->near);
	chores->fetch = prefetch(fetch, end, chores->origin[CW_DST], chores->near);
	chores->fetches_due = fetches & ((1 << CW_PACE) - 1);

	if (chores->seams.tail && chores->bytes == 2 * CW_LINE)
		due = stream_short_rows(chores, due, 2 * CW_LINE);
	else if (chores->seams.tail && chores->bytes == 4 * CW_LINE)
		due = stream_short_rows(chores, due, 4 * CW_LINE);
	else if (chores->seams.tail && chores->bytes >= CW_LINE && chores->bytes <= TURN)
		due = stream_short_rows(chores, due, chores->bytes);
	if (due > 0 && chores->row < chores->row_end)
		due = write_rows(chores, due);
	chores->writes_due = MIN(due, 0);
}

/* A kernel's own count of the bytes that it has made since it last stopped. */
struct pace {
	struct cw_chores *chores;
	int64_t left;
};

INLINE struct pace start_pace(struct cw_chores *chores)
{
	return (struct pace){ chores, chores ? TURN : INT64_MAX };
}

INLINE void keep_pace(struct pace *pace, int64_t bytes)
{
	pace->left -= bytes;
	if (pace->left <= 0) {
		catch_up(pace->chores, TURN - pace->left);
		pace->left = TURN;
	}
}

INLINE void end_pace(const struct pace *pace)
{
	if (pace->chores && pace->left < TURN)
		catch_up(pace->chores, TURN - pace->left);
}

#endif
