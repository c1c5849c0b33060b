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

INLINE void write_tail(const struct cw_seams *seams, int64_t tail)
{
	char *end = seams->tail_end[tail];

	if (in_line(end))
		copy_part(end - in_line(end), seams->tail[tail], in_line(end));
	seams->tail_end[tail] = NULL;
}

INLINE void write_half(const struct cw_seams *seams, int64_t border)
{
	char *at = seams->border[border].at;

	if (at && seams->border[border].upper)
		copy_part(at, seams->half[border] + in_line(at), CW_LINE - in_line(at));
	else if (at)
		copy_part(at - in_line(at), seams->half[border], in_line(at));
}

/* @line has one half of the line around @at. Stream it if the other is there, and else keep it. */
INLINE void meet(const struct cw_seams *seams, int64_t number, char *at, const char *line,
		 bool upper)
{
	struct cw_border *border = &seams->border[number];
	char *half = seams->half[number];

	if (border->at == at && border->upper != upper) {
		join_line(at - in_line(at), upper ? half : line, upper ? line : half, in_line(at),
			  true);
		border->at = NULL;
	} else {
		write_half(seams, number);
		copy_line(half, line, false);
		*border = (struct cw_border){ at, upper };
	}
}

INLINE void stream_row(const struct cw_seams *seams, int64_t tail, int64_t border, bool ends,
		       char *to, const char *from, int64_t bytes)
{
	const int64_t offset = in_line(to);
	const bool continues = offset && seams->tail_end[tail] == to;
	int64_t done = -offset & (CW_LINE - 1);
	const char *last = seams->tail[tail];

	if (continues) {
		join_line(done <= bytes ? to - offset : seams->tail[tail], last, from - offset,
			  offset, done <= bytes);
		seams->tail_end[tail] = NULL;
	} else {
		write_tail(seams, tail);
		if (done > bytes) {
			copy_part(to, from, bytes);
			return;
		}
		if (offset)
			meet(seams, border, to, from - offset, true);
	}
	for (; done + CW_LINE <= bytes; done += CW_LINE)
		copy_line(to + done, from + done, true);
	last = done <= bytes ? from + done : last;
	if (ends && done != bytes) {
		meet(seams, border + 1, to + bytes, last, false);
	} else if (!ends) {
		copy_line(seams->tail[tail], last, false);
		seams->tail_end[tail] = to + bytes;
	}
}

KERNEL void finish(const struct cw_seams *seams, int64_t count)
{
	for (int64_t number = 0; number < count; number++) {
		write_tail(seams, number);
		write_half(seams, number);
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
