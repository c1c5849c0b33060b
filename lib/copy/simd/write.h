/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The kernels that write and compare whole cache lines. Streaming stores bypass the cache, and are
 * quick only for whole lines, so the ends of a row wait among the seams (kernels.h) for the rows
 * that complete their lines. Whatever waits in vain is written with plain stores.
 */
#ifndef CW_COPY_SIMD_WRITE_H
#define CW_COPY_SIMD_WRITE_H

#include "copy/simd/types.h"

INLINE int64_t in_line(const char *at)
{
	return (int64_t)((uintptr_t)at % CW_LINE);
}

INLINE void copy_line(char *to, const char *from, bool streams)
{
	UNROLL
	for (int i = 0; i < CW_LINE; i += VECTOR) {
		if (streams)
			stream(to + i, load(from + i));
		else
			store(to + i, load(from + i));
	}
}

INLINE void store_bytes(char *to, const char *from, int64_t bytes)
{
	if (bytes < CW_LINE) {
		copy_part(to, from, bytes);
		return;
	}
	copy_line(to, from, false);
	for (int64_t done = CW_LINE - in_line(to); done < bytes - CW_LINE; done += CW_LINE)
		copy_line(to + done, from + done, false);
	copy_line(to + bytes - CW_LINE, from + bytes - CW_LINE, false);
}

/* A line that has @offset bytes of @first, and the rest of @second. */
INLINE void join_line(char *to, const char *first, const char *second, int64_t offset, bool streams)
{
	static const int64_t ones_then_zeros[2 * CW_LINE / 8] = { -1, -1, -1, -1, -1, -1, -1, -1 };

	UNROLL
	for (int i = 0; i < CW_LINE; i += VECTOR) {
		vec mask = load((const char *)ones_then_zeros + CW_LINE - offset + i);
		vec value = choose(mask, load(first + i), load(second + i));

		if (streams)
			stream(to + i, value);
		else
			store(to + i, value);
	}
}

INLINE void write_tail(const struct cw_seams *seams, int64_t number)
{
	char *end = seams->seam[number].tail_end;

	if (in_line(end))
		copy_part(end - in_line(end), seams->tail[number], in_line(end));
	seams->seam[number].tail_end = NULL;
}

INLINE void write_head(const struct cw_seams *seams, int64_t number)
{
	char *start = seams->seam[number].head_start;

	if (start)
		copy_part(start, seams->head[number] + in_line(start), CW_LINE - in_line(start));
	seams->seam[number].head_start = NULL;
}

/* Keep the part of a line that ends at @end, unless the next number has the rest. */
INLINE void end_row(const struct cw_seams *seams, int64_t number, char *end, const char *line)
{
	struct cw_seam *seam = &seams->seam[number];

	if (seam[1].head_start == end) {
		join_line(end - in_line(end), line, seams->head[number + 1], in_line(end), true);
		seam[1].head_start = NULL;
	} else {
		copy_line(seams->tail[number], line, false);
		seam->tail_end = end;
	}
}

/* The first line of a row that does not go on from the tail of its number. */
INLINE void start_row(const struct cw_seams *seams, int64_t number, char *to, const char *from,
		      int64_t bytes)
{
	const int64_t offset = in_line(to);
	struct cw_seam *seam = &seams->seam[number];

	if (offset + bytes < CW_LINE) {
		copy_part(to, from, bytes);
	} else if (seam[-1].tail_end == to) {
		join_line(to - offset, seams->tail[number - 1], from - offset, offset, true);
		seam[-1].tail_end = NULL;
	} else {
		write_head(seams, number);
		copy_line(seams->head[number], from - offset, false);
		seam->head_start = to;
	}
}

INLINE void stream_row(const struct cw_seams *seams, int64_t number, char *to, const char *from,
		       int64_t bytes)
{
	const int64_t offset = in_line(to);
	char *tail = seams->tail[number];
	int64_t done = -offset & (CW_LINE - 1);

	if (!offset || seams->seam[number].tail_end != to) {
		write_tail(seams, number);
		if (offset)
			start_row(seams, number, to, from, bytes);
	} else if (done <= bytes) {
		seams->seam[number].tail_end = NULL;
		join_line(to - offset, tail, from - offset, offset, true);
	} else {
		seams->seam[number].tail_end = NULL;
		join_line(tail, tail, from - offset, offset, false);
		end_row(seams, number, to + bytes, tail);
	}
	for (; done + CW_LINE <= bytes; done += CW_LINE)
		copy_line(to + done, from + done, true);
	if (done < bytes)
		end_row(seams, number, to + bytes, from + done);
	else if (done == bytes)
		seams->seam[number].tail_end = to + bytes;
}

KERNEL void finish(const struct cw_seams *seams, int64_t count)
{
	for (int64_t number = 0; number < count; number++) {
		write_head(seams, number);
		write_tail(seams, number);
	}
	fence();
}

KERNEL void stream_flat(char *dst, const char *src, size_t size)
{
	size_t done = MIN(-(uintptr_t)dst % CW_LINE, size);

	if (done)
		copy_part(dst, src, (int64_t)done);
	for (; done + CW_LINE <= size; done += CW_LINE)
		copy_line(dst + done, src + done, true);
	if (done < size)
		copy_part(dst + done, src + done, (int64_t)(size - done));
	fence();
}

KERNEL bool equal(const char *a, const char *b, size_t size, const char *next_a, const char *next_b)
{
	size_t done = 0;

	for (; done + CW_BURST <= size; done += CW_BURST) {
		vec differ = { 0 };

		UNROLL
		for (int i = 0; i < CW_BURST; i += CW_LINE) {
			__builtin_prefetch(next_a + done + i, 0, 2);
			__builtin_prefetch(next_b + done + i, 0, 2);
		}
		UNROLL
		for (int i = 0; i < CW_BURST; i += VECTOR)
			differ |= load(a + done + i) ^ load(b + done + i);
		if (any(differ))
			return false;
	}
	return done == size || !memcmp(a + done, b + done, size - done);
}

#endif
